"""The examples of several views, end to end."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from shardmill.arithmetic.draws import Floats
from shardmill.arithmetic.runs import Ints
from shardmill.basics.errors import ShardmillError
from shardmill.basics.gathering import recycled
from shardmill.ops.arrays import Device
from shardmill.reading.older_meanings import with_meanings
from shardmill.reading.sampling import digest
from shardmill.reading.views import Epoch, StoredView, View, epoch_at
from shardmill.store.records import Arrays, Parts
from shardmill.store.schema import DATASET, Feature, Schema

if TYPE_CHECKING:
    import pandas

# The rest is how a key is stored, or what the first release did not store.
_COMPARED = (
    *("dtype", "shape", "dims", "offsets", "channels"),
    *("changed_units", "invertible", "expm1"),
)


class MixedView(View):
    """A member that is a mix itself has a `_dataset` for each of its own members."""

    def __init__(self, members: list[View], weights: Floats | None) -> None:
        self._members, self._weights = members, weights
        self.stored = [each for member in members for each in member.stored]
        self.schema = _common([x.schema for x in self.stored]) | {DATASET: Feature(dtype="int64")}
        _require_like_increments(self.stored)
        self._bounds = np.cumsum([0, *map(len, members)])
        self._firsts = np.cumsum([0, *(len(x.stored) for x in members)])[:-1].tolist()
        if weights is not None or any(x.shares is not None for x in members):
            outer = np.diff(self._bounds) if weights is None else weights
            self.shares = np.concatenate(
                [weight * _shares_in(x) for x, weight in zip(members, outer, strict=True)]
            )
        named = [[x.identity for x in members], None if weights is None else weights.tolist()]
        self.identity = members[0].identity | {"mix": digest(json.dumps(named).encode())}

    def __len__(self) -> int:
        return int(self._bounds[-1])

    @property
    def index(self) -> "pandas.DataFrame":
        import pandas

        table = pandas.concat([x.index for x in self._members], ignore_index=True)
        return table.assign(**{DATASET: self.datasets.astype(np.int64)})

    @property
    def datasets(self) -> np.ndarray:
        small = np.min_scalar_type(len(self.stored)).type
        pairs = zip(self._members, self._firsts, strict=True)
        return np.concatenate([member.datasets + small(first) for member, first in pairs])

    def located(self, positions: Ints) -> tuple[Ints, Ints]:
        datasets, stored = np.empty_like(positions), np.empty_like(positions)
        for number, member in enumerate(self._members):
            start, stop = self._bounds[number : number + 2]
            own = np.flatnonzero((positions >= start) & (positions < stop))
            inner, stored[own] = member.located(positions[own] - start)
            datasets[own] = self._firsts[number] + inner
        return datasets, stored

    def changed(self, change: Callable[[StoredView], StoredView]) -> View:
        return MixedView([x.changed(change) for x in self._members], self._weights)

    def _places(self, datasets: Ints) -> Iterator[tuple[int, Ints]]:
        for number in range(len(self.stored)):
            if len(places := np.flatnonzero(datasets == number)):
                yield number, places

    def examples(self, positions: Ints, seed: int, epoch: Epoch) -> list[Arrays]:
        (datasets, stored), found = self.located(positions), dict[int, Any]()
        for number, places in self._places(datasets):
            read = self.stored[number].examples(stored[places], seed, epoch_at(epoch, places))
            for place, example in zip(places.tolist(), read, strict=True):
                example = example | {DATASET: np.int64(number)}  # type: ignore[assignment]
                found[place] = {key: example[key] for key in self.schema}
        return [found[place] for place in range(len(positions))]

    def batches_on(self, device: Device, seed: int) -> Callable[[Ints, Epoch], Parts]:
        of_each = [x.batches_on(device, seed) for x in self.stored]

        def parts(positions: Ints, epoch: Epoch) -> Parts:
            datasets, stored = self.located(positions)
            members = [
                (places, of_each[number](stored[places], epoch_at(epoch, places)))
                for number, places in self._places(datasets)
            ]

            def read(at: slice) -> Arrays:
                (start, stop, _), rows, batches = at.indices(len(positions)), [], []
                for places, read_member in members:
                    own = slice(*places.searchsorted([start, stop]).tolist())
                    if own.start < own.stop:
                        rows.append(places[own] - start)
                        batches.append(read_member(own))
                keys = (key for key in self.schema if key != DATASET)
                merged = {key: _merged([x[key] for x in batches], rows, device) for key in keys}
                return merged | {DATASET: device.constant(datasets[at].copy())}

            return read

        return parts


def _merged(pieces: list[Any], rows: list[Ints], device: Device) -> Any:
    """Each piece goes to its rows."""
    if len(pieces) == 1:
        return pieces[0]
    if not isinstance(pieces[0], np.ndarray):
        return device.concatenate(pieces)[device.constant(np.argsort(np.concatenate(rows)))]
    shape = [sum(map(len, rows)), *pieces[0].shape[1:]]
    whole = recycled(shape, np.result_type(*pieces))  # texts differ in their widths
    for piece, own in zip(pieces, rows, strict=True):
        whole[own] = piece
    return whole


def _shares_in(member: View) -> Floats:
    sizes = np.bincount(member.datasets, minlength=len(member.stored))
    shares = sizes if member.shares is None else member.shares * (sizes > 0)
    return np.asarray(shares / shares.sum())


def _common(schemas: list[Schema]) -> Schema:
    first, advice = schemas[0], "Make them equal, with `with_keys`, `with_ops` or `with_window`."
    if DATASET in first:
        raise ShardmillError(f"mix: it adds the key `{DATASET}`, which a member has. Rename that.")
    for number, schema in enumerate(schemas):
        for key in first | schema:
            if key not in first or key not in schema:
                has, lacks = (0, number) if key in first else (number, 0)
                raise ShardmillError(
                    f"mix: member {has} has the key `{key}`, and member {lacks} has not. {advice}"
                )
            for fact in _COMPARED:
                if (ours := getattr(first[key], fact)) != (theirs := getattr(schema[key], fact)):
                    raise ShardmillError(
                        f"mix: `{key}` has the {fact} {ours} in member 0, and {theirs} in member "
                        f"{number}. {advice}"
                    )
    return first


def _require_like_increments(members: list[StoredView]) -> None:
    """`difference` may change nothing else in a schema."""
    schemas = {}
    for number, member in enumerate(members):
        with contextlib.suppress(ShardmillError):  # an older dataset may not tell
            schemas[number] = with_meanings(member).schema
    seen: dict[tuple[str, str], tuple[int, bool]] = {}
    for number, schema in schemas.items():
        for key, feature in schema.items():
            own = {x.name: x.after(feature.between, False).between for x in feature.contents}
            for name, between in (own if feature.channels else {key: feature.between}).items():
                other, is_plain = seen.setdefault((key, name), (number, between is None))
                if is_plain != (between is None):
                    has, lacks = (number, other) if is_plain else (other, number)
                    raise ShardmillError(
                        f"mix: `{key}` holds increments in member {has}, and values in member "
                        f"{lacks}. Give both the same `difference`, with `with_ops`."
                    )
