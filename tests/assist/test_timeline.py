"""The timeline and the shuffle, against sources whose every step can be counted."""

import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from shardmill.assist.reporting import places
from support.assisting import band, tags
from support.sources import counting_on, counting_source, with_nan

RELEASED = Path(__file__).parents[1] / "released" / "1"


@pytest.mark.parametrize("layout", ["windows", "frames"])
def test_gaps_edges_and_missing_values_lie_where_they_are(workspace, report, layout):
    source = counting_source(hours=[6 * n for n in range(24) if n not in (5, 6)])
    splits = {"train": {"to": "2020-01-04"}, "valid": {"from": "2020-01-05", "shuffle": False}}
    workspace.build(
        with_nan(source, time=9), splits=splits, missing="drop", output={"layout": layout}
    )
    page = report(workspace.output)
    assert band(page, "train", 24) == "###uuuu##mmm##uu........"
    assert band(page, "valid", 24) == "................######uu"
    assert tags(page) == ["exact", "exact"]
    assert page.one(id="gaps").rows() == [["2020-01-02 00:00", "2020-01-02 18:00", "2"]]
    reasons = re.findall(r"\d+ \w+", page.one(id="splits").rows()[0][2])
    assert reasons == ["2 edge", "4 gap", "3 missing"]
    assert "valid 2020-01-05 00:00 to 2020-01-06 18:00" in page.words
    assert page.one("div", "bands").ticks("across")["2020-01-03"] == round(100 * 8 / 24, 2)
    in_order = page.one(id="order").one("div", data_split="valid")
    assert "in time order" in in_order.words
    assert "Correlation of position and time: 1.00" in in_order.words


def test_a_few_reads_find_a_hole_and_too_few_say_that_they_estimate(workspace, report, monkeypatch):
    source = with_nan(counting_source(1000, members=2), time=slice(600, 700), member=1)
    output = {"compression": "zstd"}
    sections = {"source": {"series_dims": ["member"]}, "window": {"size": 1, "shift": "12h"}}
    workspace.build(source, missing="drop", output=output, **sections)
    monkeypatch.setattr(places, "_LOOKS", 64)
    page = report(workspace.output)
    assert tags(page) == ["exact"]
    kept = page.one(id="timeline").one("div", data_split="train").one("div", "band").all("path")[-1]
    assert kept.heights(500) == [1] * 300 + [0.5] * 50 + [1] * 150
    monkeypatch.setattr(places, "_LOOKS", 8)
    assert tags(report(workspace.output)) == ["estimated from a sample"]


def test_starts_that_the_files_decided_are_not_guessed(workspace, report):
    source = counting_source(12)
    first, second = (workspace.save(source.isel(time=x)) for x in (slice(8), slice(8, None)))
    workspace.build(first, splits={"train": {}, "test": {"path": second}})
    page = report(workspace.output)
    assert (band(page, "train", 12), band(page, "test", 12)) == ("######......", "........##..")
    assert tags(page) == ["exact", "starts left out are counted, not drawn"] * 2


def test_each_dot_is_an_examples_time_and_position(workspace, report):
    workspace.build(counting_source(22))
    steps = [int(example["t2m"][0]) for example in workspace.open()["train"]]
    pixels = report(workspace.output).one(id="order").one("figure").pixels()
    height, width, _ = pixels.shape

    def has_dot(step, position):  # each scale has a margin of 2%
        x, y = ((value / 19 + 0.02) / 1.04 for value in (step, position))
        return pixels[int((1 - y) * height), int(x * width), 3] > 0

    assert [[x for x in range(20) if has_dot(x, y)] for y in range(20)] == [[x] for x in steps]


@pytest.mark.parametrize("name", ["windows-appended", "frames-appended"])
def test_a_line_parts_the_segments(report, name):
    order = report(RELEASED / name).one(id="order")
    assert "2 segments" in order.words
    assert order.one("path", "rule").get("d") == "M0 500.0H1000"  # two examples in each


@pytest.mark.parametrize(
    ("axis", "extent", "ticks"),
    [
        (
            xr.date_range("2299-02-27", periods=4, calendar="360_day"),
            "2299-02-27 to 2299-02-30",
            ["2299-02-27", "2299-02-28", "2299-02-29", "2299-02-30"],
        ),
        (np.arange(4) / 4, "time 0.0 to time 0.75", ["0", "0.2", "0.4", "0.6"]),
        (None, "step 0 to step 3", ["0", "1", "2", "3"]),
    ],
    ids=["360_day", "fractions", "none"],
)
def test_times_are_those_of_the_source(workspace, report, axis, extent, ticks):
    source = counting_on(np.arange(4)).drop_vars("time") if axis is None else counting_on(axis)
    workspace.build(source)
    bands = report(workspace.output).one("div", "bands")
    assert bands.one("div", "across-name").words == extent
    assert list(bands.ticks("across")) == ticks
