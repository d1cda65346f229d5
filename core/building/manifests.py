"""A version's manifest and history, from its plan and its receipts."""

from collections import Counter

import numpy as np

from shardmill.basics.releases import versions_of
from shardmill.building.receipts import Receipt
from shardmill.building.run import Planned, Run
from shardmill.planning import missing
from shardmill.planning.frames import in_frames_order
from shardmill.planning.index_columns import columns_of
from shardmill.planning.notices import warnings_of
from shardmill.planning.splits import short_members
from shardmill.shuffling.parcels import lost_or_repeated
from shardmill.store.history import History, Mask, SegmentHistory
from shardmill.store.manifest import Frames, Manifest, Segment, SplitEntry, Time, now
from shardmill.store.schema import in_records
from shardmill.updating import resurvey
from shardmill.updating.division import SegmentPlan
from shardmill.updating.misreadings import RULES

_LIBRARIES = ("shardmill", "apache-beam", "numpy", "tensorflow", "xarray", "xarray-beam", "zarr")


def history_of(planned: Planned, receipt: Receipt) -> History:
    plan, update = planned.plan, planned.update
    found = missing.merged(receipt.nans.values())
    masks = plan.known.masks if plan.known else plan.surveyed.masks or missing.find_masks(found)

    def of_segment(segment: SegmentPlan) -> SegmentHistory:
        if segment.kept is not None:
            return segment.history
        key = segment.written.key
        counts = missing.count_missing(receipt.nans.get(key, {}), None if plan.known else masks)
        digests = sorted(set(receipt.digests.get(key, ())))
        counts = dict(sorted(counts.items()))  # threads find them in any order
        return segment.history.model_copy(update={"digests": digests, "missing": counts})

    return History(
        rules=RULES,
        settings=update.settings,
        series=plan.catalog.series_names(),
        shapes=update.shapes,
        static=planned.static,
        segments={name: list(map(of_segment, own)) for name, own in update.segments.items()},
        masks=[
            Mask(variable=name, patch=patch, cells=cells, bits=bits.tobytes())
            for (name, patch), (cells, bits) in sorted(masks.items())
        ],
        survey=resurvey.survey_of(plan),
        described=update.described,
    )


def _segment(planned: Planned, segment: SegmentPlan, seed: int | None, receipt: Receipt) -> Segment:
    written, shards = segment.written, segment.kept
    if shards is None:
        found = [receipt.shards.get((written.key, number)) for number in range(written.shards)]
        if [shard and shard.examples for shard in found] != np.diff(written.bounds).tolist():
            raise lost_or_repeated(written.name)
        shards = list(filter(None, found))
    return Segment(
        examples=len(segment.examples),
        seed=seed,
        shards=shards,
        frames=len(written) if written.holds_frames else None,
        plan=planned.files.get(f"{written.key}-plan"),
        tallies=planned.tallies.get(written.key, segment.kept_tallies),
    )


def _entry(planned: Planned, name: str, receipt: Receipt) -> SplitEntry:
    plan = planned.plan
    split = plan.splits.get(name) or plan.frames[name]
    written = planned.update.segments[name][0].written
    in_pieces, frames = written.in_pieces and not written.run_steps, None
    record_size = written.record_size if written.has_one_size else None
    features, before = split.schema, planned.update.manifest
    if written.holds_frames:
        stored = before.splits[name].frames if before and not written.source else None
        if keeps_order := stored is not None and not stored.in_part_order:
            features = in_frames_order(split, written, plan.catalog.dim)
        frames = Frames(
            features=in_records(written.schema),
            record_size=record_size,
            in_pieces=in_pieces,
            tiles=written.patches,
            ids=written.ids,
            in_part_order=not keeps_order,
            run_steps=written.run_steps,
            before_ops=split.source_schema if plan.defers_ops and not written.source else None,
        )
    return SplitEntry(
        features=features,
        record_size=None if frames else record_size,
        in_pieces=in_pieces and not frames,
        left_out=dict(split.left_out),
        series=int(np.count_nonzero(split.examples.counts())),
        short_trajectories=len(short_members(split.ranges, split.windows)),
        frames=frames,
        index_keys=[x.key for x in columns_of(split.output) if x.key in split.source_schema],
        segments=[_segment(planned, x, split.seed, receipt) for x in planned.update.segments[name]],
    )


def _kept_values(history: History) -> list[str]:
    counts: tuple[Counter[str], Counter[str]] = Counter(), Counter()
    for segment in (each for own in history.segments.values() for each in own):
        for name, own in segment.missing.items():
            counts[0][name] += own[0]
            counts[1][name] += own[1]
    return sorted(missing.describe_kept({x: (counts[0][x], counts[1][x]) for x in counts[0]}))


def manifest_of(run: Run, planned: Planned, receipt: Receipt, history: History) -> Manifest:
    """Without the history's file, which is written once the source has proved stable."""
    plan, update, previous = planned.plan, planned.update, planned.update.manifest
    catalog, timeline = plan.catalog, plan.catalog.first.timeline
    written = next(iter(update.segments.values()))[0].written
    return Manifest(
        min_reader_version=2 if written.run_steps or plan.is_assembled else 1,
        version=run.version,
        build=run.build,
        created=now(),
        status=update.status,
        reasons=update.reasons,
        first_built=previous.first_built if previous else run.version,
        has_own_steps=update.has_own_steps,
        time=Time(
            dim=catalog.dim,
            kind=timeline.kind,
            units=None if timeline.kind == "position" else timeline.axis.units or None,
            calendar=timeline.axis.clock.calendar if timeline.axis.clock else None,
            step=float(timeline.step),
        ),
        record_format=written.shard_format.name,
        compression=plan.config.output.compression,
        series_dim=catalog.series_dim,
        layout=plan.config.output.layout or "windows",
        patches=plan.patches,
        ids=plan.ids,
        splits={name: _entry(planned, name, receipt) for name in plan.splits},
        joined={x: _entry(planned, x, receipt) for x, own in plan.frames.items() if own.source},
        joined_variables={
            name: [*(own.catalog.first.variables if own.catalog else ()), *own.static]
            for name, own in catalog.joined.items()
        },
        static=planned.files["static"],
        deferred=planned.files.get("deferred"),
        outline=planned.files.get("outline"),
        steps_left_out=dict(catalog.steps_left_out),
        warnings=[*warnings_of(plan), *_kept_values(history), *sorted(receipt.warnings)],
        config=plan.config.stored(),
        source_fingerprint=catalog.fingerprint,
        snapshots=catalog.files.snapshots,
        libraries=versions_of(*_LIBRARIES),
        devices=sorted(receipt.devices | set(previous.devices if previous else ())),
    )
