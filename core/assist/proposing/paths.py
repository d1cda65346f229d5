"""From a folder to the globs that name its data files."""

import glob
import posixpath
import re

from shardmill.basics.errors import ShardmillError
from shardmill.sources.files import Files
from shardmill.sources.formats import SOURCE_FORMATS
from shardmill.sources.formats.tables import TABLE_FORMATS
from shardmill.sources.opening.trajectories import split_files

_DEEPEST = 12  # CMIP6 has ten levels
_OWN_FOLDER = "shardmill.txt"
_NO_DATA = re.compile(r"(?i)\.|(read_?me|licen[cs]e|notes|changelog|(md5|sha\d*)sums?)\b")
_ENDING = re.compile(r"(?i)(\.[^.]*)?(\.gz)?$")


def patterns_for(path: str, files: Files) -> tuple[list[str], list[str]]:
    """`path` itself, unless it is a plain folder of data files; and the globs passed over."""
    if not files.names_in(path) or len(split_files(files, path)) > 1:
        return [path], []
    if path not in files.expand([path]):  # a format takes it whole
        return [path], []
    folder = path.rstrip("/")
    globs = {
        f"{glob.escape(folder)}/{'*/' * depth}*{ending}": ending.lower()
        for depth, ending in sorted(_endings(folder, files, _DEEPEST))
    }
    # Tables lie beside data of all kinds, and so do notes beside tables.
    arrays = [kind.endings for kind in reversed(SOURCE_FORMATS) if kind not in TABLE_FORMATS]
    for endings in (*arrays, *([x] for kind in TABLE_FORMATS for x in kind.endings)):
        if own := [x for x, ending in globs.items() if ending in endings]:
            return own, [x for x in globs if x not in own]
    raise ShardmillError(
        f"{path}: holds no file that ends in .nc, .zarr, .h5, .csv, .tfrecord or the like. "
        f"If its data files have other names, give a glob in quotes, such as '{folder}/*'."
    )


def folder_of_splits(paths: list[str], files: Files) -> str | None:
    """The folder, if the files are exactly its train, valid and test."""
    folder = posixpath.dirname(paths[0])
    is_whole = len(paths) > 1 and set(split_files(files, folder).values()) == set(paths)
    return folder if is_whole else None


def named_as_splits(paths: list[str]) -> list[str]:
    """The names of splits in the paths below their common folder, if there are several."""
    start = len(posixpath.commonprefix(paths).rpartition("/")[0])
    words = {word for path in paths for word in re.findall("[a-z]+", path[start:].lower())}
    names = [x for x in ("train", "training", "val", "valid", "validation", "test") if x in words]
    return names if len(names) > 1 else []


def _endings(folder: str, files: Files, levels: int) -> set[tuple[int, str]]:
    """The endings of names below a folder, each with its depth."""
    names, found = files.names_in(folder), set[tuple[int, str]]()
    for name in () if _OWN_FOLDER in names else names:
        ending = next(_ENDING.finditer(name))[0]
        if _NO_DATA.match(name):
            continue
        if any(ending.lower() in kind.endings for kind in SOURCE_FORMATS):
            found.add((0, ending))
        elif levels:
            below = _endings(f"{folder}/{name}", files, levels - 1)
            found |= {(depth + 1, own) for depth, own in below}
    return found
