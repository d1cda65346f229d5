"""Reads delimited text, a block of lines at a time."""

import contextlib
import gzip
import io
import itertools
import json
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from shardmill.basics.errors import ShardmillError
from shardmill.basics.text import counted
from shardmill.config.model import Table
from shardmill.sources.formats.tables.batches import Batch, as_text, opened
from shardmill.sources.formats.tables.headers import Header, find_header, has_width, rows_in

if TYPE_CHECKING:
    from shardmill.sources.files import Files

GZIP = b"\x1f\x8b"
_FIRST_LINES = 300
_BLOCK = 2**23  # characters
_LONGEST_FIELD = 1000  # lines


def read_text(
    files: "Files", path: str, table: Table, wants: Callable[[str], bool]
) -> Iterator[Batch]:
    with contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(opened(files, path))
        file = stack.enter_context(gzip.open(file)) if file.peek(2)[:2] == GZIP else file
        stream = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]))  # by its BOM
        try:
            first = list(itertools.islice(stream, (table.skip or 0) + _FIRST_LINES))
            header = find_header(first, table, path)
            before, block = header.lines, _block("".join(first[header.lines :]), stream)
            while True:
                yield _batch(block, before, header, path)
                before += block.count("\n")
                if not (block := _block("", stream)):
                    break
        except UnicodeError:
            raise ShardmillError(f"source.path: {path} is not UTF-8. Save it as that.") from None


def _block(start: str, stream: io.TextIOWrapper) -> str:
    """It ends with a line, and not within quotes."""
    parts = [start, stream.read(_BLOCK), stream.readline()]
    quotes = sum(part.count('"') for part in parts)
    while quotes % 2 and parts[-1] and len(parts) < _LONGEST_FIELD:
        parts.append(stream.readline())
        quotes += parts[-1].count('"')
    return "".join(parts)


def _batch(block: str, before: int, header: Header, path: str) -> Batch:
    """`before` lines lie above the block."""
    width, block = len(header.names), block.rstrip("\n")
    lines: Any = range(before + 1, before + block.count("\n") + 2)
    columns = _split(block, header.separator, width)
    if columns and len(columns[0]) == len(lines):
        batch = Batch(path, dict(zip(header.names, columns, strict=True)), lines)
        is_filled = np.zeros(len(lines), bool)
        for column in columns:
            is_filled |= pc.binary_length(as_text(column)).to_numpy() > 0
            if is_filled.all():
                return batch
        return batch.where(is_filled)
    rows, lines = [], []
    for line, cells in rows_in(io.StringIO(block), header.separator, before, path):
        if has_width(cells, width):
            rows.append(cells)
            lines.append(line)
        elif not cells[0].startswith("#"):
            raise ShardmillError(
                f"source: {path}, line {line}: has {counted(len(cells), 'field')}, and the table "
                f"has {width} columns. Mend the line, or check source.table.separator."
            )
    named = {x: pa.array([row[n] for row in rows], pa.string()) for n, x in enumerate(header.names)}
    return Batch(path, named, np.array(lines, np.int64))


def _split(block: str, separator: str, width: int) -> list[Any] | None:
    """Many times as fast as `rows_in`, but only for lines that are each one plain row."""
    if separator == " " and '"' not in block:
        lines = pc.split_pattern(pa.array([block]), "\n").flatten()
        rows = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
        if (rows.value_lengths().to_numpy() == width).all():
            return [pc.list_element(rows, n) for n in range(width)]
    elif separator != " " and f'{separator} "' not in block:
        content, names = f"{block}\n".encode(), list(map(str, range(width)))
        with contextlib.suppress(pa.ArrowInvalid):
            table = csv.read_csv(
                pa.BufferReader(content),
                csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
                csv.ParseOptions(delimiter=separator, newlines_in_values=True),
                csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, "string")),
            )
            return [each.combine_chunks() for each in table.columns]
    return None
