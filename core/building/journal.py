"""Notes of finished work in a build's scratch folder, so that the build after a kill keeps it.

A note's name has the key of the plan that it is of. Work counts only if its files are whole and
the source still has the values that it read.
"""

import concurrent.futures
import dataclasses
import functools
import itertools
import pickle
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from shardmill.basics.releases import versions_of
from shardmill.building.receipts import Receipt
from shardmill.planning.job import Job
from shardmill.planning.tasks import list_tasks
from shardmill.sources.digests import recheck
from shardmill.store import checksums
from shardmill.store.folders import Folder
from shardmill.store.manifest import Shard
from shardmill.updating import settings

_NOTES_VERSION = 5  # raise it when the classes in a note, or the values of a read, change
_NOTES_AT_ONCE, _READS = 256, 16


@dataclasses.dataclass(frozen=True)
class Sent:
    """Blocks whose examples are all on their way."""

    blocks: list[str]  # their names
    parcels: list[tuple[int, Any]]  # under their keys
    receipt: Receipt


@dataclasses.dataclass(frozen=True)
class Resumed:
    """What earlier attempts have done."""

    notes: list[str] = dataclasses.field(default_factory=list)  # the files of `Sent`
    blocks: frozenset[str] = frozenset()
    shards: dict[int, dict[int, Shard]] = dataclasses.field(default_factory=dict)  # by bucket


def work_key(*causes: object) -> str:
    """Names work by what it depends on. No release takes over the work of another."""
    return settings.digest(versions_of("shardmill"), _NOTES_VERSION, *causes)


def write_note(folder: Folder, name: str, value: object) -> None:
    content = pickle.dumps(value)
    with folder.create(name, durable=False) as file:
        file.write(content + checksums.crc(content).to_bytes(4))


def read_note(folder: Folder, name: str) -> Any:
    """None if it is absent or torn."""
    try:
        content = folder.fetch(name)
    except FileNotFoundError:
        return None
    is_whole = len(content) > 4 and checksums.crc(content[:-4]).to_bytes(4) == content[-4:]
    return pickle.loads(content[:-4]) if is_whole else None


@dataclasses.dataclass(frozen=True)
class Journal:
    folder: Folder
    build: str
    key: str

    def note_sent(self, sent: Sent) -> None:
        write_note(self.folder, f"scratch/{self.build}/sent-{self.key}-{uuid.uuid4().hex}", sent)

    def note_written(self, bucket: int, shards: dict[int, Shard]) -> None:
        if self.folder.is_local:  # elsewhere the next build may not take this one's shards
            write_note(self.folder, f"scratch/{self.build}/written-{self.key}-{bucket}", shards)

    def _notes(self, kind: str) -> list[str]:
        """On an object store the build before has another folder, which this one only reads."""
        builds = [self.build] if self.folder.is_local else self.folder.entries("scratch")
        names = (
            f"scratch/{x}/{name}" for x in builds for name in self.folder.entries(f"scratch/{x}")
        )
        return [name for name in names if f"/{kind}-{self.key}-" in name]

    def resume(self, job: Job, holds: Callable[[int, Any], bool]) -> Resumed:
        """`holds` tells whether a parcel under a bucket's key is whole."""
        notes, done, stale = [], set[str](), []
        # A source with the same values in other chunks has other blocks.
        planned = functools.cache(lambda: {task.name for task in list_tasks(job)})
        for name, sent in self._current(job):
            fits = sent and done.isdisjoint(sent.blocks) and planned().issuperset(sent.blocks)
            if sent and fits and all(holds(*x) for x in sent.parcels):
                notes.append(name)
                done.update(sent.blocks)
            else:
                stale.append(name)
        shards = {}
        is_all_sent = bool(done) and done == planned()
        for name in self._notes("written"):
            written = is_all_sent and read_note(self.folder, name)
            files = (x for shard in (written or {}).values() for x in (shard, shard.index) if x)
            if written and all(map(self.folder.is_whole, files)):
                shards[int(name.rpartition("-")[2])] = written
            else:
                stale.append(name)
        # Or a third attempt might take them for notes of what this one writes.
        self.folder.delete([name for name in stale if name.startswith(f"scratch/{self.build}/")])
        if stale:
            self.folder.sync(f"scratch/{self.build}")
        return Resumed(notes, frozenset(done), shards)

    def _current(self, job: Job) -> Iterator[tuple[str, Sent | None]]:
        """Each note of blocks, or None if the source has changed under it. Many at a time."""
        names = self._notes("sent")
        with concurrent.futures.ThreadPoolExecutor(_READS) as pool:
            for start in range(0, len(names), _NOTES_AT_ONCE):
                own = names[start : start + _NOTES_AT_ONCE]
                notes = list(pool.map(self._with_tallies, own))
                digests = [
                    [*itertools.chain(*x.receipt.digests.values())] if x else [] for x in notes
                ]
                found = recheck(itertools.chain(*digests), job.source)
                for name, sent, read in zip(own, notes, digests, strict=True):
                    yield name, sent if all(found[digest] for digest in read) else None

    def _with_tallies(self, name: str) -> Sent | None:
        """None unless it and its tallies are whole."""
        sent: Sent | None = read_note(self.folder, name)
        tallies = itertools.chain(*sent.receipt.tallies.values()) if sent else ()
        return sent if all(read_note(self.folder, each) for each in tallies) else None
