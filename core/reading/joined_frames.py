"""Reads what the examples take from the frames of joined sources."""

import functools

import numpy as np

from shardmill.arithmetic.patches import Patches
from shardmill.arithmetic.runs import Ints
from shardmill.reading.frames import FramesReader, frames_reader
from shardmill.reading.shards import StoredVersion
from shardmill.store.assembling import Assembly
from shardmill.store.manifest import frames_name
from shardmill.store.records import ALL, Arrays, Parts
from shardmill.store.schema import Schema


class JoinedFrames:
    """`features` are all of the window's keys."""

    def __init__(self, version: StoredVersion, split: str, features: Schema) -> None:
        self._version, self._split, self._features = version, split, features

    @functools.cached_property
    def sources(self) -> list[tuple[Assembly, "SourceFrames"]]:
        found = []
        for source, link in self._version.links.items():
            if entry := self._version.manifest.joined.get(frames_name(self._split, source)):
                stored = {name for name, each in entry.features.items() if each.offsets}
                if own := {k: x for k, x in self._features.items() if x.frame in stored}:
                    frames = SourceFrames(self._version, self._split, source)
                    found.append((Assembly(source, link, own), frames))
        return found

    def parts(self, features: Schema, series: Ints, rows: Ints, patches: Ints) -> Parts:
        def read(at: slice) -> Arrays:
            places, found = (series[at], rows[at], patches[at]), Arrays()
            for assembly, frames in self.sources:
                found |= assembly.arrays(frames.take, *places, features.__contains__)
            return found

        return read


class SourceFrames:
    """Of one joined source in one split."""

    def __init__(self, version: StoredVersion, split: str, source: str) -> None:
        self._version, self._name = version, frames_name(split, source)
        self._boxes, self._entry = version.links[source].boxes, version.manifest.joined[self._name]
        self._panes = self._entry.frames.panes if self._entry.frames else Patches()
        self._readers: dict[tuple[tuple[str, ...], int], FramesReader] = {}

    def reader(self, names: list[str], length: int) -> FramesReader:
        """Of windows of that many steps in a row."""
        if (key := (tuple(names), length)) not in self._readers:
            own = {"offsets": tuple(range(length))}
            features = {
                x: self._entry.features[x].model_copy(update=own | {"frame": x}) for x in names
            }
            entry = self._entry.model_copy(update={"features": features})
            self._readers[key] = frames_reader(self._version, self._name, entry)
        return self._readers[key]

    def _steps(self, names: list[str], series: Ints, rows: Ints, panes: Ints) -> Arrays:
        """`[examples, panes, rows, ...]`."""
        length = rows.shape[1] if (np.diff(rows) == 1).all() else 1
        places = np.broadcast_arrays(
            series[:, None, None], rows[:, None, ::length], panes[..., None]
        )
        series, rows_read, own = (x.ravel() for x in places)
        found = self.reader(names, length).read(series, rows_read, own)(ALL)
        return {k: x.reshape(*panes.shape, rows.shape[1], *x.shape[2:]) for k, x in found.items()}

    def take(self, names: list[str], series: Ints, rows: Ints, boxes: Ints) -> Arrays:
        # Along each dimension: the panes that a box lies in, and each cell's place in those.
        panes, counts, slots, cells = np.zeros((len(rows), 1), np.int64), [], {}, {}
        for dim in self._boxes.sizes:
            cells[dim] = self._boxes.cells(dim, boxes)
        for cut in self._panes.cuts:
            numbers, cells[cut.dim] = np.divmod(cells[cut.dim], cut.size)
            slots[cut.dim] = np.cumsum(np.diff(numbers, prepend=numbers[:, :1]) != 0, axis=1)
            own = np.repeat(numbers[:, :1], slots[cut.dim].max() + 1, axis=1)
            np.put_along_axis(own, slots[cut.dim], numbers, axis=1)
            panes = (panes[:, :, None] * cut.count + own[:, None]).reshape(len(rows), -1)
            counts.append(own.shape[1])
        found = self._steps(names, series, rows, panes)
        for name, values in found.items():
            dims = list(self._entry.features[name].dims[1:])
            values = values.reshape(len(rows), *counts, *values.shape[2:])
            found[name] = _cut(values, dims, slots, cells)
        return found


def _cut(values: np.ndarray, dims: list[str], slots: Arrays, cells: Arrays) -> np.ndarray:
    """From `[examples, *slots, rows, *dims]` to each example's box."""
    own = [dim for dim in dims if dim in cells]
    sizes = dict(zip(dims, values.shape[values.ndim - len(dims) :], strict=True))
    is_whole = all(
        np.array_equal(cells[x], np.broadcast_to(np.arange(sizes[x]), (len(values), sizes[x])))
        for x in own
    )
    steps = values.shape[1 + len(slots) :]
    if not own or (is_whole and not any(each.any() for each in slots.values())):
        return np.ascontiguousarray(values.reshape(len(values), -1, *steps)[:, 0])

    def along(dim: str, places: np.ndarray) -> np.ndarray:
        return places.reshape(len(values), *(-1 if dim == each else 1 for each in own))

    index = [np.arange(len(values)).reshape(-1, *[1] * len(own))]
    index += [along(dim, each) if dim in own else 0 * index[0] for dim, each in slots.items()]
    taken = values[
        (*index, slice(None), *(along(x, cells[x]) if x in own else slice(None) for x in dims))
    ]
    order = [*own, "", *(dim for dim in dims if dim not in own)]
    return np.ascontiguousarray(taken.transpose(0, *(1 + order.index(x) for x in ("", *dims))))
