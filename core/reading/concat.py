"""Joins the graphs of a batch into one graph."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from shardmill.basics import graphs
from shardmill.basics.checks import require_at_least
from shardmill.basics.errors import ShardmillError
from shardmill.store.records import Arrays
from shardmill.store.schema import Feature, Schema

NODE_COUNTS, EDGE_COUNTS = "n_particles_per_example", "n_edges_per_example"


@dataclasses.dataclass(frozen=True)
class Concat:
    """A `collate` that joins graphs of any sizes. `collate="concat"` is `Concat()`.

    `offset_edges` shifts node indices, so that they point into the joined nodes. `nodes` and
    `edges` pad every batch to these totals, with one more graph that takes the padding.

        split.loader(8, collate=shardmill.Concat(nodes=4096, edges=32768), remainder="pad")
    """

    offset_edges: bool = True
    nodes: int | None = None
    edges: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.offset_edges, bool | np.bool_):
            raise ShardmillError(f"offset_edges must be True or False, not {self.offset_edges!r}.")
        if self.nodes is not None:
            require_at_least(1, nodes=self.nodes)
        if self.edges is not None:
            require_at_least(0, edges=self.edges)
            if self.nodes is None:
                raise ShardmillError("Concat: padded edges need a padding node. Give nodes= too.")


class Joiner:
    """A `Concat`, bound to the keys of a split's examples."""

    def __init__(self, options: Concat, schema: Schema, time_dim: str, has_fillers: bool) -> None:
        dims = {key: feature.dims for key, feature in schema.items()}
        self._options, self._schema = options, schema
        self._node, self._edge = graphs.node_dim(dims, time_dim), graphs.edge_dim(dims)
        if self._node is None:
            raise ShardmillError("collate: no key has a dimension of nodes. Use collate='stack'.")
        if options.edges is not None and self._edge is None:
            raise ShardmillError("Concat: the examples have no edges. Leave edges= out.")
        self._indices = {
            key
            for key, feature in schema.items()
            if graphs.holds_node_indices(key) and feature.numpy_dtype.kind in "iuf"
        }
        joined = [graphs.GRAPH_DIM, self._node, self._edge, graphs.cell_dim(dims)]
        self._axes = {key: _joined_axis(feature, joined) for key, feature in schema.items()}
        self._is_padded = options.nodes is not None
        self._has_masks = has_fillers or self._is_padded

    def _dim(self, key: str) -> str | None:
        axis = self._axes[key]
        return None if axis is None else self._schema[key].dims[axis]

    def _dtype(self, key: str) -> np.dtype:
        """A type does not depend on the batch, so one that could overflow is always widened."""
        dtype = self._schema[key].numpy_dtype
        if key in self._indices and self._options.offset_edges and dtype.itemsize < 4:
            return np.dtype(np.float32 if dtype.kind == "f" else np.int32)
        return dtype

    def schema(self, examples: int | None) -> Schema:
        """The keys of a batch of that many examples."""
        count = None if examples is None else examples + self._is_padded
        options, result = self._options, {}
        totals: dict[str | None, int | None] = {}
        for key, feature in self._schema.items():
            axis, dim, shape = self._axes[key], self._dim(key), list(feature.shape)
            if axis is None:
                shape.insert(0, count)
            elif self._is_padded and dim in (self._node, self._edge):
                shape[axis] = totals[dim] = options.nodes if dim == self._node else options.edges
            else:
                size = shape[axis]
                shape[axis] = totals[dim] = None if size is None or count is None else size * count
            dtype = self._dtype(key).name if key in self._indices else feature.dtype
            result[key] = Feature(dtype=dtype, shape=tuple(shape))
        result |= dict.fromkeys((NODE_COUNTS, EDGE_COUNTS), Feature(dtype="int64", shape=(count,)))
        if self._has_masks:
            sizes = {"_mask": count, "_node_mask": totals.get(self._node)}
            sizes |= {"_edge_mask": totals.get(self._edge)} if self._edge else {}
            result |= {key: Feature(dtype="bool", shape=(size,)) for key, size in sizes.items()}
        return result

    def join(self, examples: list[Arrays], real: int) -> Arrays:
        """The examples after the first `real` only fill the batch."""
        # Under fixed totals a filler is an empty graph, so that it cannot overflow the batch.
        kept = examples[:real] if self._is_padded else examples
        extra = len(examples) - len(kept) + self._is_padded
        nodes, edges = (self._counts(kept, dim) for dim in (self._node, self._edge))
        room = self._room(int(nodes.sum()), int(edges.sum())) if extra else {}
        starts = np.cumsum([0, *nodes]) * self._options.offset_edges
        batch = {}
        for key in self._schema:
            pieces = [self._piece(key, example[key]) for example in kept]
            if extra or not pieces:
                pieces.append(self._padding(key, examples, extra, room))
            if key in self._indices and self._options.offset_edges:
                dtype = self._dtype(key)
                pieces = [
                    np.where(x < 0, x, x.astype(dtype) + start).astype(dtype, copy=False)
                    for x, start in zip(pieces, starts.tolist(), strict=False)
                ]
            batch[key] = self._joined(key, pieces)
        if extra:  # as jraph has it: the graph of the padding, and then the empty ones
            nodes = np.array([*nodes, room[self._node], *[0] * (extra - 1)], np.int64)
            edges = np.array([*edges, room[self._edge], *[0] * (extra - 1)], np.int64)
        batch |= {NODE_COUNTS: nodes, EDGE_COUNTS: edges}
        if self._has_masks:
            mask = np.arange(len(nodes)) < real
            batch |= {"_id": np.where(mask, batch["_id"], -1), "_mask": mask}
            batch["_node_mask"] = mask.repeat(nodes)
            if self._edge:
                batch["_edge_mask"] = mask.repeat(edges)
        return batch

    def _counts(self, examples: list[Arrays], dim: str | None) -> np.ndarray:
        counts = {
            key: [example[key].shape[axis] for example in examples]
            for key, axis in self._axes.items()
            if axis is not None and self._dim(key) == dim
        }
        first = next(iter(counts.values()), [0] * len(examples))
        if any(each != first for each in counts.values()):
            raise ShardmillError(
                f"collate: an example's {', '.join(counts)} differ in the size of `{dim}`. "
                "Let the ops treat them alike."
            )
        return np.array(first, np.int64)

    def _room(self, nodes: int, edges: int) -> dict[str | None, int]:
        """How many nodes and edges the padding has."""
        most_nodes, most_edges = self._options.nodes or 0, self._options.edges
        if nodes >= most_nodes:
            raise ShardmillError(
                f"Concat(nodes={most_nodes}): a batch has {nodes} nodes, and the padding needs one "
                f"more. Raise nodes to at least {nodes + 1}, or use a smaller batch_size."
            )
        if most_edges is not None and edges > most_edges:
            raise ShardmillError(
                f"Concat(edges={most_edges}): a batch has {edges} edges. "
                "Raise edges, or use a smaller batch_size."
            )
        spare_edges = 0 if most_edges is None else most_edges - edges
        return {self._node: most_nodes - nodes, self._edge: spare_edges}

    def _piece(self, key: str, value: np.ndarray) -> np.ndarray:
        return np.asarray(value)[None] if self._axes[key] is None else value

    def _padding(
        self, key: str, examples: list[Arrays], count: int, room: Mapping[str | None, int]
    ) -> np.ndarray:
        """Zeros for `count` graphs. As an index, 0 is the first node of the padding."""
        feature, axis = self._schema[key], self._axes[key]
        shape = list(np.shape(examples[0][key])) if examples else [n or 0 for n in feature.shape]
        if axis is None:
            shape.insert(0, count)
        else:
            shape[axis] = room.get(self._dim(key), count * (feature.shape[axis] or 0))
        return np.zeros(shape, feature.numpy_dtype)

    def _joined(self, key: str, pieces: list[np.ndarray]) -> np.ndarray:
        axis = self._axes[key] or 0
        if len({x.shape[:axis] + x.shape[axis + 1 :] for x in pieces}) > 1:
            raise ShardmillError(
                f"The examples differ in the shape of `{key}` along more than one of "
                f"({', '.join(self._schema[key].dims)}), or beside the joined one. "
                'Use batch_size=1, or pad them with ops="pad_to_shape(...)".'
            )
        return np.concatenate(pieces, axis)


def _joined_axis(feature: Feature, joined: list[str | None]) -> int | None:
    """None for a key that is stacked."""
    if found := [feature.dims.index(dim) for dim in joined if dim in feature.dims]:
        return found[0]
    return feature.shape.index(None) if feature.shape.count(None) == 1 else None
