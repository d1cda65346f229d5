"""The tallies of `output.index` wait in scratch files, and are then joined by segment."""

import dataclasses
import itertools
import uuid
from collections.abc import Iterable, Iterator

from shardmill.basics.errors import ShardmillError
from shardmill.building.journal import read_note, write_note
from shardmill.building.receipts import Receipt
from shardmill.building.worker import Worker
from shardmill.planning.tasks import list_tasks
from shardmill.shuffling.parcels import lost_or_repeated
from shardmill.store.manifest import File
from shardmill.store.tally_files import Rows, in_files

# From so many examples on, each key of the receipts has a whole file's worth of tallies.
_EARLY_EXAMPLES = 2**26


def staged(worker: Worker, tallies: Iterable[Rows]) -> list[str]:
    names = []
    for rows in in_files(tallies):
        names.append(f"scratch/{worker.run.build}/tallies-{uuid.uuid4().hex}")
        write_note(worker.folder, names[-1], rows)
    return names


def stored(worker: Worker, receipt: Receipt) -> dict[str, list[File]]:
    """By the segments' keys."""
    if not worker.planned.plan.config.output.index:
        return {}
    for task in list_tasks(worker.job) if worker.job.slabs else ():  # no shard misses some slabs
        if (task.split, task.name) not in receipt.tallies:
            raise lost_or_repeated(worker.job.splits[task.split].name)
    found = {key: sorted(own, key=lambda x: x.path) for key, own in receipt.tally_files.items()}
    for key, files in _joined(worker, receipt.tallies, "").items():
        found.setdefault(key, []).extend(files)
    return found


def stored_early(worker: Worker, receipt: Receipt, part: str) -> Receipt:
    """Joins those of a part of the receipts, where all would be too much for the commit."""
    splits = worker.shuffle.splits  # the commit has to see the blocks of examples in pieces
    large = {key for key, x in splits.items() if len(x) >= _EARLY_EXAMPLES and not x.in_pieces}
    early = {block: own for block, own in receipt.tallies.items() if block[0] in large}
    rest = {block: own for block, own in receipt.tallies.items() if block not in early}
    return dataclasses.replace(receipt, tallies=rest, tally_files=_joined(worker, early, part))


def _joined(
    worker: Worker, tallies: dict[tuple[str, str], list[str]], part: str
) -> dict[str, list[File]]:
    found: dict[str, list[File]] = {}
    for key, blocks in itertools.groupby(sorted(tallies), lambda block: block[0]):
        names = [name for block in blocks for name in tallies[block]]
        for number, rows in enumerate(in_files(_read(worker, names))):
            tag = worker.folder.attempt_at(content := rows.to_bytes())
            name = f"data/{worker.run.build}/{key}-tallies-{number:05d}-{part}{tag}.npz"
            found.setdefault(key, []).append(worker.folder.write(name, content))
    return found


def _read(worker: Worker, names: list[str]) -> Iterator[Rows]:
    folder, run = worker.folder, worker.run
    for start in range(0, len(names), worker.threads):
        own = names[start : start + worker.threads]
        for name, rows in zip(
            own, worker.pool.map(read_note, [folder] * len(own), own), strict=True
        ):
            if rows is None and folder.has_committed(run.build, run.version):
                raise FileNotFoundError(name)  # a twin has cleared it
            if rows is None:
                raise ShardmillError(
                    f"{folder.path(name)}: is gone or damaged. Nothing was committed; build again."
                )
            yield rows
