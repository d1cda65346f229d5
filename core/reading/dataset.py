"""A stored dataset and its splits."""

import functools
import importlib.util
import itertools
import operator
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from shardmill.arithmetic.batches import Schedule
from shardmill.basics.checks import require_at_least, require_index, require_one_of
from shardmill.basics.errors import ShardmillError, suggest
from shardmill.reading import tables
from shardmill.reading.readers import reader_of
from shardmill.reading.shards import SplitReader, StoredVersion
from shardmill.store.folders import Folder, open_folder
from shardmill.store.lanes import lane_of, of_lanes
from shardmill.store.manifest import Manifest
from shardmill.store.schema import Schema, matching

if TYPE_CHECKING:
    import xarray

    from shardmill.reading.loader import Collate, Loader

_READ_BYTES = 4 * 2**20


class UnknownSplitError(ShardmillError, KeyError):
    __str__ = ValueError.__str__


def open_dataset(
    path: str | os.PathLike[str],
    version: int | None = None,
    *,
    cache: str | os.PathLike[str] | None = None,
    cache_size: int | str = "20GB",
) -> "Dataset":
    """Opens the dataset at a build's `output.path`: its current version, or an earlier one.

    `cache` is a local folder for copies of a remote dataset's files, up to `cache_size` in all.

        split = shardmill.open_dataset("out/")["train"]
        split[0]["t2m"].shape  # (steps, lat, lon)
    """
    manifest = (folder := open_folder(path)).manifest(version)
    if cache is not None:
        from shardmill.reading.caching import with_cache

        folder = with_cache(folder, manifest.files(), cache, cache_size)
    return Dataset(folder, manifest)


class Dataset(Mapping[str, "Split"]):
    """One version of a stored dataset: a mapping from names to splits."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        self._stored = StoredVersion(folder, self._manifest)
        self._splits = {x: Split(reader_of(self._stored, x)) for x in self._manifest.splits}

    @property
    def version(self) -> int:
        return self._manifest.version

    @property
    def splits(self) -> list[str]:
        return list(self._splits)

    @functools.cached_property
    def static(self) -> "xarray.Dataset":
        """The variables without a time axis, the coordinates and the source's attributes."""
        from shardmill.basics.dates import with_dates

        return with_dates(self._stored.static.undecoded())

    @property
    def statistics(self) -> dict[str, dict[str, Any]]:
        """By variable: mean, std, min, max, count, missing, diff_mean and diff_std.

        They are in the source's units. Each is a number, or an array over the dimensions that
        `statistics.per` keeps. A dataset that was built without statistics has none. Where the ops
        use statistics after `log1p`, those follow as log1p_mean, log1p_std and so on.
        """
        stored = self._stored.static.statistics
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

    def _repr_html_(self) -> str:
        title = f"shardmill.Dataset {self._folder.location}, version {self.version}"
        manifest = self._manifest
        return tables.page(f"{title}, built {manifest.created}", manifest, manifest.splits)


class Split:
    """The examples of one split, in stored order. Each is a dict of NumPy arrays."""

    def __init__(self, reader: SplitReader) -> None:
        self._reader, self._stored = reader, reader.version
        self._name, self._entry = reader.name, reader.entry

    @property
    def files(self) -> list[str]:
        """The shards' paths, in order. Those of the joined sources' frames come last."""
        shards = tables.shards_of(self._stored.manifest, self._name)
        return [self._stored.folder.path(shard.path) for shard in shards]

    @property
    def schema(self) -> Schema:
        """For each key, its `dtype`, `shape` and `dims`."""
        return dict(self._entry.features)

    @property
    def left_out(self) -> dict[str, int]:
        """How many starts gave no example, by reason."""
        return dict(self._entry.left_out)

    def __len__(self) -> int:
        return len(self._reader)

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"Split {self._name!r} has {len(self)} examples, and no {position}.")
        return self._reader.examples(np.array([position % len(self)]))[0]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        count = max(1, _READ_BYTES // self._reader.example_bytes)
        for start in range(0, len(self), count):
            yield from self._reader.examples(np.arange(start, min(start + count, len(self))))

    def with_window(self, window: Mapping[str, Any] | None = None, /, **keys: Any) -> "Split":
        """In the `frames` layout: the split that a build with another `window` would give.

        It takes that section of a config, as a mapping or as keywords. Nothing is written.

            for steps in range(1, 13):
                train(split.with_window(size=2 + steps).loader(32))
        """
        from shardmill.reading.rewindowing import with_window

        if not isinstance(window, Mapping | None):
            raise ShardmillError(
                f"with_window: give a window's keys, as in size=4, not {window!r}."
            )
        return Split(with_window(self._reader, {**(window or {}), **keys}))

    def with_keys(self, keys: str | Iterable[str]) -> "Split":
        """The same examples with these keys alone, and shardmill's own, such as `_id`.

        Names and globs are as in ops, so `t2m` also finds `inputs/t2m`. In the `frames` layout,
        the other keys are not read.

            split.with_keys(["inputs/*", "targets/t2m"]).loader(32)
        """
        patterns = (
            list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
        )
        if not patterns or not all(isinstance(each, str) for each in patterns):
            raise ShardmillError(f"with_keys: give names or globs, such as ['t2m'], not {keys!r}.")
        kept = set()
        for pattern in map(str, patterns):
            if not (found := matching(pattern, self.schema)):
                raise ShardmillError(
                    f"with_keys: there is no key {pattern!r}. {suggest(pattern, self.schema)}"
                )
            kept.update(found)
        return Split(self._reader.with_keys(kept))

    def loader(
        self,
        batch_size: int,
        worker_index: int = 0,
        worker_count: int = 1,
        replicas_per_worker: int = 1,
        policy: str = "auto",
        shuffle: bool = True,
        seed: int = 0,
        epochs: int | None = 1,
        remainder: str = "drop",
        collate: "Collate" = "stack",
        ops: str | None = None,
        threads: int | None = None,
    ) -> "Loader":
        """An iterable of batches: dicts of NumPy arrays, with the examples on the first axis.

        `batch_size` is global, over all workers and replicas. Each epoch has its own order, a
        function of `seed` and the epoch alone. docs/training.md explains each argument.

            for batch in split.loader(32, epochs=10):
                batch["t2m"].shape  # (32, steps, lat, lon)
        """
        from shardmill.reading.loader import Loader

        require_at_least(1, batch_size=batch_size, replicas_per_worker=replicas_per_worker)
        require_at_least(1, threads=1 if threads is None else threads)
        require_at_least(0, seed=seed, epochs=0 if epochs is None else epochs)
        require_index("worker_count", worker_count, "worker_index", worker_index)
        require_one_of("policy", policy, "auto", "file", "data", "off")
        require_one_of("remainder", remainder, "drop", "pad", "keep")
        shards = tuple(shard.examples for shard in self._reader.shards)
        if self._entry.frames:
            if policy == "file":
                raise ShardmillError(
                    "policy 'file': in the `frames` layout a shard holds steps and no examples. "
                    "Use policy='data'."
                )
            shards = (len(self),)
        asked = Schedule(
            shards=shards,
            batch_size=int(batch_size),
            worker=int(worker_index),
            workers=int(worker_count),
            replicas=int(replicas_per_worker),
            policy=policy,
            remainder=remainder,
            seed=int(seed) if shuffle else None,
        )
        return Loader(self._reader, asked, seed, epochs, collate, ops, threads)

    def _resumed(self, state: Mapping[str, Any] | None, *args: Any, **kwargs: Any) -> "Loader":
        loader = self.loader(*args, **kwargs)
        if state is not None:
            loader.load_state_dict(state)
        return loader

    def to_tf(
        self,
        *args: Any,
        input_context: Any = None,
        state: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> Any:
        """The batches of `loader(*args, **kwargs)` as a `tf.data.Dataset`, from `state` on.

        strategy.distribute_datasets_from_function(
            lambda context: split.to_tf(64, input_context=context))
        """
        from shardmill.reading.adapters import tf_data

        if input_context is not None:
            workers = input_context.num_input_pipelines
            layout = {
                "worker_index": input_context.input_pipeline_id,
                "worker_count": workers,
                "replicas_per_worker": max(1, input_context.num_replicas_in_sync // workers),
            }
            if len(args) > 1 or layout.keys() & kwargs.keys():
                raise ShardmillError(f"input_context gives {', '.join(layout)}. Leave them out.")
            kwargs |= layout
        return tf_data.from_loader(self._resumed(state, *args, **kwargs))

    def to_torch(
        self, *args: Any, state: Mapping[str, Any] | None = None, device: Any = None, **kwargs: Any
    ) -> Any:
        """The batches of `loader(*args, **kwargs)` as an `IterableDataset`, from `state` on.

        With `device`, the tensors are there already, and the ops have run there.

            for batch in split.to_torch(32, epochs=10, ops="normalize", device="cuda"):
                loss = model(batch)
        """
        if importlib.util.find_spec("torch") is None:
            raise ShardmillError("to_torch needs PyTorch. Install shardmill's `torch` extra.")
        from shardmill.reading.adapters.torch_data import Batches

        return Batches(self._resumed(state, *args, **kwargs), device)

    def tf_examples(self, ops: str | None = None, *, seed: int = 0, epoch: int = 0) -> Any:
        """Single examples in stored order, as a `tf.data.Dataset` without any Python callback.

        TensorFlow can shard it, rebatch it and run it on a tf.data service. `seed` and `epoch`
        are for the ops that draw at random.
        """
        from shardmill.reading.adapters import tf_data

        return tf_data.examples(self._reader, ops, seed, epoch)

    def to_xarray(self, example: Mapping[str, Any]) -> "xarray.Dataset":
        """An example with its dimensions, coordinates, attributes, exact times and static data.

        With `window.parts`, each part has its own time dimension, such as `inputs/time`.
        """
        from shardmill.reading.labelled import label_example

        stored = self._stored
        return label_example(example, self._entry.features, stored.manifest, stored.static)

    def denormalize(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Takes an example, a batch or predictions back to the source's units.

        It undoes `normalize`, `value_range` and the scaling of `difference`, also through `cast`
        and `stack_channels`, and a `log1p` before `normalize`. Increments stay increments, of the
        logarithm after `log1p`. Other keys pass unchanged.

            kelvin = split.denormalize({"targets/t2m": predictions})["targets/t2m"]
        """
        results = dict(arrays)
        if not any(feature.changed_units for feature in self._entry.features.values()):
            warnings.warn(
                "denormalize: this split is stored in the source's units, so there is nothing to "
                "undo. After `loader(ops='normalize')`, compute `x * std + mean` from "
                "`dataset.statistics`, or build with `preprocess: normalize`.",
                stacklevel=2,
            )
        for key, values in arrays.items():
            if key == "_mask":
                continue
            if (feature := self._entry.features.get(key)) is None:
                raise ShardmillError(
                    f"denormalize: there is no key {key!r}. {suggest(key, self.schema)}"
                )
            if feature.changed_units and not feature.has_scaling:
                raise ShardmillError(
                    f"denormalize: the ops on `{key}` are more than a scale and an offset. "
                    "Leave it out, and undo them with `dataset.statistics`."
                )
            if feature.has_scaling:
                scale, offset = (self._scaling(x, key, arrays) for x in ("scale", "offset"))
                precise = np.asarray(values).astype(np.float64) * scale + offset
                if any(feature.expm1):
                    precise = np.asarray(precise)
                    np.expm1(precise, out=precise, where=np.squeeze(feature.expm1))
                results[key] = precise if feature.dtype == "float64" else precise.astype(np.float32)
        return results

    def _scaling(self, part: str, key: str, arrays: Mapping[str, Any]) -> np.ndarray:
        feature, patches = self._entry.features[key], self._stored.manifest.patches
        values = self._stored.static.named(f"{part}/{self._name}/{feature.frame or key}")
        if values.ndim > len(feature.shape):
            needed = ["_series"] * (len(values) > patches.count) + ["_patch"] * bool(patches)
            for name in (name for name in needed if name not in arrays):
                raise ShardmillError(
                    f"denormalize: `{key}` is scaled per {name[1:]}. Give `{name}` too."
                )
            own = {name: np.asarray(arrays[name]) for name in needed}
            return of_lanes(values, lane_of(own, patches))
        # Leading axes of length 1 go, so that a prediction may lack the window axis.
        return values.reshape(tuple(itertools.dropwhile((1).__eq__, values.shape)))

    def __repr__(self) -> str:
        return f"<shardmill.Split {self._name}: {len(self):,} examples of {', '.join(self.schema)}>"

    def _repr_html_(self) -> str:
        title = f"shardmill.Split of {self._stored.folder.location}"
        return tables.page(title, self._stored.manifest, {self._name: self._entry})
