"""The stored statistics as rows, and the survey's and the sample's values as histograms."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from shardmill.assist.reporting.plots import Path, Plot, Scale, bars, colour, format_number, real
from shardmill.assist.reporting.sample import Sample
from shardmill.assist.reporting.starts import format_length, timeline_of
from shardmill.reading.shards import SplitReader, StoredVersion
from shardmill.store.schema import Feature, Schema, is_own

MOST_HISTOGRAMS = 120
MOST_VALUES = 200_000  # of one key in one split
_MOST_ROWS = 150  # above which a variable's groups share one
_BINS = 48
_COLUMNS = ("mean", "std", "min", "max", "diff_std")


@dataclasses.dataclass(frozen=True)
class StoredRow:
    variable: str
    group: str
    units: str
    cells: list[str]


@dataclasses.dataclass(frozen=True)
class Moments:
    """Of the finite values, but for the two shares."""

    mean: float
    std: float
    min: float
    max: float
    nan: float
    infinite: float


@dataclasses.dataclass(frozen=True)
class Histogram:
    name: str
    about: str
    plot: Plot
    splits: dict[str, Moments]
    remarks: list[str]


@dataclasses.dataclass(frozen=True)
class Surveyed:
    """The histogram of every value of a variable."""

    name: str
    units: str
    plot: Plot
    count: int
    highest: int  # the count of the highest bar


def attrs_of(stored: StoredVersion, variable: str | None) -> Mapping[str, object]:
    return dict(stored.static.layout["variable_attrs"].get(variable, {}))


def units_of(stored: StoredVersion, feature: Feature) -> str:
    """Of the stored values."""
    if feature.changed_units:
        return "after ops"
    return str(attrs_of(stored, feature.variable).get("units", ""))


def data_keys(stored: StoredVersion, schema: Schema) -> list[str]:
    """Without coordinates and shardmill's own keys."""
    variables = stored.static.layout["variables"]
    labels = {name for name, each in variables.items() if each["coordinate"]}
    return [key for key, x in schema.items() if x.offsets or not (key in labels or is_own(key))]


def format_share(share: float) -> str:
    """Rounded, but never to none or to all."""
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"


def stored_rows(stored: StoredVersion) -> list[StoredRow]:
    if not (statistics := stored.static.statistics):
        return []
    variables, rows = stored.static.layout["variables"], []
    is_short = sum(own["mean"].size for own in statistics.values.values()) <= _MOST_ROWS

    def label(dim: str, index: int, size: int) -> str:
        labels = stored.static.arrays[variables[dim]["array"]] if dim in variables else ()
        return f"{dim} {labels[index] if np.shape(labels) == (size,) else index!s}"

    def cell(values: np.ndarray, text: Callable[[float], str] = format_number) -> str:
        ends = (np.fmin.reduce(np.ravel(values)), np.fmax.reduce(np.ravel(values)))
        return " to ".join(dict.fromkeys(map(text, ends)))

    for variable, own in statistics.values.items():
        dims, shape = statistics.dims[variable], own["mean"].shape
        groups: dict[str, tuple] = {f"over each {', '.join(dims)}": ()}
        if is_short or not dims:
            groups = {", ".join(map(label, dims, at, shape)): at for at in np.ndindex(shape)}
        missing = own["missing"] / np.maximum(own["missing"] + own["count"], 1)
        units = str(attrs_of(stored, variable).get("units", ""))
        # What has no steps has no differences, and NaN would look like a fault in the data.
        shown = [x for x in own if x != "diff_std" or not np.isnan(own[x]).all()]
        lag = statistics.lags.get(variable, statistics.lag)
        has_own_lag = lag != statistics.lag and "diff_std" in shown
        over = format_length(timeline_of(stored), lag) if lag else "lead times"
        for group, at in groups.items():
            note = ", ".join(filter(None, [group, f"diff over {over}" * has_own_lag]))
            cells = [cell(own[name][at]) if name in shown else "" for name in _COLUMNS]
            cells.append(cell(missing[at], format_share))
            rows.append(StoredRow(variable, note, units, cells))
    return rows


def _bars(edges: np.ndarray, heights: np.ndarray, colour: str) -> Path:
    """A bin that holds anything is seen, so that an outlier is."""
    return bars(edges, np.maximum(heights, 0.02 * (heights > 0)), colour, "tint")


def surveyed(stored: StoredVersion) -> list[Surveyed]:
    if not (statistics := stored.static.statistics) or not statistics.histograms:
        return []
    found, tint = [], colour(list(stored.manifest.splits).index(statistics.split))
    for name, histogram in list(statistics.histograms.items())[:MOST_HISTOGRAMS]:
        counts = np.array(histogram.counts)
        # One bin is one value, and has no width to speak of.
        edges = histogram.edges[: 1 if len(counts) == 1 else None]
        x = Scale.of(edges, margin=0.02, count=3)
        shares = x.share(edges) + ([-0.01, 0.01] if len(counts) == 1 else 0)
        path = _bars(shares, counts / (1.05 * counts.max()), tint)
        plot, units = (
            Plot("", x, Scale(0, 1), 3.2, paths=(path,)),
            attrs_of(stored, name).get("units", ""),
        )
        found.append(Surveyed(name, str(units), plot, int(counts.sum()), int(counts.max())))
    return found


def _some_values(sample: Sample, key: str, channel: int | None) -> np.ndarray:
    """Of each example a share that goes by its size, drawn at random."""
    arrays = [np.asarray(example[key]) for example in sample.examples if key in example]
    if channel is not None:
        arrays = [each[..., channel] for each in arrays if channel < each.shape[-1]]
    share, random = MOST_VALUES / max(1, sum(x.size for x in arrays)), np.random.default_rng(0)
    if share < 1:
        arrays = [
            x.flat[random.integers(x.size, size=round(x.size * share))] for x in arrays if x.size
        ]
    return real(np.concatenate([x.ravel() for x in arrays])) if arrays else np.zeros(0)


def _moments(values: np.ndarray) -> Moments:
    finite, shares = values[np.isfinite(values)], (np.isnan(values).mean(), np.isinf(values).mean())
    if not finite.size:
        return Moments(np.nan, np.nan, np.nan, np.nan, *shares)
    low, high = finite.min(), finite.max()
    unit = max(abs(low), abs(high)) or 1  # or squares of large values would overflow
    scaled = finite / unit
    return Moments(scaled.mean() * unit, scaled.std() * unit * (low != high), low, high, *shares)


def _histogram(
    name: str, about: str, feature: Feature, values: dict[str, np.ndarray], colours: dict[str, str]
) -> Histogram:
    moments = {split: _moments(own) for split, own in values.items()}
    ends = np.array([[each.min, each.max] for each in moments.values()])
    low, high = np.fmin.reduce(ends.ravel()), np.fmax.reduce(ends.ravel())
    x, bins = Scale.of(ends, count=3), _BINS
    if feature.numpy_dtype.kind in "biu" and 0 < high - low < 4 * _BINS and abs(high) < 2**40:
        x, bins = Scale.of([low - 0.5, high + 0.5], whole=True, count=3), int(high - low) + 1
    edges = np.linspace(0, 1, bins + 1 + (low == high))  # an odd count has a middle bin
    heights = {
        split: np.histogram(x.share(own[np.isfinite(own)]).clip(0, 1), edges)[0] / len(own)
        for split, own in values.items()
    }
    top = 1.05 * max(each.max() for each in heights.values()) or 1
    paths = tuple(_bars(edges, own / top, colours[split]) for split, own in heights.items())
    remarks = {
        "no finite value": np.isnan(low),
        "constant": low == high,
        "holds infinity": any(each.infinite for each in moments.values()),
        "magnitudes": feature.numpy_dtype.kind == "c",
    }
    plot = Plot("", x, Scale(0, 1), 3.2, paths=paths)
    return Histogram(name, about, plot, moments, [text for text, holds in remarks.items() if holds])


def histograms(
    readers: list[SplitReader], samples: dict[str, Sample]
) -> tuple[list[Histogram], int]:
    """One for each key or channel, with every split in it; and how many there could be."""
    wanted: dict[tuple[str, int | None], Feature] = {}
    stored = readers[0].version
    for entry in (reader.entry for reader in readers):
        for key in data_keys(stored, entry.features):
            channels = entry.features[key].channels
            for channel in range(len(channels)) if channels else [None]:
                wanted.setdefault((key, channel), entry.features[key])
    colours, found = {split: colour(number) for number, split in enumerate(samples)}, []
    for (key, channel), feature in list(wanted.items())[:MOST_HISTOGRAMS]:
        values = {split: _some_values(sample, key, channel) for split, sample in samples.items()}
        if values := {split: own for split, own in values.items() if own.size}:
            name = key if channel is None else f"{key}: {(feature.channels or ())[channel]}"
            found.append(_histogram(name, units_of(stored, feature), feature, values, colours))
    return found, len(wanted)
