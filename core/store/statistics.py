"""A dataset's statistics, as they are stored in its static file."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class Statistics:
    split: str
    lag: int  # in steps, between the two values of a difference; 0 if no whole number
    weights: str | None
    dims: dict[str, list[str]]  # by variable: the dimensions that are kept
    values: dict[str, dict[str, np.ndarray]]  # by variable, then mean, std, min and so on
