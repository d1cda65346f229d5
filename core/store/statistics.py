"""A dataset's statistics, as they are stored in its static file."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Statistics:
    split: str
    lag: int  # in steps, between the two values of a difference; 0 if no whole number
    weights: str | None
    dims: dict[str, list[str]]  # by variable: the dimensions that are kept
    values: dict[str, dict[str, np.ndarray]]  # by variable, then mean, std, min and so on
    lags: dict[str, float] = dataclasses.field(default_factory=dict)  # of joined sources' variables

    def stored(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value or key != "lags"}
