"""An example's arrays with their steps in front, and the labels that place them."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import xarray

from shardmill.assist.reporting.starts import timeline_at, timeline_of
from shardmill.assist.reporting.values import attrs_of, data_keys, units_of
from shardmill.reading.labelled import label_example
from shardmill.reading.shards import SplitReader
from shardmill.sources.timeline import Timeline
from shardmill.store.records import Arrays
from shardmill.store.schema import Offsets, are_rows


@dataclasses.dataclass(frozen=True)
class Field:
    """One key, or one of its channels."""

    key: str
    channel: str
    variable: str | None
    about: str  # its long name
    units: str
    values: np.ndarray  # `[steps, *dims]`; one step if it has no window axis
    dims: tuple[str, ...]
    offsets: Offsets  # of its steps, where the schema has them
    has_steps: bool


@dataclasses.dataclass(frozen=True)
class Labelled:
    fields: list[Field]
    labels: xarray.Dataset  # the static data of its series and patch
    timeline: Timeline
    row: int  # of `_time`

    def times(self, fields: list[Field]) -> tuple[Timeline, list[np.ndarray]]:
        """A timeline that has the steps of these fields, and the rows of each."""
        if all(are_rows(field.offsets) for field in fields):
            return self.timeline, [self.row + np.array(field.offsets, int) for field in fields]
        lengths = [self._lengths(field.offsets) for field in fields]
        own = timeline_at(self.timeline, self.row, np.concatenate(lengths).tolist())
        return own, list(map(own.steps.searchsorted, lengths))

    def _lengths(self, offsets: Offsets) -> np.ndarray:
        """In steps. Rows may not be one step apart, as months are not."""
        if not are_rows(offsets):
            return np.array(offsets)
        times = self.timeline.axis.values
        apart = times[self.row + np.array(offsets, int)] - times[self.row]
        return np.asarray(apart / float(self.timeline.step))


def labelled(reader: SplitReader, example: Arrays) -> Labelled:
    stored, schema = reader.version, reader.entry.features
    own = {k: x for k, x in example.items() if k in schema and (schema[k].is_static or not x.ndim)}
    labels = label_example(own, schema, stored.manifest, stored.static)
    series = int(example.get("_series", 0))
    row = int(stored.static.times(series).searchsorted(example["_time"]))
    # Without the cells that pad a patch, whose coordinates are zero.
    patches = stored.manifest.patches
    sizes = patches.real_sizes(int(example.get("_patch", 0)))
    real = {
        cut.dim: slice(sizes[cut.dim])
        for cut in patches.cuts
        if cut.edge == "pad" and labels.sizes.get(cut.dim) == cut.size
    }
    keys = [key for key in data_keys(stored, schema) if key in example and example[key].size]
    fields = [x for key in keys for x in _fields(reader, key, example[key], real)]
    return Labelled(fields, labels.isel(real), timeline_of(stored, series), row)


def _fields(
    reader: SplitReader, key: str, values: np.ndarray, real: dict[str, slice]
) -> Iterator[Field]:
    stored, feature = reader.version, reader.entry.features[key]
    dims, offsets = list(feature.dims), Offsets()
    values = np.asarray(values)[tuple(real.get(dim, slice(None)) for dim in dims)]
    time = stored.manifest.time.dim
    timed = [n for n, x in enumerate(dims) if x == time or x.endswith((f"/{time}", f"_{time}"))]
    if feature.offsets:
        timed, offsets = [0], feature.offsets[: len(values)]
    if timed:
        values = np.moveaxis(values, timed[0], 0)
        del dims[timed[0]]
    else:
        values = np.asarray(values)[None]
    about = str(attrs_of(stored, feature.variable).get("long_name", ""))
    whole = Field(
        key, "", feature.variable, about, units_of(stored, feature),
        values, tuple(dims), offsets, bool(timed),
    )  # fmt: skip
    if not feature.channels:
        yield whole
    for number, name in enumerate((feature.channels or ())[: values.shape[-1]]):
        yield dataclasses.replace(
            whole, channel=name, values=values[..., number], dims=whole.dims[:-1]
        )
