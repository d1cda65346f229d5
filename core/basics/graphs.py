"""Recognises the nodes and the edges of a graph, by the names that simulation datasets use."""

from collections.abc import Mapping, Sequence

# Whole numbers under these names are node numbers. `edge_index` is `[2, edges]`, and `cells` is
# `[cells, corners]`, where a negative entry stands for a corner that the cell does not have.
NODE_INDICES = ("senders", "receivers", "edge_index", "cells")
# A trajectory's values under this name are also stored whole, for the op `context_history`.
CONTEXT = "step_context"
# A key with this dimension has rows that each describe a whole graph.
GRAPH_DIM = "graph"
_NODE_DIMS = ("node", "nodes", "particle", "particles")

Dims = Mapping[str, Sequence[str]]  # by variable, or by an example's key


def _short(name: str) -> str:
    """Without the name of a window's part."""
    return name.rpartition("/")[2]


def node_dim(dims: Dims, time_dim: str) -> str | None:
    """By its name, else the first of a step of `position`, or of the variable of highest rank."""
    if named := [dim for own in dims.values() for dim in own if dim.lower() in _NODE_DIMS]:
        return named[0]
    steps = {
        key: [dim for dim in own if not dim.endswith(time_dim)]
        for key, own in dims.items()
        if any(dim.endswith(time_dim) for dim in own)
    }
    leading = max(steps, key=lambda key: (_short(key) == "position", len(steps[key])), default="")
    return next(iter(steps.get(leading, ())), None)


def edge_dim(dims: Dims) -> str | None:
    found = (own for key, own in dims.items() if _short(key) in ("senders", "edge_index") and own)
    return next((own[-1] for own in found), None)


def cell_dim(dims: Dims) -> str | None:
    found = (own for key, own in dims.items() if _short(key) == "cells" and len(own) > 1)
    return next((own[-2] for own in found), None)


def holds_node_indices(key: str) -> bool:
    return _short(key) in NODE_INDICES
