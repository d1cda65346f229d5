"""Finds the keys of `source` with which an unknown archive opens."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any

import xarray

from shardmill.calendars import unit_seconds
from shardmill.config.loading import load_config
from shardmill.config.model import Config
from shardmill.errors import ShardmillError
from shardmill.proposing.paths import patterns_for
from shardmill.sources.claims import open_collection
from shardmill.sources.collection import Collection
from shardmill.sources.files import Files
from shardmill.sources.lazy import lazy_dataset
from shardmill.sources.source import Source
from shardmill.sources.timeline import find_sample_dim
from shardmill.sources.trajectories import split_files

_TIME = re.compile(r"(.*_)?time(_?steps?|_.*|s)?\d*|t|steps?|frames?|snapshots?|days?|dates?")
_SERIES = re.compile(
    r"(n_?)?(member|ensemble|ensemble_member|ens|realization|number|station|site|location|gauge"
    r"|basin|catchment|buoy|platform|run|trajectory|simulation)s?(_?(id|name|number|code|index))?"
)
# Above this share of repeated times, files are runs of their own and no pieces of one series.
_MOST_REPEATS = 0.25


@dataclasses.dataclass
class Archive:
    """`keys` grows into the config's `source`, and `reasons` says why a key is there."""

    keys: dict[str, Any]
    overrides: Sequence[str]  # the user's, which go before any guess
    reasons: dict[str, str] = dataclasses.field(default_factory=dict)
    warnings: list[str] = dataclasses.field(default_factory=list)

    def config(self, **sections: Any) -> Config:
        # One shard and a named layout, so that no size of output is refused.
        output = {"path": "unused", "shards": 1, "layout": "windows"}
        whole = {"source": self.keys, "window": {"size": 1}, "output": output} | sections
        return load_config(whole, self.overrides)

    def open(self) -> Collection:
        return open_collection(self.config(), ())[1]

    def guess(self, key: str, value: Any, reason: str) -> None:
        if key not in self.config().source.model_fields_set:
            self.keys[key], self.reasons[key] = value, reason


def open_archive(paths: Sequence[str], overrides: Sequence[str]) -> tuple[Archive, Collection]:
    for each in overrides:
        if not each.strip().startswith("source.") or each.strip().startswith("source.path"):
            raise ShardmillError(
                f"--set {each.partition('=')[0]}: `init` takes only keys of `source`, other than "
                "its path. Edit the rest in the config that it prints."
            )
    archive = Archive({"path": list(paths)}, overrides)
    source = archive.config().source
    with contextlib.closing(Files(source.group, source.storage_options)) as files:
        archive.keys["path"] = [x for path in paths for x in patterns_for(path, files)]
        found = files.expand(archive.config().source.path or [])
        _guess_from_first(archive, files, found)
    collection = _opened(archive, len(found))
    if not archive.config().source.trajectories and (dims := _series_dims(collection.first)):
        archive.guess("series_dims", dims, "each entry is a series, with examples of its own")
        collection.first.series_dims = archive.config().source.series_dims or []
    return archive, collection


def _guess_from_first(archive: Archive, files: Files, paths: list[str]) -> None:
    if split_files(files, paths[0]):
        archive.guess("trajectories", True, "the folder has a file of runs for each split")
        return
    parts = files.parts(paths[0]).by_label
    label, part = next(iter(parts.items()), ("", ""))
    if len(parts) > 1 or (part and not label.startswith("/")):
        archive.guess("trajectories", True, "each group or record is a run of its own")
    elif part:
        archive.guess("group", part, "the variables are in this group")
    given = archive.config().source
    if files.kind(paths[0]).names_dims and not (given.sample_dim or given.prepare):
        # The first or the last may be a file of static fields.
        ends = dict.fromkeys([paths[0], paths[0 if part else -1]])
        datasets = [lazy_dataset(files, path, part) for path in ends]
        if dim := _unnamed_time(datasets):
            archive.guess("sample_dim", dim, "a guess from its name or units, as it has no dates")


def _unnamed_time(datasets: list[xarray.Dataset]) -> str | None:
    """The one dimension that looks like time, where a build would find none by itself."""
    try:
        find_sample_dim(datasets, None)
        return None
    except ShardmillError as error:
        unclear = ShardmillError(f"{error} For `init`, add `--set source.sample_dim=NAME`.")
    found = {
        str(dim)
        for dataset in datasets
        for dim, size in dataset.sizes.items()
        if size > 1
        if _TIME.fullmatch(str(dim).lower())
        or dataset[dim].attrs.get("axis") == "T"
        or unit_seconds(str(dataset[dim].attrs.get("units", "")))
    }
    if len(found) != 1:
        raise unclear
    return found.pop()


def _opened(archive: Archive, file_count: int) -> Collection:
    """As one series in time if the files allow that, and else as a run in each."""
    archive.guess("duplicates", "first", "")
    may_be_runs = file_count > 1 and "trajectories" not in archive.config().source.model_fields_set
    try:
        collection = archive.open()
    except ShardmillError as error:
        if not (may_be_runs and (runs := _as_runs(archive, "the files do not join in time"))):
            raise
        archive.warnings.append(f"As one series, the files give this error: {error}")
        collection = runs
    else:
        repeats = collection.steps_left_out["duplicate"] / len(collection.first.timeline)
        why = "the files cover the same times" * (repeats > _MOST_REPEATS)
        if collection.first.timeline.axis.kind == "position":
            why = "nothing says that the files follow each other in time"
        if may_be_runs and why:
            collection = _as_runs(archive, why, collection.first.variables) or collection
    if "duplicates" in archive.keys:
        count = collection.steps_left_out["duplicate"]
        archive.reasons["duplicates"] = (
            f"repeated times: {count:,}; or `last`, or `fail` to see where"
        )
        if not count:
            del archive.keys["duplicates"]
    return collection


def _as_runs(archive: Archive, why: str, needed: Iterable[str] = ()) -> Collection | None:
    archive.guess("trajectories", True, f"{why}, so each is a run of its own")
    with contextlib.suppress(ShardmillError):
        if (runs := archive.open()).first.variables.keys() >= set(needed):
            return runs
    del archive.keys["trajectories"]
    return None


def _series_dims(source: Source) -> list[str]:
    largest = max(source.variables.values(), key=lambda each: each.nbytes)
    marked = {
        dim
        for each in source.dataset.variables.values()
        if each.attrs.get("cf_role") in ("timeseries_id", "trajectory_id")
        or each.attrs.get("standard_name") == "realization"
        for dim in each.dims[:1]
    }
    return [
        str(dim)
        for dim in largest.dims
        if dim != source.dim and (dim in marked or _SERIES.fullmatch(str(dim).lower()))
    ]
