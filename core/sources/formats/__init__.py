"""The formats that a source's files may have."""

from shardmill.sources.formats.base import SourceFormat
from shardmill.sources.formats.grib import Grib
from shardmill.sources.formats.hdf5 import PlainHdf5
from shardmill.sources.formats.icechunk_repository import IcechunkRepository
from shardmill.sources.formats.netcdf import Netcdf, Netcdf4
from shardmill.sources.formats.references import References
from shardmill.sources.formats.sequence_examples import SequenceExamples
from shardmill.sources.formats.tables import TABLE_FORMATS
from shardmill.sources.formats.zarr_store import ZarrStore, ZippedZarr
from shardmill.sources.formats.zips import Zip

# The first to take a file reads it, so the more particular come first. Where a folder has files of
# several, `init` takes those of the last.
SOURCE_FORMATS: list[type[SourceFormat]] = [
    Grib,
    References,
    *TABLE_FORMATS,
    ZippedZarr,
    Zip,
    SequenceExamples,
    PlainHdf5,
    Netcdf4,
    ZarrStore,
    IcechunkRepository,
    Netcdf,
]
