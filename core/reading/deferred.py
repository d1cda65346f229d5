"""Runs `preprocess` as a split is read, where frames hold less than its ops see."""

from shardmill.arithmetic.runs import Ints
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


def preprocessing_of(frames: FramesReader) -> Program:
    """As a build binds it."""
    version = frames.version
    joined = {name for x in version.manifest.joined.values() for name in x.features}
    context = context_of(frames, "build", files=version.static.files, joined=frozenset(joined))
    calls = parse(version.manifest.config["preprocess"], "preprocess")
    return Program(calls, frames.entry.features, context)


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
            return lambda at: on_batches.apply(read(at), self._seed, 0)

        def one_by_one(at: slice) -> Arrays:
            each = self._each(positions[at])
            return {key: stack(key, [x[key] for x in each]) for key in each[0]}

        return one_by_one

    def _each(self, positions: Ints) -> list[Arrays]:
        program, frames, _ = self._bound
        return [program.apply(example, self._seed, 0) for example in frames.examples(positions)]
