"""Batches for a training job, read ahead on threads."""

import concurrent.futures
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from shardmill.arithmetic.batches import PADDING, Schedule
from shardmill.arithmetic.draws import Floats
from shardmill.arithmetic.runs import Ints
from shardmill.basics.checks import require_at_least, require_one_of
from shardmill.basics.errors import ShardmillError
from shardmill.basics.gathering import free_idle
from shardmill.basics.processes import in_order, thread_count
from shardmill.ops.arrays import HOST, Device
from shardmill.ops.batch_program import stack
from shardmill.ops.scope import NESTED
from shardmill.ops.users import nested
from shardmill.reading.concat import Concat, Joiner
from shardmill.reading.sampling import digest, draws_of
from shardmill.reading.stored_records import LARGE_BYTES
from shardmill.reading.views import Epoch, View, epoch_at
from shardmill.store.records import Arrays, empty_batch

Collate = str | Concat | Callable[[list[dict[str, Any]]], Any]
Read = Callable[[slice], list[Any]]  # some batches of a span
Prepare = Callable[[int, range], Read]  # from an epoch and the numbers of a span's batches in it
# Much of the cost is per call. So where the examples lie is worked out for a long span of batches,
# and small batches are read in groups. A plain copy is fastest while those fit the CPU's cache.
_SPAN_EXAMPLES, _SPAN_PLACES = 2**17, 2**21  # the latter of all keys together
_GROUP_BYTES, _COPIED_BYTES = 8 * 2**20, 2 * 2**20
# A group's Python objects, batches or single examples, outweigh tiny records in time and memory.
_GROUP_OBJECTS = 1024
_AHEAD_BYTES = 256 * 2**20
_WAITING_THREADS = 16  # for a store
_SAMPLING = ("mix", "take", "weights")  # a state has these keys only where they are in use


class Place(NamedTuple):
    """In a pass."""

    epoch: int  # the pass's first
    batch: int  # from epoch 0 on: `replicas` for each global step, whether or not it gave any


class Loader:
    """An iterable of batches, made by `Split.loader`.

    Each pass starts at epoch 0 or that of `set_epoch`, but for the first after `load_state_dict`.
    """

    def __init__(
        self,
        view: View,
        asked: Schedule,
        seed: int,
        epochs: int | None,
        collate: Collate,
        threads: int | None,
        weights: Floats | None,
    ) -> None:
        if collate is Concat or collate == "concat":
            collate = Concat()
        if not callable(collate) and not isinstance(collate, Concat):
            require_one_of("collate", collate, "stack", "concat")
        self._view, self._collate, self._threads = view, collate, threads
        self._seed, self._epochs = int(seed), None if epochs is None else int(epochs)
        self._asked, self._schedule = asked, asked.settled()
        self._schema = view.schema
        self._joiner = None
        if isinstance(collate, Concat):
            time_dim = view.stored[0].manifest.time.dim
            self._joiner = Joiner(collate, self._schema, time_dim, asked.remainder == "pad")
        self._draws = draws_of(view, weights, self._seed, asked.seed is not None)
        self._examples = view.identity | ({} if weights is None else {"weights": digest(weights)})
        self._epoch, self._place = 0, Place(0, 0)
        self._loaded: Place | None = None  # for the next pass alone

    def __len__(self) -> int:
        """This worker's batches in a whole pass."""
        if self._epochs is None:
            raise TypeError("A loader with epochs=None has no length.")
        return self._epochs * self._schedule.own_steps * self._schedule.replicas

    @property
    def _each_epoch(self) -> int:
        return self._schedule.steps * self._schedule.replicas

    def _count_from(self, start: Place) -> int:
        """This worker's batches in a pass that begins at `start`."""
        epoch, first = divmod(start.batch, self._each_epoch)
        own = self._schedule.own_steps * self._schedule.replicas
        return max(0, len(self) - (epoch - start.epoch) * own - min(first, own))

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        self._place, self._loaded = self._next_start, None
        return self._counted(self._place)

    def _counted(self, start: Place) -> Iterator[Any]:
        for number, batch in self._batches(start):
            self._place = Place(start.epoch, number + 1)
            yield batch

    @property
    def _next_start(self) -> Place:
        return self._loaded or self._start_of(self._epoch, None)

    def _start_of(self, epoch: int, resumed: Place | None) -> Place:
        """A trainer sets the epoch that it resumes in, too, and that must not undo the state."""
        if resumed and epoch in (resumed.epoch, resumed.batch // self._each_epoch):
            return Place(epoch, resumed.batch)
        return Place(epoch, epoch * self._each_epoch)

    def set_epoch(self, epoch: int) -> None:
        """Makes passes start at this epoch. A loaded state that lies in it keeps its place."""
        require_at_least(0, epoch=epoch)
        self._epoch = int(epoch)
        self._place = self._start_of(self._epoch, self._loaded)
        self._loaded = self._loaded and self._place

    def _identity(self) -> dict[str, Any]:
        schedule = self._schedule
        return self._examples | {
            "seed": self._seed,
            "shuffle": schedule.seed is not None,
            "batch_size": schedule.batch_size,
            "remainder": schedule.remainder,
            "policy": schedule.policy,
        }

    def state_dict(self) -> dict[str, Any]:
        """A small JSON-able dict. `step` counts the global steps handed out, over all epochs."""
        return self._state_at(self._place)

    def _state_at(self, place: Place) -> dict[str, Any]:
        schedule = self._schedule
        step, batch = divmod(place.batch, schedule.replicas)
        layout = {"worker_count": schedule.workers, "replicas_per_worker": schedule.replicas}
        first = {"first_epoch": place.epoch} if place.epoch else {}
        return self._identity() | layout | first | {"step": step, "batch_in_step": batch}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a state, without reading what came before it."""
        needed = self._state_at(Place(0, 0)).keys() - _SAMPLING
        if not isinstance(state, Mapping) or needed - state.keys():
            raise ShardmillError("This is no loader's state. Give what `state_dict` returned.")
        epoch = state.get("first_epoch", 0)
        require_at_least(0, step=state["step"], batch_in_step=state["batch_in_step"])
        require_at_least(0, first_epoch=epoch)
        schedule = self._asked
        if schedule.policy == "auto" and state["policy"] == "data":
            schedule = dataclasses.replace(schedule, policy="data")
        schedule = schedule.settled()
        expected = dict.fromkeys(_SAMPLING) | self._identity() | {"policy": schedule.policy}
        if state["policy"] != "data" or state["batch_in_step"]:
            expected |= {"worker_count": schedule.workers, "replicas_per_worker": schedule.replicas}
        for key, value in expected.items():
            if state.get(key) != value:
                raise ShardmillError(
                    f"This state is from a loader whose {key} was {state.get(key)!r}, and here it "
                    f"is {value!r}, so their orders differ. Resume with the same dataset version "
                    "and arguments. The numbers of workers and replicas may change only "
                    "under policy='data', between two steps."
                )
        require_at_least(epoch * schedule.steps, step=state["step"])
        self._schedule = schedule
        batch = state["step"] * schedule.replicas + state["batch_in_step"]
        self._place = self._loaded = Place(int(epoch), int(batch))

    def _spans(self, start: Place, part: int, parts: int) -> Iterator[tuple[int, range]]:
        """Epochs, and numbers of batches in them: from `start` on, every `parts`-th from `part`."""
        schedule, group = self._schedule, self._group_length
        keys = max(len(each.reader.entry.features) for each in self._view.stored)
        examples = min(_SPAN_EXAMPLES, _SPAN_PLACES // keys)
        length = group * max(1, examples // (group * int(schedule.sizes.max())))
        first_epoch, first = divmod(start.batch, self._each_epoch)
        epochs = (
            itertools.count(first_epoch)
            if self._epochs is None
            else range(first_epoch, start.epoch + self._epochs)
        )
        for epoch in epochs:
            remaining = range(first, schedule.own_steps * schedule.replicas)
            own = remaining[part::parts]
            yield from ((epoch, own[at : at + length]) for at in range(0, len(own), length))
            first, part = 0, (part - len(remaining)) % parts
            if not schedule.own_steps:
                return

    @property
    def _group_length(self) -> int:
        objects = 1 if self._is_ours_alone else int(self._schedule.sizes.max())
        has_ops = any(each.calls for each in self._view.stored)
        is_copy = self._is_ours_alone and self._view.is_in_memory and not has_ops
        size = _COPIED_BYTES if is_copy else _GROUP_BYTES
        return max(1, min(size // self._batch_bytes, _GROUP_OBJECTS // objects))

    @property
    def _batch_bytes(self) -> int:
        return int(self._schedule.sizes.max()) * self._view.example_bytes

    @property
    def _is_read_whole(self) -> bool:
        """Whether batches are read and changed as wholes, and not example by example."""
        return self._view.has_batches and self._collate == "stack"

    @property
    def _is_ours_alone(self) -> bool:
        """And no function of a user's runs, for which the thread might matter."""
        return self._is_read_whole and not self._view.has_users

    def _thread_count(self, processes: int) -> int:
        view, cores = self._view, max(1, thread_count(None) // processes)
        if not view.is_local:
            return max(cores, _WAITING_THREADS)
        # With Python for each small example, more would only pass the GIL back and forth.
        return cores if self._is_read_whole or view.example_bytes >= LARGE_BYTES else 1

    def _batches(
        self, start: Place, part: int = 0, parts: int = 1, prepare: Prepare | None = None
    ) -> Iterator[tuple[int, Any]]:
        threads, length = self._threads or self._thread_count(parts), self._group_length
        # Waking a thread takes as long as copying a group, so the caller is one of them.
        helps = threads > 1 and not prepare and self._is_ours_alone and self._view.is_in_memory
        ahead = max(1, min(_AHEAD_BYTES // (length * self._batch_bytes), 2 * threads) - 1)
        pool = concurrent.futures.ThreadPoolExecutor(threads - helps, "shardmill-load")
        prepare = prepare or self._preparing(HOST)
        each_epoch = self._each_epoch

        def jobs(epoch: int, numbers: range) -> list[Callable[[], Iterator[tuple[int, Any]]]]:
            read, before = prepare(epoch, numbers), epoch * each_epoch
            counted = range(before + numbers.start, before + numbers.stop, numbers.step)

            def group(at: slice) -> Iterator[tuple[int, Any]]:
                return zip(counted[at], read(at), strict=True)

            firsts = range(0, len(numbers), length)
            return [functools.partial(group, slice(first, first + length)) for first in firsts]

        try:
            spans = (functools.partial(jobs, *span) for span in self._spans(start, part, parts))
            groups = itertools.chain.from_iterable(in_order(pool, spans, 1, helps=False))
            yield from itertools.chain.from_iterable(in_order(pool, groups, ahead, helps))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            free_idle()

    def _preparing(self, device: Device) -> Prepare:
        """Batches that are read whole come on the device, and others in NumPy."""
        on_device = self._view.batches_on(device, self._seed) if self._is_read_whole else None

        def prepare(epoch: int, numbers: range) -> Read:
            positions, is_real, bounds = self._positions(epoch, numbers)
            positions, epochs = self._drawn(positions, epoch)
            stacked = on_device(positions, epochs) if on_device and len(positions) else None

            def read(at: slice) -> list[Any]:
                cuts = bounds[at.start : at.stop + 1]
                own = slice(cuts[0], cuts[-1])
                places = [slice(a - cuts[0], b - cuts[0]) for a, b in itertools.pairwise(cuts)]
                if stacked and own.start < own.stop:
                    whole = self._marked(stacked(own), is_real[own], device)
                    batches = [{key: x[place] for key, x in whole.items()} for place in places]
                    return list(map(nested, batches)) if NESTED in "".join(whole) else batches
                examples = self._view.examples(positions[own], self._seed, epoch_at(epochs, own))
                return [self._joined(examples[place], is_real[own][place]) for place in places]

            return read

        return prepare

    def _positions(self, epoch: int, numbers: range) -> tuple[Ints, np.ndarray, list[int]]:
        """Of some batches' examples, end to end; which are no padding; and the batches' bounds."""
        positions, cuts = self._schedule.batches(epoch, numbers)
        is_real, bounds = positions != PADDING, cuts.tolist()
        if not is_real.all():
            # Padding repeats a real example, so that a model computes nothing undefined on it.
            # Each batch chooses its own, and is thus the same in whichever group it is read.
            for at in map(slice, bounds, bounds[1:]):
                real = positions[at][is_real[at]]
                positions[at][len(real) :] = real[-1] if len(real) else self._schedule.filler
        return positions, is_real, bounds

    def _drawn(self, slots: Ints, epoch: int) -> tuple[Ints, Epoch]:
        """Random ops get an epoch for each draw, or they would treat an example's draws alike."""
        if not self._draws:
            return slots, epoch
        return self._draws.positions(slots, epoch), epoch + (slots << 32)

    def _marked(self, batch: dict[str, Any], is_real: np.ndarray, xp: Device) -> dict[str, Any]:
        if self._schedule.remainder != "pad":
            return batch
        mask = xp.constant(is_real)
        return batch | {"_mask": mask, "_id": xp.where(mask, batch["_id"], -1)}

    def _joined(self, examples: list[Arrays], is_real: np.ndarray) -> Any:
        if callable(self._collate):
            return self._collated(examples, is_real, self._collate)
        if self._joiner:
            return nested(self._joiner.join(examples, int(is_real.sum())))
        batch = empty_batch(0, self._schema)
        if examples:
            batch = {key: stack(key, [each[key] for each in examples]) for key in self._schema}
        return nested(self._marked(batch, is_real, HOST))

    def _collated(self, examples: list[Arrays], is_real: np.ndarray, collate: Any) -> Any:
        if self._schedule.remainder != "pad":
            return collate(list(map(nested, examples)))
        marked = [
            nested(example) | {"_mask": real, "_id": example["_id"] if real else np.int64(-1)}
            for example, real in zip(examples, is_real, strict=True)
        ]
        return collate(marked)
