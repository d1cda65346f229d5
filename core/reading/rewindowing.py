"""Other windows on a split in the `frames` layout, planned as a build would plan them."""

from typing import Any

import numpy as np

from shardmill.arithmetic.patches import Patches
from shardmill.basics.errors import ShardmillError
from shardmill.config.loading import load_window
from shardmill.planning.frames import frame_plan, window_schema
from shardmill.planning.outline import Outline
from shardmill.planning.splits import short_members
from shardmill.reading.frames import FramesReader
from shardmill.reading.shards import SplitReader
from shardmill.store.schema import Feature


def with_window(reader: SplitReader, window: Any) -> FramesReader:
    version, name = reader.version, reader.name
    manifest, built = version.manifest, version.manifest.splits[name]
    if not isinstance(reader, FramesReader) or not manifest.outline or not built.frames:
        raise ShardmillError(
            "with_window: this dataset stores whole windows, which cannot change. "
            "Build it with `output.layout: frames`."
        )
    config, outline = load_window(window), Outline.from_bytes(version.folder.read(manifest.outline))
    windows, examples, left_out = outline.examples(name, config)
    frame = {key: x for key, x in built.frames.features.items() if x.offsets}
    if built.frames.panes != manifest.patches:
        frame = {key: _as_patch(x, manifest.patches) for key, x in frame.items()}
    frame |= {key: x for key, x in built.features.items() if not x.offsets}
    segment = built.segments[0].model_copy(
        update={"examples": len(examples), "shards": built.shards}
    )
    entry = built.model_copy(
        update={
            "features": window_schema(
                frame, windows, manifest.time.dim, built.frames.in_part_order
            ),
            "left_out": dict(left_out),
            "series": int(np.count_nonzero(examples.counts())),
            "short_trajectories": len(short_members(outline.ranges[name], windows)),
            "segments": [segment],
        }
    )
    result = type(reader)(version, name, entry, frame_plan(examples, windows, examples))
    result.label = f"{name} {config.model_dump_json(exclude_none=True)}"
    if not reader.has_chosen_keys:
        return result
    frames = {None, *(feature.frame for feature in reader.entry.features.values())}
    kept = {key for key, feature in entry.features.items() if feature.frame in frames}
    return result.with_keys(kept - reader.hidden)


def _as_patch(pane: Feature, patches: Patches) -> Feature:
    sizes = zip(pane.dims, pane.shape, strict=True)
    return pane.model_copy(update={"shape": tuple(patches.sizes.get(dim, n) for dim, n in sizes)})
