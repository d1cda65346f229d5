"""Checks a stored dataset against its manifest."""

import concurrent.futures
import os

from shardmill.basics.checks import require_at_least
from shardmill.basics.errors import DamagedDatasetError
from shardmill.reading.shards import StoredVersion
from shardmill.store.folders import open_folder


def verify(
    path: str | os.PathLike[str], version: int | None = None, *, source: int = 0
) -> list[str]:
    """Reads every file of a version. Returns one line for each that is damaged or absent.

    If all are whole, it computes `source` random examples again from the source, and returns a line
    for each that differs.
    """
    require_at_least(0, source=source)
    folder = open_folder(path)
    try:
        manifest = folder.manifest(version)
    except DamagedDatasetError as error:
        return [str(error)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        problems = [str(x) for x in pool.map(folder.damage_to, manifest.files()) if x]
    if problems or not source:
        return problems
    from shardmill.reading.source_check import compare_with_source

    return list(compare_with_source(StoredVersion(folder, manifest), source))
