"""What a step holds while it takes part in a run: files, credentials, threads and kernels."""

import concurrent.futures
import contextlib
import functools
import io
import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from shardmill.basics.memory import recycle_buffers
from shardmill.basics.processes import thread_count
from shardmill.building.journal import Journal, Resumed
from shardmill.building.run import Planned, Run
from shardmill.planning.job import Job
from shardmill.shuffling.routes import Shuffle
from shardmill.shuffling.transports import Transport
from shardmill.sources.files import Files
from shardmill.store.folders import open_folder

if TYPE_CHECKING:
    from shardmill.cutting.base import Cutter


class Worker(contextlib.ExitStack):
    """Closing it waits for its threads, and then closes all that it has opened."""

    def __init__(self, run: Run, storage_options: dict[str, Any] | None = None) -> None:
        super().__init__()
        if run.runner != "local":  # then the process is there for this work
            recycle_buffers()
        self.run, self.folder, self._options = run, open_folder(run.output), storage_options
        self.threads = thread_count(run.threads)
        self._opened = self.enter_context(contextlib.ExitStack())
        self.pool = concurrent.futures.ThreadPoolExecutor(self.threads, "shardmill")
        self.callback(self.pool.shutdown, cancel_futures=True)
        self.journal = Journal(self.folder, run.build, run.key) if run.can_resume else None
        self._cutters: dict[str, Cutter] = {}

    @functools.cached_property
    def planned(self) -> Planned:
        return self._load("plan")

    @functools.cached_property
    def job(self) -> Job:
        return self._load("job")

    @functools.cached_property
    def shuffle(self) -> Shuffle:
        return self._load("shuffle")

    @functools.cached_property
    def resumed(self) -> Resumed:
        return self._load("resumed") if self.run.can_resume else Resumed()

    @functools.cached_property
    def transports(self) -> dict[str, Transport]:
        found = self.shuffle.transports(self.run.runner, self.folder, self.run.build, self.run.key)
        for transport in found.values():
            self._opened.callback(transport.close)
        return found

    def cutter(self, split: str) -> "Cutter":
        from shardmill.cutting.cutters import cutter_for  # only the kernel's step needs TensorFlow

        if split not in self._cutters:
            self._cutters[split] = cutter_for(self.job, split)
        return self._cutters[split]

    def _load(self, name: str) -> Any:
        return _Unpickler(self.folder.fetch(self.run.file(name)), self._files).load()

    def _files(self, group: str | None, _: None = None, join: str = "") -> Files:
        return self._opened.enter_context(contextlib.closing(Files(group, self._options, join)))


class _Unpickler(pickle.Unpickler):
    """A catalog travels without credentials or open files. It arrives with the worker's own."""

    def __init__(self, content: bytes, files: Callable[..., Files]) -> None:
        super().__init__(io.BytesIO(content))
        self._files = files

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._files if found is Files else found
