"""Checks a build's receipts against its plan, and makes its version appear."""

import dataclasses
import datetime
import importlib.metadata
import posixpath
import uuid
from collections.abc import Iterable

import numpy as np

from shardmill.planning import missing
from shardmill.planning.missing import NaNs
from shardmill.planning.plan import Plan
from shardmill.planning.splits import SplitPlan
from shardmill.shuffling.parcels import lost_or_repeated
from shardmill.shuffling.run import Run
from shardmill.store.folder import Folder
from shardmill.store.manifest import File, Manifest, Segment, Shard, SplitEntry, Time

_LIBRARIES = ("shardmill", "apache-beam", "numpy", "tensorflow", "xarray", "xarray-beam", "zarr")


@dataclasses.dataclass(frozen=True)
class BuildResult:
    status: str  # built
    version: int
    path: str
    examples: dict[str, int]  # by split
    warnings: list[str]

    @classmethod
    def of(cls, folder: Folder, manifest: Manifest) -> "BuildResult":
        examples = {
            name: sum(segment.examples for segment in split.segments)
            for name, split in manifest.splits.items()
        }
        return cls("built", manifest.version, folder.location, examples, manifest.warnings)


@dataclasses.dataclass(frozen=True)
class Receipt:
    """What a step has done. Totals travel as data, since not every runner has counters."""

    shards: dict[tuple[str, int], Shard] = dataclasses.field(default_factory=dict)
    nans: dict[str, NaNs] = dataclasses.field(default_factory=dict)
    devices: frozenset[str] = frozenset()

    @classmethod
    def merged(cls, receipts: Iterable["Receipt"]) -> "Receipt":
        shards: dict[tuple[str, int], Shard] = {}
        nans: dict[str, NaNs] = {}
        devices: frozenset[str] = frozenset()
        for receipt in receipts:
            shards |= receipt.shards
            devices |= receipt.devices
            for name, found in receipt.nans.items():
                nans[name] = NaNs.merged([nans[name], found]) if name in nans else found
        return cls(shards, nans, devices)


def finish_plan(run: Run, plan: Plan) -> Run:
    """Stores the static data, while the source is at hand, and then the final plan."""
    collection = plan.collection
    content = plan.stored_static().to_bytes()
    file = Folder(run.output).write(f"data/{run.build}/static-{uuid.uuid4().hex[:8]}.npz", content)
    if plan.keeps_missing:
        collection.warnings += missing.describe_kept(missing.static_nans(collection))
    collection.files.close()
    return run.with_plan(dataclasses.replace(plan, static_file=file))


def commit(run: Run, receipt: Receipt) -> BuildResult:
    folder = Folder(run.output)
    if not folder.has_committed(run.build, run.version):  # else this is a second attempt
        manifest = _manifest(run, run.workspace.plan, receipt)
        for file in manifest.files():
            folder.check_size(file)
        folder.commit(manifest)
    manifest = folder.manifest(run.version)
    listed = {posixpath.basename(file.path) for file in manifest.files()}
    for name in set(folder.entries(f"data/{run.build}")) - listed:  # of attempts that lost
        folder.remove(f"data/{run.build}/{name}")
    folder.remove(f"scratch/{run.build}")
    return BuildResult.of(folder, manifest)


def _entry(split: SplitPlan, receipt: Receipt) -> SplitEntry:
    shards = [receipt.shards.get((split.name, number)) for number in range(split.shards)]
    if [shard and shard.examples for shard in shards] != np.diff(split.bounds).tolist():
        raise lost_or_repeated(split.name)
    segment = Segment(examples=len(split), seed=split.seed, shards=list(filter(None, shards)))
    return SplitEntry(
        features=split.schema,
        record_size=split.record_size if split.has_one_size else None,
        left_out=dict(split.left_out),
        series=int(np.count_nonzero(split.examples.counts())),
        short_trajectories=len(split.short_members),
        segments=[segment],
    )


def _manifest(run: Run, plan: Plan, receipt: Receipt) -> Manifest:
    collection, timeline = plan.collection, plan.collection.first.timeline
    is_position = timeline.kind == "position"
    assert isinstance(plan.static_file, File)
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
        ids=plan.ids,
        splits={name: _entry(split, receipt) for name, split in plan.splits.items()},
        static=plan.static_file,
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
