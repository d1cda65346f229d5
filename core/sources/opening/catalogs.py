"""Opens all the files of a config, and says which of them each split draws on."""

import contextlib
import itertools
import posixpath
from collections.abc import Container

import numpy as np

from shardmill.basics.errors import ShardmillError, suggest
from shardmill.config import model
from shardmill.sources.axis import Axis
from shardmill.sources.catalog import TRAJECTORY, Collection, Trajectories
from shardmill.sources.files import Files
from shardmill.sources.opening.members import open_source, rows_from
from shardmill.sources.opening.trajectories import open_trajectories, split_files


def open_collection(config: model.Config, texts: Container[str]) -> tuple[model.Config, Collection]:
    """Also gives the config, with the splits that a folder of train, valid and test stands for."""
    if not config.source.trajectories and not any(x.path for x in config.splits.values()):
        source = open_source(config.source, texts)
        return config, Collection([source], source.warnings)
    files = Files(config.source.group, config.source.storage_options)
    with contextlib.closing(files):
        config = _with_folder_splits(config, files)
        shared, paths = _paths(config, files)
        if config.source.trajectories:
            return config, _trajectories(config, files, shared, paths, texts)
    every = list(dict.fromkeys(itertools.chain(shared, *paths.values())))
    source = open_source(config.source.model_copy(update={"path": every}), texts)
    collection = Collection([source], source.warnings)
    collection.claims.update({name: {0: rows_from(source, own)} for name, own in paths.items()})
    return config, collection


def _with_folder_splits(config: model.Config, files: Files) -> model.Config:
    paths = config.source.path or []
    if not config.source.trajectories or len(paths) != 1:
        return config
    if not (found := split_files(files, paths[0])):
        return config
    given = "splits" in config.model_fields_set
    splits = dict(config.splits) if given else dict.fromkeys(found, model.Split())
    for name, split in splits.items():
        if not split.path:
            if name not in found:
                raise ShardmillError(
                    f"splits.{name}: {paths[0]} has no file of this name; it has "
                    f"{', '.join(found)}. Give the split a `path`."
                )
            splits[name] = split.model_copy(update={"path": [found[name]]})
    source = config.source.model_copy(update={"path": None})
    return config.model_copy(update={"source": source, "splits": splits})


def _paths(config: model.Config, files: Files) -> tuple[list[str], dict[str, list[str]]]:
    """The files of `source.path` that no split names as its own, and each split's files."""
    own = {}
    for name, split in config.splits.items():
        try:
            own[name] = files.expand(split.path or [])
        except ShardmillError as error:
            raise ShardmillError(str(error).replace("source", f"splits.{name}", 1)) from None
    named = set(itertools.chain(*own.values()))
    shared = [path for path in files.expand(config.source.path or []) if path not in named]
    for name in own:
        if not own[name] and not shared:
            raise ShardmillError(
                f"splits.{name}: has no file, as other splits name all of source.path as their "
                "own. Give it a `path` too."
            )
    return shared, {name: paths or shared for name, paths in own.items()}


def _trajectories(
    config: model.Config,
    files: Files,
    shared: list[str],
    paths: dict[str, list[str]],
    texts: Container[str],
) -> Trajectories:
    used = list(dict.fromkeys(itertools.chain(*paths.values())))
    found, warnings = open_trajectories(config.source, files, used, texts)
    if unused := [path for path in shared if path not in used]:
        warnings.append(f"Files in no split are left out: {len(unused):,}, first {unused[0]}.")
    if (selection := config.source.select.get(TRAJECTORY)) is not None:
        names = [each.name for each in found]
        chosen = find_trajectories(selection, names, f"source.select.{TRAJECTORY}")
        found = [found[number] for number in chosen]
    for number, each in enumerate(found):
        each.source.first_series, each.source.name = number, each.name
        if TRAJECTORY in each.source.dataset.dims:
            raise ShardmillError(
                f"source.trajectories: {each.name} has a dimension `{TRAJECTORY}` itself. Set "
                f"`series_dims: [{TRAJECTORY}]` in place of `trajectories`."
            )
    collection = Trajectories([each.source for each in found], warnings)
    for name, own in paths.items():
        wanted = set(own)
        collection.claims[name] = {n: None for n, each in enumerate(found) if each.path in wanted}
        if not collection.claims[name]:
            raise ShardmillError(f"splits.{name}: no trajectory is left in its files.")
    _ = collection.static  # now, or each group would be opened once more for it
    return collection


def find_trajectories(
    selection: model.Between | list[int | float | str], names: list[str], where: str
) -> list[int]:
    """Numbers are positions among `names`. Text is a name, with or without its folder or file."""
    positions = Axis(TRAJECTORY, "position", np.arange(len(names)))
    if isinstance(selection, model.Between):
        return list(positions.find(selection, where).tolist())
    known: dict[str, list[int]] = {}
    for number, name in enumerate(names):
        for spelling in {name, posixpath.basename(name)}:
            known.setdefault(spelling, []).append(number)
    found = []
    for label in selection:
        if not isinstance(label, str):
            found += positions.find([label], where).tolist()
        elif len(known.get(label, ())) == 1:
            found += known[label]
        else:
            problem = "several trajectories are" if label in known else "no trajectory is"
            raise ShardmillError(f"{where}: {problem} named {label!r}. {suggest(label, names)}")
    return sorted(set(found))
