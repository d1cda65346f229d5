"""Decides, segment by segment, what a build keeps and what it writes."""

import dataclasses

from shardmill.arithmetic.examples import ExampleIndex
from shardmill.planning.plan import Plan
from shardmill.planning.splits import SplitPlan
from shardmill.store.history import Digest, Extent, SegmentHistory
from shardmill.store.manifest import File, Segment, Shard
from shardmill.updating.segments import Signer, divide, extent_of

Stored = tuple[Segment, SegmentHistory]


@dataclasses.dataclass(frozen=True)
class SegmentPlan:
    examples: ExampleIndex
    written: SplitPlan  # those examples, or the frames that come with them
    history: SegmentHistory  # without digests, unless the shards are kept
    kept: list[Shard] | None  # the shards, if there is nothing to write
    kept_plan: File | None = None
    kept_tallies: list[File] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class _Share:
    """A segment's part of a split's examples, or of its frames."""

    index: ExampleIndex
    extent: Extent


@dataclasses.dataclass
class Division:
    plan: Plan
    signers: dict[str, Signer]  # by source
    checked: dict[Digest, Digest | None]
    damaged: frozenset[str]
    reasons: list[str] = dataclasses.field(default_factory=list)  # which `of_split` adds to

    def of_split(self, whole: SplitPlan, stored: list[Stored]) -> list[SegmentPlan]:
        """The stored segments that still have something in them, and then one for the rest."""
        name, histories = whole.name, [history for _, history in stored]
        examples = records = self._shares(
            self.plan.splits.get(name, whole), [x.extent for x in histories]
        )
        if frames := self.plan.frames.get(name):
            records = self._shares(frames, [x.frames_extent for x in histories if x.frames_extent])
        # Of the split as first built, as the first segment of a rolling archive dwindles.
        per_shard = histories[0].per_shard if histories else None
        found: list[SegmentPlan] = []
        title = f"`{name.partition('=')[0]}`" + f", join.{whole.source}" * bool(whole.source)
        for number, old in enumerate([*stored, None]):
            where = f"{title}, segment {number + 1}" if len(stored) > 1 else title
            if not len(examples[number].index) and not len(records[number].index):
                if old:
                    self.reasons.append(f"{where}: its steps are gone from the source")
                continue
            written = dataclasses.replace(
                whole,
                examples=records[number].index,
                segment=len(found),
                per_shard=per_shard if number else None,
            )
            per_shard = per_shard or -(-len(written) // max(written.shards, 1))
            planned = self._anew(written, examples[number], records[number], per_shard)
            if old:
                planned = self._compared(planned, old, where)
            elif len(planned.examples) and not whole.source:
                self.reasons.append(f"{title}: {len(planned.examples):,} examples are new")
            else:
                self.reasons.append(f"{title}: {len(written):,} frames are new")
            found.append(planned)
        return found

    def _shares(self, split: SplitPlan, extents: list[Extent]) -> list[_Share]:
        catalog = self.plan.catalog.sources[split.source]
        parts = divide(split.examples, extents, catalog)
        return list(map(_Share, parts, [*extents, extent_of(split.examples, catalog)]))

    def _anew(
        self, written: SplitPlan, examples: _Share, records: _Share, per_shard: int
    ) -> SegmentPlan:
        split = self.plan.splits.get(written.name) or self.plan.frames[written.name]
        signer = self.signers[written.source]
        rows = signer.of_rows(split, examples.index) + signer.of_rows(written, records.index)
        history = SegmentHistory(
            extent=examples.extent,
            frames_extent=records.extent if written.holds_frames else None,
            signature=signer.of_records(written, records.index),
            plan_signature=rows,
            per_shard=per_shard,
            digests=[],
            missing={},
        )
        return SegmentPlan(examples.index, written, history, None if len(written) else [])

    def _compared(self, planned: SegmentPlan, old: Stored, where: str) -> SegmentPlan:
        """With the old shards, and the old plan, as far as they are still right."""
        segment, was = old
        if change := self._change(segment, was, planned.history):
            self.reasons.append(f"{where}: {change}")
            return planned
        file = segment.plan
        if file and file.path in self.damaged:
            self.reasons.append(f"{where}: {file.path} is absent or damaged")
            file = None
        elif file and was.plan_signature != planned.history.plan_signature:
            if planned.written.holds_frames:  # else only the numbers of their rows have changed
                self.reasons.append(f"{where}: its frames give other examples")
            file = None
        digests = sorted({each for each in map(self.checked.get, was.digests) if each})
        history = planned.history.model_copy(update={"digests": digests, "missing": was.missing})
        planned = dataclasses.replace(planned, history=history, kept=segment.shards, kept_plan=file)
        return dataclasses.replace(planned, kept_tallies=segment.tallies)

    def _change(self, segment: Segment, was: SegmentHistory, now: SegmentHistory) -> str | None:
        for digest in was.digests:
            if self.checked[digest] is None:
                return self._describe(digest)
        if was.signature != now.signature:
            return "it now has other examples, or their static data has changed"
        for file in (*segment.shards, *(x.index for x in segment.shards), *segment.tallies):
            if file and file.path in self.damaged:
                return f"{file.path} is absent or damaged"
        return None

    def _describe(self, digest: Digest) -> str:
        catalog, ticks = self.plan.catalog, digest.time
        own = catalog.sources.get(digest.member, catalog).first
        clock, leads = own.stored.timeline.axis.clock, own.stored.leads
        if clock and leads and own.name:  # a joined forecast's rows are named by their run's time
            ticks = ticks // len(leads) * clock.per_second
        time = clock.format(ticks) if clock else f"`_time` {ticks}"
        member = f" of {'join.' * bool(catalog.joined)}{digest.member}" if digest.member else ""
        where = f"within {digest.steps:,} steps from" if digest.steps > 1 else "at"
        return f"`{digest.variable}`{member} has changed {where} {time}"
