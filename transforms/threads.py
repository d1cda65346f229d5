"""Uses all of a worker's cores within one step, and lets a user's mistake cross any runner."""

import collections
import concurrent.futures
import contextlib
import logging
import operator
import re
import urllib.parse
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from shardmill.basics.errors import ShardmillError
from shardmill.building.run import Run
from shardmill.building.worker import Worker

Call = concurrent.futures.Future[list[Any]]
Calls = Iterable[tuple[Call, int]]  # each with how many may be under way
_log = logging.getLogger("shardmill")


@contextlib.contextmanager
def marking_mistakes() -> Iterator[None]:
    """Runners keep an error's text at best, so the text gets a mark that `find_mistake` finds."""
    try:
        yield
    except ShardmillError as error:
        marked = f"{error} [shardmill:{urllib.parse.quote(str(error))}]"
        raise ShardmillError(marked) from error


def find_mistake(error: BaseException | str) -> ShardmillError | None:
    found = re.search(r"\[shardmill:([\w%/.~-]+)\]", str(error))
    return ShardmillError(urllib.parse.unquote(found[1])) if found else None


def report_progress(stage: str, more: int, total: int) -> None:
    _log.debug(stage, extra={"progress": (more, total)})


class Step(beam.DoFn):
    def __dir__(self) -> list[str]:
        """Beam looks for state in each method that is listed, eight times for each step."""
        return ["process"]


class _Calling(Step):
    def __init__(self, function: Callable[..., Iterable[Any]], *arguments: Any) -> None:
        self._function, self._arguments = function, arguments

    def process(self, element: Any) -> Iterator[Any]:
        yield from self._function(element, *self._arguments)


def flat_map(function: Callable[..., Iterable[Any]], *arguments: Any, gives: Any = Any) -> Any:
    """As `beam.FlatMap`, which takes several times as long to put into a graph."""
    return beam.ParDo(_Calling(function, *arguments)).with_output_types(gives)


class Working(Step):
    """Has a worker for each run that it sees, since only an element can name a run."""

    def __init__(self, storage_options: dict[str, Any] | None = None) -> None:
        self._storage_options = storage_options

    def setup(self) -> None:
        self._workers: dict[Run, Worker] = {}

    def worker(self, run: Run) -> Worker:
        if run not in self._workers:
            self._workers[run] = Worker(run, self._storage_options)
        return self._workers[run]

    def teardown(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()


class Threaded(Working):
    """Emits its calls' results in order, with a bounded number under way, which bounds memory.

    Decoding, TensorFlow and writing all free the GIL, so threads are enough.
    """

    def submit(self, element: Any) -> Calls:
        """Starts an element's calls, one by one."""
        raise NotImplementedError

    def flush(self) -> Calls:
        """Starts the calls that were held back, at the end of a bundle."""
        return ()

    def emit(self, outputs: list[Any]) -> Iterable[Any]:
        """What to emit for a call's result. It runs on the step's thread, in the calls' order."""
        return outputs

    def start_bundle(self) -> None:
        self._pending: collections.deque[Call] = collections.deque()

    def _results(self, calls: Calls) -> Iterator[Any]:
        for call, limit in calls:
            self._pending.append(call)
            del call  # or its result would be kept as long as the next one
            while len(self._pending) > limit:
                yield from self.emit(self._pending.popleft().result())

    def process(self, element: Any) -> Iterator[Any]:
        return self._guarded(self._results(self.submit(element)))

    def _remaining(self) -> Iterator[Any]:
        yield from self._results(self.flush())
        while self._pending:
            yield from self.emit(self._pending.popleft().result())

    def finish_bundle(self) -> Iterator[Any]:
        return self._guarded(map(GlobalWindows.windowed_value, self._remaining()))

    def _guarded(self, outputs: Iterable[Any]) -> Iterator[Any]:
        try:
            with marking_mistakes():
                yield from outputs
        except BaseException:  # after which Dask's runner would not call `teardown`
            self.teardown()
            raise


def spread(numbered: Any, name: str) -> Any:
    """Shares `(number, item)` pairs out among the workers. `Reshuffle` does nothing on Dask."""
    return (
        numbered
        | f"Spread{name}" >> beam.GroupByKey()
        | f"Take{name}" >> flat_map(operator.itemgetter(1))
    )
