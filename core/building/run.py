"""One run of a build, and what a worker's process keeps while it takes part."""

import concurrent.futures
import dataclasses
import functools
import pickle
import threading
import uuid
from collections import Counter, OrderedDict
from typing import TYPE_CHECKING, Self

from shardmill.basics.memory import recycle_buffers
from shardmill.building.journal import Journal, Resumed
from shardmill.planning.plan import Plan
from shardmill.planning.summary import thread_count
from shardmill.shuffling.buckets import Buckets
from shardmill.shuffling.routes import transports_of
from shardmill.shuffling.transports import Transport
from shardmill.store.folders import open_folder
from shardmill.store.manifest import File
from shardmill.updating.update import Update

if TYPE_CHECKING:
    from shardmill.cutting.cutters import Tiler

_KEPT_WORKSPACES = 4


@dataclasses.dataclass(frozen=True)
class Work:
    """All that a build's workers need to know."""

    plan: Plan
    update: Update
    key: str = ""  # the same for two attempts that write the same bytes to the same places
    can_resume: bool = False
    static: str = ""  # a digest of the static file's content
    files: dict[str, File] = dataclasses.field(default_factory=dict)  # stored with the plan
    resumed: Resumed = dataclasses.field(default_factory=Resumed)


@dataclasses.dataclass(frozen=True)
class Run:
    """Travels with every element. The plan is too large for that, and waits in a scratch file."""

    output: str
    build: str
    version: int  # that it will commit
    runner: str  # local, dataflow or other
    plan_file: str = ""
    unchanged: int | None = None  # the version that is up to date, so that nothing is committed

    def with_work(self, work: Work) -> Self:
        name = f"scratch/{self.build}/plan-{uuid.uuid4().hex}"
        with open_folder(self.output).create(name, durable=False) as file:
            file.write(pickle.dumps(work))
        return dataclasses.replace(self, plan_file=name)

    @property
    def workspace(self) -> "Workspace":
        with _lock:
            if self not in _workspaces:
                _workspaces[self] = Workspace(self)
                if len(_workspaces) > _KEPT_WORKSPACES:
                    _workspaces.popitem(last=False)
            _workspaces.move_to_end(self)
            return _workspaces[self]


class Workspace:
    """The plan, the thread pools and the compiled kernels, shared by a process's steps."""

    def __init__(self, run: Run) -> None:
        recycle_buffers()
        self.folder = open_folder(run.output)
        self.work: Work = pickle.loads(self.folder.fetch(run.plan_file))
        self.plan = self.work.plan
        self.buckets = Buckets(self.plan)
        self.threads = thread_count(self.plan.config.execution)
        # Reads wait on the network, so they must not take the threads that compute.
        self.readers = concurrent.futures.ThreadPoolExecutor(self.threads, "shardmill-read")
        self.workers = concurrent.futures.ThreadPoolExecutor(self.threads, "shardmill-work")
        self.progress: Counter[str] = Counter()
        self.tiler = functools.cache(self._tiler)
        self.transports: dict[str, Transport] = transports_of(
            self.plan, run.runner, self.folder, run.build, self.work.key
        )
        self.journal = (
            Journal(self.folder, run.build, self.work.key) if self.work.can_resume else None
        )

    def _tiler(self, split: str) -> "Tiler":
        from shardmill.cutting.cutters import Tiler  # only the kernel's workers need TensorFlow

        return Tiler(self.plan, self.plan.written[split])

    def close(self) -> None:
        for pool in (self.readers, self.workers):
            pool.shutdown(cancel_futures=True)
        for transport in self.transports.values():
            transport.close()
        self.plan.collection.files.close()


_lock = threading.Lock()
_workspaces: OrderedDict[Run, Workspace] = OrderedDict()


def release(build: str) -> None:
    """Waits for this process's threads of a build, and closes its files."""
    with _lock:
        ended = [_workspaces.pop(run) for run in list(_workspaces) if run.build == build]
    for workspace in ended:
        workspace.close()
