"""Finds the separator and the header of delimited text."""

import csv
import dataclasses
import re
import statistics
from collections.abc import Iterable, Iterator

from shardmill.basics.errors import ShardmillError
from shardmill.config.model import Table
from shardmill.sources.formats.tables.batches import UNNAMED
from shardmill.sources.formats.tables.numbers import MISSING
from shardmill.sources.formats.tables.times import DATE

# Commas may be decimal ones, and any text has spaces.
_SEPARATORS = "\t;|, "
_VALUE = re.compile(r"[-+(]?[.,]?\d[\d\WTZeE]*")
Row = tuple[int, list[str]]  # its last line, from 1, and its cells


@dataclasses.dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    lines: int  # above the first row


def rows_in(lines: Iterable[str], separator: str, before: int, path: str = "") -> Iterator[Row]:
    """Without the empty ones. Given a `path`, a quote that does not close is an error."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=bool(path))
    done = before
    try:
        for cells in reader:
            done = before + reader.line_num
            if any(map(str.strip, cells)):
                yield done, cells
    except csv.Error as error:
        if path:
            raise ShardmillError(
                f"source: {path}, line {done + 1}: a quoted field does not end as it should "
                f"({error}). Mend its quotes."
            ) from None


def has_width(cells: list[str], width: int) -> bool:
    return len(cells) >= width and not any(map(str.strip, cells[width:]))


def find_header(lines: list[str], table: Table, path: str) -> Header:
    """From a file's first lines."""
    skip, widths = table.skip or 0, []
    for separator in table.separator or _SEPARATORS:
        found = rows_in(lines[skip:], separator, skip)
        if not (rows := [(line, [x.strip() for x in cells]) for line, cells in found]):
            raise ShardmillError(f"source.path: {path} is empty{' below table.skip' * bool(skip)}.")
        body = [cells for _, cells in rows[len(rows) // 2 :]]
        widths.append(width := statistics.mode(map(len, body)))
        body = [cells for cells in body if len(cells) == width]
        if table.columns and has_width(body[0], len(table.columns)):
            return Header(separator, table.columns, skip)
        if width > 1 and not table.columns and (row := _header(rows, body, table, path)):
            names = [x or f"{UNNAMED}{n}" for n, x in enumerate([*row[1], *[""] * width], 1)]
            return Header(separator, _once_each(names[:width], path), row[0])
    if table.columns:
        raise ShardmillError(
            f"source.table.columns: names {len(table.columns)} columns, and the rows of {path} "
            f"have {max(widths)}. Name each, or set source.table.separator."
        )
    raise ShardmillError(
        f"source.table: found no header in {path} that fits its rows. If it has none, name its "
        "columns in source.table.columns. Otherwise give the lines above the header in "
        "source.table.skip, and set source.table.separator."
    )


def _header(rows: list[Row], body: list[list[str]], table: Table, path: str) -> Row | None:
    """The one line above the values that names most of their columns."""
    columns = [[x for x in own if x not in MISSING] for own in zip(*body, strict=True)]
    width = len(columns)
    used = max((n + 1 for n in range(width) if any(cells[n] for cells in body)), default=width)
    valued = [n for n, x in enumerate(columns) if 2 * sum(map(_is_value, x)) > len(x)]
    # Names may be numbers, as those of stations are. That of the dates is none.
    lead = min(valued, key=lambda n: not re.match(DATE, columns[n][0]), default=None)
    heads: list[Row] = []
    for line, cells in rows:
        fits = has_width(cells, width) or (used <= len(cells) < width and not heads)
        if table.skip is not None:
            names = _uncommented(cells, width)
            return (line, names or cells) if names or fits else None
        if not fits or cells[0].startswith("#"):
            continue
        if lead is not None and _is_value(cells[lead]):
            break
        is_row = heads and (lead is None or any(_is_value(cells[n]) for n in valued))
        if 2 * (1 + sum(map(bool, cells[1:]))) > used and not is_row:
            heads.append((line, cells))
    else:
        return heads[0] if heads else None
    comments = [(n, x) for n, own in rows if n < line and (x := _uncommented(own, width))]
    if len(heads := heads or comments) > 1:
        (first, _), (last, _) = heads[0], heads[-1]
        raise ShardmillError(
            f"source.table.skip: the header of {path} may be line {first} or line {last}. Give the "
            f"number of lines above it. If a row of units follows it, skip all {last} lines, and "
            "name the columns in source.table.columns."
        )
    return heads[0] if heads else None


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell))


def _uncommented(cells: list[str], width: int) -> list[str] | None:
    """NumPy writes its header as a comment."""
    names = [*filter(None, [cells[0].lstrip("# ")]), *cells[1:]]
    return names if cells[0].startswith("#") and len(names) == width else None


def _once_each(names: list[str], path: str) -> list[str]:
    if len(set(names)) < len(names):
        raise ShardmillError(
            f"source: {path} has two columns `{statistics.mode(names)}`. Pass over its header with "
            "source.table.skip, and name the columns in source.table.columns."
        )
    return names
