"""The manifest: all that a reader needs to know about one version of a dataset."""

import datetime
import json
from typing import Any, Self

import pydantic

from shardmill.arithmetic.patches import Patches
from shardmill.arithmetic.runs import Ints
from shardmill.basics.calendars import Clock
from shardmill.basics.errors import DamagedDatasetError, ShardmillError
from shardmill.store import checksums
from shardmill.store.records import Template
from shardmill.store.schema import Schema, Stored

FORMAT_VERSION = 2


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def frames_name(split: str, source: str) -> str:
    """Of the frames that a split has of a joined source."""
    return f"{split}={source}" if source else split


def _checksum(content: dict[str, Any]) -> int:
    return int(checksums.crc(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()))


class File(Stored):
    path: str  # from the dataset's folder
    size: int
    crc32c: int

    @pydantic.field_validator("path")
    @classmethod
    def _inside_the_dataset(cls, path: str) -> str:
        if {"", ".."} & set(path.split("/")) or ":" in path:
            raise ValueError("must lie inside the dataset's folder")
        return path


class Shard(File):
    examples: int
    index: File | None = None  # an ArrayRecord file needs one only for examples in pieces


class Ids(Stored):
    """`_id` is `(series << start_bits | start) << patch_bits | patch`."""

    origin: int  # the `_time` at which `start` is 0
    start_bits: int
    patch_bits: int = 0

    def pack(self, series: Ints, start: Ints, patch: Ints) -> Ints:
        return (series << self.start_bits | start) << self.patch_bits | patch


class Segment(Stored):
    examples: int
    seed: int | None  # of the permutation; None where the order is that of time
    shards: list[Shard]
    frames: int | None = None  # in that layout, the shards hold these
    plan: File | None = None  # which the examples are; older datasets of windows have none
    tallies: list[File] = pydantic.Field([])  # for `output.index`

    @pydantic.model_validator(mode="after")
    def _counts_agree(self) -> Self:
        if sum(shard.examples for shard in self.shards) != (
            self.examples if self.frames is None else self.frames
        ):
            raise ValueError("its shards do not add up to its examples")
        return self


class Storage(Stored):
    """What records hold."""

    features: Schema
    record_size: int | None  # of a framed TFRecord record, where all have one size
    in_pieces: bool = False  # whether an example may span several records


class Frames(Storage):
    panes: Patches = pydantic.Field(alias="tiles")
    ids: Ids
    in_part_order: bool = False  # a part's keys follow its `variables`, and not the frames' keys
    run_steps: int = pydantic.Field(0, ge=0)  # where they are stored by variable, and no records
    before_ops: Schema | None = None  # the examples' keys, where a reader runs `preprocess`


class SplitEntry(Storage):
    left_out: dict[str, int]
    series: int = 1  # that have an example
    short_trajectories: int = 0  # that have none, as they are shorter than the window
    frames: Frames | None = None  # in that layout, what the records hold in place of examples
    index_keys: list[str] = pydantic.Field([])  # of `output.index`: those that its window has
    segments: list[Segment]

    @pydantic.model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        """All that a manifest without a checksum can be held to."""
        stored = self.frames or self
        for key, feature in (self.features | stored.features).items():
            if len(feature.dims) != len(feature.shape) or not feature.numpy_dtype.itemsize:
                raise ValueError(f"the shape of `{key}` does not fit its dimensions")
            if feature.offsets and feature.shape[:1] not in ((None,), (len(feature.offsets),)):
                raise ValueError(f"the shape of `{key}` does not fit its offsets")
        if (size := stored.record_size) is not None:
            if not (template := Template.of(stored.features)) or template.size != size:
                raise ValueError("its keys do not add up to its record_size")
            if any(shard.size != shard.examples * size for shard in self.shards):
                raise ValueError("a shard's size does not fit its examples")
        return self

    @property
    def examples(self) -> int:
        return sum(segment.examples for segment in self.segments)

    @property
    def shards(self) -> list[Shard]:
        return [shard for segment in self.segments for shard in segment.shards]


class Time(Stored):
    """The meaning of `_time`."""

    dim: str
    kind: str  # date, number or position
    units: str | None
    calendar: str | None
    step: float  # in the units of the source's axis; those above, where there are any

    @property
    def clock(self) -> Clock | None:
        return Clock(self.calendar, str(self.units).split()[0]) if self.calendar else None


class Manifest(Stored):
    format_version: int = FORMAT_VERSION
    min_reader_version: int = 1
    version: int
    build: str
    created: str
    status: str = "built"  # or updated, or rolled_back
    reasons: list[str] = pydantic.Field([])  # why this version was made
    first_built: int = 1  # the version whose statistics and permanent mask it has
    has_own_steps: bool = False  # a user's pipeline built it
    record_format: str = "tfrecord"
    compression: str | None = None
    layout: str = "windows"
    time: Time
    series_dim: str | None
    patches: Patches = Patches()
    ids: Ids
    splits: dict[str, SplitEntry]
    joined: dict[str, SplitEntry] = pydantic.Field({})  # the frames of joined sources
    joined_variables: dict[str, list[str]] = pydantic.Field({})  # by source, static ones too
    static: File
    deferred: File | None = None  # the static data before the ops, where a reader runs those
    outline: File | None = None  # in the `frames` layout, to plan other windows with
    history: File | None = None  # for the next build
    steps_left_out: dict[str, int]
    warnings: list[str]
    config: dict[str, Any]
    source_fingerprint: str
    snapshots: dict[str, str] = pydantic.Field({})  # of Icechunk repositories, by path
    libraries: dict[str, str]
    devices: list[str]

    def to_bytes(self) -> bytes:
        content = json.loads(self.model_dump_json()) | {"format_version": FORMAT_VERSION}
        content["checksum"] = _checksum(content)
        return json.dumps(content, indent=1).encode()

    @classmethod
    def parse(cls, text: bytes, where: str, version: int | None = None) -> Self:
        try:
            content = json.loads(text)
            needed, written = content["min_reader_version"], content.get("format_version", 1)
            is_sealed = written == FORMAT_VERSION or (
                written < FORMAT_VERSION and "checksum" in content
            )
            if is_sealed and content.pop("checksum", None) != _checksum(content):
                raise ValueError("it does not match its checksum")
            if needed <= FORMAT_VERSION:
                if version not in (None, content["version"]):
                    raise ValueError(f"it is that of version {content['version']}")
                return cls.model_validate(content)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            reason = " ".join(str(error).split("[type=")[0].split())
            raise DamagedDatasetError(
                f"{where}: is not a whole manifest ({reason}). Restore it, or run "
                "`shardmill rollback` to go back to a whole version."
            ) from None
        raise ShardmillError(
            f"{where}: needs a reader of format version {needed}, and this shardmill is too old: "
            f"it reads up to version {FORMAT_VERSION}. Upgrade shardmill."
        )

    @property
    def entries(self) -> dict[str, SplitEntry]:
        return self.splits | self.joined

    def builds(self) -> set[str]:
        """Its own, and those whose files it lists."""
        return {self.build, *(x.path.removeprefix("data/").partition("/")[0] for x in self.files())}

    def files(self) -> list[File]:
        shards = [shard for split in self.entries.values() for shard in split.shards]
        segments = [segment for split in self.entries.values() for segment in split.segments]
        plans = [file for segment in segments for file in (segment.plan, *segment.tallies)]
        indexes = [shard.index for shard in shards]
        others = self.static, self.deferred, self.outline, self.history
        return list(filter(None, [*others, *shards, *indexes, *plans]))
