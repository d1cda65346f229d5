"""A stored dataset and its splits."""

import functools
import itertools
import operator
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from shardmill.errors import ShardmillError, suggest
from shardmill.reading.shards import ShardReader
from shardmill.store.folder import Folder
from shardmill.store.records import Arrays
from shardmill.store.schema import Schema
from shardmill.store.static import Static

if TYPE_CHECKING:
    import xarray


class UnknownSplitError(ShardmillError, KeyError):
    __str__ = ValueError.__str__


def open_dataset(path: str | os.PathLike[str], version: int | None = None) -> "Dataset":
    """Opens the dataset at a build's `output.path`: its current version, or an earlier one.

    split = shardmill.open_dataset("out/")["train"]
    split[0]["t2m"].shape  # (steps, lat, lon)
    """
    return Dataset(Folder(path), version)


class Dataset(Mapping[str, "Split"]):
    """One version of a stored dataset: a mapping from names to splits."""

    def __init__(self, folder: Folder, version: int | None) -> None:
        self._folder = folder
        self._manifest = folder.manifest(version)
        self._splits = {name: Split(self, name) for name in self._manifest.splits}

    @property
    def version(self) -> int:
        return self._manifest.version

    @property
    def splits(self) -> list[str]:
        return list(self._splits)

    @functools.cached_property
    def _static(self) -> Static:
        return Static.from_bytes(self._folder.read(self._manifest.static))

    @functools.cached_property
    def static(self) -> "xarray.Dataset":
        """The variables without a time axis, the coordinates and the source's attributes."""
        from shardmill.reading.labelled import with_dates

        return with_dates(self._static.undecoded())

    @property
    def statistics(self) -> dict[str, dict[str, Any]]:
        """By variable: mean, std, min, max, count, missing, diff_mean and diff_std.

        They are in the source's units. Each is a number, or an array over the dimensions that
        `statistics.per` keeps. A dataset that was built without statistics has none.
        """
        stored = self._static.statistics
        return {
            variable: {name: values.copy()[()] for name, values in own.items()}
            for variable, own in (stored.values if stored else {}).items()
        }

    def __getitem__(self, name: str) -> "Split":
        if name not in self._splits:
            raise UnknownSplitError(
                f"{self._folder.location}: has no split {name!r}. {suggest(name, self._splits)}"
            )
        return self._splits[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._splits)

    def __len__(self) -> int:
        return len(self._splits)

    def __repr__(self) -> str:
        counts = ", ".join(f"{name}: {len(split):,}" for name, split in self.items())
        return f"<shardmill.Dataset {self._folder.location}, version {self.version} ({counts})>"


class Split:
    """The examples of one split, in stored order. Each is a dict of NumPy arrays."""

    def __init__(self, dataset: Dataset, name: str) -> None:
        self._dataset, self._name = dataset, name
        self._entry = dataset._manifest.splits[name]
        self._reader = ShardReader(dataset._folder, self._entry)

    @property
    def files(self) -> list[str]:
        """The shards' paths, in order."""
        return [self._dataset._folder.path(shard.path) for shard in self._reader.shards]

    @property
    def schema(self) -> Schema:
        """For each key, its `dtype`, `shape` and `dims`."""
        return dict(self._entry.features)

    @property
    def left_out(self) -> dict[str, int]:
        """How many starts gave no example, by reason."""
        return dict(self._entry.left_out)

    def __len__(self) -> int:
        return int(self._reader.bounds[-1])

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"Split {self._name!r} has {len(self)} examples, and no {position}.")
        return next(self._examples(self._reader.one(position % len(self))))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._reader.batches():
            yield from self._examples(batch)

    def _with_series_values(self, batch: Arrays) -> Arrays:
        return {
            key: self._dataset._static.named(f"series/{key}")[batch["_series"]].astype(
                feature.numpy_dtype, copy=False
            )
            if feature.per_series
            else batch[key]
            for key, feature in self._entry.features.items()
        }

    def _examples(self, batch: Arrays) -> Iterator[dict[str, Any]]:
        batch = self._with_series_values(batch)
        for values in zip(*batch.values(), strict=True):
            yield dict(zip(batch, values, strict=True))

    def to_xarray(self, example: Mapping[str, Any]) -> "xarray.Dataset":
        """An example with its dimensions, coordinates, attributes, exact times and static data.

        With `window.parts`, each part has its own time dimension, such as `inputs/time`.
        """
        from shardmill.reading.labelled import label_example

        dataset = self._dataset
        return label_example(example, self._entry.features, dataset._manifest, dataset._static)

    def denormalize(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Takes an example, a batch or predictions back to the source's units.

        It undoes `normalize`, `value_range` and the scaling of `difference`, also through `cast`
        and `stack_channels`. Increments stay increments, and other keys pass unchanged.

            kelvin = split.denormalize({"targets/t2m": predictions})["targets/t2m"]
        """
        results = dict(arrays)
        for key, values in arrays.items():
            if (feature := self._entry.features.get(key)) is None:
                raise ShardmillError(
                    f"denormalize: there is no key {key!r}. {suggest(key, self.schema)}"
                )
            if feature.changed_units and not feature.invertible:
                raise ShardmillError(
                    f"denormalize: the ops on `{key}` are more than a scale and an offset. "
                    "Leave it out, and undo them with `dataset.statistics`."
                )
            if feature.invertible:
                scale, offset = (self._scaling(x, key, arrays) for x in ("scale", "offset"))
                precise = np.asarray(values).astype(np.float64) * scale + offset
                results[key] = precise if feature.dtype == "float64" else precise.astype(np.float32)
        return results

    def _scaling(self, part: str, key: str, arrays: Mapping[str, Any]) -> np.ndarray:
        values = self._dataset._static.named(f"{part}/{self._name}/{key}")
        if values.ndim > len(self._entry.features[key].shape):
            if "_series" not in arrays:
                raise ShardmillError(
                    f"denormalize: `{key}` is scaled per series. Give `_series` too."
                )
            return values[np.asarray(arrays["_series"])]
        # Leading axes of length 1 go, so that a prediction may lack the window axis.
        return values.reshape(tuple(itertools.dropwhile((1).__eq__, values.shape)))

    def __repr__(self) -> str:
        return f"<shardmill.Split {self._name}: {len(self):,} examples of {', '.join(self.schema)}>"
