"""A dataset's statistics, as they are stored in its static file."""

import dataclasses

import numpy as np

LOG = "log1p_"  # before the name of a figure of `log(1 + x)`


@dataclasses.dataclass(frozen=True)
class Statistics:
    split: str
    lag: int  # in steps, between the two values of a difference; 0 if no whole number
    weights: str | None
    dims: dict[str, list[str]]  # by variable: the dimensions that are kept
    values: dict[str, dict[str, np.ndarray]]  # by variable, then mean, std, min and so on

    def of_log1p(self, variable: str) -> dict[str, np.ndarray]:
        """By their plain names; nothing if no op has asked for them."""
        own = self.values[variable]
        return {name.removeprefix(LOG): x for name, x in own.items() if name.startswith(LOG)}
