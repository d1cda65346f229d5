"""Whether files that cover the same times are pieces of one series."""

import numpy as np
import xarray

from shardmill.sources.member import Member
from shardmill.sources.reads import along_chunks, read_places

_COMPARED_STEPS, _COMPARED_VALUES = 8, 2**18  # for each variable, and in each of its steps
_PACKING = 1e-4  # of the values' range: two downloads round to 16 bits differently


def repeats_differ(first: Member, last: Member) -> bool:
    """From a sample of the repeated times. The sources keep the first and the last of each."""
    for name, one in first.variables.items():
        other = last.variables[name]
        own, others = first.origin(name), last.origin(name)
        if not (own and others):  # `prepare` hides where a step comes from
            continue
        rows = np.flatnonzero((own.piece != others.piece) | (own.row != others.row))
        if len(rows):
            rows = np.unique(rows[np.linspace(0, len(rows) - 1, _COMPARED_STEPS, dtype=int)])
            a, b = (_middle(each, first.dim, rows.tolist()) for each in (one, other))
            finite = a[np.isfinite(a)].real
            slack = _PACKING * np.ptp(finite) if len(finite) else 0
            if not np.allclose(a, b, 2e-7, slack, equal_nan=True):
                return True
    return False


def any_differs(first: Member, last: Member) -> bool:
    """As `repeats_differ`, for a table, which does not tell where its repeated rows were."""
    return not all(
        name in last.variables
        and read_places(first, name, box).equals(read_places(last, name, box))
        for name in first.variables
        for box in along_chunks(first, name, {})
    )


def _middle(variable: xarray.Variable, dim: str, rows: list[int]) -> np.ndarray:
    half = int(_COMPARED_VALUES ** (1 / max(variable.ndim - 1, 1))) // 2 + 1
    box = {x: slice(max(n // 2 - half, 0), n // 2 + half) for x, n in variable.sizes.items()}
    return np.stack([variable.isel(box | {dim: row}).values for row in rows]) * np.float64(1)


def mixed_steps(member: Member) -> tuple[str, str] | None:
    """Two files of one variable whose times alternate although their steps differ."""
    times = member.timeline.axis.values
    for name in member.variables:
        if not (found := member.origin(name)):
            continue
        pieces, numbers = found.pieces, found.piece
        visits = np.bincount(numbers[np.diff(numbers, prepend=-1) != 0])
        steps = sorted(
            (np.median(np.diff(times[numbers == number])), pieces[number].path)
            for number in np.flatnonzero(visits > 2).tolist()
        )
        if steps and steps[-1][0] > 1.5 * steps[0][0]:
            return steps[0][1], steps[-1][1]
    return None
