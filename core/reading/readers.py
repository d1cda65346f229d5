"""Chooses a split's reader."""

from shardmill.reading.frames import FramesReader, frames_reader
from shardmill.reading.joined_frames import JoinedFrames
from shardmill.reading.shards import SplitReader, StoredVersion
from shardmill.store.frame_plans import FramePlan
from shardmill.store.manifest import SplitEntry


def reader_of(version: StoredVersion, name: str) -> SplitReader:
    """For a split in either layout."""
    entry = version.manifest.splits[name]
    if not entry.frames:
        return SplitReader(version, name, entry)
    if (before := entry.frames.before_ops) is None:
        return with_joined(version, name, entry)
    from shardmill.reading.deferred import DeferredOps

    frames = with_joined(version.before_ops, name, entry.model_copy(update={"features": before}))
    return DeferredOps(version, entry, frames)


def with_joined(
    version: StoredVersion, name: str, entry: SplitEntry, plan: FramePlan | None = None
) -> FramesReader:
    reader = frames_reader(version, name, entry, plan)
    if version.manifest.joined:
        reader.joined = JoinedFrames(version, name, entry.features)
    return reader
