"""Which examples a config gives, worked out by plain loops that share nothing with shardmill.

It takes configs in one spelling: windows in steps, `source.step` in the axis's numbers (seconds on
a date axis), and each split as {ranges: [{from, to, series}], window}.
"""

import itertools
import statistics
from collections import Counter
from dataclasses import dataclass, field

import cftime
import numpy as np
import xarray as xr

from support.stored import in_time_order


@dataclass
class ExpectedSplit:
    examples: list[dict] = field(default_factory=list)
    left_out: Counter = field(default_factory=Counter)


def expected_splits(source: xr.Dataset, config: dict) -> dict[str, ExpectedSplit]:
    """Each split's examples, series by series in time order, and the starts left out."""
    options = config.get("source", {})
    dim = options.get("sample_dim", "time")
    series_dims = options.get("series_dims", [])
    names = options.get("variables") or [name for name in source if dim in source[name].dims]
    constants = [
        name
        for name, variable in source.variables.items()
        if name not in series_dims
        and dim not in variable.dims
        and set(variable.dims) & set(series_dims)
    ]
    missing = config.get("missing", "keep")
    times = _times(source, dim)
    ticks = _ticks(times, options.get("step"))
    masks = {name: _permanent_mask(source[name], [dim, *series_dims]) for name in names + constants}

    splits = {}
    for split_name, split in config.get("splits", {"train": {"ranges": [{}]}}).items():
        expected = splits[split_name] = ExpectedSplit()
        window = {**config["window"], **split.get("window", {})}
        keys = _keys(window, names)
        indices = itertools.product(*(range(source.sizes[name]) for name in series_dims))
        for number, index in enumerate(indices):
            series = source.isel(dict(zip(series_dims, index, strict=True)))
            arrays = {name: series[name].transpose(dim, ...).values for name in names}
            fixed = {name: series[name].values for name in constants}
            for period in split["ranges"]:
                wanted = period.get("series", {})
                if any(series[name].item() not in labels for name, labels in wanted.items()):
                    continue
                rows = {ticks[row]: row for row in _rows(source, dim, period)}
                for start in _whole_starts(rows, window, keys, expected.left_out):
                    held = {name: (name, values) for name, values in fixed.items()}
                    for key, (name, offsets) in keys.items():
                        held[key] = name, np.stack([arrays[name][rows[start + i]] for i in offsets])
                    if _is_dropped(held, masks, missing):
                        expected.left_out["missing"] += 1
                        continue
                    example = {key: _filled(values, missing) for key, (_, values) in held.items()}
                    example["_time"] = np.int64(times[rows[start]])
                    if series_dims:
                        example["_series"] = np.int64(number)
                    expected.examples.append(example)
        expected.examples = in_time_order(expected.examples)
    return splits


def assert_same_examples(split, expected: ExpectedSplit) -> None:
    examples = in_time_order(split)
    assert [_place(example) for example in examples] == [_place(e) for e in expected.examples]
    for example, wanted in zip(examples, expected.examples, strict=True):
        assert set(example) == {"_id", *wanted}
        for key, values in wanted.items():
            np.testing.assert_array_equal(example[key], values, strict=True, err_msg=key)


def _place(example):
    return int(example.get("_series", 0)), int(example["_time"])


def _times(source, dim):
    values = source[dim].values
    if values.dtype.kind == "M":
        return values.astype("datetime64[s]").astype("int64").tolist()
    if values.dtype.kind == "O":
        return cftime.date2num(values, "seconds since 1970-01-01", values[0].calendar).tolist()
    return values.tolist()


def _ticks(times, step):
    """Each row's distance from the first, in steps of time."""
    differences = [later - earlier for earlier, later in itertools.pairwise(times)]
    step = step or statistics.median_low(differences)
    ticks = [0]
    for difference in differences:
        ticks.append(ticks[-1] + (round(difference / step) if difference > 1.5 * step else 1))
    return ticks


def _rows(source, dim, period):
    rows = source.assign_coords({dim: source[dim], "row": (dim, range(source.sizes[dim]))}).row
    return rows.sel({dim: slice(period.get("from"), period.get("to"))}).values.tolist()


def _keys(window, names):
    """{key of the example: (variable, offsets from the start)}."""
    if "parts" not in window:
        offsets = [i * window.get("stride", 1) for i in range(window["size"])]
        return {name: (name, offsets) for name in names}
    return {
        f"{part_name}/{name}": (name, part["offsets"])
        for part_name, part in window["parts"].items()
        for name in part.get("variables", names)
    }


def _whole_starts(rows, window, keys, left_out):
    """The starts whose whole span is there. Counts the others in `left_out`."""
    if not rows:
        return
    offsets = [0] + [offset for _, offsets in keys.values() for offset in offsets]
    first, last = min(rows), max(rows)
    for start in range(first + window.get("offset", 0), last + 1, window.get("shift", 1)):
        span = range(start + min(offsets), start + max(offsets) + 1)
        if span[0] < first or span[-1] > last:
            left_out["edge"] += 1
        elif any(tick not in rows for tick in span):
            left_out["gap"] += 1
        else:
            yield start


def _permanent_mask(variable, dims):
    mask = variable.isnull().all([dim for dim in dims if dim in variable.dims]).values
    return np.zeros_like(mask) if mask.all() else mask


def _is_dropped(held, masks, missing):
    if missing == "drop":
        watched = list(held)
    elif isinstance(missing, dict):
        watched = missing.get("drop", [])
    else:
        watched = []
    for key in watched:
        name, values = held[key]
        if (np.isnan(values) & ~masks[name]).any():
            return True
    return False


def _filled(values, missing):
    if isinstance(missing, dict) and "fill" in missing:
        return np.where(np.isnan(values), missing["fill"], values).astype(values.dtype)
    return values
