"""The keyed shuffle, the writing of shards, and the commit."""

import concurrent.futures
import itertools
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from shardmill.basics.errors import ShardmillError
from shardmill.building import tallies
from shardmill.building.commit import commit
from shardmill.building.journal import Sent, read_note
from shardmill.building.receipts import Receipt
from shardmill.building.run import Run
from shardmill.building.worker import Worker
from shardmill.shuffling.placing import Placements
from shardmill.store.results import BuildResult
from shardmill.transforms import counters
from shardmill.transforms.elements import Shipment
from shardmill.transforms.levels import Level, lowered
from shardmill.transforms.runners import require_fit_for_graph, root
from shardmill.transforms.threads import (
    Call,
    Calls,
    Step,
    Threaded,
    flat_map,
    marking_mistakes,
    report_progress,
)

_NOTE, _RESENT = -1, -2  # these never leave `_Send`
_RECEIPTS = range(-66, -2)  # the keys under which the blocks' receipts pass the shuffle
_Keyed = tuple[int, Any]


class ShuffleIntoShards(beam.PTransform):
    """Gives each example its position and shard, and brings each bucket's parcels together.

    `levels` is the most `GroupByKey`s that a record may pass; it passes only those that the plan
    needs. Any number gives the same shards, but fewer than `shardmill plan` names take longer.
    """

    def __init__(self, levels: int = 2) -> None:
        super().__init__()
        if not isinstance(levels, int) or levels < 1:
            raise ShardmillError(f"ShuffleIntoShards: levels is {levels!r}. Give 1 or more.")
        self._levels = levels

    def expand(self, tiles: Any) -> Any:
        parcels = (
            tiles
            | "Send" >> beam.ParDo(_Send(self._levels - 1)).with_output_types(_Keyed)
            | "JoinPlacements" >> beam.ParDo(_JoinPlacements()).with_output_types(_Keyed)
        )
        for height in range(self._levels - 1, 0, -1):
            parcels = parcels | f"Level{height}" >> Level(height)
        return parcels | beam.GroupByKey()


class _Send(Threaded):
    def __init__(self, top: int) -> None:
        super().__init__()
        self._top = top  # the greatest height that the graph has a level for

    def start_bundle(self) -> None:
        super().start_bundle()
        self._batch: list[Shipment] = []
        self._batch_bytes = 0
        self._blocks = _WholeBlocks()
        self._parcels: list[_Keyed] = []  # sent since the last note

    def submit(self, element: Shipment) -> Calls:
        worker = self.worker(element.run)
        if not element.split:
            for note in [None, *worker.resumed.notes]:
                yield worker.pool.submit(_resend, worker, note, self._top), worker.threads
            return
        if self._batch and self._batch[0].split != element.split:
            yield from self._send_batch()
        self._batch.append(element)
        split = worker.shuffle.splits[element.split]
        as_records = len(element.tile.ranks) * split.record_size * split.has_one_size
        self._batch_bytes += max(element.nbytes, as_records)
        self._blocks.add(element)
        transport, budget = worker.transports[element.split], worker.shuffle.buckets.budget
        if element.receipt and self._blocks.nbytes >= budget.stretch:
            yield from self.flush()
        elif self._batch_bytes >= transport.batch_bytes:
            yield from self._send_batch()
        total = sum(map(len, worker.shuffle.splits.values()))
        done = len(element.tile.ranks) * (not element.tile.piece)
        what = "frames" if split.holds_frames else "examples"
        report_progress(f"Cutting {what}", done, total)
        counters.count_examples(done)

    def _send_batch(self) -> Calls:
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        if batch:
            worker = self.worker(batch[0].run)
            yield worker.pool.submit(_send, worker, batch, self._top), worker.threads

    def flush(self) -> Calls:
        yield from self._send_batch()
        if (run := self._blocks.run) and run.can_resume:
            call: Call = concurrent.futures.Future()
            call.set_result([(_NOTE, (run, self._blocks.take()))])
            yield call, self.worker(run).threads + 1
        self._blocks.nbytes = 0

    def emit(self, outputs: list[Any]) -> Iterable[Any]:
        for key, (run, parcel) in outputs:
            if key == _RESENT:
                yield parcel[0], (run, parcel[1])
            elif key == _NOTE:
                self._note(run, parcel)
            else:
                self._parcels += [(key, parcel)] * run.can_resume
                yield key, (run, parcel)

    def _note(self, run: Run, blocks: list[str]) -> None:
        sent, self._parcels = self._parcels, []
        if blocks and (journal := self.worker(run).journal):
            receipt = Receipt.merged(parcel for key, parcel in sent if key in _RECEIPTS)
            parcels = [(key, parcel) for key, parcel in sent if key not in _RECEIPTS]
            journal.note_sent(Sent(blocks, parcels, receipt))


class _WholeBlocks:
    """The blocks whose tiles have passed since the last note."""

    def __init__(self) -> None:
        self.run: Run | None = None
        self.nbytes = 0
        self._lacking: dict[str, int] = {}  # examples, by the block's name

    def add(self, shipment: Shipment) -> None:
        name, examples = shipment.block
        self._lacking[name] = self._lacking.get(name, examples) - len(shipment.tile.ranks)
        self.run, self.nbytes = shipment.run, self.nbytes + shipment.nbytes

    def take(self) -> list[str]:
        """None at all if the runner has parted a block's tiles, as a note must hold all or none."""
        lacking, self._lacking = self._lacking, {}
        return [] if any(lacking.values()) else list(lacking)


def _send(worker: Worker, batch: list[Shipment], top: int) -> list[_Keyed]:
    split, tiles = batch[0].split, [each.tile for each in batch if len(each.tile.ranks)]
    height = min(top, len(worker.shuffle.buckets.levels[split]) - 1)
    parcels = worker.transports[split].send(worker.shuffle.splits[split], tiles, height)
    if receipts := [each.receipt for each in batch if each.receipt]:
        parcels.append(_keyed(Receipt.merged(receipts), batch[0].block[0]))
    return [(key, (worker.run, parcel)) for key, parcel in parcels]


def _keyed(receipt: Receipt, block: str) -> _Keyed:
    return _RECEIPTS[zlib.crc32(block.encode()) % len(_RECEIPTS)], receipt


def _resend(worker: Worker, note: str | None, top: int) -> list[_Keyed]:
    """What an earlier run has sent, and in any case a receipt, so that the commit is reached."""
    sent = (note and read_note(worker.folder, note)) or Sent([""], [], Receipt())
    parcels = [*lowered(worker, sent.parcels, top), _keyed(sent.receipt, sent.blocks[0])]
    return [(_RESENT, (worker.run, parcel)) for parcel in parcels]


class _JoinPlacements(Step):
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
    def submit(self, element: tuple[int, Iterable[Any]]) -> Calls:
        key, values = element
        rest = iter(values)
        run, first = next(rest)
        arrivals = itertools.chain([first], (parcel for _, parcel in rest))
        worker = self.worker(run)
        if key in _RECEIPTS:
            receipt = tallies.stored_early(worker, Receipt.merged(arrivals), str(-key))
            yield worker.pool.submit(lambda: [(0, (run, receipt))]), worker.threads
            return
        bucket = worker.shuffle.buckets[key]
        write = worker.transports[bucket.split.key].receive(bucket, arrivals)

        def call() -> list[_Keyed]:
            written = worker.resumed.shards.get(key) or write()
            if worker.journal:
                worker.journal.note_written(key, written)
            shards = {(bucket.split.key, number): shard for number, shard in written.items()}
            return [(0, (run, Receipt(shards)))]

        yield worker.pool.submit(call), worker.threads
        total = sum(split.shards for split in worker.shuffle.splits.values())
        report_progress("Writing shards", len(bucket.shards), total)

    def emit(self, outputs: list[Any]) -> Iterable[Any]:
        for _, (_, receipt) in outputs:
            counters.count_shards(receipt.shards.values())
        return outputs


class Commit(beam.PTransform):
    """Checks the receipts against the plan and creates the version. Emits the build's result.

    It first makes sure that the source has not changed, so it takes `source.storage_options` too.
    """

    def __init__(self, storage_options: dict[str, Any] | None = None) -> None:
        super().__init__()
        self._storage_options = storage_options or {}

    def expand(self, receipts: Any) -> Any:
        require_fit_for_graph(self._storage_options, receipts.pipeline)
        # Without the marker, a build that lost every block would end in silence.
        marker = root(receipts.pipeline, "Mark") | "Marker" >> flat_map(_marker, gives=_Keyed)
        return (
            (receipts, marker)
            | beam.Flatten()
            | beam.GroupByKey()
            | beam.Map(_commit, self._storage_options)
        )


def _marker(_: object) -> list[_Keyed]:
    return [(0, None)]


def _commit(grouped: tuple[int, Iterable[Any]], storage_options: dict[str, Any]) -> BuildResult:
    with marking_mistakes():
        receipts = list(filter(None, grouped[1]))
        if not receipts:
            raise ShardmillError("No block reached the shards, so nothing was committed.")
        run = receipts[0][0]
        return commit(run, Receipt.merged(receipt for _, receipt in receipts), storage_options)
