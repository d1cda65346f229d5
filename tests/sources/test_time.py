"""Gaps, jitter, duplicates, calendars and axes that are not dates."""

import numpy as np
import pytest
import xarray as xr

from shardmill.basics.calendars import Clock
from support.errors import refused
from support.sources import HOUR, START_SECONDS, counting_on, counting_source, dates
from support.stored import in_time_order, windows

DAY = 24 * HOUR


def calendar_source(start, steps, calendar, freq="D"):
    axis = xr.date_range(start, periods=steps, freq=freq, calendar=calendar, use_cftime=True)
    return counting_on(axis)


def test_a_window_never_crosses_a_gap(workspace):
    source = counting_source(hours=[0, 6, 12, 24, 30, 36])
    assert workspace.windows(source) == [[0, 6, 12], [24, 30, 36]]


def test_a_stride_does_not_step_over_a_gap(workspace):
    source = counting_source(hours=[0, 6, 12, 24, 30, 36])
    assert workspace.windows(source, window={"size": 2, "stride": 2}) == [[0, 12], [24, 36]]


def test_a_gap_does_not_move_the_starts_off_midnight(workspace):
    source = counting_source(hours=[0, 6, 12, 30, 36, 42, 48, 54, 60])
    assert workspace.windows(source, window={"size": 2, "shift": "24h"}) == [[0, 6], [48, 54]]


def test_from_half_a_step_to_one_and_a_half_is_one_step(workspace):
    source = counting_source(hours=[0, 3, 12, 18, 28, 34])
    found = workspace.windows(source, source={"step": "6h"}, window={"size": 2})
    assert found == [[0, 3], [3, 12], [12, 18], [28, 34]]


def test_a_jittered_clock_keeps_its_exact_times(workspace):
    split = workspace.train(counting_source(hours=[0, 6.25, 11.75, 18, 24]), window={"size": 4})
    assert windows(split, "_time") == [START_SECONDS, START_SECONDS + 6.25 * HOUR]


def test_months_are_steps_and_an_absent_month_is_a_gap(workspace):
    months = np.array([0, 1, 2, 3, 5, 6, 7]) + np.datetime64("2021-01")
    source = counting_on(months.astype("datetime64[ns]"))
    assert workspace.windows(source) == [[0, 1, 2], [1, 2, 3], [4, 5, 6]]
    assert workspace.plan(source).step == "1 month"


def test_the_default_step_is_the_lower_median(workspace):
    source = counting_source(hours=[0, 6, 12, 24, 36])
    assert workspace.windows(source, window={"size": 2}) == [[0, 6], [6, 12]]


def test_a_given_step_finds_gaps_that_are_the_majority(workspace):
    source = counting_source(hours=[0, 12, 24, 30, 42])
    assert workspace.windows(source, source={"step": "6h"}, window={"size": 2}) == [[24, 30]]


@pytest.mark.parametrize(
    "hours",
    [[0, 6, 12, 18, 24, 24, 30], [0, 6, 12, 18, 30, 24, 36, 42], [0, 6, 12, 18, 24, 25, 30, 36]],
    ids=["repeated", "backwards", "too close"],
)
def test_a_disordered_axis_is_an_error_that_names_the_place(workspace, hours):
    with refused("2020-01-02"):
        workspace.plan(counting_source(hours=hours))


@pytest.mark.parametrize(("keep", "expected"), [("first", [0, 1, 3, 4]), ("last", [0, 2, 3, 4])])
def test_duplicates_chooses_among_repeated_times(workspace, keep, expected):
    source = counting_on(dates([0, 6, 6, 12, 18]))
    assert workspace.windows(source, source={"duplicates": keep}, window={"size": 4}) == [expected]


@pytest.mark.parametrize("resumes", [18, 24])
def test_a_row_without_a_time_is_left_out_and_breaks_the_series(workspace, resumes):
    source = counting_on(dates([0, 6, 12, np.nan, resumes, resumes + 6, resumes + 12]))
    assert workspace.windows(source) == [[0, 1, 2], [4, 5, 6]]


@pytest.mark.parametrize(
    ("calendar", "february"),
    [
        ("standard", 29),
        ("proleptic_gregorian", 29),
        ("julian", 29),
        ("noleap", 28),
        ("all_leap", 29),
        ("360_day", 30),
    ],
)
def test_february_has_the_days_of_its_calendar(workspace, calendar, february):
    source = calendar_source("2020-01-20", 60, calendar)
    splits = {"train": {"from": "2020-02", "to": "2020-02"}}
    plan = workspace.plan(source, window={"size": "1D"}, splits=splits)
    assert plan.splits["train"].examples == february


@pytest.mark.parametrize(("calendar", "year"), [("noleap", 365), ("360_day", 360), ("julian", 365)])
def test_time_counts_seconds_in_the_sources_calendar(workspace, calendar, year):
    split = workspace.train(calendar_source("1971-01-01", 4, calendar))
    assert windows(split, "_time") == [year * DAY, (year + 1) * DAY]


def test_the_thirtieth_of_february_can_start_a_window(workspace):
    source = calendar_source("2001-02-28", 6, "360_day")
    assert workspace.windows(source, window={"size": 2, "at": ["2001-02-30"]}) == [[2, 3]]


def test_the_days_that_1582_skipped_are_no_gap(workspace):
    source = calendar_source("1582-10-03", 4, "standard")
    assert workspace.windows(source, window={"size": 4}) == [[0, 1, 2, 3]]


@pytest.mark.parametrize("year", ["0850", "2500"])
def test_dates_far_from_the_present_work(workspace, year):
    source = calendar_source(f"{year}-12-29", 6, "proleptic_gregorian")
    split = workspace.train(source, splits={"train": {"to": int(year)}})
    assert windows(split) == [[0, 1, 2]]
    assert split[0]["_time"] == np.datetime64(f"{year}-12-29", "s").astype("int64")


def test_a_whole_number_axis_has_gaps_and_gives_its_values_as_time(workspace):
    split = workspace.train(counting_on([10, 20, 30, 50, 60, 70]))
    assert windows(split) == [[0, 1, 2], [3, 4, 5]]
    assert windows(split, "_time") == [10, 50]


def test_a_fractional_axis_gives_positions_as_time(workspace):
    split = workspace.train(counting_on([0.5, 0.6, 0.7, 0.8]))
    assert windows(split, "_time") == [0, 1]


def test_without_a_coordinate_positions_are_the_time(workspace):
    split = workspace.train(counting_source(6).drop_vars("time"), splits={"train": {"from": 2}})
    assert windows(split, "_time") == [2, 3]


def test_a_duration_on_an_axis_without_dates_is_an_error(workspace):
    with refused("window.size", "12h"):
        workspace.plan(counting_on([0, 1, 2, 3]), window={"size": "12h"})


def test_the_only_dimension_with_dates_is_the_sample_dimension(workspace):
    source = counting_source(4, cells=2).rename(time="valid")
    assert in_time_order(workspace.train(source))[1]["t2m"].tolist() == [[1, 1], [2, 2], [3, 3]]


def test_any_dimension_can_be_named_as_the_sample_dimension(workspace):
    source = counting_on([1, 2, 3], dim="frame")
    assert workspace.windows(source, source={"sample_dim": "frame"}) == [[0, 1, 2]]


@pytest.mark.parametrize(
    "source",
    [
        counting_on([1, 2, 3], dim="frame"),
        counting_on(dates([0, 6, 12]), dim="valid").expand_dims(issued=dates([0, 24, 48])),
    ],
    ids=["no dates", "two with dates"],
)
def test_an_unclear_sample_dimension_is_an_error(workspace, source):
    with refused("sample_dim"):
        workspace.plan(source)


@pytest.mark.parametrize("label", [20200102, "20200102", 2020010200])
def test_digits_past_the_last_position_are_a_date(workspace, label):
    assert workspace.windows(counting_source(8), window={"size": 2, "at": [label]}) == [[4, 5]]


@pytest.mark.parametrize(
    ("calendar", "days"),
    [
        ("standard", [365, 730, 1096]),
        ("noleap", [365, 730, 1095]),
        ("all_leap", [366, 732, 1098]),
        ("360_day", [360, 720, 1080]),
    ],
)
def test_years_start_where_the_calendar_has_them(calendar, days):
    starts = Clock(calendar, "microseconds").year_starts(400 * DAY * 10**6, days[1] * DAY * 10**6)
    assert starts.tolist() == [day * DAY * 10**6 for day in days]


def test_durations_work_on_a_jittered_clock(workspace):
    source = counting_on(dates([0, 6.02, 12.05, 17.98, 24.01, 30.03, 36]))  # the median is 6.02h
    found = workspace.windows(source, window={"size": 2, "stride": "12h", "shift": "18h"})
    assert found == [[0, 2], [3, 5]]
    with refused("window.stride", "5h"):
        workspace.plan(source, window={"size": 2, "stride": "5h"})
