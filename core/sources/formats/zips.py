"""A zip of files, as the Climate Data Store sends it. Its members are the source's files."""

import posixpath
import re
from typing import TYPE_CHECKING, NoReturn

from shardmill.basics.errors import ShardmillError
from shardmill.sources.formats.base import Candidate, SourceFormat, natural_order
from shardmill.sources.formats.grib import Grib
from shardmill.sources.formats.grib.messages import is_grib
from shardmill.sources.formats.hdf5 import PlainHdf5, is_hdf5
from shardmill.sources.formats.netcdf import Netcdf
from shardmill.sources.formats.zarr_store import ZarrStore

if TYPE_CHECKING:
    from shardmill.sources.files import Files

_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")  # the second is an empty one
_NOTES = (".txt", ".dat")
_CLUTTER = re.compile(r"(^|/)(__MACOSX/|(\.|read_?me|licen[cs]e)[^/]*$)", re.IGNORECASE)


class Zip(SourceFormat):
    title = "a zip of such files"

    @classmethod
    def open_if_own(cls, file: Candidate) -> None:
        if file.head.startswith(_MAGIC):
            raise ShardmillError(
                f"source.path: {file.path} is a zip, but in a store or in another zip it is not "
                "opened under such a name. End its name in .zip, or unpack it."
            )

    def open_part(self, part: str) -> NoReturn:
        raise NotImplementedError  # only its members are opened

    @classmethod
    def files_in(cls, files: "Files", path: str) -> list[str]:
        from shardmill.sources.formats import SOURCE_FORMATS  # which lists this class

        others = [kind.endings for kind in SOURCE_FORMATS if ".zip" not in kind.endings]
        # In a store, a look into every file would cost a request for each.
        is_other = "://" in path and path.lower().endswith(sum(others, ()))
        if is_other or path in files.zips or files.is_folder(path):
            return []
        fs, name = files.locate(path)
        if fs.cat_file(name, start=0, end=4) not in _MAGIC:
            return []
        names = [name for name in files.zips.directory(path, files.raw) if not name.endswith("/")]
        if any(posixpath.basename(name) in ZarrStore.markers for name in names):
            return []
        names = [name for name in names if not _CLUTTER.search(name)]
        arrays = [
            name
            for name in names
            if name.lower().endswith(Netcdf.endings + PlainHdf5.endings)
            or is_hdf5(head := files.zips.head(path, name, files.raw))
            or head[:4] in (b"CDF\x01", b"CDF\x02", b"CDF\x05")
        ]
        arrays = arrays or [
            name
            for name in names
            if name.lower().endswith(Grib.endings)
            or is_grib(files.zips.head(path, name, files.raw))
        ]
        # Text beside other files is a note, unless it is named as a table.
        kinds = [tuple(x for x in own if not x.startswith(_NOTES)) for own in others] + others
        by_kind = ([name for name in names if name.lower().endswith(own)] for own in kinds)
        if not (found := arrays or next(filter(None, by_kind), [])):
            raise ShardmillError(
                f"source.path: {path} holds no Zarr store, and no file of a known format"
                f"{f' (it has {names[0]})' if names else ''}. Check that it is the right file."
            )
        return [files.zips.add(path, name) for name in sorted(found, key=natural_order)]
