"""One run of a build, and what a worker's process keeps while it takes part."""

import concurrent.futures
import dataclasses
import datetime
import functools
import pickle
import threading
import uuid
from collections import Counter, OrderedDict
from typing import TYPE_CHECKING, Self

from shardmill.planning.plan import Plan
from shardmill.planning.summary import thread_count
from shardmill.shuffling.buckets import Buckets
from shardmill.shuffling.transports import Transport, choose_transport
from shardmill.store.folder import Folder

if TYPE_CHECKING:
    from shardmill.shuffling.tiles import Tiler

_KEPT_WORKSPACES = 4


def new_build_id() -> str:
    return f"{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"


@dataclasses.dataclass(frozen=True)
class Run:
    """Travels with every element. The plan is too large for that, and waits in a scratch file."""

    output: str
    build: str
    version: int  # that it will commit
    runner: str  # local, dataflow or other
    plan_file: str = ""

    @classmethod
    def begin(cls, output: str, runner: str, build: str | None) -> Self:
        folder, build = Folder(output), build or new_build_id()
        folder.begin(build)
        return cls(output, build, max(folder.versions(), default=0) + 1, runner)

    def with_plan(self, plan: Plan) -> Self:
        name = f"scratch/{self.build}/plan-{uuid.uuid4().hex}"
        with Folder(self.output).create(name, durable=False) as file:
            file.write(pickle.dumps(plan))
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
        self.folder = Folder(run.output)
        self.plan: Plan = pickle.loads(self.folder.fetch(run.plan_file))
        self.buckets = Buckets(self.plan)
        self.threads = thread_count(self.plan.config.execution)
        # Reads wait on the network, so they must not take the threads that compute.
        self.readers = concurrent.futures.ThreadPoolExecutor(self.threads, "shardmill-read")
        self.workers = concurrent.futures.ThreadPoolExecutor(self.threads, "shardmill-work")
        self.progress: Counter[str] = Counter()
        self.tiler = functools.cache(self._tiler)
        choice = self.plan.config.execution.transport
        self.transports: dict[str, Transport] = {
            name: choose_transport(choice, run.runner, self.folder, split)(
                self.folder, run.build, self.buckets
            )
            for name, split in self.plan.written.items()
        }

    def _tiler(self, split: str) -> "Tiler":
        from shardmill.shuffling.tiles import Tiler  # only the kernel's workers need TensorFlow

        return Tiler(self.plan, self.plan.written[split])

    def close(self) -> None:
        for pool in (self.readers, self.workers):
            pool.shutdown(cancel_futures=True)
        self.plan.collection.files.close()


_lock = threading.Lock()
_workspaces: OrderedDict[Run, Workspace] = OrderedDict()


def release(build: str) -> None:
    """Waits for this process's threads of a build, and closes its files."""
    with _lock:
        ended = [_workspaces.pop(run) for run in list(_workspaces) if run.build == build]
    for workspace in ended:
        workspace.close()
