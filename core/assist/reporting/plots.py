"""Plots as the template draws them: marks in a unit square, and scales around it.

matplotlib chooses ticks and colours and draws pixels, but never text. All text is the browser's,
so it needs no escaping but HTML's, has every glyph, and keeps its size on a phone.
"""

import base64
import dataclasses
import io
import math
from typing import Any, Self

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's, less the orange and the vermilion that mark what is left out.
COLOURS = ("#0072b2", "#009e73", "#b4569a", "#56b4e9", "#6b5b95", "#7a7a3a")
WIDTH = 480  # pixels
_SHADES = matplotlib.colormaps["viridis"]
GRADIENT = ", ".join(matplotlib.colors.to_hex(_SHADES(x)) for x in np.linspace(0, 1, 9))
_NARROW = 40  # characters that fit along a plot on a phone
_LARGEST = 1e150  # so that no difference or square overflows


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def real(values: Any) -> np.ndarray:
    """As float64. A complex number gives its magnitude."""
    values = np.asarray(values)
    return (np.abs(values) if values.dtype.kind == "c" else values).astype(np.float64)


def extremes(values: Any) -> list[float]:
    """The lowest and the highest finite value, if there is any. It copies little at a time."""
    flat, found = np.ravel(values), []
    for start in range(0, len(flat), 2**22):
        part = real(flat[start : start + 2**22])
        if (finite := part[np.isfinite(part)]).size:
            found += [float(finite.min()), float(finite.max())]
    return [min(found), max(found)] if found else []


def format_number(value: Any, digits: int = 5) -> str:
    if math.isnan(value := float(value)):
        return "NaN"
    if 10**4 <= abs(value) < 10**9:
        text = f"{value:,.{max(0, digits - len(str(int(abs(value)))))}f}"
        return text.rstrip("0").rstrip(".") if "." in text else text
    return f"{value + 0.0:.{digits}g}"


@dataclasses.dataclass(frozen=True)
class Scale:
    low: float
    high: float
    name: str = ""
    ticks: tuple[tuple[float, str], ...] = ()  # values and their labels

    @classmethod
    def of(
        cls, values: Any, name: str = "", margin: float = 0, whole: bool = False, count: int = 4
    ) -> Self:
        """Around the finite ones of `values`, with round ticks."""
        ends = extremes(values)
        low, high = np.clip(ends or [0.0, 0.0], -_LARGEST, _LARGEST).tolist()
        if high - low <= max(abs(high) * 1e-12, 1 / _LARGEST):
            room = max(abs(high) * 0.01, 0.5)
            return cls(low - room, low + room, name, ((low, format_number(low)),)[: len(ends)])
        low, high = low - margin * (high - low), high + margin * (high - low)
        locator = MaxNLocator(count, steps=[1, 2, 3, 5, 10], integer=whole)
        inside = [float(x) for x in locator.tick_values(low, high) if low <= x <= high]
        ticks = inside or [low, high]
        digits = 2 + math.ceil(math.log10(max(abs(low), abs(high)) / (high - low)))
        rounded = (0.0 if abs(x) < (high - low) * 1e-9 else x for x in ticks)
        return cls(low, high, name, tuple((x, format_number(x, max(digits, 5))) for x in rounded))

    def share(self, values: Any) -> Any:
        """From 0 at `low` to 1 at `high`."""
        return (np.clip(values, -_LARGEST, _LARGEST) - self.low) / (self.high - self.low)

    def finite_share(self, values: Any) -> Any:
        """Of values of any type, with NaN for infinity."""
        return self.share(np.where(np.isfinite(shown := real(values)), shown, np.nan))

    @property
    def marks(self) -> list[tuple[float, str]]:
        """The ticks, in per cent."""
        return [(round(100 * float(self.share(value)), 2), label) for value, label in self.ticks]

    @property
    def marks_across(self) -> list[tuple[float, str, str]]:
        """With classes: how a label is aligned, and `spare` if a narrow plot has no room for it."""
        found, taken = [], -math.inf
        for at, label in sorted(self.marks):
            side, before = ("first", 0.0) if at < 6 else ("last", 1.0) if at > 94 else ("", 0.5)
            left = at / 100 * _NARROW - before * len(label)
            if is_free := left > taken:
                taken = left + len(label) + 0.5
            found.append((at, label, side if is_free else f"{side} spare".strip()))
        return found


@dataclasses.dataclass(frozen=True)
class Path:
    """In SVG's notation, in a square of side 1000."""

    points: str
    colour: str
    kind: str = "line"  # or area, dots or rule
    label: str = ""


@dataclasses.dataclass(frozen=True)
class Plot:
    title: str
    x: Scale
    y: Scale
    aspect: float = 2  # width over height
    image: str = ""  # a data URL
    paths: tuple[Path, ...] = ()


def line(x: np.ndarray, y: np.ndarray, colour: str, label: str = "") -> list[Path]:
    """Of shares. It breaks at NaN, and a point without neighbours is still seen."""
    if len(x) > 2 * WIDTH:  # the extremes of each pixel's points, so that no spike is lost
        firsts = np.linspace(0, len(x), WIDTH, endpoint=False).astype(int)
        extremes = [each.reduceat(y, firsts) for each in (np.fmin, np.fmax)]
        x, y = np.repeat(x[firsts], 2), np.stack(extremes, axis=1).ravel()
    drawn = np.isfinite(x) & np.isfinite(y)
    before, after = np.r_[False, drawn[:-1]][drawn], np.r_[drawn[1:], False][drawn]
    places = zip(1000 * x[drawn], 1000 * (1 - y[drawn]), strict=True)
    points = np.array([f"{a:.1f} {b:.1f}" for a, b in places], str)
    joined = "".join(f"{'ML'[n]}{at}" for n, at in zip(before.tolist(), points, strict=True))
    dots = points if len(x) <= 40 else points[~before & ~after]
    return [
        Path(joined, colour, label=label),
        Path("".join(f"M{x}h0" for x in dots), colour, "dots"),
    ]


def bars(edges: np.ndarray, heights: np.ndarray, colour: str, kind: str = "area") -> Path:
    """The outline of bars that stand side by side. Both are shares."""
    x, y = 1000 * edges.clip(0, 1), np.round(1000 * (1 - heights.clip(0, 1)))
    last = np.r_[y[1:] != y[:-1], True]
    steps = "".join(f"V{b:.0f}H{a:.1f}" for a, b in zip(x[1:][last], y[last], strict=True))
    return Path(f"M{x[0]:.1f} 1000{steps}V1000", colour, kind)


def _url(pixels: np.ndarray) -> str:
    file = io.BytesIO()
    imsave(file, pixels, format="png", origin="upper", metadata={"Software": "shardmill"})
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def cell_edges(centres: np.ndarray) -> np.ndarray:
    """Halfway between ascending centres, and as far beyond the ends."""
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    middles = (centres[1:] + centres[:-1]) / 2
    return np.r_[2 * centres[0] - middles[0], middles, 2 * centres[-1] - middles[-1]]


def raster(values: np.ndarray, x: np.ndarray, y: np.ndarray, shades: Scale) -> str:
    """A field `[y, x]` whose cells have these ascending edges. `y` goes up, and NaN is clear."""

    def cells(edges: np.ndarray) -> np.ndarray:
        sizes = np.diff(edges)
        is_even = len(sizes) <= WIDTH and np.ptp(sizes) < 1e-3 * sizes.mean()
        count = len(sizes) if is_even else WIDTH
        centres = edges[0] + (np.arange(count) + 0.5) / count * (edges[-1] - edges[0])
        return edges.searchsorted(centres) - 1

    field = values[np.ix_(cells(y)[::-1], cells(x))]
    return _url(_SHADES(shades.finite_share(field), bytes=True))


def scatter(
    x: np.ndarray, y: np.ndarray, colours: str | np.ndarray, aspect: float, fills: bool = False
) -> str:
    """Of shares. `colours` is one colour, or each point's share of the colour scale.

    If it `fills`, points grow where they are sparse, as the nodes of a mesh are in places.
    """
    size = 3 * WIDTH // 2
    figure = Figure((size / 72, size / aspect / 72), dpi=72, facecolor="none")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(0, 1))
    axes.set_axis_off()
    area = np.full(len(x), np.clip(0.06 * size**2 / aspect / max(1, len(x)), 16, 400))
    if fills and len(x) > 1 and np.isfinite(pixels := size * np.c_[x, y / aspect]).all():
        from scipy.spatial import KDTree  # slow to import

        area = (KDTree(pixels).query(pixels, 2)[0][:, 1] ** 2).clip(12, 900)
    if not isinstance(colours, str):
        colours = _SHADES(colours)
        colours[colours[:, 3] == 0] = (0.7, 0.7, 0.7, 1)
    axes.scatter(x, y, area, color=colours, marker="o", linewidths=0)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return _url(np.asarray(canvas.buffer_rgba()))
