"""One run of a build, and the values that its workers find in its scratch folder."""

import dataclasses
import pickle
import uuid
from typing import Self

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
                pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        return run
