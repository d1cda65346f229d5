"""Gives a file the time and the series that the fields in its name say."""

import datetime
from collections.abc import Hashable

import numpy as np
import xarray

from shardmill.basics.errors import ShardmillError
from shardmill.config import model
from shardmill.sources.assembly import dataset_of
from shardmill.sources.axis import as_numbers
from shardmill.sources.files import Files
from shardmill.sources.formats.gathering import Gathering
from shardmill.sources.times import CLOCKS, time_coordinate


def _field(path: str, config: model.Source, files: Files) -> str | None:
    """That of time. Rows and messages have their own."""
    name = config.sample_dim or "time"
    is_named = name in files.fields.get(path, ()) and name not in (config.series_dims or ())
    return name if is_named and not issubclass(files.kind(path), Gathering) else None


def is_one_step(dataset: xarray.Dataset, path: str, config: model.Source, files: Files) -> bool:
    """Of plain arrays: then none of their axes is time."""
    clocks = (x for x, y in dataset.variables.items() if y.ndim == 1 < y.size)
    return bool(_field(path, config, files)) and not any(CLOCKS.fullmatch(str(x)) for x in clocks)


def with_named_time(
    dataset: xarray.Dataset, path: str, config: model.Source, files: Files
) -> xarray.Dataset:
    """A file of several steps keeps its own times."""
    if not (dim := _field(path, config, files)):
        return dataset
    if (steps := dataset.sizes.get(dim, 1)) != 1:
        if time_coordinate(dataset, dim) is None:
            raise ShardmillError(
                f"source.path: {path} has {steps:,} steps and no times, and its name gives only "
                "one. Give it a coordinate in `source.prepare_file`."
            )
        return dataset
    label = files.fields[path][dim]
    if isinstance(label, str) and not label.isdecimal():
        raise ShardmillError(
            f"source.path: `{label}` in {path} is no number. A date needs its format, as in "
            f"{{{dim}:%Y%m%d}}."
        )
    value = np.array(int(label) if isinstance(label, str) else np.datetime64(label))
    dims = [dim] * (dim in dataset.dims)
    time = as_numbers(xarray.Variable(dims, value.reshape([1] * len(dims))))
    variables: dict[Hashable, xarray.Variable] = {**dataset.variables, dim: time}
    return dataset_of(variables, {*dataset.coords, dim}, dataset.attrs)


def named_series(path: str, config: model.Source, files: Files) -> dict[str, str]:
    """The labels that a file's name gives it, by dimension."""
    kind, fields = files.kind(path), files.fields.get(path, {})
    if issubclass(kind, Gathering) and kind.takes_fields and not config.prepare_file:
        return {}
    own = {dim: fields[dim] for dim in config.series_dims or () if dim in fields}
    return {x: y.isoformat() if isinstance(y, datetime.datetime) else y for x, y in own.items()}
