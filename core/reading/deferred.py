"""Runs `preprocess` as a split is read, where frames hold less than its ops need."""

import numpy as np

from shardmill.arithmetic.patches import within
from shardmill.arithmetic.runs import Ints
from shardmill.basics.errors import ShardmillError
from shardmill.basics.processes import per_process
from shardmill.ops.arrays import HOST
from shardmill.ops.batch_program import BatchProgram, can_run_on_batches, stack
from shardmill.ops.parser import parse
from shardmill.ops.program import Program
from shardmill.reading.frames import FramesReader
from shardmill.reading.read_ops import context_of
from shardmill.reading.shards import SplitReader, StoredVersion
from shardmill.store.manifest import SplitEntry
from shardmill.store.records import Arrays, Parts


class UnknownOpError(ShardmillError):
    """This process has not registered one of the user's ops that built the dataset."""


def preprocessing_of(frames: FramesReader) -> Program:
    """As a build binds it."""
    version = frames.version
    joined = {name for x in version.manifest.joined.values() for name in x.features}
    context = context_of(frames, "build", files=version.static.files, joined=frozenset(joined))
    config = version.manifest.config
    try:
        return Program(parse(config["preprocess"], "preprocess"), frames.entry.features, context)
    except ShardmillError as error:
        if "there is no op" not in str(error):
            raise
        # A dataset may come from anyone, so it does not get to choose what is imported.
        modules = ", ".join(config.get("imports", ()))
        raise UnknownOpError(
            f"{error}\n{version.folder.location}: its `preprocess` runs as it is read. First "
            + (f"run `import {modules}`." if modules else "register the op, as for the build.")
        ) from None


def _with_edges(frames: SplitReader, arrays: Arrays) -> Arrays:
    """An example or a batch, with the edge's cells in its padding, as a build's ops see it."""
    if not (patches := frames.version.manifest.patches).pads:
        return arrays
    numbers, inside = arrays["_patch"], arrays["_inside"]
    for at in map(tuple, np.argwhere(~inside.all(tuple(range(numbers.ndim, inside.ndim))))):
        for dim, size in patches.real_sizes(int(numbers[at])).items():
            for key, feature in frames.entry.features.items():
                if feature.offsets and dim in feature.dims:
                    values, dims = arrays[key][at], feature.dims
                    edge = values[within({dim: slice(size - 1, size)}, dims)]
                    values[within({dim: slice(size, None)}, dims)] = edge
    return arrays


class DeferredOps(SplitReader):
    """`frames` gives the examples before the ops."""

    is_in_memory = False

    def __init__(self, version: StoredVersion, entry: SplitEntry, frames: FramesReader) -> None:
        super().__init__(version, frames.name, entry)
        self.frames, self.label, self._seed = frames, frames.label, entry.segments[0].seed or 0

    @per_process
    def _bound(self) -> tuple[Program, SplitReader, BatchProgram | None]:
        """Only for the keys that are left, and what those are made of."""
        program = preprocessing_of(self.frames)
        program.outputs = {k: x for k, x in program.outputs.items() if k in self.entry.features}
        frames = self.frames.with_keys({str(node.name) for node in program.steps[0]})
        return program, frames, BatchProgram(program, HOST) if can_run_on_batches(program) else None

    def _bytes_read(self) -> int:
        return self.frames.example_bytes

    def _stacked(self, positions: Ints) -> Parts:
        _, frames, on_batches = self._bound
        if on_batches:
            read = frames.parts(positions)
            return lambda at: on_batches.apply(_with_edges(frames, read(at)), self._seed, 0)

        def one_by_one(at: slice) -> Arrays:
            each = self._each(positions[at])
            return {key: stack(key, [x[key] for x in each]) for key in each[0]}

        return one_by_one

    def _each(self, positions: Ints) -> list[Arrays]:
        program, frames, _ = self._bound
        examples = (_with_edges(frames, example) for example in frames.examples(positions))
        return [program.apply(example, self._seed, 0) for example in examples]
