"""Values at other places: each a weighted sum of a few cells of a grid."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping
from typing import Self

import numpy as np
import scipy.sparse
import xarray

from shardmill.arithmetic.patches import Box
from shardmill.arithmetic.runs import Ints, as_slice
from shardmill.basics.errors import ShardmillError
from shardmill.sources.assembly import computed_variable
from shardmill.sources.cells import read_cells
from shardmill.sources.deriving.base import derived, read_values
from shardmill.sources.joining.places import SLACK, Positions, nearest_start
from shardmill.sources.lazy import chunks_of
from shardmill.sources.member import Derivation, Member
from shardmill.sources.stamps import hashed
from shardmill.store import checksums


@dataclasses.dataclass(frozen=True, eq=False)
class Weights:
    cells: dict[str, Ints]  # along each of the grid's dimensions: those that any place draws on
    places: dict[str, int]  # the dimensions that stand in for those, and their sizes
    matrix: scipy.sparse.csr_array  # places by cells; a place outside the grid has no entry
    is_nearest: bool
    series: list[str]  # the main source's dimensions of them

    @classmethod
    def of(
        cls,
        found: Positions,
        sizes: Mapping[str, int],
        places: dict[str, int],
        how: str,
        series: list[str],
    ) -> Self:
        if how == "linear" and not found.is_regular:
            raise ShardmillError(
                "`linear` needs a grid with one coordinate along each dimension. Use `nearest`."
            )
        inside, ends = np.ones(math.prod(places.values()), bool), []
        for dim, variable in found.along.items():
            at, period = variable.set_dims(places).values.ravel(), found.periods.get(dim)
            at = nearest_start(at, 1) if how == "nearest" else at
            at = np.where(np.abs(at - np.rint(at)) < SLACK / 10, np.rint(at), at)
            inside &= np.isfinite(at) if period else (at >= 0) & (at <= sizes[dim] - 1)
            low, share = np.divmod(np.nan_to_num(at), 1)
            both = ((low, 1 - share), (np.ceil(low + share), share))
            ends.append([(x.astype(np.int64) % (period or sizes[dim]), y) for x, y in both])
        ends = [[(at[inside], share[inside]) for at, share in own] for own in ends]
        cells = [np.union1d(own[0][0], own[1][0]) for own in ends]
        shape = len(inside), math.prod(map(len, cells))
        matrix = scipy.sparse.csr_array(shape)
        for corner in itertools.product(*ends) if inside.any() else ():
            indices = [own.searchsorted(at) for own, (at, _) in zip(cells, corner, strict=True)]
            entries = np.flatnonzero(inside), np.ravel_multi_index(indices, list(map(len, cells)))
            shares = np.prod([share for _, share in corner], axis=0)
            matrix = matrix + scipy.sparse.csr_array((shares, entries), shape)
        matrix.eliminate_zeros()  # or a NaN beside an exact hit would count
        by_dim = dict(zip(found.along, cells, strict=True))
        return cls(by_dim, places, matrix, how == "nearest", series)

    @functools.cached_property
    def inside(self) -> xarray.Variable:
        flags = np.diff(self.matrix.indptr) > 0
        return xarray.Variable(list(self.places), flags.reshape(list(self.places.values())))

    @functools.cached_property
    def has_holes(self) -> bool:
        """In a series that lies in the grid. One that lies wholly outside it is unmatched."""
        cells = [dim for dim in self.places if dim not in self.series]
        return bool((self.inside.any(cells) != self.inside.all(cells)).any())

    def applies_to(self, name: object, variable: xarray.Variable) -> bool:
        if 0 < len(self.cells.keys() & set(variable.dims)) < len(self.cells):
            raise ShardmillError(
                f"`{name}` has only some of {', '.join(self.cells)}. Join it apart, or drop it."
            )
        return self.cells.keys() <= set(variable.dims)

    def dtype(self, stored: np.dtype) -> np.dtype:
        is_kept = self.is_nearest and not self.has_holes
        return stored if is_kept or stored.kind in "fc" else np.result_type(stored, np.float32)

    def of_static(self, variable: xarray.Variable) -> xarray.Variable:
        own = variable.isel(self.cells).transpose(..., *self.cells).compute()
        others = own.shape[: -len(self.cells)]
        values = self.weighted(own.values.reshape(*others, -1), self.matrix)
        dims = [*own.dims[: len(others)], *self.places]
        return xarray.Variable(dims, values.reshape(*others, *self.places.values()), own.attrs)

    def weighted(self, values: np.ndarray, matrix: scipy.sparse.csr_array) -> np.ndarray:
        """From `[..., cells]` to `[..., places]`."""
        dtype, is_inside = self.dtype(values.dtype), np.diff(matrix.indptr) > 0
        if self.is_nearest and is_inside.all():
            return values.take(matrix.indices, axis=-1).astype(dtype, copy=False)
        rows = values.reshape(math.prod(values.shape[:-1]), values.shape[-1])
        result = np.empty((len(rows), matrix.shape[0]), dtype)
        if self.is_nearest:
            result[:, is_inside] = rows.take(matrix.indices, axis=-1)
        else:
            for start in range(0, len(rows), length := max(1, 2**18 // max(matrix.shape))):
                result[start : start + length] = (matrix @ rows[start : start + length].T).T
        result[:, ~is_inside] = np.nan if dtype.kind in "fc" else 0
        return result.reshape(*values.shape[:-1], -1)


def interpolated(grid: Member, weights: Weights, labels: Mapping[str, xarray.Variable]) -> Member:
    """`labels` are the coordinates of the places."""
    base, variables = grid.narrowed(weights.cells), {}
    for name, variable in base.variables.items():
        sizes, chunks, dtype = dict(variable.sizes), chunks_of(variable), variable.dtype
        compute = functools.partial(read_values, base, name)
        if weights.applies_to(name, variable):
            sizes = {x: n for x, n in sizes.items() if x not in weights.cells} | weights.places
            chunks, dtype = chunks | weights.places, weights.dtype(dtype)
            compute = functools.partial(_at_places, base, name, weights)
        variables[name] = computed_variable(compute, sizes, dtype, variable.attrs, chunks)
    rows, matrix = np.arange(len(base.timeline)), weights.matrix
    recipe = hashed([checksums.crc(x) for x in (matrix.indptr, matrix.indices, matrix.data)])
    how = Derivation(base, rows, rows + 1, recipe)
    return derived(how, base.timeline, variables, labels, without=tuple(weights.cells))


def _at_places(base: Member, name: str, weights: Weights, wanted: dict[str, Ints]) -> np.ndarray:
    places = np.zeros(1, np.int64)
    for dim, size in weights.places.items():
        places = (places[:, None] * size + wanted[dim]).ravel()
    matrix = weights.matrix[places]
    cells, columns = np.unique(matrix.indices, return_inverse=True)
    matrix = scipy.sparse.csr_array(
        (matrix.data, columns, matrix.indptr), (matrix.shape[0], len(cells))
    )
    others = {dim: at for dim, at in wanted.items() if dim not in weights.places}
    box: Box = {dim: slice(int(at.min()), int(at.max()) + 1) for dim, at in others.items()}
    values = read_cells(base, name, box, list(weights.cells), cells)
    values = values.isel({dim: as_slice(at - at.min()) for dim, at in others.items()})
    return weights.weighted(values.values, matrix).reshape(list(map(len, wanted.values())))
