"""What belongs to one process, and work that its threads share."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
import numpy.typing as npt

T = TypeVar("T")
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
