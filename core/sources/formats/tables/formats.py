"""The two formats of tables, which differ only in how a file gives its rows."""

import datetime
import json
import re
import zlib
from typing import TYPE_CHECKING, Self

import xarray

from shardmill.config.model import Source, Table
from shardmill.sources.formats.base import Candidate
from shardmill.sources.formats.gathering import Gathering
from shardmill.sources.formats.tables import parquet, text
from shardmill.sources.formats.tables.arrays import gathered
from shardmill.sources.formats.tables.batches import Batch, Reader, Tables
from shardmill.sources.formats.tables.keys import find_keys, named_time, time_column
from shardmill.sources.formats.tables.proposal import Guesses, propose
from shardmill.sources.formats.tables.scanning import Recipe
from shardmill.sources.notes import Notes

if TYPE_CHECKING:
    from shardmill.sources.files import Files

_SAMPLED_FILES = 6
_ENDINGS = (".csv", ".tsv", ".txt", ".dat")
# Below the first line, one with several fields, of which the first or a delimited one is a number.
_ROW = re.compile(r'[\r\n]([ \t"]*-?\d.*[\t;|, ]|.*[\t;|,]"?-?\d|.* -?\d\S* +-?\d)')
_MARKUP = re.compile(r'\s*((\[\s*)*\{\s*["}]|\[\s*\[|<[!?hH])')  # JSON, XML or HTML


class TableFormat(Gathering):
    takes_fields = True
    reader: Reader

    @classmethod
    def gather(
        cls, files: "Files", paths: list[str], config: Source, notes: Notes
    ) -> xarray.Dataset:
        tables = cls._tables(files, paths, config)
        samples = (tables.sample(files, path) for path in paths)
        keys = find_keys(next(filter(len, samples), None) or tables.sample(files, paths[0]), config)
        public = config.model_copy(update={"storage_options": {}, "path": None})
        return gathered(files, Recipe(tables, keys, public), notes)

    @classmethod
    def samples(cls, files: "Files", paths: list[str], config: Source) -> list[Batch]:
        """The first rows of a few files: the first two, the last, and some between."""
        chosen = dict.fromkeys([*paths[:2], *paths[:: len(paths) // _SAMPLED_FILES + 1], paths[-1]])
        tables = cls._tables(files, list(chosen), config)
        every = [tables.sample(files, path) for path in chosen]
        return list(filter(len, every)) or every[:1]

    @classmethod
    def proposal(cls, files: "Files", paths: list[str], config: Source) -> Guesses:
        paths = [path for path in paths if files.kind(path) is cls]
        return propose(cls.samples(files, paths, config), paths, config)

    @classmethod
    def _tables(cls, files: "Files", paths: list[str], config: Source) -> Tables:
        """The fields in a name are columns, though that of time only where a table has none."""
        table, rename = config.table or Table(), config.rename or {}

        def labelled(names: list[str]) -> Tables:
            fields = {
                path: {
                    x: y.isoformat() if isinstance(y, datetime.datetime) else y
                    for x, y in files.fields.get(path, {}).items()
                    if rename.get(x, x) in names and not config.prepare_file
                }
                for path in paths
            }
            return Tables(cls.reader, fields, table, rename)

        tables, dim = labelled(series := config.series_dims or []), named_time(config) or "time"
        if dim in files.fields.get(paths[0], ()) and not table.time:
            sample = tables.sample(files, paths[0])
            has_own = (
                dim in sample.columns if named_time(config) else time_column(sample, series, False)
            )
            return tables if has_own else labelled([*series, dim])
        return tables


class DelimitedText(TableFormat):
    title = "CSV and other delimited text"
    endings = tuple(ending + packed for ending in _ENDINGS for packed in ("", ".gz"))
    reader = staticmethod(text.read_text)

    @classmethod
    def open_if_own(cls, file: Candidate) -> Self | None:
        head, is_named = file.head, file.name.lower().endswith(cls.endings)
        if head.startswith(text.GZIP):
            try:
                head = zlib.decompressobj(wbits=31).decompress(head, 4096)
            except zlib.error:
                return None
        start = head.decode(json.detect_encoding(head), "replace")
        # One that is named as a table may have a stray byte.
        is_binary = len(re.findall(r"[\0-\x08\x0e-\x19]", start)) > is_named * len(start) / 50
        if file.marker or is_binary or _MARKUP.match(start):
            return None
        return cls() if is_named or _ROW.search(start) else None


class Parquet(TableFormat):
    title = "Parquet"
    endings = parquet.ENDINGS
    reader = staticmethod(parquet.read_parquet)

    @classmethod
    def open_if_own(cls, file: Candidate) -> Self | None:
        return cls() if re.match(rb"PAR1[^\t -~]", file.head) else None

    @classmethod
    def files_in(cls, files: "Files", path: str) -> list[str]:
        return parquet.partitions_in(files, path)
