"""What a dataset stores once: static variables, coordinates and attributes, in one `.npz`."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shardmill.arithmetic.histograms import Histogram
from shardmill.arithmetic.patches import Outside, Patches
from shardmill.store import archives
from shardmill.store.lanes import ByLane, Lanes
from shardmill.store.ragged import Ragged, Stack
from shardmill.store.records import Arrays
from shardmill.store.schema import Feature
from shardmill.store.statistics import Statistics

if TYPE_CHECKING:
    import xarray


@dataclasses.dataclass(frozen=True)
class RaggedCoordinate:
    """Labels of which each trajectory has its own."""

    dims: list[str]
    values: Ragged
    attrs: Mapping[Any, Any]


@dataclasses.dataclass(frozen=True)
class Static:
    """Dates stay CF numbers here, and are decoded when they are asked for."""

    layout: dict[str, Any]
    arrays: Arrays

    @classmethod
    def of(
        cls,
        dataset: "xarray.Dataset",
        attrs: Mapping[str, Mapping[Any, Any]],
        named: Mapping[str, Stack],
        statistics: Statistics | None = None,
        ragged: Mapping[str, RaggedCoordinate] | None = None,
        varying: Mapping[str, int] | None = None,
        joined: Sequence[str] = (),
    ) -> Self:
        """`attrs` are those of the windowed variables, and `named` are further plain arrays."""
        arrays: Arrays = {}

        def add(values: Stack) -> Any:
            if isinstance(values, Ragged):
                return {"values": add(values.values), "shapes": add(values.shapes)}
            if values.dtype.kind in "OST":
                texts = [str(_plain(value)) for value in values.ravel().tolist()]
                values = np.array(texts, str).reshape(values.shape)
            if values.dtype.name == "bfloat16":  # `.npy` has no such type
                values = values.astype(np.float32)
            arrays[name := str(len(arrays))] = values.astype(values.dtype.newbyteorder("<"))
            return name

        layout: dict[str, Any] = {
            "variables": {
                str(name): {
                    "array": add(variable.values),
                    "dims": list(map(str, variable.dims)),
                    "coordinate": name in dataset.coords,
                    "attrs": _plain(variable.attrs),
                }
                for name, variable in dataset.variables.items()
            },
            "named": {name: add(values) for name, values in named.items()},
            "attrs": _plain(dataset.attrs),
            "variable_attrs": _plain(attrs),
            "ragged": {
                name: {"array": add(each.values), "dims": each.dims, "attrs": _plain(each.attrs)}
                for name, each in (ragged or {}).items()
            },
            "varying": dict(varying or {}),
        }
        if joined:
            layout["joined"] = list(joined)
        if statistics:
            layout["statistics"] = statistics.stored() | {
                "values": {
                    variable: {name: add(values) for name, values in own.items()}
                    for variable, own in statistics.values.items()
                }
            }
        return cls(layout, arrays)

    def with_files(self, files: Mapping[str, bytes]) -> Self:
        """With those that ops have read."""
        arrays = {f"file{n}": np.frombuffer(x, np.uint8) for n, x in enumerate(files.values())}
        return type(self)(
            self.layout | {"files": dict(zip(files, arrays, strict=True))}, self.arrays | arrays
        )

    @property
    def joined(self) -> list[str]:
        """The variables and coordinates that joined sources have given."""
        return list(self.layout.get("joined", ()))

    @property
    def files(self) -> dict[str, bytes]:
        return {path: self.arrays[x].tobytes() for path, x in self.layout.get("files", {}).items()}

    def to_bytes(self) -> bytes:
        return archives.pack(self.layout, self.arrays)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(*archives.unpack(content))

    def _stack(self, entry: Any) -> Stack:
        if isinstance(entry, str):
            return self.arrays[entry]
        return Ragged(self.arrays[entry["values"]], self.arrays[entry["shapes"]])

    @functools.cached_property
    def stacks(self) -> dict[str, Stack]:
        """The further arrays, by name."""
        return {name: self._stack(entry) for name, entry in self.layout["named"].items()}

    def named(self, name: str) -> Any:
        return self.stacks[name]

    def by_lane(
        self, key: str, feature: Feature, patches: Patches, outside: Outside = "constant"
    ) -> ByLane:
        """The values of a key that is not in the records."""
        kind, values = self.stack_of(key)
        values = values.astype(feature.numpy_dtype, copy=False)
        return (
            Lanes(values, feature.dims, patches, outside)
            if patches and kind == "series"
            else values
        )

    def stack_of(self, key: str) -> tuple[str, Any]:
        """By `lanes` or by `series`. A key in a part may share that of its variable."""
        names = key, key.partition("/")[2]
        for name, kind in itertools.product(names, ("lanes", "series")):
            if f"{kind}/{name}" in self.stacks:
                return kind, self.stacks[f"{kind}/{name}"]
        return "series", self.arrays[self.layout["variables"][names[1]]["array"]][None]

    def times(self, series: int = 0) -> np.ndarray:
        """The ascending `_time` of each row of a series."""
        times = self.stacks["times"]
        return times[series] if isinstance(times, Ragged) else times

    @functools.cached_property
    def ragged(self) -> dict[str, RaggedCoordinate]:
        return {
            name: RaggedCoordinate(entry["dims"], self._stack(entry["array"]), entry["attrs"])  # type: ignore[arg-type]
            for name, entry in self.layout["ragged"].items()
        }

    @functools.cached_property
    def statistics(self) -> Statistics | None:
        if not (stored := self.layout.get("statistics")):
            return None
        values = {
            variable: {name: self.arrays[array] for name, array in own.items()}
            for variable, own in stored["values"].items()
        }
        facts = {
            k: stored[k]
            for k in ("split", "lag", "weights", "dims", "lags", "spare")
            if k in stored
        }
        histograms = {name: Histogram(**x) for name, x in stored.get("histograms", {}).items()}
        return Statistics(**facts, values=values, histograms=histograms)

    def undecoded(self) -> "xarray.Dataset":
        import xarray

        variables = self.layout["variables"]
        dataset = xarray.Dataset(
            {
                name: (entry["dims"], self.arrays[entry["array"]].copy(), entry["attrs"])
                for name, entry in variables.items()
            },
            attrs=self.layout["attrs"],
        )
        return dataset.set_coords([name for name in variables if variables[name]["coordinate"]])


def _plain(value: Any) -> Any:
    """An attribute or a label as JSON can hold it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | int | float | None) else str(value)
