"""Reads Parquet files, and finds those of a partitioned folder."""

import posixpath
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from shardmill.config.model import Table
from shardmill.sources.formats.base import natural_order
from shardmill.sources.formats.tables.batches import Batch, opened

if TYPE_CHECKING:
    from shardmill.sources.files import Files

ENDINGS = (".parquet", ".parq", ".pq")
_BATCH_CELLS = 2**22


def read_parquet(
    files: "Files", path: str, table: Table, wants: Callable[[str], bool]
) -> Iterator[Batch]:
    from pyarrow import parquet  # which loads Arrow's clients for the clouds

    with opened(files, path) as content:
        metadata = parquet.read_metadata(content)
        types = {x.name: x.type for x in metadata.schema.to_arrow_schema() if not _is_index(x)}
        texts = [name for name, kind in types.items() if _is_text(kind)]
        file = parquet.ParquetFile(
            content,
            metadata=metadata,
            read_dictionary=texts,
            buffer_size=2**20,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        wanted, done = list(filter(wants, types)), 0
        empty = {name: pa.nulls(0, kind) for name, kind in types.items()}
        yield Batch(path, empty, range(0), "row", frozenset(texts))
        for batch in file.iter_batches(_BATCH_CELLS // max(4, len(wanted)), columns=wanted):
            columns = dict.fromkeys(types) | {name: batch.column(name) for name in wanted}
            rows = range(done + 1, (done := done + len(batch)) + 1)
            yield Batch(path, columns, rows, "row", frozenset(texts))


def _is_index(field: Any) -> bool:
    """pandas stores the row numbers of a frame that was filtered or shuffled."""
    return bool(field.name.startswith("__index_level_") and pa.types.is_integer(field.type))


def _is_text(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def partitions_in(files: "Files", path: str) -> list[str]:
    """The files of a folder that holds only Parquet files and `key=value` folders of them."""
    if not files.is_folder(path) or ".zmetadata" in (names := files.names_in(path)):
        return []
    names = {name for name in names if name and not _is_aside(name)}
    if not names or not all("=" in name or name.lower().endswith(ENDINGS) for name in names):
        return []
    fs, folder = files.locate(path)
    inner = (posixpath.relpath(name, folder) for name in fs.find(folder))
    found = [x for x in inner if x != "." and not any(map(_is_aside, x.split("/")))]
    # Hive's own files have no ending.
    if any(posixpath.splitext(x)[1].lower() not in ("", *ENDINGS) for x in found):
        return []
    return [f"{path}/{name}" for name in sorted(found, key=natural_order)]


def _is_aside(name: str) -> bool:
    """Such as `_SUCCESS`, or a checksum."""
    return name.startswith((".", "_")) and "=" not in name
