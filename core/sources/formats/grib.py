"""GRIB, which is known only to be refused."""

from shardmill.basics.errors import ShardmillError
from shardmill.sources.formats.base import Candidate, SourceFormat


class Grib(SourceFormat):
    endings = (".grib", ".grib2", ".grb", ".grb2")

    @classmethod
    def open_if_own(cls, file: Candidate) -> None:
        if file.head.startswith(b"GRIB"):
            raise ShardmillError(f"source.path: {file.path} is GRIB. Convert it to NetCDF or Zarr.")
