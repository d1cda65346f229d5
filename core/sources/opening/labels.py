"""Lines files up by their labels, where they have the same ones in another order."""

import re
from collections.abc import Hashable

import numpy as np
import xarray

from shardmill.arithmetic.runs import Ints
from shardmill.basics.coordinates import is_latitude, is_longitude
from shardmill.sources.assembly import dataset_of
from shardmill.sources.axis import Axis, holds_dates
from shardmill.sources.lazy import PIECE
from shardmill.sources.opening.agreement import disagreement, says_whose

Orders = dict[Hashable, Ints]
Paths = tuple[str, str]

_TEXT, _PLACE, _NAME = 1, 2, 3
_ID = re.compile(r"(.*_)?(id|name|label)s?|stn?id|wmo|wban|icao")
_SURVEYED = 0.05  # degrees, by which a station's place may be corrected between two files


def lined_up(
    datasets: dict[str, xarray.Dataset], wholes: dict[str, xarray.Dataset], time: str
) -> dict[str, tuple[xarray.Dataset, Orders]]:
    """Each in the order of the first that labels a dimension, and the positions that gave that.

    `wholes` also have the variables that were not chosen, which may be the ones with the labels.
    """
    labels: dict[str, dict[str, xarray.Dataset]] = {}
    for path, dataset in datasets.items():
        data = (dataset.variables[name] for name in dataset.data_vars)
        dims = (str(dim) for each in data if each.dtype.kind in "biufc" for dim in each.dims)
        for dim in (dim for dim in dict.fromkeys(dims) if dim != time):
            labels.setdefault(dim, {})[path] = _labels(wholes[path], dim, time)
    firsts = {x: max(y, key=lambda path: _has_names(y[path])) for x, y in labels.items()}
    result, as_itself = {}, dict[str, tuple[Ints | None, bool]]()
    for path, dataset in datasets.items():
        orders: Orders = {}
        untold: dict[str, set[str]] = {}
        for dim, first in firsts.items():
            if first == path or path not in labels[dim]:
                continue
            model, theirs = labels[dim][first], labels[dim][path]
            if not _is_copy(model, theirs):
                order, is_told = _order(model, theirs, dim, (first, path))
            else:
                as_itself[dim] = as_itself.get(dim) or _order(model, theirs, dim, (first, path))
                order, is_told = as_itself[dim]
            if not is_told:
                untold.setdefault(first, set()).add(dim)
            if order is None:
                continue
            orders[dim], dataset = order, dataset.isel({dim: order})
            if dim in dataset.variables and dim in model.variables:
                # Its own may count longitudes another way, and its bounds may run backwards.
                bounds = str(dataset.variables[dim].attrs.get("bounds"))
                dataset = dataset.drop_vars([dim, bounds], errors="ignore")
        for first, own in untold.items():
            still = (wholes[x].drop_dims(time, errors="ignore") for x in (first, path))
            _require_same_places(next(still), next(still), orders, own, (first, path))
        result[path] = dataset, orders
    return result


def _is_copy(model: xarray.Dataset, own: xarray.Dataset) -> bool:
    """Of a lone coordinate, as most files of a grid have."""
    if not len(model.coords) == len(model.variables) == len(own.coords) == len(own.variables) == 1:
        return False
    (ours,), (theirs,) = model.variables.values(), own.variables.values()
    is_described_alike = ours.dtype == theirs.dtype and repr(ours.attrs) == repr(theirs.attrs)
    return is_described_alike and np.array_equal(ours.values, theirs.values)


def _has_names(labels: xarray.Dataset) -> bool:
    return any(_rank(name, labels.variables[name]) == _NAME for name in labels.data_vars)


def _labels(dataset: xarray.Dataset, dim: str, time: str) -> xarray.Dataset:
    """The variables that may tell the entries of `dim` apart, with its coordinate."""
    found = {}
    for name, each in dataset.variables.items():
        if dim not in each.dims or each.ndim > 2 or not (name == dim or _rank(name, each)):
            continue
        if time in each.dims and each.size and _rank(name, each) == _NAME:
            each = each.isel({time: 0})  # a concatenation repeats them at every step
        if each.dims == (dim,):
            found[name] = each
    return dataset_of(found, {dim} & found.keys(), {})


def _rank(name: Hashable, variable: xarray.Variable) -> int:
    """How surely it is a label. 0 if it is none."""
    if _is_place(name, variable):
        return _PLACE
    is_text = variable.dtype.kind in "OSUT"
    is_whole = variable.dtype.kind in "iu" or (PIECE in variable.encoding and _was_whole(variable))
    is_named = _ID.fullmatch(str(name).lower()) or says_whose(name, variable.attrs)
    if is_named and (is_text or is_whole) and not holds_dates(variable):
        return _NAME
    return _TEXT * is_text


def _was_whole(variable: xarray.Variable) -> bool:
    decoding = variable.encoding[PIECE].decoding
    return decoding.stored.kind in "iu" and not decoding.is_packed


def _is_place(name: Hashable, variable: xarray.Variable) -> bool:
    is_angle = is_latitude(name, variable.attrs) or is_longitude(name, variable.attrs)
    return is_angle and variable.dtype.kind in "iuf"


def _order(
    model: xarray.Dataset, own: xarray.Dataset, dim: str, paths: Paths
) -> tuple[Ints | None, bool]:
    """Of two results of `_labels`: the order, if anything moves, and whether labels have told."""
    counts = Axis.of(own, dim).values.tolist() if dim in own.variables else []
    only_counts = counts in (list(range(len(counts))), list(range(1, len(counts) + 1)))
    shared = [name for name in own.variables if name in model.variables]
    ranks = {x: _rank(x, own.variables[x]) for x in shared if x != dim and only_counts}
    groups = [[x for x in ranks if ranks[x] == rank] for rank in (_NAME, _PLACE, _TEXT)]
    groups.append([name for name in shared if name == dim])
    for names in groups:
        pairs = {x: (Axis.of(model, dim, x), Axis.of(own, dim, x)) for x in names}
        unique = {x: y for x, y in pairs.items() if len(np.unique(y[0].values)) == len(y[0])}
        orders = {x: order for x, y in unique.items() if (order := _matching(*y)) is not None}
        if not orders:
            for name in (x for x in names if ranks.get(x) == _NAME):
                if not model.variables[name].equals(own.variables[name]):
                    raise disagreement(f"the labels of `{dim}`", *paths, f"`{name}` differs")
            continue
        (name, order), *others = orders.items()
        for other in (x for x, y in others if (y != order).any()):
            detail = f"`{name}` and `{other}` give different orders"
            raise disagreement(f"the labels of `{dim}`", *paths, detail)
        ours, theirs = pairs[name]
        is_turned = ours.is_longitude and not np.allclose(ours.values, theirs.values, atol=1)
        has_moved = is_turned or (np.diff(order) != 1).any()
        return order if has_moved else None, name != dim or not only_counts
    return None, False


def _require_same_places(
    model: xarray.Dataset, whole: xarray.Dataset, orders: Orders, dims: set[str], paths: Paths
) -> None:
    """Along `dims`, nothing else says that the files have the same places in the same order."""
    for name, theirs in whole.variables.items():
        if name in whole.dims or name not in model.variables or not _is_place(name, theirs):
            continue
        if theirs.dims == model[name].dims and dims & set(theirs.dims):
            moved = theirs.compute().isel(orders, missing_dims="ignore")
            apart = (moved.values - model.variables[name].values + 180.0) % 360 - 180
            if (np.abs(apart) > _SURVEYED).any() or _is_shuffled(model.variables[name], moved):
                raise disagreement("their places", *paths, f"`{name}` has other values")


def _is_shuffled(ours: xarray.Variable, theirs: xarray.Variable) -> bool:
    if ours.equals(theirs):
        return False
    return np.array_equal(np.sort(ours.values, None), np.sort(theirs.values, None))


def _matching(ours: Axis, theirs: Axis) -> Ints | None:
    """For each of our labels, its position among theirs. None if they are not the same labels."""
    if ours.kind != theirs.kind or ours.clock != theirs.clock:
        return None
    first, second = ours.values, theirs.values
    if is_float := "f" in first.dtype.kind + second.dtype.kind:
        first, second = first.astype(np.float64), second.astype(np.float64)
    slack = 1e-10
    if ours.is_longitude and not np.allclose(np.sort(first), np.sort(second), 2e-7, slack):
        first, second, slack, is_float = (first + 1e-3) % 360, (second + 1e-3) % 360, 1e-4, True
    order = np.argsort(second)[np.argsort(np.argsort(first))]
    is_same = (
        np.allclose(first, second[order], 2e-7, slack)
        if is_float
        else (first == second[order]).all()
    )
    return order if is_same else None
