"""The examples of a `Split`: a stored split's after ops, or those of other views."""

import abc
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from shardmill.arithmetic.draws import Floats
from shardmill.arithmetic.runs import Ints
from shardmill.basics.errors import ShardmillError, suggest
from shardmill.basics.processes import per_process
from shardmill.ops.arrays import HOST, Device
from shardmill.ops.batch_program import BatchProgram, can_run_on_batches
from shardmill.ops.parser import Call, parse
from shardmill.ops.program import Program
from shardmill.reading.read_ops import calls_of, context_of
from shardmill.reading.shards import SplitReader
from shardmill.store.manifest import Manifest
from shardmill.store.records import Arrays, Parts
from shardmill.store.schema import Schema, matching
from shardmill.store.static import Static

if TYPE_CHECKING:
    import pandas

Epoch = int | Ints  # of all the examples, or of each


def epoch_at(epoch: Epoch, at: Any) -> Any:
    return epoch[at] if isinstance(epoch, np.ndarray) else epoch


class View(abc.ABC):
    """It pickles, and any thread or process may use it. `seed` and `epoch` are for random ops."""

    schema: Schema
    stored: list["StoredView"]  # by `_dataset`
    shards: tuple[int, ...] | None = None  # the examples in each, if workers can share them out
    shares: Floats | None = None  # of a loader's draws, by `_dataset`, if they are not by size
    identity: dict[str, Any]  # for a loader's state: what tells these examples from others

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @property
    @abc.abstractmethod
    def index(self) -> "pandas.DataFrame": ...

    @property
    @abc.abstractmethod
    def datasets(self) -> np.ndarray:
        """Each example's `_dataset`, in a small type."""

    @abc.abstractmethod
    def located(self, positions: Ints) -> tuple[Ints, Ints]:
        """These examples' `_dataset`, and their positions in that stored view."""

    @abc.abstractmethod
    def changed(self, change: Callable[["StoredView"], "StoredView"]) -> "View":
        """With each stored view in it replaced."""

    @abc.abstractmethod
    def examples(self, positions: Ints, seed: int, epoch: Epoch) -> list[Arrays]: ...

    @abc.abstractmethod
    def batches_on(self, device: Device, seed: int) -> Callable[[Ints, Epoch], Parts]:
        """From positions and an epoch to their stacked examples, if it `has_batches`."""

    @property
    def has_batches(self) -> bool:
        return all(
            x.reader.has_one_shape and (not x.program or can_run_on_batches(x.program))
            for x in self.stored
        )

    @property
    def has_users(self) -> bool:
        """Whether a user's op runs."""
        return any(node.is_users for x in self.stored if x.program for node in x.program.steps[1])

    @property
    def is_in_memory(self) -> bool:
        return all(x.reader.is_in_memory for x in self.stored)

    @property
    def is_local(self) -> bool:
        return all(x.reader.version.folder.is_local for x in self.stored)

    @property
    def example_bytes(self) -> int:
        """About how many an example takes, at most, before or after the ops."""
        after_ops = sum(feature.nbytes for feature in self.schema.values())
        return max(after_ops, *(x.reader.example_bytes for x in self.stored))


class StoredView(View):
    """A reader's examples after ops, which each process binds anew."""

    def __init__(self, reader: SplitReader, calls: list[Call] | None = None) -> None:
        self.reader, self.calls = reader, calls or []
        self.schema = self.program.schema() if self.program else reader.entry.features
        self.shards = None if reader.entry.frames else tuple(x.examples for x in reader.shards)
        manifest = self.manifest
        self.identity = {
            "version": manifest.version,
            "build": manifest.build,
            "split": reader.label,
        }

    @property
    def stored(self) -> list["StoredView"]:  # type: ignore[override]
        return [self]

    @property
    def manifest(self) -> Manifest:
        return self.reader.version.manifest

    @per_process
    def program(self) -> Program | None:
        if not self.calls:
            return None
        return Program(self.calls, self.reader.entry.features, context_of(self.reader, "numpy"))

    @functools.cached_property
    def static(self) -> Static:
        """As the ops leave it, with the way back from their units."""
        if not self.program:
            return self.reader.version.static
        from shardmill.planning.static_data import after_ops

        return after_ops(self.reader.version.static, [self.program])

    @functools.cached_property
    def index(self) -> "pandas.DataFrame":
        from shardmill.reading.index import index_of

        return index_of(self.reader)

    def __len__(self) -> int:
        return len(self.reader)

    @property
    def datasets(self) -> np.ndarray:
        return np.zeros(len(self), np.uint8)

    def located(self, positions: Ints) -> tuple[Ints, Ints]:
        return np.zeros_like(positions), positions

    def changed(self, change: Callable[["StoredView"], "StoredView"]) -> View:
        return change(self)

    def with_ops(self, ops: str | None) -> "StoredView":
        return StoredView(self.reader, self.calls + calls) if (calls := calls_of(ops)) else self

    def with_keys(self, patterns: list[str]) -> "StoredView":
        kept: list[str] = []
        for pattern in patterns:
            if not (found := matching(pattern, self.schema)):
                raise ShardmillError(
                    f"with_keys: there is no key {pattern!r}. {suggest(pattern, self.schema)}"
                )
            # A pattern also finds the keys of a later `with_window`, but in ops no coordinates.
            timeless = [key for key in found if not self.schema[key].offsets]
            kept += timeless + [pattern] * (timeless != found) if self.calls else found
        if not self.calls:
            return StoredView(self.reader.with_keys(kept))
        return StoredView(self.reader, self.calls + parse(f"keep{tuple(kept)!r}", "with_keys"))

    @functools.cached_property
    def _needed(self) -> SplitReader:
        """Without the keys that the ops pass over."""
        if not self.program:
            return self.reader
        return self.reader.with_keys({str(node.name) for node in self.program.steps[0]})

    def examples(self, positions: Ints, seed: int, epoch: Epoch) -> list[Arrays]:
        examples = self._needed.examples(positions)
        if program := self.program:
            return [program.apply(x, seed, epoch_at(epoch, n)) for n, x in enumerate(examples)]
        return examples

    def batches_on(self, device: Device, seed: int) -> Callable[[Ints, Epoch], Parts]:
        program = BatchProgram(self.program, device) if self.program else None

        def changed(batch: Arrays, epoch: Epoch) -> dict[str, Any]:
            if program:
                return program.apply(batch, seed, epoch)
            if device is HOST:
                return batch
            return {
                key: device.constant(x) if device.has(x.dtype, to_compute=False) else x
                for key, x in batch.items()
            }

        def parts(positions: Ints, epoch: Epoch) -> Parts:
            read = self._needed.parts(positions)
            return lambda at: changed(read(at), epoch_at(epoch, at))

        return parts
