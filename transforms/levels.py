"""The shuffle's further levels, which take parcels from a group of buckets to its parts."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from shardmill.building.worker import Worker
from shardmill.planning.plan import Plan
from shardmill.shuffling.buckets import Buckets, height_of
from shardmill.shuffling.parcels import in_batches
from shardmill.shuffling.transports import Carrier
from shardmill.transforms.threads import Calls, Threaded

_Keyed = tuple[int, Any]


def levels_for(draft: Plan | None, runner: str) -> int:
    """A survey only takes examples away, but a template is launched again on more data."""
    if draft is None:  # of a source that is too large for a launcher to look at
        return 3
    levels = Buckets(draft.stored.values(), draft.config.execution.block_size).levels
    return max(2 if runner == "dataflow" else 1, *map(len, levels.values()))


class Level(beam.PTransform):
    """Regroups the parcels of one height. All others go round its `GroupByKey`."""

    def __init__(self, height: int) -> None:
        super().__init__()
        self._height = height

    def expand(self, parcels: Any) -> Any:
        height = self._height  # filters, as Dask does not separate tagged outputs
        others = parcels | "Others" >> beam.Filter(lambda each: height_of(each[0]) != height)
        regrouped = (
            parcels
            | "Own" >> beam.Filter(lambda each: height_of(each[0]) == height)
            | beam.GroupByKey()
            | "Regroup" >> beam.ParDo(_Regroup()).with_output_types(_Keyed)
        )
        return (others, regrouped) | beam.Flatten()


class _Regroup(Threaded):
    def submit(self, element: tuple[int, Iterable[Any]]) -> Calls:
        key, values = element
        run, first = next(rest := iter(values))
        arrivals = itertools.chain([first], (parcel for _, parcel in rest))
        worker = self.worker(run)
        carrier = _carrier(worker, key)

        def regroup(batch: list[Any]) -> list[_Keyed]:
            return [(lower, (run, parcel)) for lower, parcel in carrier.regroup(key, batch)]

        # Keys differ by chance, and most should be one batch all the same.
        limit = worker.shuffle.buckets.budget.regroup * 3 // 2
        for batch in in_batches(arrivals, carrier.size_of, limit):
            yield worker.pool.submit(regroup, batch), worker.threads


def _carrier(worker: Worker, key: int) -> Carrier:
    transport = worker.transports[worker.shuffle.buckets[key].split.key]
    assert isinstance(transport, Carrier)  # no other makes inner keys
    return transport


def lowered(worker: Worker, parcels: Iterable[_Keyed], top: int) -> Iterator[_Keyed]:
    """An earlier run's graph may have had more levels than this one's."""
    for key, parcel in parcels:
        if height_of(key) > top:
            yield from lowered(worker, _carrier(worker, key).regroup(key, [parcel]), top)
        else:
            yield key, parcel
