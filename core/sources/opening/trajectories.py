"""Opens a source in which each file, group or record is a series with its own sizes."""

import dataclasses
import itertools
import posixpath
from collections.abc import Container, Iterator

import xarray

from shardmill.basics.errors import ShardmillError
from shardmill.config import model
from shardmill.sources.deriving.resampling import NoPeriodError
from shardmill.sources.edges import check_graph
from shardmill.sources.files import Files
from shardmill.sources.lazy import lazy_dataset, with_dims
from shardmill.sources.member import Member
from shardmill.sources.opening.common_form import in_common_form
from shardmill.sources.opening.dim_names import infer_dims
from shardmill.sources.opening.members import NoStepsError, member_of
from shardmill.sources.trajectories import TRAJECTORY

_SPLITS = ("train", "valid", "test")
_SUFFIXES = (".tfrecord", ".h5", ".hdf5")


@dataclasses.dataclass(frozen=True)
class _Place:
    name: str  # such as `train.h5/00000`, `run12.nc` or `train.tfrecord[3]`
    path: str
    part: str


def split_files(files: Files, path: str) -> dict[str, str]:
    """The file of each split, if `path` is a folder that has them under the splits' names."""
    names = files.names_in(path)
    found: dict[str, str] = {}
    for split in _SPLITS:
        for name in (split + suffix for suffix in _SUFFIXES if split + suffix in names):
            found.setdefault(split, posixpath.join(path, name))
    return found


def open_trajectories(
    config: model.Source, files: Files, paths: list[str], texts: Container[str] = ()
) -> tuple[list[Member], list[str]]:
    """The trajectories in expanded files, in order and alike but for their sizes; and warnings."""
    select = {dim: each for dim, each in config.select.items() if dim != TRAJECTORY}
    opener = _Opener(config.model_copy(update={"select": select}), files, texts)
    files.name_axes(config.dims)
    places: list[_Place] = []
    unnamed: dict[str, xarray.Dataset] = {}
    for path, short in zip(paths, _short_names(paths), strict=True):
        for place in opener.places(path, short):
            places.append(place)
            dataset = lazy_dataset(files, path, place.part, config)
            if files.kind(path).names_dims:
                opener.add(place, dataset)
            else:
                unnamed[place.name] = dataset
    dims, doubts = infer_dims(unnamed, config)
    for place in places:
        if place.name in unnamed:
            opener.add(place, with_dims(unnamed[place.name], dims[place.name]))
    kept = [place for place in places if place.name in opener.members]
    if not kept:
        within = " within source.select" if select else ""
        within += " after source.resample" if config.resample else ""
        raise ShardmillError(
            f"source: no trajectory in {_listed(paths)} has a step{within}. Check source.path"
            f"{' and the selection' if select else ''}."
        )
    members, warnings = in_common_form({place.name: opener.members[place.name] for place in kept})
    return list(members.values()), list(dict.fromkeys([*doubts, *opener.warnings(), *warnings]))


def _short_names(paths: list[str]) -> list[str]:
    """Without the folders that all share."""
    split = [path.rstrip("/").split("/") for path in paths]
    levels = zip(*(each[:-1] for each in split), strict=False)
    shared = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
    names = ["/".join(each[shared:]) for each in split]
    return names if len(set(names)) == len(names) else paths


def _listed(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


class _Opener:
    """Opens one trajectory after another, and gathers what there is to say about them."""

    def __init__(self, config: model.Source, files: Files, texts: Container[str]) -> None:
        self._config, self._files, self._texts = config, files, texts
        self.members: dict[str, Member] = {}
        self._skipped: list[str] = []
        self._empty: list[str] = []
        self._lacking: dict[str, str] = {}
        self._notes: list[str] = []

    def places(self, path: str, short: str) -> Iterator[_Place]:
        parts = self._files.parts(path)
        self._skipped += [short + label for label in parts.skipped]
        if not parts.by_label:
            self._empty.append(short)
        for label, part in parts.by_label.items():
            yield _Place(short + label, path, part)

    def add(self, place: _Place, dataset: xarray.Dataset) -> None:
        try:
            member = self._open(place, dataset)
            check_graph(member, self._config.select)
        except (NoStepsError, NoPeriodError):
            self._empty.append(place.name)
        except ShardmillError as error:
            if place.name in str(error):
                raise
            raise ShardmillError(f"{error} This is in the trajectory {place.name}.") from error
        else:
            self.members[place.name] = member

    def _open(self, place: _Place, dataset: xarray.Dataset) -> Member:
        if not dataset.data_vars:
            raise ShardmillError(f"source.path: {place.name} has no data variable. Leave it out.")
        member, lacking = member_of(
            {place.path: dataset}, place.part, self._config, self._files, self._texts
        )
        self._notes += member.notes.warnings
        if lacking:
            self._lacking[place.name] = " ".join(lacking)
        return dataclasses.replace(member, name=place.name)

    def warnings(self) -> list[str]:
        warnings = list(self._notes)
        if self._skipped:
            warnings.append(
                f"Groups that share no variable with the trajectories are left out "
                f"({len(self._skipped):,}): {_listed(self._skipped)}."
            )
        if self._empty:
            within = " within source.select" if self._config.select else ""
            within += " after source.resample" if self._config.resample else ""
            warnings.append(
                f"Trajectories that have no step{within} are left out ({len(self._empty):,}): "
                f"{_listed(self._empty)}."
            )
        if self._lacking:
            first, *others = self._lacking
            more = f" Chunks are also absent in {_listed(others)}." if others else ""
            warnings.append(f"In the trajectory {first}, {self._lacking[first]}{more}")
        return warnings
