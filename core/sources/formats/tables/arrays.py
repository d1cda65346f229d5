"""A table as a lazy dataset. Its values do not travel: each process sorts the rows once."""

import dataclasses
import functools
import os
import re
import unicodedata
import uuid
import weakref
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray

from shardmill.arithmetic.runs import Ints
from shardmill.basics.errors import ShardmillError
from shardmill.basics.processes import per_process
from shardmill.sources.assembly import computed_variable, dataset_of
from shardmill.sources.axis import as_numbers
from shardmill.sources.formats.gathering import ABSENT
from shardmill.sources.formats.tables.batches import UNNAMED
from shardmill.sources.formats.tables.scanning import Recipe, Scan
from shardmill.sources.formats.tables.tiles import Tiles
from shardmill.sources.notes import Notes
from shardmill.sources.stamps import hashed
from shardmill.store import checksums

if TYPE_CHECKING:
    from shardmill.sources.files import Files

_UNITS = re.compile(
    r"(?i)(?:.*[\W_])?(?:(day)s?|(h)(?:ours?|rs?)?|(min)(?:ute)?s?|(sec)(?:ond)?s)\W?"
)
_SERIALS = 25_000, 60_000  # a spreadsheet's numbers for the days from 1968 to 2064
_in_use: weakref.WeakValueDictionary[tuple[int, object], Tiles] = weakref.WeakValueDictionary()


@dataclasses.dataclass(eq=False)
class _Rows:
    files: "Files"
    recipe: Recipe
    key: object  # the same for the same reading of the same files
    outline: int = 0  # of what planning has found

    def __post_init__(self) -> None:
        self.outline = _outline(self.tiles)

    @per_process
    def tiles(self) -> Tiles:
        if (tiles := _in_use.get(key := (os.getpid(), self.key))) is None:
            tiles = Tiles(Scan(self.files, self.recipe), self.recipe)
            pa.default_memory_pool().release_unused()
            if self.outline not in (0, _outline(tiles)):
                raise ShardmillError(
                    f"source: {next(iter(self.recipe.tables.fields))}, or a table beside it, has "
                    "other rows than when the build began. Build again."
                )
            _in_use[key] = tiles
        return tiles

    def read(self, name: str | None, dtype: np.dtype, wanted: dict[str, Ints]) -> np.ndarray:
        """`wanted` has each dimension, with the time last."""
        tiles, (*labels, steps) = self.tiles, wanted.values()
        series = np.zeros(1, np.int64)
        for own, every in zip(labels, tiles.labels.values(), strict=True):
            series = (series[:, None] * len(every) + own).ravel()
        meanings = tiles.meanings[name] if name else None
        values = tiles.read(name, dtype if meanings is None else np.dtype(float), series, steps)
        return _meant(values, meanings).reshape([len(each) for each in wanted.values()])


def _outline(tiles: Tiles) -> int:
    labels = [each.tolist() for each in tiles.labels.values()]
    columns = [(x, tiles.dtype(x), tiles.rows(x), x in tiles.constant) for x in tiles.columns]
    return hashed(labels, checksums.crc(tiles.times.view(np.uint8)), columns)


def _meant(values: np.ndarray, meanings: np.ndarray | None) -> np.ndarray:
    return values if meanings is None else meanings[np.nan_to_num(values, nan=-1).astype(int)]


def gathered(files: "Files", recipe: Recipe, notes: Notes) -> xarray.Dataset:
    stamps = list(map(files.stamp, recipe.tables.fields))
    rows = _Rows(files, recipe, repr((recipe, stamps)) if all(stamps) else uuid.uuid4())
    tiles, keys = rows.tiles, recipe.keys
    notes.add(tiles.notes)
    notes.warnings += _doubts(tiles, recipe.keys.dim)

    def own(name: str) -> str:
        return tiles.own_names.get(name, name)

    axes = {own(x): y for x, y in tiles.labels.items()}
    if keys.lead:
        axes[own(keys.lead)] = _lead_times(keys.lead, tiles.labels[keys.lead])
    series = {own(name): len(tiles.labels[name]) for name in keys.series}
    axes[dim := own(keys.dim) if keys.time else "\0"] = _whole(tiles.times)
    sizes = {name: len(each) for name, each in axes.items()}
    chunks, room = {dim: tiles.tile[1]}, tiles.tile[0]
    for name in reversed(list(sizes)[:-1]):
        chunks[name], room = min(room, sizes[name]), max(1, room // sizes[name])

    def lazy(name: str | None, dtype: np.dtype) -> xarray.Variable:
        read = functools.partial(rows.read, name, dtype)
        return computed_variable(read, sizes, dtype, {}, chunks)

    variables: dict[Hashable, xarray.Variable] = {
        x: as_numbers(xarray.Variable(x, y)) for x, y in axes.items() if keys.time or x != dim
    }
    coords = {*variables, *map(own, tiles.constant)}
    absent = {} if tiles.is_full(None) else {ABSENT: lazy(None, np.dtype(bool))}
    for name, meanings in tiles.meanings.items():
        if name in tiles.constant:
            values: Any = _meant(tiles.constant[name], meanings)
            values = values.astype(tiles.dtype(name)) if meanings is None else values
            variables[own(name)] = xarray.Variable(list(series), values.reshape([*series.values()]))
        elif not (tiles.columns[name].is_empty and own(name).startswith(UNNAMED)):
            variable = lazy(name, tiles.dtype(name) if meanings is None else meanings.dtype)
            variable.encoding |= absent
            variables[own(name)] = variable if keys.time else variable.isel({dim: 0})
    return dataset_of(variables, coords, {})


def _doubts(tiles: Tiles, dim: str) -> Iterator[str]:
    first, last = tiles.times[[0, -1]]
    if first.dtype.kind in "if" and first > _SERIALS[0] and last < _SERIALS[1]:
        yield (
            f"`{dim}` is read as plain numbers, from {first}. If those are a spreadsheet's day "
            "numbers, format the column as dates and save it again."
        )
    for name, labels in tiles.labels.items():
        seen: dict[str, str] = {}
        for label in labels.tolist() if labels.dtype.kind == "U" else ():
            plain = unicodedata.normalize("NFKC", label).casefold().strip(".\0")
            if (other := seen.setdefault(plain, label)) != label:
                yield f"`{name}` has both {other!r} and {label!r}, which are two series."
                break


def _whole(times: np.ndarray) -> np.ndarray:
    is_whole = times.dtype.kind == "f" and (np.abs(times) < 2**53).all() and not (times % 1).any()
    return times.astype(np.int64) if is_whole else times


def _lead_times(name: str, labels: np.ndarray) -> np.ndarray:
    """Plain numbers take their unit from the column's name, as in `lead_hours`."""
    unit = _UNITS.fullmatch(name)
    try:
        if labels.dtype.kind == "U" and not unit:
            if not all(re.search("[:a-zA-Z]", label) for label in labels):
                raise ValueError
            return np.asarray(pd.to_timedelta(labels.tolist()).to_numpy())
        if unit:
            own = str(unit[unit.lastindex or 0]).lower()
            return np.asarray(pd.to_timedelta(labels.astype(float), own).to_numpy())
    except ValueError:
        pass
    raise ShardmillError(
        f"source.forecast.lead: `{name}` holds {labels[-1]}, which is no duration such as 6h. For "
        f"plain numbers, name their unit, as in `source.rename: {{{name}: lead_hours}}`."
    )
