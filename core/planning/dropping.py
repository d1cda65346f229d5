"""Acts on the holes that the survey has found: `missing: drop` and `missing: fail`."""

import fnmatch
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from shardmill.arithmetic.examples import ExampleIndex
from shardmill.arithmetic.runs import Ints, Runs
from shardmill.basics.errors import ShardmillError, suggest
from shardmill.planning.matching import Links, with_holes
from shardmill.planning.missing import Holes
from shardmill.planning.splits import SplitPlan
from shardmill.planning.windows import Part, Window
from shardmill.sources.catalog import Catalog

Keys = dict[str, tuple[str, Part]]  # for each key of an example: its variable, and its part
_STATIC = Part("", [], np.zeros(1, np.int64))


def _longest(windows: dict[int, Window]) -> Window:
    return max(windows.values(), key=lambda window: window.size)


def keys_of(windows: dict[int, Window], statics: Iterable[str]) -> Keys:
    window = _longest(windows)
    keys = {
        part.prefix + name: (name, _STATIC if window.is_static(name) else part)
        for part in window.all_parts
        for name in part.variables
    }
    return keys | {name: (name, _STATIC) for name in statics}


def keys_to_drop(patterns: list[str], splits: Iterable[Keys]) -> set[str]:
    """A pattern names keys: whole, by their variable, by their part, or as a glob."""
    names = {
        key: (key, variable, key.partition("/")[0])
        for keys in splits
        for key, (variable, _) in keys.items()
    }
    keys = set()
    for pattern in patterns:
        found = {
            key for key, own in names.items() if pattern in own or fnmatch.filter(own, pattern)
        }
        if not found:
            raise ShardmillError(
                f"missing.drop: the examples have no key {pattern!r}. {suggest(pattern, names)}"
            )
        keys |= found
    return keys


def _hit(
    examples: ExampleIndex, window: Window, name: str, part: Part, holes: Holes, links: Links
) -> Iterator[Ints]:
    """Runs of the examples whose `part` holds a missing value of a variable."""
    if source := window.source_of(name):
        link, runs = links[source], [holes.runs]
        if link.box.shape[0] > 1:  # then a box inside the mask is no patch
            series, boxes = (x.ravel() for x in np.meshgrid(np.unique(link.series), holes.masked))
            runs.append(np.c_[series, 0 * series, 0 * series + 2**62, boxes][series >= 0])
        yield with_holes(examples, link, window.joined[source], part, np.concatenate(runs))
        return
    low, high = part.offsets.min(), part.offsets.max()
    adjacent = Runs.where(np.isin(np.arange(low, high + 1), part.offsets))
    for first, stop in zip(adjacent.first + low, adjacent.stop + low, strict=True):
        yield holes.runs - [0, stop - 1, first, 0]


def drop(
    examples: ExampleIndex,
    windows: dict[int, Window],
    keys: Keys,
    holes: dict[str, Holes],
    links: Links,
) -> tuple[ExampleIndex, Counter[str]]:
    """Leaves out the patches inside a mask, and each example that would hold a missing value."""
    found, kept, window = [np.zeros((0, 4), np.int64)], examples.patches, _longest(windows)
    for name, part in (each for each in keys.values() if each[0] in holes):
        found += _hit(examples, window, name, part, holes[name], links)
        if not (link := links.get(window.source_of(name))):
            kept = np.setdiff1d(kept, holes[name].masked)
        elif link.box.shape[0] == 1:
            kept = kept[~np.isin(link.box_of(0 * kept, kept), holes[name].masked)]
    outside = examples.only_in(kept)
    whole = (
        outside.without(*np.unique(np.concatenate(found), axis=0).T) if len(outside) else outside
    )
    return whole, Counter(
        masked_patch=len(examples) - len(outside), missing=len(outside) - len(whole)
    )


def require_none(holes: dict[str, Holes], splits: Iterable[SplitPlan], catalog: Catalog) -> None:
    for split in splits:
        used = {feature.variable for feature in split.source_schema.values()}
        for name in (name for name in holes if name in used and len(holes[name].runs)):
            find = _in_joined if catalog.owners.get(name) else _in_ranges
            for where in find(name, holes[name], split, catalog):
                empty = " It has no value at all." * holes[name].is_empty
                raise ShardmillError(
                    f"missing: `{name}` has a missing value {where}.{empty} Mend the source, or "
                    "set `missing` to drop, fill or keep."
                )


def _at(series: int, row: int, catalog: Catalog) -> str:
    time, where = (
        catalog.timelines[catalog.member_of(series)].axis.format(row),
        catalog.describe_series(series),
    )
    return f"at {time}{where and ' in '}{where}"


def _in_ranges(name: str, holes: Holes, split: SplitPlan, catalog: Catalog) -> Iterator[str]:
    series, start, stop, _ = holes.runs.T
    ranges = (split.windows[n].reached(catalog.timelines[n], x) for n, x in split.ranges.items())
    for each in itertools.chain(*ranges):
        inside = np.isin(series, each.numbers) & (start < each.stop) & (stop > each.start)
        if inside.any():
            first = np.flatnonzero(inside)[start[inside].argmin()]
            yield _at(series[first], max(start[first], each.start), catalog)


def _in_joined(name: str, holes: Holes, split: SplitPlan, catalog: Catalog) -> Iterator[str]:
    examples, window, source = split.examples, split.windows[0], catalog.owners[name]
    for part in (part for part in window.joined[source] if name in part.variables):
        runs = with_holes(examples, catalog.links[source], window.joined[source], part, holes.runs)
        for series, start, stop, patch in runs[np.argsort(runs[:, 1], kind="stable")].tolist():
            if len(ranks := examples.ranks(np.array([series]), start, stop, np.array([patch]))):
                row = examples.locate(ranks.first[:1])[1].item()
                yield f"in join.{source}, for the example {_at(series, row, catalog)}"
