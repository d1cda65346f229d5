"""Digests of the values that a build reads, and whether the source still has those values."""

import concurrent.futures
from collections.abc import Iterable, Iterator

import numpy as np
import xarray

from shardmill.arithmetic.patches import Box
from shardmill.sources.catalog import Catalog
from shardmill.sources.member import Member
from shardmill.sources.reads import read_box
from shardmill.sources.stamps import UNKNOWN
from shardmill.store import checksums
from shardmill.store.history import Digest

_READS = 4


def checksum(values: np.ndarray) -> int:
    if values.dtype.kind in "OT":
        return int(checksums.crc(repr(values.tolist()).encode()))
    return int(checksums.crc(np.ascontiguousarray(values).reshape(-1).view(np.uint8)))


def _of_values(member: Member, values: np.ndarray, box: Box) -> int:
    """A row that comes, with only NaN in it, is a change too."""
    if not member.view.absences:
        return checksum(values)
    whole = {dim: slice(0, member.dataset.sizes[dim]) for dim in member.series_dims}
    absent = member.absent_in(whole | box)
    return checksum(values) ^ (checksum(absent) if absent.any() else 0)


def of_times(member: Member, rows: slice) -> int:
    """It also covers where the gaps are."""
    timeline = member.timeline
    breaks = timeline.stretches[
        slice(*timeline.stretches.searchsorted([rows.start + 1, rows.stop]))
    ]
    labels = timeline.axis.values[rows].astype(np.float64).view(np.int64)
    return checksum(np.concatenate([timeline.times[rows], labels, breaks - rows.start]))


def digests_of(member: Member, box: Box, chunk: xarray.Dataset) -> Iterator[Digest]:
    """One for each variable and run of rows with one stamp, so a change costs a small read."""
    times: dict[tuple[int, int], int] = {}  # which variables mostly share
    for name in chunk.data_vars:
        yield from digests_of_variable(member, box, str(name), chunk.variables[name], times)


def digests_of_variable(
    member: Member, box: Box, name: str, data: xarray.Variable, times: dict[tuple[int, int], int]
) -> Iterator[Digest]:
    """`times` keeps `of_times` by the rows' start and count."""
    rows = box[member.dim]
    if member.listing is None or rows.stop <= rows.start:
        return
    values, axis = data.values, data.dims.index(member.dim)
    cut = tuple(
        (x, at.start, at.stop) for x, at in box.items() if x in data.dims and x != member.dim
    )
    for run, stamp in member.listing.variables[name].runs(rows):
        own = values[
            (slice(None),) * axis + (slice(run.start - rows.start, run.stop - rows.start),)
        ]
        time, steps = int(member.timeline.times[run.start]), run.stop - run.start
        crc = _of_values(member, own, {x: box[x] for x, _, _ in cut} | {member.dim: run})
        if (key := (run.start, steps)) not in times:
            times[key] = of_times(member, run)
        yield Digest(member.name, name, time, steps, times[key], cut, stamp, crc)


def rows_of(digest: Digest, member: Member) -> slice:
    start = int(member.timeline.times.searchsorted(digest.time))
    return slice(start, start + digest.steps)


def recheck(
    digests: Iterable[Digest],
    catalog: Catalog,
    trust_unlisted: bool = False,
    everything: bool = False,
) -> dict[Digest, Digest | None]:
    """Each digest with today's stamp, or None if its values have changed.

    Only those whose stamp has changed are read again. So are those of a source that cannot be
    listed, unless `trust_unlisted`, and all with `everything`.
    """
    members = {x.name: x for _, x in catalog.all_members}
    found: dict[Digest, Digest | None] = {}
    nominated = {}
    for digest in digests:
        found[digest] = None
        member = members.get(digest.member)
        if not member or not member.listing or digest.variable not in member.listing.variables:
            continue
        rows = rows_of(digest, member)
        if rows.stop <= len(member.timeline) and of_times(member, rows) == digest.times:
            stamp = member.listing.variables[digest.variable].over(rows)
            if not everything and stamp == digest.stamp and (stamp != UNKNOWN or trust_unlisted):
                found[digest] = digest
            else:
                nominated[digest] = digest._replace(stamp=stamp)

    def is_same(digest: Digest) -> bool:
        member = members[digest.member]
        box = {dim: slice(start, stop) for dim, start, stop in digest.box}
        box[member.dim] = rows_of(digest, member)
        chunk = read_box(member, box, [digest.variable])
        return _of_values(member, chunk[digest.variable].values, box) == digest.crc32c

    with concurrent.futures.ThreadPoolExecutor(_READS) as pool:
        same = list(pool.map(is_same, nominated))
    return found | {
        old: new for (old, new), kept in zip(nominated.items(), same, strict=True) if kept
    }
