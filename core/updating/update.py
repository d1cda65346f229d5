"""Compares a config and its source with the current version, and leaves only the new work to do."""

import contextlib
import dataclasses
import itertools
from typing import Self

import numpy as np

from shardmill.arithmetic.examples import ExampleIndex
from shardmill.config.model import Config
from shardmill.planning import survey
from shardmill.planning.plan import Plan
from shardmill.planning.splits import SplitPlan
from shardmill.sources.digests import recheck
from shardmill.store import array_records
from shardmill.store.folder import Folder
from shardmill.store.history import Digest, Extent, History, SegmentHistory
from shardmill.store.manifest import File, Manifest, Segment, Shard
from shardmill.updating import numbering, resurvey, segments, settings
from shardmill.updating.previous import Previous
from shardmill.updating.segments import Signer


@dataclasses.dataclass(frozen=True)
class SegmentPlan:
    examples: ExampleIndex
    written: SplitPlan  # those examples, or the frames that come with them
    history: SegmentHistory  # without digests, unless the shards are kept
    kept: list[Shard] | None  # the shards, if there is nothing to write
    kept_plan: File | None


@dataclasses.dataclass(frozen=True)
class Update:
    """What a build changes. `begin` makes it, and `divided` completes it after the survey."""

    version: int  # that it will commit
    settings: dict[str, str]
    shapes: str
    static_data: tuple[str, np.ndarray]
    has_own_steps: bool
    reasons: list[str]
    # These three are set where the build goes on from the current version.
    manifest: Manifest | None = None
    history: History | None = None
    damaged: frozenset[str] = frozenset()  # paths
    checked: dict[Digest, Digest | None] = dataclasses.field(default_factory=dict)
    segments: dict[str, list[SegmentPlan]] = dataclasses.field(default_factory=dict)

    @property
    def status(self) -> str:
        return "built" if self.manifest is None else "updated" if self.reasons else "unchanged"

    def divided(self, plan: Plan, static: str) -> tuple[Plan, Self]:
        """With the segments, and a plan that writes just those that are new or have changed.

        `static` is the digest of the static file's content.
        """
        depends = self.static_data if plan.static is not None else None
        signer, found, reasons = Signer(plan.collection, depends), {}, list(self.reasons)
        for name in plan.splits:
            found[name] = self._segments(plan, name, signer, reasons)
        if self.manifest and self.history and not reasons:
            if plan.known and survey.list_boxes(plan):
                reasons.append("steps that are in no example have changed, or are new")
            elif static != self.history.static:
                reasons.append("the static data or the time axis has changed")
            elif self.damaged:
                reasons.append(f"{min(self.damaged)} is absent or damaged")
        jobs = {
            x.written.key: x.written for x in itertools.chain(*found.values()) if x.kept is None
        }
        changes = {"segments": found, "reasons": reasons, "checked": {}}
        return dataclasses.replace(plan, jobs=jobs), dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    def _segments(
        self, plan: Plan, name: str, signer: Signer, reasons: list[str]
    ) -> list[SegmentPlan]:
        split, frames, collection = plan.splits[name], plan.frames.get(name), plan.collection
        stored = self.manifest.splits[name].segments if self.manifest else []
        histories = self.history.segments[name] if self.history else []
        extents = [*(x.extent for x in histories), segments.extent_of(split.examples, collection)]
        examples = records = segments.divide(split.examples, extents[:-1], collection)
        frame_extents: list[Extent | None] = [None] * len(extents)
        if frames:
            own = [x.frames_extent for x in histories if x.frames_extent]
            records = segments.divide(frames.examples, own, collection)
            frame_extents = [*own, segments.extent_of(frames.examples, collection)]
        found: list[SegmentPlan] = []
        for number, (old, was) in enumerate(
            itertools.chain(zip(stored, histories, strict=True), [(None, None)])
        ):
            where = f"`{name}`" + f", segment {number + 1}" * (len(stored) > 1)
            if not len(examples[number]) and not len(records[number]):
                reasons += [f"{where}: its steps are gone from the source"] * bool(old)
                continue
            written = dataclasses.replace(
                frames or split, examples=records[number], segment=len(found)
            )
            if found and (first := found[0]).written.shards:
                shards = len(first.kept) if first.kept else first.written.shards
                written = dataclasses.replace(written, per_shard=-(-len(first.written) // shards))
            history = SegmentHistory(
                extent=extents[number],
                frames_extent=frame_extents[number],
                signature=signer.of_records(written, records[number]),
                plan_signature=signer.of_rows(split, examples[number])
                + signer.of_rows(written, records[number]),
                digests=[],
                missing={},
            )
            planned = SegmentPlan(
                examples[number], written, history, None if len(written) else [], None
            )
            if old is None or was is None:
                kind = "frames" if frames and not len(planned.examples) else "examples"
                count = len(planned.examples) or len(written)
                reasons += [f"`{name}`: {count:,} {kind} are new"] * bool(self.manifest)
            elif change := self._change(old, was, history, plan):
                reasons.append(f"{where}: {change}")
            else:
                planned = self._kept(planned, old, was)
                if frames and planned.kept_plan is None:
                    reasons.append(f"{where}: its frames give other examples")
            found.append(planned)
        return found

    def _change(
        self, old: Segment, was: SegmentHistory, now: SegmentHistory, plan: Plan
    ) -> str | None:
        for digest in (each for each in was.digests if self.checked[each] is None):
            clock = plan.collection.first.timeline.axis.clock
            time = clock.format(digest.time) if clock else f"`_time` {digest.time}"
            member = f" of {digest.member}" * bool(digest.member)
            return (
                f"`{digest.variable}`{member} has changed within {digest.steps:,} steps from {time}"
            )
        if was.signature != now.signature:
            return "it now has other examples, or their static data has changed"
        files = [file for shard in old.shards for file in (shard, shard.index) if file]
        return next(
            (f"{x.path} is absent or damaged" for x in files if x.path in self.damaged), None
        )

    def _kept(self, planned: SegmentPlan, old: Segment, was: SegmentHistory) -> SegmentPlan:
        digests = sorted({each for each in map(self.checked.get, was.digests) if each})
        history = planned.history.model_copy(update={"digests": digests, "missing": was.missing})
        is_same = was.plan_signature == history.plan_signature
        file = old.plan if is_same and old.plan and old.plan.path not in self.damaged else None
        return dataclasses.replace(planned, history=history, kept=old.shards, kept_plan=file)


def begin(config: Config, *, full: bool, has_own_steps: bool = False) -> tuple[Plan, Update]:
    """Finds every mistake that shows without the source's values, and reads what may have changed.

    With `has_own_steps`, steps that shardmill knows nothing of may change the values.
    """
    folder = Folder(config.output.path)
    folder.check_usable()
    if config.output.format == "array_record":
        array_records.library()
    manifest = folder.manifest() if folder.versions() else None
    previous = Previous.of(folder, manifest) if manifest else None
    same_files = previous and settings.has_same_files(previous.manifest.config, config)
    plan = Plan.draft(config, arrange=previous.numbered_alike if previous and same_files else None)
    with contextlib.closing(plan.collection.files):
        plan.collection.list_files()
        update = first_update(plan, manifest.version + 1 if manifest else 1, has_own_steps)
        if previous is None:
            reason = (
                "its last version cannot be built upon" if manifest else "there is no version yet"
            )
        else:
            reason = (
                "a full build was asked for"
                if full
                else _obstacle(previous, plan, update, bool(same_files))
            )
        if previous is None or reason:
            return plan, dataclasses.replace(update, reasons=[reason])
        return _going_on(plan, update, previous)


def first_update(plan: Plan, version: int, has_own_steps: bool) -> Update:
    digests = settings.of_settings(plan, has_own_steps), settings.of_shapes(plan)
    return Update(version, *digests, settings.of_static_data(plan.collection), has_own_steps, [])


def _obstacle(previous: Previous, plan: Plan, update: Update, same_files: bool) -> str:
    """Why nothing of the last version can be kept, if so."""
    history = previous.history
    names = dict.fromkeys([*update.settings, *history.settings])
    changed = [name for name in names if history.settings.get(name) != update.settings.get(name)]
    if changed := ["source.path"] * (not same_files) + changed:
        return f"these have changed: {', '.join(changed)}"
    if history.shapes != update.shapes:
        return "the source's variables, sizes, units or calendar have changed"
    statistics, own = previous.static.statistics, numbering.series_names(plan.collection)
    by_series = statistics and any(
        plan.collection.series_dim in x for x in statistics.dims.values()
    )
    if by_series and own != history.series:
        return "the statistics are per series, and the series have changed"
    return ""


def _going_on(plan: Plan, update: Update, previous: Previous) -> tuple[Plan, Update]:
    history, manifest = previous.history, previous.manifest
    if numbering.series_names(plan.collection)[: len(history.series)] != history.series:
        # Series have gone, so others have new numbers. Only the statistics and the mask stay.
        history = history.model_copy(
            update={
                "segments": {name: [] for name in history.segments},
                "survey": history.survey
                and history.survey.model_copy(update={"rows": [], "digests": []}),
            }
        )
        splits = {
            x: each.model_copy(update={"segments": []}) for x, each in manifest.splits.items()
        }
        manifest = manifest.model_copy(update={"splits": splits})
        update = dataclasses.replace(update, reasons=["series have gone from the source"])
    reads = [x.digests for own in history.segments.values() for x in own]
    digests = itertools.chain(*reads, history.survey.digests if history.survey else ())
    checked = recheck(digests, plan.collection)
    plan = dataclasses.replace(plan, known=resurvey.known_of(history, checked, plan))
    if plan.recipe and previous.static.statistics:
        plan = plan.with_statistics(previous.static.statistics)
    damaged = frozenset(file.path for file in manifest.files() if not previous.has(file))
    return plan, dataclasses.replace(
        update, manifest=manifest, history=history, damaged=damaged, checked=checked
    )


def is_unchanged(plan: Plan, update: Update) -> bool:
    return not survey.list_boxes(plan) and preview(plan, update)[1].status == "unchanged"


def preview(plan: Plan, update: Update) -> tuple[Plan, Update]:
    """`divided`, as if a survey found no missing value in the steps that it has yet to read."""
    with contextlib.closing(plan.collection.files):
        if plan.known and plan.looks_for_missing:
            plan = survey.conclude(plan, survey.Findings.merged([]))
        static = settings.of_static_file(plan.stored_static()) if update.manifest else ""
        return update.divided(plan, static)
