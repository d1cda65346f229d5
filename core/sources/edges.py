"""Checks that a trajectory's edges and cells join nodes that it has."""

from collections.abc import Container

import numpy as np
import xarray

from shardmill.basics import graphs
from shardmill.basics.errors import ShardmillError
from shardmill.sources.member import Member


def _indices(dataset: xarray.Dataset) -> dict[str, xarray.Variable]:
    found = {key: dataset.variables[key] for key in graphs.NODE_INDICES if key in dataset.variables}
    return {
        key: variable
        for key, variable in found.items()
        if variable.dtype.kind in "iu" and variable.ndim and key not in dataset.dims
    }


def _check(chunk: xarray.Dataset, nodes: int, name: str) -> None:
    """Of whichever edges and cells `chunk` holds. `name` is the trajectory's."""
    for key, variable in _indices(chunk).items():
        values = variable.values
        wrong = values >= nodes if key == "cells" else (values >= nodes) | (values < 0)
        if wrong.any():
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            what = f"cell {at[-2:][0]}" if key == "cells" else f"edge {at[-1]}"
            raise ShardmillError(
                f"source: in the trajectory {name}, {what} has node {values[at]} in `{key}`, and "
                f"that node does not exist: there are {nodes:,}, numbered from 0. Mend the file, "
                "or renumber the nodes in `source.prepare`."
            )


def node_dim(member: Member) -> str | None:
    """The dimension that the source's edges point into, if it has edges."""
    dataset = member.dataset
    dims = {str(key): list(map(str, dataset.variables[key].dims)) for key in dataset.data_vars}
    return graphs.node_dim(dims, member.dim) if _indices(dataset) else None


def check_edges(chunk: xarray.Dataset, member: Member) -> None:
    """Of the edges in a trajectory's block, which are those that change with time."""
    if _indices(chunk) and (dim := node_dim(member)):
        _check(chunk, member.dataset.sizes[dim], member.name)


def check_graph(member: Member, selected: Container[str]) -> None:
    """All that can be checked without reading a step. `selected` are `source.select`'s keys."""
    dataset, name = member.dataset, member.name
    if not (indices := _indices(dataset)):
        return
    ends = [indices[key].shape if key in indices else "absent" for key in ("senders", "receivers")]
    if ends[0] != ends[1]:
        raise ShardmillError(
            f"source: in the trajectory {name}, `senders` is {ends[0]} and `receivers` is "
            f"{ends[1]}. Each edge needs both, as whole numbers. Take both or neither."
        )
    if (dim := node_dim(member)) is None:
        return
    if dim in selected:
        raise ShardmillError(
            f"source.select.{dim}: choosing nodes would leave `{next(iter(indices))}` pointing at "
            "the wrong ones. Leave the edges out in source.variables, or cut the graph in "
            "`source.prepare`."
        )
    static = [key for key, each in indices.items() if member.dim not in each.dims]
    loaded = {key: member.cells(key, {}).compute(scheduler="synchronous") for key in static}
    _check(xarray.Dataset(loaded), dataset.sizes[dim], name)
