"""Some examples of a view, in any order."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.basics.errors import ShardmillError
from shardmill.ops.arrays import Device
from shardmill.reading.sampling import digest
from shardmill.reading.views import Epoch, StoredView, View
from shardmill.store.records import Arrays, Parts

if TYPE_CHECKING:
    import pandas


class TakenView(View):
    def __init__(self, whole: View, positions: Ints) -> None:
        if isinstance(whole, TakenView):
            positions, whole = whole._positions[positions], whole._whole
        self._whole: View = whole
        self._positions: Ints = positions
        self.schema, self.stored, self.shares = whole.schema, whole.stored, whole.shares
        self.identity = whole.identity | {"take": digest(positions)}
        if self.shares is not None and not self.shares[self.datasets].any():
            raise ShardmillError(
                "take: the mix gives all these examples the weight 0. Take others too, or take "
                "them from the member itself."
            )

    def __len__(self) -> int:
        return len(self._positions)

    @property
    def index(self) -> "pandas.DataFrame":
        return self._whole.index.iloc[self._positions].reset_index(drop=True)

    @property
    def datasets(self) -> np.ndarray:
        return np.asarray(self._whole.datasets[self._positions])

    def located(self, positions: Ints) -> tuple[Ints, Ints]:
        return self._whole.located(self._positions[positions])

    def changed(self, change: Callable[[StoredView], StoredView]) -> View:
        whole = self._whole.changed(change)
        if whole.identity == self._whole.identity:
            return TakenView(whole, self._positions)
        (datasets, ids), (all_datasets, all_ids) = _names(self), _names(whole)
        positions = np.full(len(self), -1)
        for number in range(len(self.stored)):
            own, known = np.flatnonzero(datasets == number), np.flatnonzero(all_datasets == number)
            known = known[np.argsort(all_ids[known], kind="stable")]
            if len(known):
                found = known.take(all_ids[known].searchsorted(ids[own]), mode="clip")
                positions[own] = np.where(all_ids[found] == ids[own], found, -1)
        if (positions < 0).all():
            raise ShardmillError(
                "with_window: none of the examples that were taken has this window. "
                "Call `with_window` first, and then `take`."
            )
        return TakenView(whole, positions[positions >= 0])

    def examples(self, positions: Ints, seed: int, epoch: Epoch) -> list[Arrays]:
        return self._whole.examples(self._positions[positions], seed, epoch)

    def batches_on(self, device: Device, seed: int) -> Callable[[Ints, Epoch], Parts]:
        parts = self._whole.batches_on(device, seed)
        return lambda positions, epoch: parts(self._positions[positions], epoch)


def _names(view: View) -> tuple[Ints, Ints]:
    """Each example's `_dataset` and `_id`. In the `frames` layout, that reads no record."""
    datasets, positions = view.located(np.arange(len(view)))
    ids = np.empty_like(positions)
    for number, stored in enumerate(view.stored):
        if (own := datasets == number).any():
            ids[own] = stored.reader.with_keys(()).batch(positions[own])["_id"]
    return datasets, ids
