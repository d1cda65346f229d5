"""GRIB 1 and 2, decoded by ecCodes and named as cfgrib names it."""

import contextlib
from typing import TYPE_CHECKING, Any, Self

import xarray

from shardmill.config.model import Source
from shardmill.sources.formats.base import Candidate
from shardmill.sources.formats.gathering import Gathering
from shardmill.sources.formats.grib.arrays import dataset_from
from shardmill.sources.formats.grib.index import Index
from shardmill.sources.formats.grib.messages import is_grib
from shardmill.sources.formats.grib.times import ApartError, are_runs, known_as, that_go_together
from shardmill.sources.notes import Notes

if TYPE_CHECKING:
    from shardmill.sources.files import Files


class Grib(Gathering):
    title = "GRIB 1 and 2"
    endings = (".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2")
    is_thread_safe = True

    @classmethod
    def open_if_own(cls, file: Candidate) -> Self | None:
        return cls() if is_grib(file.head) else None

    @classmethod
    def gather(
        cls, files: "Files", paths: list[str], config: Source, notes: Notes
    ) -> xarray.Dataset:
        index = Index.of(files, paths)
        every = list(index.fields)
        named = [name for name in every if known_as(name, config) in (config.variables or ())]
        if config.prepare or config.prepare_file:  # which may use any variable
            with contextlib.suppress(*[ApartError] * bool(named)):
                return dataset_from(index, every, config, notes)
            return dataset_from(index, named, config, notes)
        names = named or (every[:1] if config.variables else every)
        # The others are there by name alone, for `variables` to leave out or to suggest.
        others = {name: ((), 0) for name in every if name not in names}
        return dataset_from(index, names, config, notes).assign(others)

    @classmethod
    def proposal(
        cls, files: "Files", paths: list[str], config: Source
    ) -> dict[str, tuple[Any, str]]:
        keys: dict[str, tuple[Any, str]] = {}
        if config.trajectories or config.modules():
            return keys
        fields = Index.of(files, [x for x in paths if files.kind(x) is cls]).fields
        wanted = {
            k: x for k, x in fields.items() if known_as(k, config) in (config.variables or ())
        }
        chosen = wanted or that_go_together(fields, config)
        if others := [name for name in fields if name not in chosen]:
            why = f"these share their times, unlike {', '.join(others)}"
            keys["variables"] = [known_as(name, config) for name in chosen], why
        if are_runs(chosen, config) and not (config.sample_dim or config.resample):
            keys["forecast"] = (
                {"issued": known_as("time", config), "lead": known_as("step", config)},
                "runs with several leads; for one series, put `sample_dim: valid_time` instead",
            )
        return keys
