"""Choosing by label, and a user's function in front of the build."""

import numpy as np
import pytest
import xarray as xr

from support.errors import refused
from support.sources import counting_source, dates
from support.stored import starts, windows


def levels(labels):
    """One step in which each value is its level."""
    values = np.float32([labels, labels])
    return xr.Dataset(
        {"t2m": (("time", "level"), values)}, {"time": dates([0, 6]), "level": labels}
    )


@pytest.mark.parametrize(
    ("labels", "choice", "expected"),
    [
        ([300, 500, 700, 850], [500, 850], [500, 850]),
        ([300, 500, 700, 850], 500, [500]),
        ([300, 500, 700, 850], {"from": 400, "to": 700}, [500, 700]),
        ([850, 700, 500, 300], {"from": 500, "to": 700}, [700, 500]),
        ([850, 700, 500, 300], {"from": 700, "to": 500}, [700, 500]),
        (np.float32([0.1, 0.2, 0.3]), [0.1, 0.3], [0.1, 0.3]),
    ],
    ids=["list", "scalar", "range", "descending", "descending, reversed", "float32 labels"],
)
def test_select_goes_by_label(workspace, labels, choice, expected):
    source = {"select": {"level": choice}}
    dataset = workspace.dataset(levels(labels), source=source, window={"size": 2})
    assert dataset["train"][0]["t2m"][0].tolist() == pytest.approx(expected)
    assert dataset.static["level"].values.tolist() == pytest.approx(expected)


def test_select_on_time_takes_whole_periods(workspace):
    select = {"time": {"from": "2020-01-02", "to": "2020-01-02"}}
    assert workspace.windows(counting_source(12), source={"select": select}) == [
        [4, 5, 6],
        [5, 6, 7],
    ]


def test_select_on_time_may_leave_whole_files_out(workspace):
    for day in range(3):
        workspace.save(counting_source(12).isel(time=slice(4 * day, 4 * day + 4)), f"{day}.nc")
    source = {"select": {"time": {"from": "2020-01-03"}}}
    assert starts(workspace.train(workspace.root / "*.nc", source=source)) == [8, 9]


def test_select_chooses_series(workspace):
    source = {"series_dims": ["member"], "select": {"member": [1, 3]}}
    assert starts(workspace.train(counting_source(3, members=4), source=source)) == [100, 300]


@pytest.mark.parametrize(
    ("select", "words"),
    [
        ({"level": [925]}, ["select", "level", "925"]),
        ({"levle": [500]}, ["select", "levle", "level"]),
        ({"level": {"from": 1, "to": 2}}, ["select", "level"]),
        ({"time": {"from": 2030}}, ["select", "time"]),
    ],
    ids=str,
)
def test_selecting_what_is_not_there_is_an_error(workspace, select, words):
    with refused(*words):
        workspace.plan(levels([500, 850]), source={"select": select}, window={"size": 1})


def test_variables_are_named_as_prepare_leaves_them(workspace):
    source = {"prepare": "support.recipes:rename", "variables": ["temperature"]}
    assert windows(workspace.train(counting_source(3), source=source), "temperature") == [[0, 1, 2]]


def test_prepare_can_derive_a_variable(workspace):
    split = workspace.train(counting_source(4), source={"prepare": "support.recipes:add_double"})
    assert windows(split, "double") == [[0, 2, 4], [2, 4, 6]]


def test_prepare_can_make_the_time_axis(workspace):
    table = xr.Dataset({"t2m": ("row", [0, 6, 12, 24]), "stamp": ("row", dates([0, 6, 12, 24]))})
    assert workspace.windows(table, source={"prepare": "support.recipes:add_dates"}) == [[0, 6, 12]]


@pytest.mark.parametrize(
    ("prepare", "word"),
    [
        ("no_such_module:rename", "no_such_module"),
        ("support.recipes:renam", "renam"),
        ("support.recipes", "module:function"),
        ("support.recipes:forget_to_return", "Dataset"),
        ("support.recipes:fail", "no such level"),
    ],
)
def test_a_prepare_that_does_not_work_is_an_error(workspace, prepare, word):
    with refused("source.prepare", word):
        workspace.plan(counting_source(3), source={"prepare": prepare})


FROM_ZERO, CENTRED = np.arange(0, 360, 60), np.arange(-180, 180, 60)


@pytest.mark.parametrize(
    ("labels", "start", "stop", "expected"),
    [
        (FROM_ZERO, 300, 60, [300, 0, 60]),
        (FROM_ZERO, -60, 60, [300, 0, 60]),
        (FROM_ZERO, -180, 180, FROM_ZERO),
        (CENTRED, 0, 360, CENTRED),
        (CENTRED, 300, 60, [-60, 0, 60]),
        (CENTRED, 120, 240, [120, -180, -120]),
        (np.float32([0.1, 120, 240, 359.9]), -0.1, 0.1, np.float32([359.9, 0.1])),
        ([0, 120, 240, 360], 240, 120, [240, 0, 120]),
        ([-20, -10, 0, 10, 20], 10, -10, [-10, 0, 10]),
        ([-20, -10, 0, 10, 20], 350, 10, [-10, 0, 10]),
        ([30, 20, 10, 0], 10, 20, [20, 10]),
    ],
)
def test_a_range_of_longitudes_runs_eastwards(workspace, labels, start, stop, expected):
    source = {"select": {"lon": {"from": start, "to": stop}}}
    split = workspace.train(levels(labels).rename(level="lon"), source=source, window={"size": 2})
    assert split[0]["t2m"][0].tolist() == list(expected)
