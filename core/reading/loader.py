"""Batches for a training job, read ahead on threads."""

import collections
import concurrent.futures
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from shardmill.arithmetic.batches import PADDING, Schedule
from shardmill.basics.checks import require_at_least, require_one_of
from shardmill.basics.errors import ShardmillError
from shardmill.ops.users import nested
from shardmill.reading.concat import Concat, Joiner
from shardmill.reading.read_ops import AfterOps
from shardmill.reading.shards import SplitReader
from shardmill.reading.stored_records import LARGE_BYTES
from shardmill.store.records import Arrays, empty_batch

Collate = str | Concat | Callable[[list[dict[str, Any]]], Any]
# Small batches are read several at a time, since much of a read's cost is per call.
_GROUP_BYTES = 4 * 2**20
# A group's Python objects, batches or single examples, outweigh tiny records in time and memory.
_GROUP_OBJECTS = 1024
_AHEAD_BYTES = 256 * 2**20
_MOST_THREADS = 4


class Loader:
    """An iterable of batches, made by `Split.loader`.

    Each pass starts at the beginning, but for the first one after `load_state_dict`.
    """

    def __init__(
        self,
        reader: SplitReader,
        asked: Schedule,
        seed: int,
        epochs: int | None,
        collate: Collate,
        ops: str | None,
    ) -> None:
        if collate is Concat or collate == "concat":
            collate = Concat()
        if not callable(collate) and not isinstance(collate, Concat):
            require_one_of("collate", collate, "stack", "concat")
        self._reader, self._collate = reader, collate
        self._seed, self._epochs = int(seed), None if epochs is None else int(epochs)
        self._asked, self._schedule = asked, asked.settled()
        self._ops = AfterOps(reader, ops, self._seed)
        self._schema = self._ops.schema
        self._joiner = None
        if isinstance(collate, Concat):
            time_dim = reader.version.manifest.time.dim
            self._joiner = Joiner(collate, self._schema, time_dim, asked.remainder == "pad")
        # These count batches: `replicas` for each global step, whether or not it gave any.
        self._handed_out = self._next_start = 0

    def __len__(self) -> int:
        """This worker's batches in a whole pass."""
        if self._epochs is None:
            raise TypeError("A loader with epochs=None has no length.")
        return self._epochs * self._schedule.own_steps * self._schedule.replicas

    def _count_from(self, start: int) -> int:
        """This worker's batches in a pass that begins at `start`."""
        schedule = self._schedule
        epoch, first = divmod(start, schedule.steps * schedule.replicas)
        own = schedule.own_steps * schedule.replicas
        return max(0, len(self) - epoch * own - min(first, own))

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        start, self._next_start = self._next_start, 0
        self._handed_out = start
        return self._counted(start)

    def _counted(self, start: int) -> Iterator[Any]:
        for number, batch in self._batches(start):
            self._handed_out = number + 1
            yield batch

    def _identity(self) -> dict[str, Any]:
        manifest, schedule = self._reader.version.manifest, self._schedule
        return {
            "version": manifest.version,
            "build": manifest.build,
            "split": self._reader.label,
            "seed": self._seed,
            "shuffle": schedule.seed is not None,
            "batch_size": schedule.batch_size,
            "remainder": schedule.remainder,
            "policy": schedule.policy,
        }

    def state_dict(self) -> dict[str, Any]:
        """A small JSON-able dict. `step` counts the global steps handed out, over all epochs."""
        schedule = self._schedule
        step, batch = divmod(self._handed_out, schedule.replicas)
        layout = {"worker_count": schedule.workers, "replicas_per_worker": schedule.replicas}
        return self._identity() | layout | {"step": step, "batch_in_step": batch}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a state, without reading what came before it."""
        if not isinstance(state, Mapping) or (self.state_dict().keys() - state.keys()):
            raise ShardmillError("This is no loader's state. Give what `state_dict` returned.")
        require_at_least(0, step=state["step"], batch_in_step=state["batch_in_step"])
        schedule = self._asked
        if schedule.policy == "auto" and state["policy"] == "data":
            schedule = dataclasses.replace(schedule, policy="data")
        schedule = schedule.settled()
        expected = self._identity() | {"policy": schedule.policy}
        if state["policy"] != "data" or state["batch_in_step"]:
            expected |= {"worker_count": schedule.workers, "replicas_per_worker": schedule.replicas}
        for key, value in expected.items():
            if state[key] != value:
                raise ShardmillError(
                    f"This state is from a loader whose {key} was {state[key]!r}, and here it is "
                    f"{value!r}, so their orders differ. Resume with the same dataset version and "
                    "arguments. The numbers of workers and replicas may change only under "
                    "policy='data', between two steps."
                )
        self._schedule = schedule
        self._next_start = int(state["step"] * schedule.replicas + state["batch_in_step"])
        self._handed_out = self._next_start

    def _groups(self, start: int, part: int, parts: int) -> Iterator[tuple[int, range]]:
        """Epochs, and numbers of batches in them: from `start` on, every `parts`-th from `part`."""
        schedule = self._schedule
        objects = 1 if self._is_read_whole else int(schedule.sizes.max())
        length = max(1, min(_GROUP_BYTES // self._batch_bytes, _GROUP_OBJECTS // objects))
        first_epoch, first = divmod(start, schedule.steps * schedule.replicas)
        epochs = (
            itertools.count(first_epoch)
            if self._epochs is None
            else range(first_epoch, self._epochs)
        )
        for epoch in epochs:
            remaining = range(first, schedule.own_steps * schedule.replicas)
            own = remaining[part::parts]
            yield from ((epoch, own[at : at + length]) for at in range(0, len(own), length))
            first, part = 0, (part - len(remaining)) % parts
            if not schedule.own_steps:
                return

    @property
    def _batch_bytes(self) -> int:
        after_ops = sum(feature.nbytes for feature in self._schema.values())
        return int(self._schedule.sizes.max()) * max(self._reader.example_bytes, after_ops)

    @property
    def _is_read_whole(self) -> bool:
        """Whether batches come from the reader as they are, and not example by example."""
        return self._reader.has_one_shape and not self._ops.program and self._collate == "stack"

    def _batches(self, start: int, part: int = 0, parts: int = 1) -> Iterator[tuple[int, Any]]:
        schedule, reader = self._schedule, self._reader
        threads = min(max(1, _AHEAD_BYTES // self._batch_bytes), _MOST_THREADS)
        if reader.version.folder.is_local and reader.example_bytes < LARGE_BYTES:
            threads = 1  # more would only pass the GIL back and forth
        pool = concurrent.futures.ThreadPoolExecutor(threads, "shardmill-load")
        try:
            tasks = (
                (epoch, numbers, pool.submit(self._read, epoch, numbers))
                for epoch, numbers in self._groups(start, part, parts)
            )
            ahead = collections.deque(itertools.islice(tasks, threads))
            while ahead:
                ahead.extend(itertools.islice(tasks, 1))
                epoch, numbers, task = ahead.popleft()
                before = epoch * schedule.steps * schedule.replicas
                yield from zip((before + number for number in numbers), task.result(), strict=True)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _read(self, epoch: int, numbers: range) -> list[Any]:
        wanted = self._schedule.batches(epoch, numbers)
        positions = np.concatenate(wanted)
        is_real = positions != PADDING
        cuts = np.cumsum([0, *map(len, wanted)]).tolist()
        places = list(map(slice, cuts, cuts[1:]))
        if not is_real.all():
            # Padding repeats a real example, so that a model computes nothing undefined on it.
            # Each batch chooses its own, and is thus the same in whichever group it is read.
            for at in places:
                real = positions[at][is_real[at]]
                positions[at][len(real) :] = real[-1] if len(real) else self._schedule.filler
        if self._is_read_whole:
            whole = self._reader.batch(positions) if len(positions) else self._stack([])
            batches = [{key: values[at] for key, values in whole.items()} for at in places]
        else:
            examples = self._ops.examples(positions, epoch)
            if callable(self._collate):
                return [self._collated(examples[at], is_real[at], self._collate) for at in places]
            if joiner := self._joiner:
                return [nested(joiner.join(examples[at], int(is_real[at].sum()))) for at in places]
            batches = [self._stack(examples[at]) for at in places]
        if self._schedule.remainder == "pad":
            for batch, at in zip(batches, places, strict=True):
                batch["_mask"], batch["_id"] = is_real[at], np.where(is_real[at], batch["_id"], -1)
        return list(map(nested, batches)) if self._ops.program else batches

    def _collated(self, examples: list[Arrays], is_real: np.ndarray, collate: Any) -> Any:
        if self._schedule.remainder != "pad":
            return collate(list(map(nested, examples)))
        marked = [
            nested(example) | {"_mask": real, "_id": example["_id"] if real else np.int64(-1)}
            for example, real in zip(examples, is_real, strict=True)
        ]
        return collate(marked)

    def _stack(self, examples: list[Arrays]) -> Arrays:
        if not examples:
            return empty_batch(0, self._schema)
        for key in self._schema:
            if len({np.shape(example[key]) for example in examples}) > 1:
                raise ShardmillError(
                    f"The examples differ in the shape of `{key}`, and cannot be stacked. "
                    'Join graphs with collate="concat", pad with ops="pad_to_shape(...)", '
                    "or give collate= a function."
                )
        return {key: np.stack([example[key] for example in examples]) for key in self._schema}
