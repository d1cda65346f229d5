"""`source.resample`, against plain loops."""

import numpy as np
import pytest
import xarray as xr

import shardmill
from support.errors import refused, warnings_with
from support.layouts import LAYOUTS, by_id, field, hour_of, saved, train_of
from support.sources import counting_on, counting_source, dates
from support.stored import starts
from support.updates import append, array, assert_as_fresh, rebuilt

ONE = {"size": 1}
SUM = {"step": "6h", "sum": ["t2m"]}
REDUCTIONS = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min}


def sums(space, source, resample=SUM, **keys):
    return starts(space.train(source, source={"resample": resample} | keys, window=ONE))


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 6, 7])
def test_random_sources_against_a_loop(space, seed):
    rng, label = np.random.default_rng(seed), ["end", "start"][seed % 2]
    step, count = int(rng.integers(1, 4)), int(rng.integers(1, 6))
    period, phase = step * count, [0, 0, 0.5][seed % 3]
    hours = (np.arange(70) + rng.integers(-80, 80)) * step + phase
    hours = np.delete(hours, rng.integers(0, 70, 3))
    x = field("x", hours, cell=range(3), station=["a", "b"]).x
    x = x.astype("int16") if seed % 4 == 3 else x.where(x % 50 > 0)
    x = x.transpose(*rng.permutation(x.dims))
    source = xr.Dataset(dict.fromkeys([*REDUCTIONS, *["plain"] * (not phase)], x))
    source["height"] = ("station", [5.0, 6.0])
    if seed < 6:
        path = space.save(source, chunks={"time": int(rng.choice([1, 7, 70])), "station": 1})
    else:
        for n in range(4):
            space.save(source.isel(time=slice(17 * n, 17 * n + 17)), f"{seed}/{n}.nc")
        path = space.root / f"{seed}/*.nc"
    resample = {"step": f"{period}h", "label": label} | {how: [how] for how in REDUCTIONS}
    train = train_of(
        space,
        path,
        source={"resample": resample, "series_dims": ["station"]},
        execution={"block_size": "1kB" if seed % 3 else "1MB"},
    )
    values, periods = (
        dict(zip(hours, x.transpose("time", "station", "cell").values, strict=True)),
        {},
    )
    for end in range(-400, 600):
        is_end = label == "end"
        own = [h for h in hours if (end - period < h <= end if is_end else end <= h < end + period)]
        if len(own) == count and dates(end).astype("datetime64[h]").astype(int) % period == 0:
            periods[end] = np.array([values[hour] for hour in own])
    expected = [(n, end) for n in range(2) for end in periods if end + period in periods]
    assert [(example["_series"], hour_of(example)) for example in by_id(train)] == expected
    for (n, end), example in zip(expected, by_id(train), strict=True):
        assert example["height"] == 5 + n
        for how, function in REDUCTIONS.items():
            wanted = [function(periods[at][:, n], axis=0) for at in (end, end + period)]
            np.testing.assert_allclose(example[how], wanted, 1e-6)
        if not phase:
            np.testing.assert_array_equal(
                example["plain"], [values[end][n], values[end + period][n]]
            )


def test_chunks_that_are_longer_than_a_block(space):
    source = field("t2m", 300, lat=range(4), lon=range(4))
    path, small = space.save(source, chunks={"lat": 2, "lon": 2}), {"block_size": "2kB"}
    train = train_of(space, path, source={"resample": SUM}, window=ONE, execution=small)
    expected = source.t2m.values[1:295].reshape(49, 1, 6, 4, 4).sum(axis=2)
    np.testing.assert_array_equal([example["t2m"] for example in by_id(train)], expected)


def test_whole_numbers_do_not_overflow(space):
    source = counting_source(hours=range(1, 7))
    source = source.assign(
        t2m=(source.t2m * 0 + 200).astype("uint8"),
        wet=source.t2m > 2,
        big=(source.t2m * 0).astype("uint64") + (2**60 + 1),
    )
    resample = {"step": "6h", "sum": ["t2m", "wet", "big"]}
    example = space.train(source, source={"resample": resample}, window=ONE)[0]
    assert [example[x].item() for x in ("t2m", "wet", "big")] == [1200, 4, 6 * (2**60 + 1)]


@pytest.mark.parametrize(
    ("calendar", "step", "label", "lengths"),
    [
        ("standard", "1MS", "start", [31, 29, 31, 30]),
        ("noleap", "1MS", "end", [31, 28, 31, 30]),
        ("360_day", "3MS", "start", [90, 90, 90, 90]),
        ("standard", "1YS", "start", [366, 365]),
    ],
)
def test_months_and_years_have_their_own_lengths(space, calendar, step, label, lengths):
    days = xr.date_range("2019-12-20", periods=800, calendar=calendar)
    source = counting_on(days) * 0 + 1
    resample = {"step": step.replace("MS", "mo").replace("YS", "y"), "sum": ["t2m"], "label": label}
    train = train_of(space, source, source={"resample": resample}, window={"size": len(lengths)})
    assert by_id(train)[0]["t2m"].tolist() == lengths
    times = train.to_xarray(by_id(train)[0])["time"].dt.strftime("%Y-%m-%d").values
    assert times[0] == {"start": "2020-01-01", "end": "2020-02-01"}[label]


@pytest.mark.parametrize("day", [0, 14])
def test_a_monthly_source_gives_years(space, day):
    months = xr.date_range("2018-11-01", periods=40, freq="MS") + np.timedelta64(day, "D")
    source = counting_on(months.delete(20))
    assert sums(space, source, {"step": "1y", "min": ["t2m"], "label": "start"}) == [2, 25]
    assert sums(
        space, source[{"time": slice(9)}], {"step": "3mo", "min": ["t2m"], "label": "start"}
    ) == [2, 5]


def test_axes_of_numbers(space):
    assert sums(space, counting_on(np.arange(3, 12)), {"step": 4, "sum": ["t2m"]}) == [
        2 + 3 + 4 + 5
    ]
    tenths = counting_on(np.arange(10, dtype="float32") / 10)
    assert sums(space, tenths, {"step": 0.3, "sum": ["t2m"]}) == [6, 15, 24]
    assert sums(space, tenths, {"step": 0.3, "sum": ["t2m"], "label": "start"}) == [3, 12, 21]


def test_it_follows_prepare_and_select(space):
    keys = {"prepare": "support.recipes:add_double", "select": {"time": {"from": "2020-01-01T02"}}}
    resample = {"step": "6h", "sum": ["double"]}
    train = train_of(space, counting_source(hours=range(20)), source=keys | {"resample": resample})
    assert [(x["double"].tolist(), x["t2m"].tolist()) for x in train] == [([114, 186], [12, 18])]


def test_each_trajectory_is_resampled_and_a_short_one_gives_nothing(space):
    hours = range(13), range(3), [6], range(5, 20)
    paths = [space.save(counting_source(hours=x), f"runs/{n}.nc") for n, x in enumerate(hours)]
    train = train_of(space, paths, source={"resample": SUM, "trajectories": True}, window=ONE)
    assert starts(train) == [21, 57, 57, 93]


def test_a_period_belongs_to_a_split_with_all_its_files(space):
    first, second = (space.save(counting_source(hours=range(n, n + 15))) for n in (0, 15))
    splits = {"train": {"path": first}, "test": {"path": second}}
    dataset = space.dataset([first, second], source={"resample": SUM}, window=ONE, splits=splits)
    assert (starts(dataset["train"]), starts(dataset["test"])) == ([21, 57], [129])


def test_a_joined_source_is_resampled_on_its_own(space):
    join = {"rain": {"path": counting_source(hours=range(20)), "resample": SUM}}
    train = train_of(space, field("q", [0, 6, 12, 18, 24]), join=join, statistics=True)
    assert [example["t2m"].tolist() for example in by_id(train)] == [[21, 57], [57, 93]]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("is_joined", [False, True])
def test_a_rebuild_finds_new_steps_and_corrections(workspace, layout, is_joined):
    path = workspace.save(counting_source(hours=range(40)), chunks={"time": 4})
    sections = {"source": {"resample": SUM}, "output": {"layout": layout}}
    if is_joined:
        sections = {"join": {"rain": {"path": path, "resample": SUM}}, "output": {"layout": layout}}
    config = saved(workspace, field("q", range(0, 72, 6)) if is_joined else path, **sections)
    shardmill.build(config)
    append(path, counting_source(hours=range(40, 50)))
    rebuilt(config)
    assert len(workspace.open()["train"]) == 7
    assert shardmill.verify(workspace.output, source=7) == []
    array(path)[8] = 1000
    assert shardmill.verify(workspace.output, source=7)
    shardmill.build(config)
    assert starts(workspace.open()["train"])[:3] == [21, 57 + 992, 93]
    assert_as_fresh(config)


def test_a_sum_that_is_only_sampled_gets_a_warning(space):
    source = counting_source(hours=range(20))
    source.t2m.attrs["cell_methods"] = "time: sum"
    assert warnings_with(
        space.plan(source, source={"resample": {"step": "6h"}}), "`t2m`", "resample"
    )
    assert not warnings_with(space.plan(source, source={"resample": SUM}), "`t2m`")


@pytest.mark.parametrize(
    ("hours", "resample", "words"),
    [
        (range(0, 40, 4), SUM, ["source.resample.step: ", "whole number of steps", "4h"]),
        (range(0, 40, 12), SUM, ["source.resample.step: ", "12h"]),
        (range(5), SUM, ["source.resample.step: ", "no whole period"]),
        (range(0, 4000, 168), {"step": "1mo"}, ["source.resample.step: ", "whole number"]),
        (range(20), {"step": "6h", "sum": ["t2"]}, ["source.resample.sum: ", "t2m"]),
        (range(20), SUM | {"max": ["t2m"]}, ["source.resample", "name it once"]),
        (np.arange(20) + 0.5, {"step": "6h"}, ["source.resample: ", "`t2m`", "05:30"]),
        (range(20), {"step": 6}, ["source.resample.step: "]),
    ],
)
def test_mistakes_are_refused(space, hours, resample, words):
    with refused(*words):
        space.plan(counting_source(hours=hours), source={"resample": resample}, window=ONE)
