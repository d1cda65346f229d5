"""Checks a stored dataset against its manifest."""

import concurrent.futures
import functools
import os

from shardmill.errors import DamagedDatasetError
from shardmill.store import checksums
from shardmill.store.folder import Folder
from shardmill.store.manifest import File

_PIECE = 8 * 2**20


def verify(path: str | os.PathLike[str], version: int | None = None) -> list[str]:
    """Reads every file of a version. Returns one line for each that is damaged or absent."""
    folder = Folder(path)
    try:
        files = folder.manifest(version).files()
    except DamagedDatasetError as error:
        return [str(error)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        return list(filter(None, pool.map(functools.partial(_problem, folder), files)))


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
