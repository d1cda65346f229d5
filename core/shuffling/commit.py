"""Checks a build's receipts against its plan, and makes its version appear."""

import dataclasses
import datetime
import importlib.metadata
import posixpath
import uuid
from collections.abc import Iterable

import numpy as np

from shardmill.planning import missing
from shardmill.planning.frames import frame_plan
from shardmill.planning.missing import Found
from shardmill.planning.plan import Plan
from shardmill.planning.splits import short_members
from shardmill.shuffling.parcels import lost_or_repeated
from shardmill.shuffling.run import Run
from shardmill.store.folder import Folder
from shardmill.store.manifest import Frames, Manifest, Segment, Shard, SplitEntry, Time
from shardmill.store.schema import in_records

_LIBRARIES = ("shardmill", "apache-beam", "numpy", "tensorflow", "xarray", "xarray-beam", "zarr")


@dataclasses.dataclass(frozen=True)
class BuildResult:
    status: str  # built; on Dataflow also submitted, template or checked, with no version yet
    version: int | None
    path: str
    examples: dict[str, int]  # by split
    warnings: list[str]
    job_id: str | None = None  # on Dataflow
    link: str | None = None  # to the job in the console, or to the template

    @classmethod
    def of(cls, folder: Folder, manifest: Manifest) -> "BuildResult":
        examples = {name: split.examples for name, split in manifest.splits.items()}
        return cls("built", manifest.version, folder.location, examples, manifest.warnings)


@dataclasses.dataclass(frozen=True)
class Receipt:
    """What a step has done. Totals travel as data, since not every runner has counters."""

    shards: dict[tuple[str, int], Shard] = dataclasses.field(default_factory=dict)
    nans: Found = dataclasses.field(default_factory=dict)
    devices: frozenset[str] = frozenset()

    @classmethod
    def merged(cls, receipts: Iterable["Receipt"]) -> "Receipt":
        shards: dict[tuple[str, int], Shard] = {}
        nans = []
        devices: frozenset[str] = frozenset()
        for receipt in receipts:
            shards |= receipt.shards
            devices |= receipt.devices
            nans.append(receipt.nans)
        return cls(shards, missing.merged(nans), devices)


def finish_plan(run: Run, plan: Plan) -> Run:
    """Stores the static data, while the source is at hand, and then the final plan."""
    collection = plan.collection
    contents = {"static": plan.stored_static().to_bytes()}
    if plan.frames:
        contents["outline"] = plan.outline().to_bytes()
    for name, frames in plan.frames.items():
        split = plan.splits[name]
        contents[f"{name}-plan"] = frame_plan(
            split.examples, split.windows, frames.examples
        ).to_bytes()
    folder, attempt = Folder(run.output), uuid.uuid4().hex[:8]
    files = {x: folder.write(f"data/{run.build}/{x}-{attempt}.npz", contents[x]) for x in contents}
    if plan.keeps_missing:
        collection.warnings += missing.describe_kept(missing.static_nans(collection, plan.patches))
    collection.files.close()
    return run.with_plan(dataclasses.replace(plan, files=files))


def commit(run: Run, receipt: Receipt) -> BuildResult:
    folder = Folder(run.output)
    if not folder.has_committed(run.build, run.version):  # else this is a second attempt
        manifest = _manifest(run, run.workspace.plan, receipt)
        folder.check_sizes(manifest.files())
        folder.commit(manifest)
    manifest = folder.manifest(run.version)
    listed = {posixpath.basename(file.path) for file in manifest.files()}
    for name in set(folder.entries(f"data/{run.build}")) - listed:  # of attempts that lost
        folder.remove(f"data/{run.build}/{name}")
    folder.remove(f"scratch/{run.build}")
    return BuildResult.of(folder, manifest)


def _entry(plan: Plan, name: str, receipt: Receipt) -> SplitEntry:
    split, written = plan.splits[name], plan.written[name]
    shards = [receipt.shards.get((name, number)) for number in range(written.shards)]
    if [shard and shard.examples for shard in shards] != np.diff(written.bounds).tolist():
        raise lost_or_repeated(name)
    record_size, frames = written.record_size if written.has_one_size else None, None
    if written.holds_frames:
        frames = Frames(
            features=in_records(written.schema),
            record_size=record_size,
            in_pieces=written.in_pieces,
            tiles=written.patches,
            ids=plan.ids_of(written),
        )
    segment = Segment(
        examples=len(split),
        seed=split.seed,
        shards=list(filter(None, shards)),
        frames=len(written) if frames else None,
        plan=plan.files.get(f"{name}-plan"),
    )
    return SplitEntry(
        features=split.schema,
        record_size=None if frames else record_size,
        in_pieces=written.in_pieces and not frames,
        left_out=dict(split.left_out),
        series=int(np.count_nonzero(split.examples.counts())),
        short_trajectories=len(short_members(split.ranges, split.windows)),
        frames=frames,
        segments=[segment],
    )


def _manifest(run: Run, plan: Plan, receipt: Receipt) -> Manifest:
    collection, timeline = plan.collection, plan.collection.first.timeline
    is_position = timeline.kind == "position"
    return Manifest(
        version=run.version,
        build=run.build,
        created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        time=Time(
            dim=collection.dim,
            kind=timeline.kind,
            units=None if is_position else timeline.axis.units or None,
            calendar=timeline.axis.clock.calendar if timeline.axis.clock else None,
            step=float(timeline.step),
        ),
        record_format=plan.config.output.format,
        compression=plan.config.output.compression,
        series_dim=collection.series_dim,
        layout=plan.config.output.layout or "windows",
        patches=plan.patches,
        ids=plan.ids,
        splits={name: _entry(plan, name, receipt) for name in plan.splits},
        static=plan.files["static"],
        outline=plan.files.get("outline"),
        steps_left_out=dict(collection.steps_left_out),
        warnings=[*plan.warnings(), *sorted(missing.describe_kept(receipt.nans))],
        config=plan.config.stored(),
        source_fingerprint=collection.fingerprint,
        libraries={
            name: found.version
            for name in _LIBRARIES
            for found in importlib.metadata.distributions(name=name)
        },
        devices=sorted(receipt.devices),
    )
