"""The examples that trajectories must give, by a plain loop."""

import numpy as np

from support.stored import in_time_order

TIMED = ("position", "step_context")


def loop(runs: list[dict], size, first_series=0) -> list[dict]:
    """Every window of `size` steps, or of `all`, where positions are the time."""
    examples = []
    for series, arrays in enumerate(runs, first_series):
        steps = len(arrays["position"])
        length = steps if size == "all" else size
        for start in range(steps - length + 1):
            cut = {key: x[start : start + length] for key, x in arrays.items() if key in TIMED}
            scalars = {"_series": series, "_time": start, "_id": series << 32 | start}
            examples.append(arrays | cut | scalars)
    return examples


def assert_examples(found, expected: list[dict], atol=0) -> None:
    """In any order, with the same keys, shapes and types."""
    assert len(found) == len(expected)
    for example, wanted in zip(in_time_order(found), expected, strict=True):
        assert example.keys() == wanted.keys()
        for key, values in wanted.items():
            np.testing.assert_allclose(example[key], values, 0, atol, err_msg=key, strict=True)
