import math

import dask.array
import numpy as np
import pytest
import xarray as xr

import shardmill
from shardmill.planning.plan import Plan
from shardmill.sources.catalog import Catalog
from shardmill.sources.files import Files
from shardmill.sources.opening.members import member_of_template
from support.plans import tasks_of


def boxes(sizes, chunks, *, size, steps, **source) -> list[dict[str, range]]:
    """The blocks of a float32 source, with a budget of so many steps of one series."""
    values = dask.array.zeros(tuple(sizes.values()), chunks=chunks, dtype="float32")
    config = shardmill.load_config(
        {
            "source": {"path": "-", "series_dims": [d for d in sizes if d != "time"] or None}
            | source,
            "window": {"size": size},
            "execution": {"block_size": 4000 * steps},
            "output": {"path": "unused"},
        }
    )
    dataset = xr.Dataset({"t2m": (tuple(sizes), values)}).expand_dims(cell=1000, axis=-1)
    plan = Plan.draft(
        config, Catalog(Files(None), [member_of_template(dataset, config.source)], [])
    )
    return [{d: range(at.start, at.stop) for d, at in each.box.items()} for each in tasks_of(plan)]


def test_blocks_stay_within_the_budget_and_hold_each_window_once():
    random = np.random.default_rng(0)
    for _ in range(60):
        rows, members, size = (int(random.integers(*ends)) for ends in [(8, 60), (1, 7), (1, 8)])
        chunks = int(random.integers(1, rows + 1)), int(random.integers(1, members + 1))
        steps = int(random.integers(1, 150))
        found = boxes({"time": rows, "member": members}, chunks, size=size, steps=steps)
        assert max(math.prod(map(len, box.values())) for box in found) <= max(steps, size)
        starts = [
            (member, start)
            for box in found
            for member in box["member"]
            for start in range(box["time"].start, box["time"].stop - size + 1)
        ]
        assert sorted(starts) == [(m, s) for m in range(members) for s in range(rows - size + 1)]


def test_blocks_start_on_chunk_boundaries():
    found = boxes({"time": 100}, 10, size=3, steps=39)
    assert [box["time"] for box in found] == [range(s, min(s + 32, 100)) for s in (0, 30, 60, 90)]


def test_blocks_follow_the_chunks_also_where_a_selection_starts_inside_one():
    found = boxes({"time": 100}, 10, size=3, steps=39, select={"time": {"from": 14}})
    assert [14 + box["time"].start for box in found] == [14, 40, 70]


@pytest.mark.parametrize("chunks", [(1, 20), (100, 20), (10_000, 1)])
def test_a_block_holds_many_short_series(chunks):
    found = boxes({"station": 10_000, "time": 20}, chunks, size=3, steps=100_000)
    assert len(found) <= 4  # two would be full


def test_series_are_cut_on_chunk_boundaries():
    found = boxes({"station": 50, "time": 20}, (8, 20), size=3, steps=20 * 20)
    assert [box["station"].start for box in found] == [0, 16, 32, 48]
