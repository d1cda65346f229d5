"""Statistics of joined variables, and ops on their keys."""

import pickle

import numpy as np
import pytest
import xarray as xr

import shardmill
from support.errors import refused
from support.layouts import (
    assert_same_examples,
    by_id,
    field,
    hour_of,
    in_both,
    saved,
    sites,
    train_of,
)
from support.sources import dates, with_nan

BY_BASIN, BY_SITE = {"series_dims": ["basin"]}, {"series_dims": ["site"]}
FLOW = field("q", 8, basin=["a", "b", "c"])
RAIN = field("rain", range(-4, 12), basin=["c", "x", "a", "b"], level=[1, 2])
AREAS = xr.Dataset({"area": ("basin", [30.0, 99, 10, 20])}, {"basin": ["c", "x", "a", "b"]})
SHARED = RAIN.rain.sel(basin=FLOW.basin, time=FLOW.time)


def assert_figures(found, values, dims, weights=None):
    weighted = values if weights is None else values.weighted(weights)
    expected = {"mean": weighted.mean(dims), "std": weighted.std(dims), "max": values.max(dims)}
    for name, each in (expected | {"count": values.count(dims)}).items():
        np.testing.assert_allclose(found[name], each, 1e-5, err_msg=name)


def test_joined_statistics_cover_the_series_and_the_period_of_the_split(space):
    splits = {"train": {"to": "2020-01-01T04", "series": {"basin": ["a", "c"]}}}
    join = {"rain": {"path": RAIN}, "areas": {"path": AREAS}}
    found = in_both(space, FLOW, source=BY_BASIN, join=join, splits=splits, statistics=True)[
        0
    ].statistics
    own = SHARED.sel(basin=["a", "c"])[:5]
    assert_figures(found["rain"], own, ["time", "basin"])
    np.testing.assert_allclose(
        found["rain"]["diff_std"], own.diff("time").std(["time", "basin"]), 1e-5
    )
    assert found["area"]["mean"] == 20


def test_a_series_that_is_unmatched_adds_nothing_to_static_statistics(space):
    join = {"areas": {"path": AREAS.astype(int).drop_sel(basin="b")}}
    found = in_both(space, FLOW, source=BY_BASIN, join=join, statistics=True)[0].statistics
    assert (found["area"]["mean"], found["area"]["count"]) == (20, 2)


def test_nor_does_a_patch_that_is_unmatched(space):
    heights = field("height", None, lat=range(8)).astype("int32") + 1000
    join = {"dem": {"path": heights, "around": {"lat": 2}}}
    sections = {"patches": {"size": {"lat": 2}}, "join": join, "statistics": True}
    found = in_both(space, field("x", lat=[3, 4, 50, 60]), **sections)[0].statistics
    assert_figures(found["height"], heights.height[3:5], None)


def test_statistics_by_series_follow_the_main_source_and_may_be_borrowed(space):
    sections = {"source": BY_BASIN, "preprocess": "normalize"}
    join = {"rain": {"path": with_nan(RAIN, "rain", time=5, basin=0)}}
    join["rain"]["path"].rain.attrs["units"] = "mm"
    statistics = {"per": ["basin"], "variables": {"q": {"per": []}}}
    dataset = in_both(
        space, FLOW, 1e-6, join=join, statistics=statistics, missing={"fill": "mean"}, **sections
    )[1]
    rain = with_nan(SHARED.to_dataset(), "rain", time=1, basin=2).rain
    assert_figures(dataset.statistics["rain"], rain, ["time", "level"])
    assert_figures(dataset.statistics["q"], FLOW.q, ["time", "basin"])
    normal = ((rain - rain.mean(["time", "level"])) / rain.std(["time", "level"])).fillna(0)
    for example in dataset["train"]:
        expected = normal[hour_of(example) :, example["_series"]][:2]
        np.testing.assert_allclose(example["rain"], expected, atol=1e-5)
    origin = {"from": dataset["train"].files[0].partition("/data/")[0]}
    borrowed = train_of(
        space, FLOW, rtol=1e-6, join=join, statistics=origin, missing={"fill": "mean"}, **sections
    )
    assert_same_examples(borrowed, dataset["train"])
    with refused("statistics.from", "`rain`", "units"):
        metres = {"rain": {"path": RAIN.assign(rain=RAIN.rain.assign_attrs(units="m"))}}
        shardmill.plan(saved(space, FLOW, join=metres, statistics=origin, **sections))


def test_statistics_of_grids_are_weighted_by_their_own_latitudes(space):
    source, grid = field("x", lat=[0, 10], lon=[0, 1]), field("t", lat=[0, 40, 80], lon=[0, 1])
    grid["height"] = grid.t.isel(time=0, drop=True)
    join = {
        "low": {"path": grid},
        "same": {"path": grid.rename(t="u")[["u"]], "interpolate": "linear"},
        "flat": {"path": field("co2")},
    }
    found = in_both(space, source, join=join, statistics={"weights": "latitude"})[0].statistics
    between = grid.t.interp_like(source)
    for name, values in {"x": source.x, "t": grid.t, "height": grid.height, "u": between}.items():
        assert_figures(found[name], values, None, np.cos(np.radians(values.lat)))
    found = in_both(space, source, join=join, statistics={"per": ["low_lat"]})[0].statistics
    assert_figures(found["t"], grid.t, ["time", "lon"])
    assert_figures(found["height"], grid.height, ["lon"])


def test_statistics_of_boxes_count_the_rows_and_columns_that_they_touch(space):
    grid = field("ir", lat=range(10), lon=range(10))
    join = {"sat": {"path": grid, "around": {"lat": 3, "lon": 1}}}
    config = saved(space, sites([2, 3], [1, 7]), source=BY_SITE, join=join, statistics=True)
    found = shardmill.open_dataset(shardmill.build(config).path).statistics
    assert_figures(found["ir"], grid.ir[:, 1:5, [1, 7]], None)
    with refused("statistics.per", "sat_lat"):
        shardmill.plan(config | {"statistics": {"per": ["sat_lat"]}})


def test_a_river_flow_job(space):
    join = {"forcing": {"path": RAIN}, "attributes": {"path": AREAS}}
    parts = {
        "inputs": {
            "offsets": {"from": -2, "to": 0},
            "variables": ["rain", "area"],
            "warm_up": True,
        },
        "targets": {"offsets": [0], "variables": ["q"]},
    }
    sections = {
        "source": BY_BASIN,
        "join": join,
        "window": {"parts": parts},
        "splits": {
            "train": {"from": 2020, "series": {"basin": ["a", "b"]}},
            "test": {"series": {"basin": ["c"]}},
        },
        "statistics": {"variables": {"q": {"per": ["basin"]}, "rain": {"per": []}}},
        "preprocess": "log1p(key=['q', 'rain']) | normalize"
        " | stack_channels('inputs/*', fold='level')",
    }
    flow, rain = np.log1p(FLOW.q.values), np.log1p(RAIN.rain.sel(basin=FLOW.basin).values)
    for dataset in in_both(space, FLOW, 1e-6, **sections):
        assert (len(dataset["train"]), len(dataset["test"])) == (16, 8)
        for split, example in ((x, y) for x in dataset.values() for y in x):
            basin, hour = example["_series"], hour_of(example)
            like, seen = flow[:, :2] if basin == 2 else flow[:, basin], rain[4:12, :2]
            np.testing.assert_allclose(
                example["targets/q"], (flow[hour, basin] - like.mean()) / like.std(), atol=1e-5
            )
            own = rain[hour + 2 : hour + 5, basin]
            expected = np.c_[(own - seen.mean()) / seen.std(), [2 * basin - 1] * 3]
            np.testing.assert_allclose(example["inputs/channels"], expected, atol=1e-5)
            back = split.denormalize(example)["inputs/channels"]
            np.testing.assert_allclose(back, np.c_[np.expm1(own), [10 * basin + 10] * 3], atol=1e-3)


def test_scaled_differences_of_a_faster_source(space):
    fast = field("ir", np.arange(-4, 30) / 4, cell=range(2))
    parts = {
        "inputs": {"offsets": {"from": "-30min", "to": "0h"}, "variables": ["ir"]},
        "targets": {"offsets": {"from": "15min", "to": "30min"}, "variables": ["ir"]},
    }
    sections = {"join": {"sat": {"path": fast}}, "window": {"parts": parts}}
    dataset = in_both(
        space, field("q", 7), 1e-6, preprocess="normalize | difference(scale=True)", **sections
    )[1]
    for example in dataset["train"]:
        steps = fast.ir.values[4 * hour_of(example) + 4 :][:3]
        expected = np.diff(steps, axis=0) / dataset.statistics["ir"]["diff_std"]
        np.testing.assert_allclose(example["targets/ir"], expected, atol=1e-5)


@shardmill.register_op
def rain_and_flow():
    return lambda example: {**example, "both": example["rain"][:, 0] + example["q"]}


@pytest.mark.parametrize(
    "ops",
    [
        "cast('float16') | choice(1, key=['q', 'rain']) | drop('area')",
        "rain_and_flow | copy('area', 'size') | keep('both', 'size')",
        "lookup('{file}', key='soil') | onehot(3, key='soil') | coarsen(level=2)",
    ],
)
def test_ops_give_in_both_layouts_what_they_give_on_one_source(space, ops):
    (file := space.root / "soils.txt").write_text("sand\nclay\n")
    areas = AREAS.assign(soil=("basin", ["clay", "sand", "peat", "sand"]))
    join = {"rain": {"path": RAIN}, "areas": {"path": areas, "variables": ["area", "soil"]}}
    sections = {"source": BY_BASIN, "preprocess": ops.format(file=file), "window": {"size": 2}}
    merged = space.train(xr.merge([FLOW, RAIN, areas], join="left"), **sections)
    train = train_of(space, FLOW, join=join, **sections)
    file.unlink()
    assert_same_examples(pickle.loads(pickle.dumps(train)), merged)


def test_ops_on_boxes_and_padded_patches(space):
    fine, coarse = (
        field("x", lat=range(6), lon=range(4)),
        field("t", lat=range(-4, 12, 2), lon=range(-2, 7, 2)),
    )
    coarse["height"] = coarse.t.isel(time=0, drop=True)
    sections = {
        "patches": {"size": {"lat": 4, "lon": 2}, "edge": "pad"},
        "join": {
            "low": {"path": coarse, "around": {"lat": 4, "lon": 2}},
            "same": {"path": coarse.rename(t="u")[["u"]], "interpolate": "linear"},
        },
        "statistics": {"variables": {"u": {"per": ["lat"]}}},
    }
    plain = in_both(space, fine, **sections)[1]
    ops = (
        "normalize | coarsen(low_lat=2) | stack_channels(['t', 'height'], outkey='coarse') | solar"
    )
    for dataset in in_both(space, fine, 1e-5, preprocess=ops, **sections):
        for example, before in zip(by_id(dataset["train"]), by_id(plain["train"]), strict=True):
            back, inside = dataset["train"].denormalize(example), example["_inside"]
            for channel, key in enumerate(["t", "height"]):
                halved = (before[key][..., ::2, :] + before[key][..., 1::2, :]) / 2
                np.testing.assert_allclose(back["coarse"][..., channel] - halved, 0, atol=1e-4)
            np.testing.assert_allclose(back["u"] * inside, before["u"], atol=1e-4)
            assert not example["u"][:, ~inside].any()
            assert example["cos_zenith"].shape == (2, 4, 2)


@pytest.fixture(scope="module")
def solar_power(space):
    """The sources and sections of a job with five sources."""
    square = {"lat": np.arange(45.0, 55), "lon": np.arange(-5.0, 5)}
    places = sites([48.2, 51.7], [1.3, -2.4]).reset_coords()[["lat", "lon"]]
    for grid_units, name in (("degrees_north", "lat"), ("degrees_east", "lon")):
        square[name] = xr.Variable(name, square[name], {"units": grid_units})
    data = {
        "source": field("power", np.arange(28) / 2, site=[0, 1]),
        "sat": field("ir", np.arange(170) / 12, **square).assign_coords(square),
        "era5": field("t2m", 15, **square).assign_coords(square),
        "nwp": field(
            "ssrd", [-6, 0, 6], step=np.arange(13) * np.timedelta64(1, "h"), **square
        ).assign_coords(square),
        "sites": places.assign(capacity=("site", [4.0, 6.0])),
    }
    forecast = {"issued": "time", "lead": "step", "delay": "3h", "max_age": "24h"}
    keys = {
        "sat": {"variables": ["ir"], "around": {"lat": 4, "lon": 4}},
        "era5": {"align": "previous", "interpolate": "linear"},
        "nwp": {"forecast": forecast, "align": "previous", "around": {"lat": 2, "lon": 2}},
        "sites": BY_SITE,
    }
    parts = {
        "sky": {"offsets": {"from": "-1h", "to": "0h"}, "variables": ["ir"]},
        "weather": {"offsets": {"from": "0h", "to": "2h"}, "variables": ["ssrd"]},
        "history": {
            "offsets": {"from": "-2h", "to": "0h"},
            "variables": ["power", "t2m"],
            "warm_up": True,
        },
        "targets": {"offsets": {"from": "30min", "to": "2h"}, "variables": ["power"]},
    }
    join = {name: {"path": space.save(data[name])} | own for name, own in keys.items()}
    return data, {"source": BY_SITE, "join": join, "window": {"parts": parts}, "statistics": True}


OPS = (
    "solar | time_features(local=True) | normalize(key=['ir', 'ssrd', 'power', 't2m', 'capacity'])"
)


@pytest.fixture(scope="module")
def plain(space, solar_power):
    return [x["train"] for x in in_both(space, solar_power[0]["source"], **solar_power[1])]


@pytest.fixture(scope="module")
def after_ops(space, solar_power):
    data, sections = solar_power
    return [x["train"] for x in in_both(space, data["source"], 1e-5, preprocess=OPS, **sections)]


def test_a_solar_power_job(solar_power, plain):
    data = solar_power[0]
    assert len(plain[0]) == 2 * 20
    for example in plain[0]:
        site, now = (
            example["_series"],
            (example["_time"] - dates(0).astype("M8[s]").astype(int)) / 3600,
        )
        place = {name: data["sites"][name].values[site] for name in ("lat", "lon")}
        boxes = {
            n: {k: np.arange(n) + np.floor(x) + 1 - n // 2 for k, x in place.items()}
            for n in (2, 4)
        }
        sky = data["sat"].ir.sel(boxes[4])[round(12 * now) - 12 :][:13]
        np.testing.assert_array_equal(example["sky/ir"], sky)
        run = (now - 3) // 6 * 6
        weather = data["nwp"].ssrd.sel(boxes[2]).sel(time=dates(run))[int(now - run) :][:3]
        np.testing.assert_array_equal(example["weather/ssrd"], weather)
        hours = np.floor(now + np.arange(-4, 1) / 2).astype(int)
        np.testing.assert_allclose(
            example["history/t2m"], data["era5"].t2m.interp(place)[hours], 1e-6
        )
        assert example["capacity"] == [4, 6][site]


def test_the_sun_is_at_each_parts_own_times_and_at_the_site(space, solar_power, after_ops):
    source = solar_power[0]["sites"].merge(field("ir", np.arange(170) / 12, site=[0, 1]))
    parts = {"sky": {"offsets": {"from": -12, "to": 0}}}
    alone = space.train(
        source,
        source=BY_SITE,
        window={"parts": parts},
        preprocess="solar | time_features(local=True)",
    )
    alone = {(x["_series"], x["_time"]): x for x in alone}
    for example in after_ops[1]:
        expected = alone[example["_series"], example["_time"]]
        for key in ("sky/toa_solar", "sky/time_of_day_sin"):
            np.testing.assert_allclose(example[key], expected[key], 1e-5, 1e-5, strict=True)


def unbatched(batches):
    return [
        {k: np.asarray(x)[n] for k, x in batch.items()}
        for batch in batches
        for n in range(len(batch["_id"]))
    ]


def test_every_way_to_read_gives_the_same(plain, after_ops):
    for before, after in zip(plain, after_ops, strict=True):
        expected = list(after_ops[0])
        assert_same_examples(unbatched(before.loader(8, ops=OPS)), expected, 1e-5)
        assert_same_examples(unbatched(after.loader(8, threads=2)), expected, 1e-5)
        assert_same_examples(unbatched(after.to_tf(8)), expected, 1e-5)
        chosen = after.with_keys(["sky/toa_solar", "ssrd", "capacity"])
        assert_same_examples(
            chosen, [{key: x[key] for key in chosen.schema} for x in expected], 1e-5
        )
        clipped = unbatched(chosen.loader(8, ops="clip(0, 1, key='ssrd')"))
        assert min(example["weather/ssrd"].min() for example in clipped) == 0
        for key in ("sky/ir", "weather/ssrd", "history/t2m", "capacity"):
            np.testing.assert_allclose(after.denormalize(after[0])[key], before[0][key], atol=0.01)


def test_torch_workers_run_the_ops_that_frames_defer(after_ops):
    torch = pytest.importorskip("torch")
    batches = torch.utils.data.DataLoader(after_ops[1].to_torch(8), batch_size=None, num_workers=2)
    assert_same_examples(unbatched(batches), after_ops[0], 1e-5)
    assert_same_examples(unbatched(after_ops[1].to_torch(8, device="cpu")), after_ops[0], 1e-5)


def test_another_window_after_deferred_ops(space, solar_power, after_ops):
    data, sections = solar_power
    parts = {
        "inputs": {"offsets": ["-1h", "0h"], "variables": ["power", "ir", "t2m", "capacity"]},
        "targets": {"offsets": ["1h"], "variables": ["ssrd"]},
    }
    other = after_ops[1].with_window(parts=parts)
    origin = {"from": after_ops[0].files[0].partition("/data/")[0]}
    sections = sections | {"window": {"parts": parts}, "statistics": origin}
    built = space.train(data["source"], preprocess=OPS, **sections)
    assert_same_examples(other, built, 1e-5)
    assert_same_examples([other.denormalize(other[0])], [built.denormalize(built[0])], 1e-3)
