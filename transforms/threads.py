"""Uses all of a worker's cores within one step, and lets a user's mistake cross any runner."""

import collections
import concurrent.futures
import contextlib
import logging
import re
import urllib.parse
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from shardmill.basics.errors import ShardmillError
from shardmill.building.run import Workspace

Task = concurrent.futures.Future[list[Any]]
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


def report_progress(workspace: Workspace, stage: str, done: int, total: int) -> None:
    """Counts what this process has done, which on one machine is all."""
    workspace.progress[stage] += done
    _log.debug(stage, extra={"progress": (workspace.progress[stage], total)})


class Threaded(beam.DoFn):
    """Emits its tasks' results in order, with a bounded number under way, which bounds memory.

    Decoding, TensorFlow and writing all free the GIL, so threads are enough.
    """

    def submit(self, element: Any) -> Iterable[tuple[Task, int]]:
        """Starts an element's tasks one by one, and gives with each how many may be under way."""
        raise NotImplementedError

    def flush(self) -> Iterable[tuple[Task, int]]:
        """Starts the tasks that were held back, at the end of a bundle."""
        return ()

    def emit(self, outputs: list[Any]) -> Iterable[Any]:
        """What to emit for a task's result. It runs on the step's thread, in the tasks' order."""
        return outputs

    def start_bundle(self) -> None:
        self._pending: collections.deque[Task] = collections.deque()

    def _results(self, tasks: Iterable[tuple[Task, int]]) -> Iterator[Any]:
        for task, limit in tasks:
            self._pending.append(task)
            del task  # or its result would be kept as long as the next one
            while len(self._pending) > limit:
                yield from self.emit(self._pending.popleft().result())

    def process(self, element: Any) -> Iterator[Any]:
        with marking_mistakes():
            yield from self._results(self.submit(element))

    def _remaining(self) -> Iterator[Any]:
        yield from self._results(self.flush())
        while self._pending:
            yield from self.emit(self._pending.popleft().result())

    def finish_bundle(self) -> Iterator[Any]:
        with marking_mistakes():
            yield from map(GlobalWindows.windowed_value, self._remaining())


def spread(numbered: Any, name: str) -> Any:
    """Shares `(number, item)` pairs out among the workers. `Reshuffle` does nothing on Dask."""
    return (
        numbered
        | f"Spread{name}" >> beam.GroupByKey()
        | f"Take{name}" >> beam.FlatMapTuple(lambda _, items: items)
    )
