"""Splits and keys as rows of text, for a terminal and for a notebook."""

import dataclasses
import html
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from shardmill.basics.text import format_size, reasons, shape_of
from shardmill.store.manifest import Manifest, Shard, SplitEntry, frames_name
from shardmill.store.schema import ISSUED, Feature, Schema

_LISTED = 12
_MEANINGS = {
    "_id": "unique in the dataset",
    "_time": "its first step, or reference time",
    "_series": "its index in the static data",
    "_patch": "its number in the step",
    "_inside": "true for real cells",
}


def meaning_of(key: str) -> str:
    """Of shardmill's own keys."""
    return "its forecast run's time" if key.startswith(ISSUED) else _MEANINGS.get(key, "")


def shards_of(manifest: Manifest, split: str) -> list[Shard]:
    """With those of the joined sources' frames."""
    names = (frames_name(split, source) for source in ("", *manifest.config.get("join", ())))
    entries = manifest.entries
    return [shard for name in names if name in entries for shard in entries[name].shards]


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
    def of(cls, entry: SplitEntry, shards: list[Shard]) -> Self:
        size = sum(shard.size for shard in shards)
        short, segments = entry.short_trajectories, len(entry.segments)
        return cls(entry.examples, len(shards), size, entry.left_out, short, segments=segments)


def of_sources(manifest: Manifest) -> Table:
    """Without rows where there is one source, which is taken as it is."""
    sources = {"": manifest.config.get("source", {}), **manifest.config.get("join", {})}
    rows = [
        [
            f"join.{name}" if name else "source",
            _listed(manifest.joined_variables.get(name, [])),
            "; ".join(
                f"{key}: {_setting(own[key])}"
                for key in ("resample", "forecast", "align", "around", "interpolate")
                if own.get(key, "exact") != "exact"
            ),
            _listed(own.get("path", []), 3),
        ]
        for name, own in sources.items()
    ]
    is_plain = len(rows) == 1 and not rows[0][2]
    return Table(["source", "variables", "taken with", "path"], [] if is_plain else rows).filled()


def _setting(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key}: {_setting(x)}' for key, x in value.items() if x)}}}"
    return f"[{_listed(value)}]" if isinstance(value, list) else str(value)


def _listed(names: Sequence[str], most: int = _LISTED) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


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
    note = _listed(feature.channels or ()) or meaning_of(key) or "stored once" * feature.is_static
    return key, feature.dtype, shape, note


def page(title: str, manifest: Manifest, entries: Mapping[str, SplitEntry]) -> str:
    """For a notebook."""
    splits = of_splits({x: SplitRow.of(own, shards_of(manifest, x)) for x, own in entries.items()})
    keys = of_keys({name: entry.features for name, entry in entries.items()})
    return f"<div><b>{html.escape(title)}</b>{''.join(x.to_html() for x in (splits, *keys))}</div>"
