"""Delimited text and Parquet."""

from shardmill.sources.formats.base import SourceFormat

TABLE_FORMATS: list[type[SourceFormat]] = []
