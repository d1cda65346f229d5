"""A table of a split's examples, from their plans and the static data."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas
import xarray

from shardmill.arithmetic import tallies
from shardmill.arithmetic.examples import ExampleIndex
from shardmill.arithmetic.runs import Ints
from shardmill.arithmetic.selectors import ShuffleSelector
from shardmill.basics.dates import with_dates
from shardmill.config.loading import load_window
from shardmill.planning.index_columns import boxes_of, cell_name, label_name
from shardmill.planning.outline import Outline
from shardmill.planning.windows import Window
from shardmill.reading.index_values import Located, values_of
from shardmill.reading.shards import SplitReader
from shardmill.store.frame_plans import FramePlan
from shardmill.store.manifest import Manifest
from shardmill.store.ragged import Ragged
from shardmill.store.static import Static

_READ_BYTES = 64 * 2**20


def index_of(reader: SplitReader) -> pandas.DataFrame:
    version, manifest = reader.version, reader.version.manifest
    static = (version.before_ops if manifest.deferred else version).static
    steps = static.named("steps")
    firsts = steps.starts if isinstance(steps, Ragged) else None
    steps = steps.values if isinstance(steps, Ragged) else steps
    windows, plans = _planned(reader)
    by_series, by_patch = _series_labels(manifest, static), _origins(manifest, static)
    times, asked = _times(manifest, static), values_of(reader, windows)
    kinds = {"_id": np.dtype(np.int64), "time": times.dtype}
    tables = {name: _coded(labels) for name, labels in (by_series | by_patch).items()}
    kinds |= {name: table.dtype for name, (table, _) in tables.items()}
    kinds |= dict.fromkeys(asked, np.dtype(np.float64))
    columns: dict[str, Any] = {name: np.empty(len(reader), kind) for name, kind in kinds.items()}
    for at, own in _located(reader, plans, static):
        rows = own.rows if firsts is None else firsts[own.series] + own.rows
        columns["_id"][at] = manifest.ids.pack(own.series, steps[rows], own.patches)
        columns["time"][at] = times[rows]
        for name, (table, _) in tables.items():
            columns[name][at] = table[own.series if name in by_series else own.patches]
        for name, values in asked.items():
            columns[name][at] = values(own)
    for name, (_, texts) in tables.items():
        if texts is not None:
            columns[name] = pandas.Categorical.from_codes(columns[name], texts)
    return pandas.DataFrame(columns, copy=False)


def _planned(reader: SplitReader) -> tuple[dict[int, Window], list[ExampleIndex | None]]:
    """The windows, where the frames' tallies need them, and the examples of each segment."""
    folder, manifest = reader.version.folder, reader.version.manifest
    config, windows = manifest.config, dict[int, Window]()
    if manifest.outline and (given := reader.label.partition(" ")[2]):  # by `with_window`
        outline = Outline.from_bytes(folder.read(manifest.outline))
        windows, examples, _ = outline.examples(reader.name, load_window(json.loads(given)))
        return windows, [examples]
    if manifest.outline and config["output"].get("index"):
        own = load_window(config["splits"][reader.name].get("window", {}))
        outline = Outline.from_bytes(folder.read(manifest.outline))
        windows = outline.examples(reader.name, load_window(config["window"]).updated(own))[0]
    files = (segment.plan for segment in reader.entry.segments)
    return windows, [FramePlan.from_bytes(folder.read(x)).examples if x else None for x in files]


def _located(
    reader: SplitReader, plans: list[ExampleIndex | None], static: Static
) -> Iterator[tuple[Ints, Located]]:
    """Some positions at a time, and their examples."""
    first = 0
    for segment, plan in zip(reader.entry.segments, plans, strict=True):
        for at in tallies.strips(segment.examples):
            ranks = at
            if segment.seed is not None:
                ranks = ShuffleSelector(segment.seed).ranks(at, segment.examples)
            if plan is None:
                places = _from_records(reader, first + at, static)
            else:
                places = *plan.locate(ranks), plan.patch_of(ranks)
            yield first + at, Located(first + ranks, *places)
        first += segment.examples


def _from_records(reader: SplitReader, positions: Ints, static: Static) -> tuple[Ints, Ints, Ints]:
    """The series, rows and patches in a segment that was written without a plan."""
    ids, steps = reader.version.manifest.ids, static.named("steps")
    count = max(1, _READ_BYTES // max(reader.example_bytes, 4096))
    parts = np.split(positions, range(count, len(positions), count))
    found = np.concatenate([reader.records.stacked(at)["_id"].copy() for at in parts])
    starts, patches = np.divmod(found, 1 << ids.patch_bits)
    series, own = np.divmod(starts, 1 << ids.start_bits)
    if not isinstance(steps, Ragged):
        return series, steps.searchsorted(own), patches
    every = np.arange(len(steps)).repeat(np.diff(steps.starts)) << ids.start_bits | steps.values
    return series, every.searchsorted(starts) - steps.starts[series], patches


def _decoded(values: np.ndarray, attrs: Any) -> np.ndarray:
    return with_dates(xarray.Dataset({"labels": ("row", values, attrs)}))["labels"].values


def _labels(static: Static, name: str, dim: str) -> np.ndarray | None:
    """Of a variable that lies along just this dimension."""
    entry = static.layout["variables"].get(name)
    if entry is None or entry["dims"] != [dim]:
        return None
    return _decoded(static.arrays[entry["array"]], entry["attrs"])


def _times(manifest: Manifest, static: Static) -> np.ndarray:
    """Of each row. Those of trajectories lie end to end."""
    dim, times = manifest.time.dim, static.named("times")
    if own := static.ragged.get(dim):
        return _decoded(own.values.values, own.attrs)
    if (labels := _labels(static, dim, dim)) is not None:
        return labels
    return np.asarray(times.values if isinstance(times, Ragged) else times)


def _series_labels(manifest: Manifest, static: Static) -> dict[str, np.ndarray]:
    if (dim := manifest.series_dim) is None:
        return {}
    names = manifest.config["source"].get("series_dims") or [dim]
    found = {label_name(name): _labels(static, name, dim) for name in names}
    return {name: labels for name, labels in found.items() if labels is not None}


def _origins(manifest: Manifest, static: Static) -> dict[str, np.ndarray]:
    found = {}
    for dim, cells in zip(manifest.patches.sizes, boxes_of(manifest.patches).starts.T, strict=True):
        if (labels := _labels(static, dim, dim)) is not None:
            found[label_name(dim)] = labels[cells]
        found[cell_name(dim)] = cells.astype(np.int32)
    return found


def _coded(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Text becomes small numbers, beside the texts that they stand for."""
    if labels.dtype.kind != "U":
        return labels, None
    texts, codes = np.unique(labels, return_inverse=True)
    return codes.astype(np.min_scalar_type(-len(texts) - 1)), texts
