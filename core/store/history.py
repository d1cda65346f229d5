"""What a version was built from. The next build goes by it, and no reader needs it."""

from typing import NamedTuple, Self

import pydantic
import zstandard

from shardmill.store.schema import Stored


class Digest(NamedTuple):
    """Some steps of one variable, as a build read them."""

    member: str  # a trajectory's name, or nothing
    variable: str
    time: int  # of the first step
    steps: int
    times: int  # a checksum of all their times
    box: tuple[tuple[str, int, int], ...]  # each other dimension that is cut, its start and end
    stamp: int  # of what the listings said of their files; 0 where there is no listing
    crc32c: int


class Extent(Stored):
    """How far a segment reaches: it has what lies within this, and in no earlier segment's."""

    series: int
    until: list[int | None]  # for each member, the last `_time`


class SegmentHistory(Stored):
    extent: Extent
    frames_extent: Extent | None
    signature: str  # of all that decides its shards, but for the windowed values
    plan_signature: str  # of its examples and their rows
    per_shard: int | None = None  # the records in a shard of the split, as first built
    digests: list[Digest]
    missing: dict[str, tuple[int, int]]  # by variable: the missing values written, and all values


class Mask(Stored):
    """The permanent mask of one variable in one patch."""

    model_config = pydantic.ConfigDict(frozen=True, ser_json_bytes="hex", val_json_bytes="hex")

    variable: str
    patch: int
    cells: int
    bits: bytes


class Survey(Stored):
    """What `missing: drop` or `fail` has found."""

    digests: list[Digest]
    runs: dict[str, list[tuple[int, int, int, int]]]  # series, first row, end row, patch
    masked: dict[str, list[int]]  # patches
    rows: list[tuple[int, int]]  # for each member: how many it had, and a checksum of their times


class Described(Stored):
    """What planning has learned from the source's files. See `sources/descriptions.py`."""

    files: dict[str, dict[str, str]] = pydantic.Field({})  # by key and question: an answer's digest
    answers: dict[str, str] = pydantic.Field({})


class History(Stored):
    rules: int = 1  # by which the source was read
    settings: dict[str, str]  # a digest of each that decides bytes
    series: list[str]  # their names, in the order of their numbers
    shapes: str  # a digest of the source's dimensions and types
    static: str  # a digest of the static file's content
    segments: dict[str, list[SegmentHistory]]  # by split
    masks: list[Mask]
    survey: Survey | None
    described: Described = Described()

    def without_reads(self) -> Self:
        """With no segment, and no row that counts as surveyed."""
        survey = self.survey and self.survey.model_copy(update={"rows": [], "digests": []})
        segments: dict[str, list[SegmentHistory]] = {name: [] for name in self.segments}
        return self.model_copy(update={"segments": segments, "survey": survey})

    def to_bytes(self) -> bytes:
        return zstandard.compress(self.model_dump_json().encode())

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls.model_validate_json(zstandard.decompress(content))
