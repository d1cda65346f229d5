"""What every kind of source file offers: its parts, and the variables of each."""

import abc
import dataclasses
import os
import posixpath
import re
import warnings
from collections import Counter, OrderedDict
from collections.abc import Hashable
from typing import Any

import xarray
import zarr
from fsspec.implementations.local import LocalFileSystem

from shardmill.basics.graphs import NODE_INDICES
from shardmill.sources.assembly import dataset_of

REPEATED = "_repeated"
_CHUNK_KEY, _NUMBER = re.compile(r"c|(c[./])?\d+([./]\d+)*"), re.compile(r"\d+")
# Dates stay numbers: `shardmill.basics.calendars` reads them for any year, and without objects.
DECODING: dict[str, Any] = {
    "chunks": None,
    "cache": False,
    "decode_times": False,
    "decode_timedelta": False,
    "create_default_indexes": False,
}

Ranks = dict[str, int]  # of a group's arrays


@dataclasses.dataclass(frozen=True)
class Store:
    """A Zarr group, where its keys can be listed, and where each variable is below it."""

    group: zarr.Group
    fs: Any
    root: str
    keys: dict[Hashable, str]

    @property
    def can_list(self) -> bool:
        return "http" not in self.fs.protocol

    def array(self, name: Hashable) -> Any:
        return self.group[self.keys[name]]

    def chunk_files(self, name: Hashable) -> dict[tuple[int, ...], tuple[str, dict[str, Any]]]:
        """By its place in the grid: each file of an array, and what the listing says of it."""
        folder = posixpath.join(self.root, self.keys[name])
        self.fs.invalidate_cache()
        if isinstance(self.fs, LocalFileSystem):
            # fsspec does not look into linked folders, but Zarr reads through them.
            walk = os.walk(folder, followlinks=True)
            paths = (f"{root}/{x}".replace(os.sep, "/") for root, _, names in walk for x in names)
            infos: dict[str, Any] = {path: {} for path in paths}
        else:
            infos = self.fs.find(folder, detail=True)
        start = len(self.fs._strip_protocol(folder)) + 1
        return {
            tuple(map(int, _NUMBER.findall(path, start))): (path, info)
            for path, info in infos.items()
            if _CHUNK_KEY.fullmatch(path, start)
        }


@dataclasses.dataclass(frozen=True)
class OpenFile:
    dataset: xarray.Dataset
    store: Store | None = None
    is_netcdf: bool = False


@dataclasses.dataclass(frozen=True)
class Parts:
    """A file's trajectories, and the groups that are none. A label follows the file's name."""

    by_label: dict[str, str]
    skipped: list[str] = dataclasses.field(default_factory=list)


def natural_order(text: str) -> str:
    return re.sub(r"\d+", lambda run: run[0].zfill(24), text)


class Container(abc.ABC):
    """An open file. A part is a group or a record in it, and "" is the file itself."""

    names_dims = True
    is_thread_safe = False
    may_lack_chunks = False
    _parts_kept = 32

    def __init__(self) -> None:
        self._open: OrderedDict[str, OpenFile] = OrderedDict()

    def open(self, part: str) -> OpenFile:
        if part not in self._open:
            with warnings.catch_warnings(action="ignore"):
                self._open[part] = self._open_part(part)
            if len(self._open) > self._parts_kept:
                self._open.popitem(last=False)
        self._open.move_to_end(part)
        return self._open[part]

    @abc.abstractmethod
    def parts(self) -> Parts: ...

    @abc.abstractmethod
    def close(self) -> None: ...

    @abc.abstractmethod
    def _open_part(self, part: str) -> OpenFile: ...


class Tree(Container):
    """A file of nested groups. A group also has the arrays of the groups around it."""

    def __init__(self, group: str | None) -> None:
        super().__init__()
        self._group = group or ""

    @abc.abstractmethod
    def _members(self, part: str) -> tuple[Ranks, list[str]]:
        """A group's arrays and its subgroups."""

    @abc.abstractmethod
    def _open_group(self, part: str) -> OpenFile:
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

    def _open_part(self, part: str) -> OpenFile:
        file = self._open_group(part)
        for variable in file.dataset.variables.values():
            # xarray cannot index `adjacency(x, x)`, so it becomes `adjacency(x, x_repeated)`.
            if len(set(dims := variable.dims)) < len(dims):
                variable.dims = [
                    f"{dim}{REPEATED * dims[:i].count(dim)}" for i, dim in enumerate(dims)
                ]
        return _inheriting(file, self.open(part.rpartition("/")[0])) if part else file


def _rank(ranks: Ranks) -> int:
    """Times and edges do not make a group a trajectory."""
    return max((ranks[name] for name in ranks.keys() - {"time", *NODE_INDICES}), default=0)


def _inheriting(file: OpenFile, outer: OpenFile) -> OpenFile:
    own = file.dataset
    shared = {
        name: variable
        for name, variable in outer.dataset.variables.items()
        if name not in own.variables
        and all(own.sizes.get(dim, size) == size for dim, size in variable.sizes.items())
    }
    attrs = outer.dataset.attrs | own.attrs
    if not shared:
        own.attrs = attrs
        return file
    coords = {*own.coords, *(shared.keys() & outer.dataset.coords.keys())}
    store = file.store
    if store and outer.store:
        store = dataclasses.replace(store, keys=outer.store.keys | store.keys)
    dataset = dataset_of(dict(own.variables) | shared, coords, attrs)
    return dataclasses.replace(file, dataset=dataset, store=store)
