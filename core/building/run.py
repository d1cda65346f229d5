"""One run of a build, and the values that its workers find in its scratch folder."""

import dataclasses
import pickle
import uuid
from typing import Any, Self

import numpy as np

from shardmill.planning.plan import Plan
from shardmill.store.folders import open_folder
from shardmill.store.manifest import File
from shardmill.updating.update import Update


@dataclasses.dataclass(frozen=True)
class Planned:
    """For the passes before the plan is final, and then for the commit."""

    plan: Plan
    update: Update
    static: str = ""  # a digest of the static file's content
    files: dict[str, File] = dataclasses.field(default_factory=dict)  # stored with the plan
    tallies: dict[str, list[File]] = dataclasses.field(default_factory=dict)  # by the commit


@dataclasses.dataclass(frozen=True)
class Run:
    """Travels with every element. The job is too large for that, and waits in a scratch file."""

    output: str
    build: str
    version: int  # that it will commit
    runner: str  # local, dataflow or other
    threads: int | None
    key: str = ""  # the same for two attempts that write the same bytes to the same places
    can_resume: bool = False
    attempt: str = ""  # at planning
    unchanged: int | None = None  # the version that is up to date, so that nothing is committed

    def file(self, name: str) -> str:
        return f"scratch/{self.build}/{name}-{self.attempt}"

    def handing_over(self, **values: object) -> Self:
        """Each gets a file, so that a worker loads only what its step needs."""
        run = dataclasses.replace(self, attempt=uuid.uuid4().hex[:12])
        for name, value in values.items():
            with open_folder(self.output).create(run.file(name), durable=False) as file:
                _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
        return run


class _Pickler(pickle.Pickler):
    """Most of a long source's job is times and rows, evenly spaced. Those travel as ranges."""

    def reducer_override(self, value: Any) -> Any:
        is_long = type(value) is np.ndarray and value.ndim == 1 and value.size > 4096
        if not is_long or value.dtype.kind != "i" or np.ptp(steps := np.diff(value)):
            return NotImplemented
        return _range, (value[0], steps[0], len(value))


def _range(first: np.integer, step: np.integer, count: int) -> np.ndarray:
    values = np.arange(count, dtype=first.dtype)
    values *= step
    values += first
    return values
