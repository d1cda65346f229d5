"""The survey: one pass over the source's values, where the plan depends on them."""

import dataclasses
import functools
from collections.abc import Hashable, Iterable, Iterator
from typing import Self

import numpy as np

from shardmill.arithmetic.patches import Box, Patches, within
from shardmill.arithmetic.runs import Runs
from shardmill.planning import blocks, missing
from shardmill.planning.joined_statistics import as_one
from shardmill.planning.measuring import Measure, Totals
from shardmill.planning.missing import Found, Holes, Known, NaNs
from shardmill.planning.plan import Plan, Surveyed
from shardmill.planning.ranges import kinship
from shardmill.planning.reach import joined_ranges
from shardmill.sources import bundles
from shardmill.sources.axis import Flags
from shardmill.sources.digests import digests_of
from shardmill.sources.member import Member
from shardmill.sources.reads import read_box
from shardmill.sources.twins import Twin
from shardmill.store.history import Digest

# Not `execution.block_size`: how sums are grouped decides their last bits, and so the shards'.
_SURVEY_BYTES = 64_000_000
BOXES_MERGED_FIRST = 64


@dataclasses.dataclass(frozen=True)
class Findings:
    nans: Found
    totals: Totals
    digests: list[Digest]  # of what was read

    @classmethod
    def merged(cls, parts: Iterable["Findings"]) -> Self:
        """The parts must come in the order of their boxes."""
        parts = list(parts)
        return cls(
            missing.merged(part.nans for part in parts),
            Totals.merged(part.totals for part in parts),
            [digest for part in parts for digest in part.digests],
        )


@dataclasses.dataclass(frozen=True)
class SurveyBox:
    member: int  # among those of all sources
    box: Box  # of series and rows
    patches: Box  # a run of them along each cut
    later: tuple["SurveyBox", ...] = ()  # of other trajectories, which are surveyed with it


def list_boxes(plan: Plan) -> list[SurveyBox]:
    found: list[SurveyBox] = []
    known: dict[Hashable, list[tuple[Box, Box]]] = {}
    for index, (source, member) in enumerate(plan.catalog.all_members if plan.needs_survey else ()):
        needed = _needed(plan, source, index)
        if (key := (kinship(member, ()), needed.tobytes())) not in known:
            known[key] = list(_boxes(plan, source, member, needed))
        found += (SurveyBox(index, *each) for each in known[key])
    return found


def _boxes(plan: Plan, source: str, member: Member, needed: Flags) -> Iterator[tuple[Box, Box]]:
    patches = Patches() if source else plan.patches
    boxes, slices = blocks.grid(
        member, 1, blocks.block_sizes(member, 1, _SURVEY_BYTES, patches), patches
    )
    places = [x.start + np.flatnonzero(needed[x]) for x in slices]
    slices = [  # how sums are grouped decides their last bits, so a first survey's stay whole
        slice(int(rows[0]), int(rows[-1]) + 1) if source or plan.known else whole
        for whole, rows in zip(slices, places, strict=True)
        if len(rows)
    ]
    return ((box | {member.dim: rows}, runs) for box, runs in boxes for rows in slices)


def list_bundles(plan: Plan) -> list[SurveyBox | None]:
    """As `list_boxes`. If those that are merged first are small twins, one box has them all."""
    found: list[SurveyBox | None] = []
    boxes, members = list_boxes(plan), plan.catalog.members
    for start in range(0, len(boxes), BOXES_MERGED_FIRST):
        own = boxes[start : start + BOXES_MERGED_FIRST]
        are_apart = not plan.catalog.joined and len({x.member for x in own}) == len(own) > 1
        if are_apart and all(isinstance(members[x.member], Twin) for x in own):
            steps = (members[x.member].step_bytes * len(members[x.member].timeline) for x in own)
            if sum(steps) <= _SURVEY_BYTES:
                found += [dataclasses.replace(own[0], later=tuple(own[1:])), *[None] * len(own[1:])]
                continue
        found += own
    return found


def _needed(plan: Plan, source: str, index: int) -> Flags:
    """The rows of a member to read."""
    length, ranges = len(plan.catalog.all_members[index][1].timeline), []
    if wanted := plan.wanted_of(source):
        ranges += wanted.split.ranges.get(0 if source else index, [])
    if source and plan.looks_for_missing:
        purpose = "store" if plan.frames else "read"
        ranges += (
            x
            for own in plan.splits.values()
            for x in joined_ranges(own, plan.catalog, source, purpose)
        )
    flags = np.full(length, plan.looks_for_missing and not source)
    for each in ranges:
        flags[each.start : each.stop] = True
    return flags & ~_flags(plan.known.clean[index], length) if plan.known else flags


def _flags(rows: Runs, length: int) -> np.ndarray:
    flags = np.zeros(length, bool)
    flags[rows.values()] = True
    return flags


def _cells(patches: Patches, runs: Box) -> tuple[Box, Box]:
    """The cells that count in the statistics, each in one box, and those to read."""
    own, read = {}, {}
    for cut in patches.cuts:
        run, covered = runs[cut.dim], cut.cells(runs[cut.dim])
        stop = cut.start(run.stop) if run.stop < cut.count else cut.total
        own[cut.dim] = slice(cut.start(run.start), stop)
        read[cut.dim] = slice(covered.start, max(covered.stop, stop))
    return own, read


def survey_box(plan: Plan, place: SurveyBox) -> Findings:
    if not place.later:
        return _survey(plan, place, [])
    groups: dict[Hashable, list[SurveyBox]] = {}
    for each in (place, *place.later):
        member = plan.catalog.members[each.member]
        kin = plan.wanted.kinship(each.member) if plan.wanted else kinship(member, ())
        groups.setdefault((kin, repr((each.box, each.patches))), []).append(each)
    found = Findings.merged(_survey(plan, x[0], [y.member for y in x]) for x in groups.values())
    for nans in found.nans.values():
        nans.runs[:] = nans.runs[np.argsort(nans.runs[:, 0], kind="stable")]
    totals = plan.wanted.pooled(found.totals) if plan.wanted else found.totals
    return dataclasses.replace(found, totals=totals)


def _survey(plan: Plan, place: SurveyBox, twins: list[int]) -> Findings:
    """With `twins`, of that box in each of them. Their moments then stay apart."""
    source, member = plan.catalog.all_members[place.member]
    wanted, patches = plan.wanted_of(source), Patches() if source else plan.patches
    masks = plan.known.masks if plan.known else None
    series, rows = np.array(twins) if twins else member.series_in(place.box), place.box[member.dim]
    length, (own, cells) = rows.stop - rows.start, _cells(patches, place.patches)
    lags = [order * wanted.lag for order in range(wanted.orders + 1)] if wanted else [0]

    findings, end = Findings({}, Totals(), []), len(member.timeline)

    def read(start: int, stop: int) -> dict[str, np.ndarray]:
        box = place.box | cells | {member.dim: slice(min(start, end), min(stop, end))}
        shape = len(series), min(stop, end) - min(start, end)
        if twins:
            chunk, digests = bundles.read_bundle([plan.catalog.members[x] for x in twins], box)
            findings.digests.extend(digests)
            return {name: bundles.stacked(chunk, name, member.dim) for name in member.variables}
        findings.digests.extend(digests_of(member, box, chunk := read_box(member, box)))
        return {
            name: member.stacked(chunk, name, box).reshape(
                *shape, *member.step_sizes(name, cells).values()
            )
            for name in member.variables
        }

    # The steps a lag later come with the same read, unless that would be mostly steps between.
    if not wanted or wanted.lag <= length:
        reads = [read(rows.start, rows.stop + lags[-1])]
    else:
        reads = [read(rows.start + lag, rows.stop + lag) for lag in lags]
    later = (slice(min(rows.start + lag, end), min(rows.stop + lag, end)) for lag in lags)
    present = [~member.absent_in(place.box | {member.dim: at}) for at in later]
    counted = np.broadcast_to(present[0], (len(series), length))
    for name, near in reads[0].items():
        values, dims = near[:, :length], list(member.step_sizes(name))
        if source and plan.looks_for_missing:
            boxes = plan.catalog.links[source].boxes
            cut, numbers = functools.partial(boxes.cut, values, dims), np.arange(len(boxes.starts))
            findings.nans.update(
                missing.in_boxes(name, values, cut, numbers, series, rows.start, masks, counted)
            )
        elif plan.looks_for_missing:
            for patch in patches.numbers(place.patches).tolist():
                real, mask = (
                    patches.cut(values, dims, patch, cells, "nothing"),
                    missing.mask_of(masks, name, patch),
                )
                findings.nans[name, patch] = NaNs.find(real, counted, series, rows.start, mask)
        # A variable that lacks a dimension is in each box along it, and counts in the first.
        is_first = not any(at.start for dim, at in own.items() if dim not in dims)
        if wanted and values.dtype.kind in "biuf" and is_first:
            part = {
                x: slice(own[x].start - at.start, own[x].stop - at.start) for x, at in cells.items()
            }
            lagged = [x[name][within(part, dims)] for x in reads]
            measure = Measure(wanted, 0 if source else place.member, name, own, bool(twins))
            measure.add_steps(findings.totals, lagged, present, series, rows)
    return findings


def conclude(plan: Plan, findings: Findings) -> Plan:
    """The plan with what the survey found: now its counts are exact."""
    holes = {}
    if plan.looks_for_missing:
        statics = missing.find_holes(missing.static_nans(plan.catalog, plan.patches))
        # A static field that is all NaN in a patch does not make that patch a masked one.
        holes = {name: dataclasses.replace(x, masked=x.masked[:0]) for name, x in statics.items()}
        found = missing.find_holes(findings.nans)
        holes = (_with_known(plan, plan.known, found) if plan.known else found) | holes
        plan = plan.with_holes(holes)
    digests = sorted({*findings.digests, *(plan.known.digests if plan.known else ())})
    plan = dataclasses.replace(
        plan, surveyed=Surveyed(holes, missing.find_masks(findings.nans), digests)
    )
    each = {name: plan.wanted_of(name) for name in plan.catalog.sources}
    statistics = {name: own.conclude(findings.totals) for name, own in each.items() if own}
    return plan.with_statistics(as_one(statistics, plan.catalog)) if statistics else plan


def _with_known(plan: Plan, known: Known, found: dict[str, Holes]) -> dict[str, Holes]:
    """The last survey's holes in the rows that this one has not read, and the new ones."""
    every = plan.catalog.all_members
    unread = [np.ones(len(member.timeline), bool) for _, member in every]
    for place in list_boxes(plan):
        unread[place.member][place.box[every[place.member][1].dim]] = False
    holes = {}
    for name, source in plan.catalog.owners.items():
        old = known.holes.get(name, Holes(np.zeros((0, 4), np.int64), np.zeros(0, np.int64)))
        runs = [found[name].runs if name in found else old.runs[:0]]
        members = plan.catalog.member_of(old.runs[:, 0]) + list(plan.catalog.sources).index(source)
        for index in np.intersect1d(members, np.arange(len(unread))).tolist():
            kept = Runs.where(unread[index])
            for start, stop in zip(kept.first, kept.stop, strict=True):
                own = old.runs[members == index]
                own[:, 1:3] = own[:, 1:3].clip(start, stop)
                runs.append(own[own[:, 1] < own[:, 2]])
        holes[name] = Holes(np.concatenate(runs), old.masked)
    return holes
