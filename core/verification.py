"""Checks a stored dataset against its manifest."""

import concurrent.futures
import functools
import os

from shardmill.arithmetic.checks import require_at_least
from shardmill.errors import DamagedDatasetError
from shardmill.reading.shards import StoredVersion
from shardmill.store import checksums
from shardmill.store.folder import Folder
from shardmill.store.manifest import File

_PIECE = 8 * 2**20


def verify(
    path: str | os.PathLike[str], version: int | None = None, *, source: int = 0
) -> list[str]:
    """Reads every file of a version. Returns one line for each that is damaged or absent.

    If all are whole, it computes `source` random examples again from the source, and returns a line
    for each that differs.
    """
    require_at_least(0, source=source)
    folder = Folder(path)
    try:
        manifest = folder.manifest(version)
    except DamagedDatasetError as error:
        return [str(error)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        found = pool.map(functools.partial(_problem, folder), manifest.files())
        problems = list(filter(None, found))
    if problems or not source:
        return problems
    from shardmill.updating.source_check import compare_with_source

    return list(compare_with_source(StoredVersion(folder, manifest), source))


def _problem(folder: Folder, file: File) -> str | None:
    try:
        folder.check_size(file)
        crc = 0
        for start in range(0, file.size, _PIECE):
            piece = folder.fetch(file.path, start, min(start + _PIECE, file.size))
            crc = checksums.extend(crc, piece)
    except DamagedDatasetError as error:
        return str(error)
    except OSError as error:
        return str(folder.damage(file, f"cannot be read ({error.strerror or error})"))
    return None if crc == file.crc32c else str(folder.damage(file, "does not match its checksum"))
