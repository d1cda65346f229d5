"""Seeded random sources and configs."""

import numpy as np
import xarray as xr

from support.oracle import expected_splits
from support.sources import dates


def numbered(rng, sizes: dict, dtype="float32") -> xr.Variable:
    """A variable in which no two values are equal, with its dimensions in a random order."""
    dims = rng.sample(list(sizes), len(sizes))
    shape = [sizes[dim] for dim in dims]
    return xr.Variable(dims, np.arange(1, np.prod(shape) + 1, dtype=dtype).reshape(shape))


def random_window(rng) -> dict:
    return {
        "size": rng.randint(1, 6),
        "shift": rng.choice([1, 1, 2, 3, 7]),
        "stride": rng.choice([1, 1, 2, 3]),
        "offset": rng.choice([0, 0, 1, 5]),
    }


def random_parts(rng) -> dict:
    inputs = {"offsets": sorted(rng.sample(range(-4, 1), rng.randint(1, 3)))}
    targets = {"offsets": sorted(rng.sample(range(1, 5), rng.randint(1, 2))), "variables": ["t2m"]}
    parts = rng.choice([{"inputs": inputs, "targets": targets}] * 3 + [{"targets": targets}])
    return {"parts": parts, "shift": rng.randint(1, 3), "offset": rng.randint(0, 3)}


def random_mechanics(rng, source) -> dict:
    """The sections that must not change which examples there are."""
    step_bytes = source.nbytes // source.sizes["time"]
    return {
        "shuffle": rng.choice([False, {"seed": 0}, {"seed": rng.randrange(2**31)}]),
        "output": {"shards": rng.choice([1, 2, 3, 7, 16])},
        "execution": {
            "block_size": step_bytes * rng.choice([1, 4, 9, 25, 1000]),
            "transport": rng.choice(["auto", "inline", "staged"]),
            "threads": rng.choice([1, 2, 4]),
        },
    }


def clean_case(rng):
    steps = rng.randint(2, 70)
    width = rng.choice([1, 5, 4500])  # The last makes every record larger than 32 kB.
    source = xr.Dataset(
        {
            "t2m": numbered(rng, {"time": steps, "y": 2, "x": width}),
            "rain": numbered(rng, {"time": steps}, rng.choice(["float64", "int16", "uint8"])),
        },
        coords={"time": dates(6 * np.arange(steps))},
    )
    return source, {"window": random_window(rng)}


def archive_case(rng):
    length = rng.randint(30, 70)
    ticks = list(range(length))
    for _ in range(rng.choice([0, 1, 2, 4])):
        first = rng.randrange(1, len(ticks) - 4)
        del ticks[first : first + rng.randint(1, 3)]
    on_dates = rng.random() < 0.7
    labels = dates(6 * np.arange(length)) if on_dates else 100 + 6 * np.arange(length)
    series = rng.choice([{}, {"member": 3}, {"member": 2, "site": 2}])
    source = xr.Dataset(
        {
            "t2m": numbered(rng, {"time": len(ticks), **series, "x": rng.choice([3, 3, 8200])}),
            "rain": numbered(rng, {"time": len(ticks), **series}, "float64"),
        },
        coords={"time": labels[ticks], **{d: 10 + np.arange(n) for d, n in series.items()}},
    )
    if series and rng.random() < 0.5:
        source["height"] = numbered(rng, series)
    add_missing_values(rng, source, ["time", *series])

    window = random_parts(rng) if rng.random() < 0.4 else random_window(rng)
    target = "targets/t2m" if "parts" in window else "t2m"
    sections = {
        "source": {"series_dims": list(series)} if series else {},
        "window": window,
        "missing": rng.choice(["keep", "drop", "drop", {"drop": [target]}, {"fill": -1}]),
    }
    if rng.random() < 0.7:
        text = np.datetime_as_string(labels, "s") if on_dates else labels
        sections["splits"] = random_splits(rng, text.tolist(), series)
    return source, sections


def add_missing_values(rng, source, dims):
    if rng.random() < 0.5:
        source["t2m"][{"x": 0}] = np.nan
    for _ in range(rng.choice([0, 1, 3, 6])):
        place = {dim: rng.randrange(source.sizes[dim]) for dim in dims}
        if rng.random() < 0.5:
            source["t2m"][{**place, "x": 1}] = np.nan
        else:
            source["rain"][place] = np.nan


def random_splits(rng, labels, series) -> dict:
    a, b = sorted(rng.sample(range(5, len(labels) - 5), 2))
    early, late = {"to": labels[a - 1]}, {"from": labels[b]}
    middle = {"from": labels[a], "to": labels[b - 1]}
    first, second = {"series": {"member": [10]}}, {"series": {"member": [11]}}
    choices = [([early, late], [middle]), ([early], [late]), ([early, middle], [late])]
    if series:
        choices += [([first], [second]), ([early, late | first], [late | second])]
    train, valid = rng.choice(choices)
    own = rng.choice([{}, {"window": {"shift": 2}}, {"window": {"offset": 1}}])
    return {"train": {"ranges": train}, "valid": {"ranges": valid, **own}}


def draw(case, rng):
    """A case in which every split has an example, and what it must give."""
    while True:
        source, sections = case(rng)
        expected = expected_splits(source, sections)
        if all(split.examples for split in expected.values()):
            return source, sections, expected


def save_in_random_chunks(workspace, rng, source) -> str:
    chunks = {"time": rng.choice([1, 3, 8, 20, 100]), "member": rng.choice([1, 2, 3]), "y": 1}
    return workspace.save(source, chunks=chunks, zarr_format=rng.choice([2, 3]))
