"""Reads scattered cells of a grid, so that each chunk is decoded once and little is held."""

import numpy as np
import xarray

from shardmill.arithmetic.patches import Box
from shardmill.arithmetic.runs import Ints, as_slice
from shardmill.sources.digests import digests_of
from shardmill.sources.member import Member
from shardmill.sources.reads import along_chunks, read_places
from shardmill.store.history import Digest

CELL = "_cell"


def read_cells(
    member: Member,
    name: str,
    box: Box,
    dims: list[str],
    cells: Ints,
    digests: list[Digest] | None = None,
) -> xarray.Variable:
    """`cells` are ascending places among those of `dims`, which become one last dimension.

    `digests` gains those of what is read.
    """
    variable = member.variables[name]
    others = {
        str(dim): box.get(str(dim), slice(0, size))
        for dim, size in variable.sizes.items()
        if dim not in dims
    }
    result = np.empty([*(at.stop - at.start for at in others.values()), len(cells)], variable.dtype)
    shape = [variable.sizes[dim] for dim in dims]
    indices = np.array(np.unravel_index(cells, shape) if dims else [], np.int64).reshape(
        len(dims), len(cells)
    )
    bounds = {
        dim: slice(int(own.min(initial=variable.sizes[dim])), int(own.max(initial=0)) + 1)
        for dim, own in zip(dims, indices, strict=True)
    }
    for piece in along_chunks(member, name, others | bounds) if len(cells) else ():
        starts, stops = np.reshape([(piece[x].start, piece[x].stop) for x in dims], (-1, 2)).T[
            ..., None
        ]
        if not len(own := np.flatnonzero(((indices >= starts) & (indices < stops)).all(axis=0))):
            continue
        read = read_places(member, name, piece)
        if digests is not None:
            digests += digests_of(member, piece, xarray.Dataset({name: read}))
        values = read.transpose(*others, *dims).values
        inside = np.zeros(len(own), np.int64)
        for at, start, size in zip(indices, starts, values.shape[len(others) :], strict=True):
            inside = inside * size + at[own] - start
        place = [
            slice(piece[x].start - at.start, piece[x].stop - at.start) for x, at in others.items()
        ]
        taken = values.reshape(*values.shape[: len(others)], -1)
        taken = taken if len(own) == taken.shape[-1] else taken.take(inside, axis=-1)
        if taken.shape == result.shape:
            result = taken
        else:
            result[(*place, as_slice(own))] = taken
    return xarray.Variable([*others, CELL], result)
