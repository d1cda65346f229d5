"""What `shardmill.build` returns."""

import dataclasses

from shardmill.store.folders import Folder
from shardmill.store.manifest import Manifest


@dataclasses.dataclass(frozen=True)
class BuildResult:
    # built, updated or unchanged; on Dataflow also submitted, template or checked, with no version
    status: str
    version: int | None
    path: str
    examples: dict[str, int]  # by split
    warnings: list[str]
    job_id: str | None = None  # on Dataflow
    link: str | None = None  # to the job in the console, or to the template
    reasons: list[str] = dataclasses.field(default_factory=list)  # why there was work to do

    @classmethod
    def of(cls, folder: Folder, manifest: Manifest, status: str | None = None) -> "BuildResult":
        examples = {name: split.examples for name, split in manifest.splits.items()}
        reasons = [] if status else manifest.reasons
        status = status or manifest.status
        return cls(
            status, manifest.version, folder.location, examples, manifest.warnings, reasons=reasons
        )
