"""What a step has done. Totals travel as data, since not every runner has counters."""

import dataclasses
from collections.abc import Iterable

from shardmill.planning import missing
from shardmill.planning.missing import Found
from shardmill.store.history import Digest
from shardmill.store.manifest import File, Shard


@dataclasses.dataclass(frozen=True)
class Receipt:
    """The first three go by the key of the split's segment that they are of."""

    shards: dict[tuple[str, int], Shard] = dataclasses.field(default_factory=dict)
    nans: dict[str, Found] = dataclasses.field(default_factory=dict)
    digests: dict[str, list[Digest]] = dataclasses.field(default_factory=dict)
    devices: frozenset[str] = frozenset()
    warnings: frozenset[str] = frozenset()
    # The scratch files of `output.index`, by the segment's key and the block's name.
    tallies: dict[tuple[str, str], list[str]] = dataclasses.field(default_factory=dict)
    # The files that such have been joined into already, by the segment's key.
    tally_files: dict[str, list[File]] = dataclasses.field(default_factory=dict)

    @classmethod
    def merged(cls, receipts: Iterable["Receipt"]) -> "Receipt":
        shards: dict[tuple[str, int], Shard] = {}
        nans: dict[str, list[Found]] = {}
        digests: dict[str, list[Digest]] = {}
        tallies: dict[tuple[str, str], list[str]] = {}
        tally_files: dict[str, list[File]] = {}
        devices = warnings = frozenset[str]()
        for receipt in receipts:
            shards |= receipt.shards
            tallies |= receipt.tallies
            devices, warnings = devices | receipt.devices, warnings | receipt.warnings
            for key, found in receipt.nans.items():
                nans.setdefault(key, []).append(found)
            for key, own in receipt.digests.items():
                digests.setdefault(key, []).extend(own)
            for key, files in receipt.tally_files.items():
                tally_files.setdefault(key, []).extend(files)
        return cls(
            shards,
            {key: missing.merged(own) for key, own in nans.items()},
            digests,
            devices,
            warnings,
            tallies,
            tally_files,
        )
