"""Splits and keys as rows of text, for a terminal and for a notebook."""

import dataclasses
import html
from collections.abc import Iterator, Mapping
from typing import Self

from shardmill.basics.text import format_size, reasons, shape_of
from shardmill.store.manifest import SplitEntry
from shardmill.store.schema import Feature, Schema

_CHANNELS = 12
MEANINGS = {
    "_id": "unique in the dataset",
    "_time": "its first step, or reference time",
    "_series": "its index in the static data",
    "_patch": "its number in the step",
    "_inside": "true for real cells",
}


@dataclasses.dataclass(frozen=True)
class Table:
    """A column without any text is not shown."""

    headings: list[str]
    rows: list[list[str]]
    numeric: frozenset[str] = frozenset()

    def filled(self) -> "Table":
        kept = [n for n in range(len(self.headings)) if any(row[n] for row in self.rows)]
        headings, *rows = ([row[n] for n in kept] for row in (self.headings, *self.rows))
        return Table(headings, rows, self.numeric)

    def to_html(self) -> str:
        sides = ["right" if each in self.numeric else "left" for each in self.headings]

        def line(tag: str, cells: list[str]) -> str:
            pairs = zip(sides, map(html.escape, cells), strict=True)
            inner = "".join(f'<{tag} style="text-align:{at}">{x}</{tag}>' for at, x in pairs)
            return f"<tr>{inner}</tr>"

        body = "".join(line("td", row) for row in self.rows)
        return f"<table><thead>{line('th', self.headings)}</thead><tbody>{body}</tbody></table>"


@dataclasses.dataclass(frozen=True)
class SplitRow:
    examples: int
    shards: int
    bytes: int
    left_out: Mapping[str, int]
    short_trajectories: int
    exact: bool = True
    segments: int = 1

    @classmethod
    def of(cls, entry: SplitEntry) -> Self:
        size, shards = sum(shard.size for shard in entry.shards), len(entry.shards)
        short, segments = entry.short_trajectories, len(entry.segments)
        return cls(entry.examples, shards, size, entry.left_out, short, segments=segments)


def of_splits(splits: Mapping[str, SplitRow]) -> Table:
    numeric = ["examples", "shards", "segments", "size", "short trajectories"]
    has_appends = any(split.segments > 1 for split in splits.values())
    rows = [
        [
            name,
            f"{'at most ' * (not split.exact)}{split.examples:,}",
            f"{split.shards:,}",
            f"{split.segments:,}" * has_appends,
            format_size(split.bytes),
            f"{split.short_trajectories:,}" * bool(split.short_trajectories),
            reasons(split.left_out),
        ]
        for name, split in splits.items()
    ]
    return Table(["split", *numeric, "starts left out"], rows, frozenset(numeric)).filled()


def of_keys(schemas: Mapping[str, Schema]) -> Iterator[Table]:
    """One table for each group of splits whose examples look alike."""
    groups: dict[tuple[tuple[str, ...], ...], list[str]] = {}
    for name, schema in schemas.items():
        groups.setdefault(tuple(_key(*item) for item in schema.items()), []).append(name)
    for rows, names in groups.items():
        heading = "key" if len(groups) == 1 else f"key in {', '.join(names)}"
        yield Table([heading, "type", "shape", "note"], list(map(list, rows))).filled()


def _key(key: str, feature: Feature) -> tuple[str, ...]:
    shape = shape_of(dict(zip(feature.dims, feature.shape, strict=True))) if feature.shape else ""
    note = MEANINGS.get(key, "stored once" * feature.is_static)
    if feature.channels:
        more = f" and {len(feature.channels) - _CHANNELS} more"
        note = ", ".join(feature.channels[:_CHANNELS]) + more * (len(feature.channels) > _CHANNELS)
    return key, feature.dtype, shape, note


def page(title: str, entries: Mapping[str, SplitEntry]) -> str:
    """For a notebook."""
    splits = of_splits({name: SplitRow.of(entry) for name, entry in entries.items()})
    keys = of_keys({name: entry.features for name, entry in entries.items()})
    return f"<div><b>{html.escape(title)}</b>{''.join(x.to_html() for x in (splits, *keys))}</div>"
