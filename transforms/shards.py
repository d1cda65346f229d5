"""The keyed shuffle, the writing of shards, and the commit."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from shardmill.errors import ShardmillError
from shardmill.shuffling.commit import BuildResult, Receipt, commit
from shardmill.shuffling.run import Run, release
from shardmill.shuffling.transports import Placements
from shardmill.transforms.elements import Tile
from shardmill.transforms.threads import Task, Threaded, marking_mistakes, report_progress

_RECEIPTS = -1  # the key under which the blocks' receipts pass the shuffle
_Keyed = tuple[int, Any]


class ShuffleIntoShards(beam.PTransform):
    """Gives each example its position and shard, and brings each bucket's parcels together."""

    def expand(self, tiles: Any) -> Any:
        return (
            tiles
            | "Send" >> beam.ParDo(_Send()).with_output_types(_Keyed)
            | "JoinPlacements" >> beam.ParDo(_JoinPlacements()).with_output_types(_Keyed)
            | beam.GroupByKey()
        )


class _Send(Threaded):
    def start_bundle(self) -> None:
        super().start_bundle()
        self._batch: list[Tile] = []

    def submit(self, element: Tile) -> Iterable[tuple[Task, int]]:
        if self._batch and self._batch[0].split != element.split:
            yield from self.flush()
        self._batch.append(element)
        workspace = element.run.workspace
        held = sum(tile.nbytes for tile in self._batch)
        if held >= workspace.transports[element.split].batch_bytes:
            yield from self.flush()
        total = sum(map(len, workspace.plan.written.values()))
        report_progress(
            workspace,
            "Cutting examples",
            len(element.cutout.ranks) * (not element.cutout.piece),
            total,
        )

    def flush(self) -> Iterable[tuple[Task, int]]:
        batch, self._batch = self._batch, []
        if batch:
            workspace = batch[0].run.workspace
            yield workspace.workers.submit(_send, batch), workspace.threads


def _send(batch: list[Tile]) -> list[_Keyed]:
    run, split = batch[0].run, batch[0].split
    workspace = run.workspace
    tiles = [tile.cutout for tile in batch]
    parcels = workspace.transports[split].send(workspace.plan.written[split], tiles)
    if receipts := [tile.receipt for tile in batch if tile.receipt]:
        parcels.append((_RECEIPTS, Receipt.merged(receipts)))
    return [(key, (run, parcel)) for key, parcel in parcels]


class _JoinPlacements(beam.DoFn):
    """One placement per tile and bucket would fill a local runner's memory."""

    _JOINED = 256

    def start_bundle(self) -> None:
        self._held: dict[tuple[int, Run], list[Placements]] = {}

    def _take(self, key: int, run: Run) -> _Keyed:
        return key, (run, Placements.joined(self._held.pop((key, run))))

    def process(self, element: _Keyed) -> Iterator[_Keyed]:
        key, (run, parcel) = element
        if not isinstance(parcel, Placements):
            yield element
            return
        self._held.setdefault((key, run), []).append(parcel)
        if len(self._held[key, run]) == self._JOINED:
            yield self._take(key, run)

    def finish_bundle(self) -> Iterator[Any]:
        for key, run in list(self._held):
            yield GlobalWindows.windowed_value(self._take(key, run))


class WriteShards(beam.PTransform):
    """Writes each bucket's shards with their indexes, and emits a receipt for them."""

    def expand(self, buckets: Any) -> Any:
        return buckets | "Write" >> beam.ParDo(_Write()).with_output_types(_Keyed)


class _Write(Threaded):
    def submit(self, element: tuple[int, Iterable[Any]]) -> Iterable[tuple[Task, int]]:
        key, values = element
        rest = iter(values)
        run, first = next(rest)
        arrivals = itertools.chain([first], (parcel for _, parcel in rest))
        workspace = run.workspace
        if key == _RECEIPTS:
            receipt = Receipt.merged(arrivals)
            yield workspace.workers.submit(lambda: [(0, (run, receipt))]), workspace.threads
            return
        bucket = workspace.buckets[key]
        write = workspace.transports[bucket.split.name].receive(bucket, arrivals)

        def task() -> list[_Keyed]:
            shards = {(bucket.split.name, number): shard for number, shard in write().items()}
            return [(0, (run, Receipt(shards)))]

        yield workspace.workers.submit(task), workspace.threads
        total = sum(split.shards for split in workspace.plan.written.values())
        report_progress(workspace, "Writing shards", len(bucket.shards), total)


class Commit(beam.PTransform):
    """Checks the receipts against the plan and creates the version. Emits the build's result."""

    def expand(self, receipts: Any) -> Any:
        # Without the marker, a build that lost every block would end in silence.
        marker = receipts.pipeline | "Marker" >> beam.Create([(0, None)]).with_output_types(_Keyed)
        return (receipts, marker) | beam.Flatten() | beam.GroupByKey() | beam.MapTuple(_commit)


def _commit(_: int, values: Iterable[Any]) -> BuildResult:
    with marking_mistakes():
        receipts = list(filter(None, values))
        if not receipts:
            raise ShardmillError("No block reached the shards, so nothing was committed.")
        run = receipts[0][0]
        result = commit(run, Receipt.merged(receipt for _, receipt in receipts))
    release(run.build)
    return result
