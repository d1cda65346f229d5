"""A dataset's statistics, as they are stored in its static file."""

import dataclasses
from typing import Any

import numpy as np

from shardmill.arithmetic.histograms import Histogram

LOG = "log1p_"  # before the name of a figure of `log(1 + x)`
Figures = dict[str, np.ndarray]  # of one variable: mean, std, min and so on


@dataclasses.dataclass(frozen=True)
class Statistics:
    split: str
    lag: int  # in steps, between the two values of a difference; 0 if no whole number
    weights: str | None
    dims: dict[str, list[str]]  # by variable: the dimensions that are kept
    values: dict[str, Figures]  # by variable
    lags: dict[str, float] = dataclasses.field(default_factory=dict)  # of joined sources' variables
    # The variables that have figures of `log1p` only in case a reader's ops ask for them.
    spare: list[str] = dataclasses.field(default_factory=list)
    histograms: dict[str, Histogram] = dataclasses.field(default_factory=dict)  # by variable

    def stored(self) -> dict[str, Any]:
        fields = vars(self) | {"histograms": {name: vars(x) for name, x in self.histograms.items()}}
        return {k: x for k, x in fields.items() if x or k not in ("lags", "spare", "histograms")}

    def shown(self, variable: str) -> Figures:
        own, is_spare = self.values[variable], variable in self.spare
        return {name: x for name, x in own.items() if not (is_spare and name.startswith(LOG))}

    def of_log1p(self, variable: str) -> Figures:
        """By their plain names; nothing if the build has not computed them."""
        own = self.values[variable]
        return {name.removeprefix(LOG): x for name, x in own.items() if name.startswith(LOG)}


def empty_series(figures: Figures) -> np.ndarray:
    """Of figures whose first axis is that of the series: which have no value at all."""
    return np.asarray(~figures["count"].reshape(len(figures["count"]), -1).any(axis=1))


def or_pooled(figures: Figures, name: str) -> np.ndarray:
    """One figure. A series without a value has that of the others together, each by its count."""
    values, is_empty = figures[name].copy(), empty_series(figures)
    if name in ("min", "max"):
        values[is_empty] = (np.fmin if name == "min" else np.fmax).reduce(values)
        return values
    means = figures[name.replace("std", "mean")]
    counts = np.where(np.isnan(means), 0, figures["count"])

    def average(each: np.ndarray) -> np.ndarray:
        return np.asarray((np.where(counts, each, 0) * counts).sum(axis=0) / counts.sum(axis=0))

    with np.errstate(invalid="ignore", over="ignore"):
        pooled = average(means)
        if name.endswith("std"):
            # From one of the means, so that a constant keeps a deviation of exactly 0.
            distances = means - np.fmin.reduce(means)
            pooled = np.sqrt(average(values**2 + (distances - average(distances)) ** 2))
    values[is_empty] = pooled
    return values
