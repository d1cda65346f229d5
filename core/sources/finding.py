"""What a disk, a store or a web server has under a path or a glob."""

import glob
import os
from pathlib import Path
from typing import Any

from shardmill.sources import fields
from shardmill.sources.formats import SOURCE_FORMATS


def marker_in(fs: Any, folder: str) -> str | None:
    """The file that makes a folder one of a format's own."""
    markers = dict.fromkeys(name for kind in SOURCE_FORMATS for name in kind.markers)
    return next((name for name in markers if fs.exists(f"{folder.rstrip('/')}/{name}")), None)


def web_info(fs: Any, url: str) -> dict[str, Any]:
    """To a web server a Zarr store is absent, forbidden, empty or a page of links."""
    failure, info = None, {}
    try:
        info = dict(fs.info(url))
    except Exception as error:
        if getattr(error, "status", 0) not in (401, 403) and type(error) is not FileNotFoundError:
            raise
        failure = error
    is_file = info.get("size") and info.get("mimetype") != "text/html"
    if not is_file and (marker := marker_in(fs, url)):
        return dict(fs.info(f"{url.rstrip('/')}/{marker}"), type="directory", marker=marker)
    if failure:
        raise failure
    return info


def glob_on_disk(pattern: str) -> dict[str, dict[str, Any]]:
    """As a shell finds them. fsspec would pass over linked folders, and look into hidden ones."""
    # A folder that exists is meant as it is spelled, even with brackets in its name.
    root = next(folder for folder in Path(pattern).parents if os.path.isdir(folder))
    wild = fields.as_glob(str(Path(pattern).relative_to(root)))
    found = glob.glob(wild, root_dir=root, recursive=True)
    once: dict[Path, str] = {}  # where `latest` is a link to a folder beside it, the folder counts
    for path in sorted((root / each for each in found), key=lambda x: (x.parent.is_symlink(), x)):
        once.setdefault(path.parent.resolve() / path.name, path.as_posix())
    return {path: {} for path in once.values()}


def glob_in_store(fs: Any, pattern: str) -> dict[str, dict[str, Any]]:
    """Left to itself, fsspec passes over a folder that a store fails to list."""

    def on_error(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    options = {"on_error": on_error} if fs.async_impl else {}
    return dict(fs.glob(pattern, detail=True, **options))
