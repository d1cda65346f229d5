"""What belongs to one process, and work that its threads share."""

import collections
import concurrent.futures
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import numpy.typing as npt

T = TypeVar("T")
_ASKED_AT_ONCE = 32
_shared: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_held: list[Any] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lambda: _held.extend(_shared.values()), after_in_parent=_held.clear)


def kept_in_forks(client: T) -> T:
    """A forked child never frees it. That would leave its parent deaf to their connections."""
    _shared[id(client)] = client
    return client


def thread_count(asked: int | None) -> int:
    """By default, one for each core that the process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return asked or cores or 1


def concurrently(ask: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """For calls that mostly wait for a store."""
    if len(items) < 2:
        return list(map(ask, items))
    pool = concurrent.futures.ThreadPoolExecutor(_ASKED_AT_ONCE)
    try:
        return list(pool.map(ask, items))
    finally:
        pool.shutdown(cancel_futures=True)


def in_order(
    pool: concurrent.futures.Executor, jobs: Iterable[Callable[[], T]], ahead: int, helps: bool
) -> Iterator[T]:
    """The jobs' results, with `ahead` more begun. A caller that `helps` works rather than waits."""
    tasks = ((job, pool.submit(job)) for job in jobs)
    begun = collections.deque(itertools.islice(tasks, ahead))
    while begun:
        begun.extend(itertools.islice(tasks, 1))
        for place in range(len(begun) * helps):
            if begun[0][1].done():
                break
            if begun[place][1].cancel():
                begun[place] = begun[place][0], _done(begun[place][0])
        yield begun.popleft()[1].result()


def _done(job: Callable[[], T]) -> concurrent.futures.Future[T]:
    future = concurrent.futures.Future[T]()
    try:
        future.set_result(job())
    except Exception as error:
        future.set_exception(error)
    return future


class per_process(Generic[T]):
    """A cached property that is not pickled, and that a forked child computes anew.

    The value must not refer to its owner, or neither is ever freed.
    """

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make
        # A child keeps its parent's values, since freeing them would close what both share.
        self._by_process: dict[int, tuple[Any, weakref.WeakKeyDictionary[Any, T]]] = {}

    def __get__(self, owner: Any, _: Any = None) -> T:
        if (process := os.getpid()) not in self._by_process:
            self._by_process.setdefault(process, (threading.RLock(), weakref.WeakKeyDictionary()))
        lock, values = self._by_process[process]
        with lock:
            if owner not in values:
                values[owner] = self._make(owner)
            return values[owner]


class Once:
    """Numbered jobs, each of which is done once, by the first thread that needs it."""

    def __init__(self, count: int) -> None:
        self.done, self._taken = np.zeros(count, bool), np.zeros(count, bool)
        self._changed = threading.Condition()

    def ensure(self, numbers: npt.NDArray[np.int64], do: Callable[[Any], None]) -> None:
        """Returns when these are done. `do` gets ascending numbers; if it fails, they stay open."""
        while len(numbers := numbers[~self.done[numbers]]):
            with self._changed:
                own = np.unique(numbers[~self._taken[numbers]])
                self._taken[own] = True
                if not len(own):
                    if not self.done[numbers].all():
                        self._changed.wait()
                    continue
            is_done = False
            try:
                do(own)
                is_done = True
            finally:
                with self._changed:
                    self.done[own] = self._taken[own] = is_done
                    self._changed.notify_all()
