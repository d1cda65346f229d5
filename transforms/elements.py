"""What passes between the transforms."""

import dataclasses
import pickle
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
import xarray_beam

from shardmill.building.receipts import Receipt
from shardmill.building.run import Run
from shardmill.cutting.tile import Tile
from shardmill.planning.job import Task
from shardmill.store.history import Digest


class BlockKey(xarray_beam.Key):
    """An xarray-beam key that also says which block of which build its chunk is."""

    def __init__(self, run: Run, task: Task, digests: Sequence[Digest] = ()) -> None:
        super().__init__({dim: place.start for dim, place in task.box.items()})
        self.run, self.task, self.digests = run, task, digests  # of the values as they were read

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockKey, (self.run, self.task, self.digests)

    def replace(self, *args: Any, **kwargs: Any) -> xarray_beam.Key:
        """Another key is no longer this block's."""
        return xarray_beam.Key(self.offsets, self.vars).replace(*args, **kwargs)


@dataclasses.dataclass(frozen=True)
class Shipment:
    """Examples on their way to the shuffle. The last tile of a block has its receipt."""

    run: Run
    split: str
    tile: Tile
    receipt: Receipt | None
    block: tuple[str, int] = ("", 0)  # its block's name, and how many examples that gives

    @property
    def nbytes(self) -> int:
        return self.tile.nbytes


class _ShipmentCoder(beam.coders.Coder):
    """Beam measures sampled elements by encoding them, unless their coder knows their size."""

    def encode(self, value: Shipment) -> bytes:
        return pickle.dumps(value)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Shipment) -> int:
        return value.nbytes


beam.coders.registry.register_coder(Shipment, _ShipmentCoder)
