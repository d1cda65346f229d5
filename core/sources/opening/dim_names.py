"""Names the dimensions of plain arrays, by the lengths that they have in every trajectory."""

import re
from collections.abc import Hashable

import numpy as np
import xarray

from shardmill.arithmetic.runs import Ints
from shardmill.basics.errors import ShardmillError, suggest
from shardmill.basics.graphs import NODE_INDICES
from shardmill.config import model
from shardmill.sources.times import CLOCKS

Dims = dict[Hashable, list[str]]
# At these ranks, no axis is time.
_STATIC_RANKS = {"particle_type": 1, "senders": 1, "receivers": 1, "edge_index": 2, "cells": 2}


def unnamed_dims(name: Hashable, rank: int) -> list[str]:
    return [f"{name}_dim{axis}" for axis in range(rank)]


def infer_dims(
    datasets: dict[str, xarray.Dataset], config: model.Source
) -> tuple[dict[str, Dims], list[str]]:
    """The dimensions of each dataset's variables, and warnings."""
    if config.dims:
        _require_named(list(datasets.values()), config.dims)
    alike: dict[tuple[tuple[str, int], ...], list[str]] = {}
    distinct = {id(each): each for each in datasets.values()}  # twins come as one dataset
    known = {key: (_told(each, config), _candidates(each)) for key, each in distinct.items()}
    result, wanted = (
        {place: dict(known[id(x)][0]) for place, x in datasets.items()},
        config.variables,
    )
    for place, dataset in datasets.items():
        if not result[place]:
            alike.setdefault(known[id(dataset)][1], []).append(place)
    warnings = [text for each in distinct.values() for text in _left_static(each, config)]
    for candidates, places in alike.items():
        if not candidates:
            continue
        shapes = _Shapes([datasets[place] for place in places])
        leading = _leading(shapes, list(candidates), wanted, places)
        if not (config.trajectories or config.sample_dim or _has_time_first(shapes, leading)):
            if config.prepare_file:  # which gets the axes as they are
                continue
            shape = tuple(shapes.lengths[leading][:, 0].tolist())
            error = _unclear(leading[0], shape, f"nothing in {places[0]} tells which is time")
            if not config.prepare:  # which may know what it gets
                raise error
            warnings.append(f"`source.prepare` gets the first axis as `time`, but in the {error}")
        for array in shapes.lengths:
            name, dims = array[0], shapes.dims(array, leading)
            if not wanted or name in wanted:
                warnings += shapes.doubts(array, leading)
            for place in places:
                if name in (own := datasets[place].variables) and own[name].ndim == len(dims):
                    result[place][name] = dims
    return result, warnings


def _named(dataset: xarray.Dataset) -> set[Hashable]:
    """The dimensions that `source.dims` or a table's time has named."""
    return {dim for dim in dataset.dims if not re.search(r"_dim\d+$", str(dim))}


def _require_named(datasets: list[xarray.Dataset], dims: model.Dims) -> None:
    if not datasets:
        raise ShardmillError(
            "source.dims: is for plain HDF5, and these files name their dimensions. To give those "
            "other names, use `source.rename`."
        )
    shapes = {str(x): y.shape for each in datasets for x, y in each.variables.items()}
    if isinstance(dims, dict):
        # A coordinate has taken the name of its dimension.
        for name in (x for x, y in dims.items() if x not in shapes and y[0] not in shapes):
            raise ShardmillError(
                f"source.dims: no file has an array {name!r}. {suggest(name, shapes)}"
            )
    elif not any(set(dims) <= _named(each) for each in datasets):
        name = max(shapes, key=lambda x: len(shapes[x]), default="")
        raise ShardmillError(
            f"source.dims: no array has {len(dims)} axes. Give a name for each axis of one such "
            f"as `{name}`, {shapes.get(name)}."
        )


def _left_static(dataset: xarray.Dataset, config: model.Source) -> list[str]:
    if (time := config.sample_dim or "time") not in _named(dataset) or dataset.sizes[time] < 2:
        return []
    return [
        f"`{name}` is taken to be static, though it has an axis as long as `{time}`. If it changes "
        "with time, name its axes in `source.dims`."
        for name, each in dataset.variables.items()
        if time not in each.dims and name in (config.variables or dataset.variables)
        if dataset.sizes[time] in (n for x, n in each.sizes.items() if x not in _named(dataset))
    ]


def _told(dataset: xarray.Dataset, config: model.Source) -> Dims:
    """Where the file or the config says which axis is time. Otherwise nothing."""
    variables = dataset.variables
    dims: Dims = {name: list(map(str, each.dims)) for name, each in variables.items()}
    if config.dims or _named(dataset) or (config.rename or {}).keys() & dataset.sizes.keys():
        return dims
    if config.sample_dim or config.prepare:
        return {}
    clocks = [
        x for x, y in variables.items() if y.ndim == 1 < y.size and CLOCKS.fullmatch(str(x).lower())
    ]
    labels = {name: each.encoding.get("labels") or [] for name, each in variables.items()}
    arrays = {name: variables[name].shape for name, _ in _candidates(dataset)}
    if config.variables:
        arrays = {
            x: y.shape for x, y in variables.items() if x in config.variables and y.ndim > 1
        } or arrays
    steps = variables[clocks[0]].size if clocks else None
    is_later = all(steps in shape[1:] and steps != shape[0] for shape in arrays.values())
    if not any("time" in own for own in labels.values()) and not (clocks and arrays and is_later):
        return {}
    if any(own[:1] == ["time"] for own in labels.values()) and config.trajectories:
        return {}
    for name, variable in variables.items():
        fitting = [axis for axis, size in enumerate(variable.shape) if size == steps]
        axes = [axis for axis, label in enumerate(labels[name]) if label == "time"] or fitting
        if len(axes) > 1:
            raise _unclear(str(name), variable.shape, f"`{clocks[0]}` fits several")
        for axis in axes:
            dims[name][axis] = "time"
    return dims


def _unclear(name: str, shape: tuple[int, ...], why: str) -> ShardmillError:
    example = ["run", "time", "x", "y", "z"][: len(shape)]
    return ShardmillError(
        f"source: the axes of `{name}`, {shape}, have no names, and {why}. If the first is time, "
        f"set `source.sample_dim: time`. Otherwise name them, as in `source.dims: "
        f"[{', '.join(example)}]`. If each file is one step, take its time from its name, as in "
        "`{time:%Y%m%d}.h5`, or give it one in `source.prepare_file`."
    )


def _has_time_first(shapes: "_Shapes", leading: "Array") -> bool:
    """The first axis may as well count runs, or the rows of an image."""
    (name, rank), steps = leading, shapes.lengths[leading][0]
    clocks = [x for x in shapes.lengths if x[1] == 1 and CLOCKS.fullmatch(x[0].lower())]
    is_known = rank == 1 or name == "position" or ("particle_type", 1) in shapes.lengths
    return is_known or any(_same(shapes.lengths[each][0], steps) for each in clocks)


def _is_static(name: Hashable, rank: int) -> bool:
    return rank in (0, _STATIC_RANKS.get(str(name)))


def _candidates(dataset: xarray.Dataset) -> tuple[tuple[str, int], ...]:
    """The arrays of highest rank, among those that may have a time axis."""
    arrays = [(str(name), each.ndim) for name, each in dataset.variables.items()]
    arrays = [array for array in arrays if not _is_static(*array)]
    arrays = [array for array in arrays if array[0] not in NODE_INDICES] or arrays
    highest = max((rank for _, rank in arrays), default=0)
    return tuple(sorted(array for array in arrays if array[1] == highest))


Array = tuple[str, int]  # a name and a rank


class _Shapes:
    """Each array's lengths as `[axis, trajectory]`, with -1 where a trajectory lacks it."""

    def __init__(self, datasets: list[xarray.Dataset]) -> None:
        self.lengths: dict[Array, Ints] = {}
        for number, dataset in enumerate(datasets):
            for name, variable in dataset.variables.items():
                if (array := (str(name), variable.ndim)) not in self.lengths:
                    self.lengths[array] = np.full((variable.ndim, len(datasets)), -1)
                self.lengths[array][:, number] = variable.shape
        edges = (own for (name, rank), own in self.lengths.items() if rank and _is_edges(name))
        self._edges = next((own[-1] for own in edges), None)

    def _is_timed(self, array: Array, leading: Array) -> bool:
        return not _is_static(*array) and _same(self.lengths[array][0], self.lengths[leading][0])

    def _entity(self, name: str, lengths: Ints, leading: Array) -> str | None:
        """What an axis of these lengths counts."""
        cells = (
            own[-2] for (each, rank), own in self.lengths.items() if each == "cells" and rank > 1
        )
        known = {
            "node": self.lengths[leading][1] if leading[1] in (2, 3) else None,
            "edge": self._edges,
            "cell": next(cells, None),
        }
        found = [dim for dim, own in known.items() if own is not None and _same(lengths, own)]
        return max(found, key=name.startswith, default=None)

    def dims(self, array: Array, leading: Array) -> list[str]:
        (name, rank), own = array, self.lengths[array]
        dims = unnamed_dims(name, rank)
        if first := int(self._is_timed(array, leading)):
            dims[0] = "time"
        if first == rank:
            return dims
        if _is_edges(name):
            # Edges that differ in number stay apart, for `edges.py` to say so.
            if self._edges is not None and _same(own[-1], self._edges):
                dims[-1] = "edge"
        elif name == "cells":
            dims[max(first, rank - 2)] = "cell"
        elif rank <= 3 or not np.array_equal(own, self.lengths[leading]):
            # A mesh that never changes is often stored with a time axis of length 1.
            if not first and rank == leading[1] > 1 and _same(own[0], np.ones_like(own[0])):
                first = 1
            dims[first] = self._entity(name, own[first], leading) or dims[first]
            is_vector = leading[1] == 3 and dims[-2:-1] == ["node"]
            if is_vector and _same(own[-1], self.lengths[leading][2]):
                dims[-1] = "dim"
        return dims

    def doubts(self, array: Array, leading: Array) -> list[str]:
        if _is_static(*array) or array == leading:
            return []
        (name, rank), own, steps = array, self.lengths[array][0], self.lengths[leading][0]
        entity = self._entity(name, own, leading)
        remedy = "If that is wrong, give the file dimension names, or mend it in `source.prepare`."
        if self._is_timed(array, leading):
            if entity and rank < leading[1] and name not in ("time", "step_context"):
                return [
                    f"`{name}` is taken to change with time, but its first axis may as well count "
                    f"{entity}s: there are as many of them as steps. {remedy}"
                ]
            return []
        is_near = rank == leading[1] or (own == steps).sum() >= (own >= 0).sum() / 2
        if is_near and not entity and (own > 1).any():
            return [
                f"`{name}` is taken to be static, because its first axis does not always have "
                f"the length of that of `{leading[0]}`, which is time. {remedy}"
            ]
        return []


def _is_edges(name: str) -> bool:
    return name in ("senders", "receivers", "edge_index")


def _same(lengths: Ints, others: Ints) -> bool:
    both = (lengths >= 0) & (others >= 0)
    return bool(both.any() and (lengths == others)[both].all())


def _leading(
    shapes: _Shapes, candidates: list[Array], wanted: list[str] | None, places: list[str]
) -> Array:
    """The array whose first axis is time."""
    steps = {array: shapes.lengths[array][0] for array in candidates}
    found = [array for array in candidates if (steps[array] != 1).any()] or candidates
    found = [array for array in found if array[0] == "position"] or found
    found = [array for array in found if array[0] in (wanted or ())] or found
    for other in found[1:]:
        if (differs := steps[other] != steps[found[0]]).any():
            at = differs.argmax()
            raise ShardmillError(
                f"source: {places[at]} has no dimension names, and the time axis is unclear: the "
                f"first axis of `{found[0][0]}` has {steps[found[0]][at]:,} entries, and that of "
                f"`{other[0]}` {steps[other][at]:,}. Name the arrays that change with time in "
                "source.variables, or give the file dimension names."
            )
    return min(found, key=lambda array: array[0].startswith(("edge", "cell")))
