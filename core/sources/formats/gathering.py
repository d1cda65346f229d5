"""Formats of loose records, such as rows or messages, which make arrays only together."""

import abc
from typing import TYPE_CHECKING

import xarray

from shardmill.config.model import Source
from shardmill.sources.formats.base import SourceFormat
from shardmill.sources.notes import Notes

if TYPE_CHECKING:
    from shardmill.sources.files import Files

# What a gathered variable's encoding may have, each as an `xarray.Variable`.
ABSENT = "absent"  # over its dimensions: true where a series has no such step; the value is NaN
STAMPS = "stamps"  # along time: a `hashed` of all that decides a step; else any file may


class Gathering(SourceFormat):
    """A source's files of this format stand as one, under the path of the first."""

    takes_fields = False  # it reads `Files.fields` itself; else it gets one series at a time

    @classmethod
    @abc.abstractmethod
    def gather(
        cls, files: "Files", paths: list[str], config: Source, notes: Notes
    ) -> xarray.Dataset:
        """As `open_part`, under the files' own names. It must pickle, and may hold `files`."""

    def open_part(self, part: str) -> xarray.Dataset:
        return xarray.Dataset()
