"""Formats with nested groups, and which of the groups are trajectories."""

import abc
from collections import Counter

import xarray

from shardmill.basics.errors import ShardmillError
from shardmill.basics.graphs import NODE_INDICES
from shardmill.sources.assembly import dataset_of
from shardmill.sources.formats.base import Candidate, Parts, SourceFormat, natural_order

REPEATED = "_repeated"
Ranks = dict[str, int]  # of a group's arrays


class Tree(SourceFormat):
    """A file of nested groups. A group also has the arrays of the groups around it."""

    def __init__(self, group: str | None) -> None:
        super().__init__()
        self._group = group or ""

    @abc.abstractmethod
    def _members(self, part: str) -> tuple[Ranks, list[str]]:
        """A group's arrays and its subgroups."""

    @abc.abstractmethod
    def _open_group(self, part: str) -> xarray.Dataset:
        """With its own arrays only."""

    def parts(self) -> Parts:
        groups = self._leaves("")
        kinds = Counter(frozenset(ranks.items()) for ranks in groups.values() if ranks)
        usual = dict(
            max(
                kinds,
                key=lambda kind: (kinds[kind] > 1, _rank(dict(kind)), kinds[kind]),
                default=(),
            )
        )
        kept, skipped = {}, []
        for part, ranks in groups.items():
            label = "".join(f"/{each}" for each in (self._group, part) if each)
            if not part or usual.keys() & ranks.keys():
                kept[label] = part
            else:
                skipped.append(label)
        return Parts(kept, skipped)

    def _leaves(self, part: str) -> dict[str, Ranks]:
        ranks, children = self._members(part)
        inner: dict[str, Ranks] = {}
        for child in sorted(children, key=natural_order):
            inner |= self._leaves(f"{part}/{child}" if part else child)
        own, below = _rank(ranks), max(map(_rank, inner.values()), default=0)
        # A shared `mesh_pos(node, dim)` has the rank of each group's `pressure(time, node)`.
        peers = Counter(name for each in inner.values() for name in each if each[name] == own)
        is_repeated = own and any(peers[name] > 1 for name in peers.keys() - ranks.keys())
        return inner if below > own or is_repeated else {part: ranks}

    def open_part(self, part: str) -> xarray.Dataset:
        dataset = self._open_group(part)
        for variable in dataset.variables.values():
            # xarray cannot index `adjacency(x, x)`, so it becomes `adjacency(x, x_repeated)`.
            if len(set(dims := variable.dims)) < len(dims):
                variable.dims = [
                    f"{dim}{REPEATED * dims[:i].count(dim)}" for i, dim in enumerate(dims)
                ]
        return _inheriting(dataset, self.dataset(part.rpartition("/")[0])) if part else dataset


def no_group(file: Candidate) -> ShardmillError:
    return ShardmillError(f"source.group: {file.path} has no group {file.group!r}.")


def _rank(ranks: Ranks) -> int:
    """Times and edges do not make a group a trajectory."""
    return max((ranks[name] for name in ranks.keys() - {"time", *NODE_INDICES}), default=0)


def _inheriting(own: xarray.Dataset, outer: xarray.Dataset) -> xarray.Dataset:
    shared = {
        name: variable
        for name, variable in outer.variables.items()
        if name not in own.variables
        and all(own.sizes.get(dim, size) == size for dim, size in variable.sizes.items())
    }
    attrs = outer.attrs | own.attrs
    if not shared:
        own.attrs = attrs
        return own
    coords = {*own.coords, *(shared.keys() & outer.coords.keys())}
    return dataset_of(dict(own.variables) | shared, coords, attrs)
