"""From a folder to the globs that name its data files."""

import glob
import posixpath

from shardmill.errors import ShardmillError
from shardmill.sources.files import Files
from shardmill.sources.trajectories import split_files

# The first family that a folder has is taken to be its data.
_FAMILIES = (
    (".nc", ".nc4", ".nc3", ".cdf", ".netcdf"),
    (".zarr",),
    (".h5", ".hdf5", ".hdf", ".he5"),
    (".tfrecord", ".tfrecords"),
    (".zip",),
    (".grib", ".grib2", ".grb", ".grb2"),  # for the error that says to convert them
)
_DEEPEST = 3  # as in variable/year/month/day.nc
_OWN_FOLDER = "shardmill.txt"


def patterns_for(path: str, files: Files) -> list[str]:
    """`path` itself, unless it is a plain folder of data files."""
    if not files.names_in(path) or split_files(files, path):
        return [path]
    found = _endings(path.rstrip("/"), files, _DEEPEST)
    for family in _FAMILIES:
        if own := sorted(x for x in found if x[1].lower() in family):
            root = glob.escape(path.rstrip("/"))
            return [f"{root}/{'*/' * depth}*{ending}" for depth, ending in own]
    raise ShardmillError(
        f"{path}: holds no file that ends in .nc, .zarr, .h5, .tfrecord or the like. "
        f"If its data files have other names, give a glob such as '{path.rstrip('/')}/*.dat'."
    )


def _endings(folder: str, files: Files, levels: int) -> set[tuple[int, str]]:
    """The endings of names below a folder, each with its depth."""
    names, found = files.names_in(folder), set[tuple[int, str]]()
    for name in () if _OWN_FOLDER in names else names:
        ending = posixpath.splitext(name)[1]
        if name.startswith("."):
            continue
        if any(ending.lower() in family for family in _FAMILIES):
            found.add((0, ending))
        elif levels:
            below = _endings(f"{folder}/{name}", files, levels - 1)
            found |= {(depth + 1, own) for depth, own in below}
    return found
