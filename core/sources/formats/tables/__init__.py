"""Delimited text and Parquet."""

from shardmill.sources.formats.base import SourceFormat
from shardmill.sources.formats.tables.formats import DelimitedText, Parquet

TABLE_FORMATS: list[type[SourceFormat]] = [Parquet, DelimitedText]
