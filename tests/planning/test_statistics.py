"""Statistics, against hand-made values and plain NumPy."""

import numpy as np
import pytest
import xarray as xr

from shardmill.planning import survey
from support.errors import refused
from support.sources import counting_source, dates, with_nan
from support.stored import in_time_order, windows


def series(values, dtype="float32") -> xr.Dataset:
    time = dates(6 * np.arange(len(values)))
    return xr.Dataset({"t2m": ("time", np.array(values, dtype))}, {"time": time})


def figures(workspace, data, statistics=True, **sections) -> dict:
    return workspace.dataset(data, statistics=statistics, **sections).statistics["t2m"]


def plain(values, differences, axis=None, weights=1.0) -> dict:
    def mean(x):
        shares = weights * ~np.isnan(x)
        return np.nansum(x * shares, axis, keepdims=True) / shares.sum(axis, keepdims=True)

    result = {"min": np.nanmin(values, axis), "max": np.nanmax(values, axis)}
    result |= {"count": np.sum(~np.isnan(values), axis), "missing": np.isnan(values).sum(axis)}
    for prefix, x in (("", values), ("diff_", differences)):
        result[prefix + "mean"] = mean(x).squeeze(axis)
        result[prefix + "std"] = np.sqrt(mean((x - mean(x)) ** 2)).squeeze(axis)
    return result


def assert_close(found: dict, expected: dict):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert np.shape(found[name]) == np.shape(values), name
        np.testing.assert_allclose(found[name], values, rtol=1e-11, atol=1e-11, err_msg=name)


def test_air_temperature_in_2013(workspace, public_data):
    found = workspace.dataset(
        public_data / "air_temperature.zarr",
        window={"size": 4, "shift": 100},
        splits={"train": {"to": 2013}, "valid": {"from": 2014}},
        statistics=True,
    ).statistics["air"]
    expected = [281.112959, 16.402636, 2.481179]
    assert [found[x] for x in ("mean", "std", "diff_std")] == pytest.approx(expected, abs=1e-6)


def test_each_step_counts_once_however_many_windows_hold_it(workspace):
    assert figures(workspace, series([0, 1, 4, 9, 16])) == pytest.approx(
        {"mean": 6, "std": 34.8**0.5, "min": 0, "max": 16, "count": 5, "missing": 0}
        | {"diff_mean": 4, "diff_std": 5**0.5}
    )


def test_there_are_none_unless_something_asks(workspace):
    assert workspace.dataset(counting_source(4)).statistics == {}


def test_they_stay_in_the_sources_units_with_normalize(workspace):
    dataset = workspace.dataset(series([0, 10, 0, 10, 0]), preprocess="normalize")
    assert dataset.statistics["t2m"]["diff_std"] == pytest.approx(10)
    assert windows(dataset["train"])[0] == pytest.approx(np.array([-4, 6, -4]) / 24**0.5)


def test_a_large_mean_does_not_spoil_the_deviation(workspace):
    noise = np.random.default_rng(0).normal(size=(100, 3000))
    fields = {
        "constant": np.full(noise.shape, 101325.1),
        "quiet": 101325 + 0.01 * noise,
        "quiet32": np.float32(101325 + 0.01 * noise),
        "height": np.float32(50_000 + 30 * noise),
    }
    source = xr.Dataset({name: (("time", "cell"), x) for name, x in fields.items()})
    dataset = workspace.dataset(source, window={"size": 100}, preprocess="normalize")
    example = dataset["train"][0]

    assert dataset.statistics["constant"]["std"] == 0
    assert not example["constant"].any()
    assert dataset.statistics["height"]["std"] == pytest.approx(30, abs=0.1)
    for name in ("quiet", "quiet32", "height"):
        assert dataset.statistics[name]["std"] == pytest.approx(fields[name].astype("f8").std())
        normal = example[name].astype("f8")
        assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=1e-5)


@pytest.mark.parametrize("survey_bytes", [10**8, 400], ids=["one box", "many boxes"])
@pytest.mark.parametrize(
    ("statistics", "axis"),
    [
        ({}, (0, 1, 3)),
        ({"per": [], "weights": "latitude", "lag": "18h"}, None),
        ({"per": ["member"], "lag": 2}, (1, 2, 3)),
        ({"per": ["level", "member"], "weights": "latitude"}, (1, 3)),
        ({"per": "lat"}, (0, 1, 2)),
    ],
)
def test_against_numpy(workspace, monkeypatch, survey_bytes, statistics, axis):
    monkeypatch.setattr(survey, "_SURVEY_BYTES", survey_bytes)
    rng = np.random.default_rng(0)
    steps, lat = np.delete(np.arange(30), [6, 7]), np.array([0.0, 30, 60])
    values = rng.normal(280, 10, (3, len(steps), 2, 3))
    values[rng.random(values.shape) < 0.1] = np.nan
    source = xr.Dataset(
        {"t2m": (("member", "time", "level", "lat"), values)},
        {"time": dates(6 * steps), "member": [0, 1, 2], "level": [500, 850], "lat": lat},
    ).transpose("level", "time", "lat", "member")
    splits = {
        "valid": {"from": "2020-01-05", "to": "2020-01-05"},
        "train": [{"to": "2020-01-04"}, {"from": "2020-01-06"}],
    }
    path = workspace.save(source, chunks={"time": 2, "member": 2})
    found = figures(workspace, path, statistics, source={"series_dims": "member"}, splits=splits)

    stretches = [values[:, (a <= steps) & (steps < b)] for a, b in ((0, 6), (8, 16), (20, 30))]
    lag = {"18h": 3, 2: 2, None: 1}[statistics.get("lag")]
    differences = np.concatenate([x[:, lag:] - x[:, :-lag] for x in stretches], 1)
    weights = np.cos(np.radians(lat)) if "weights" in statistics else 1.0
    assert_close(found, plain(np.concatenate(stretches, 1), differences, axis, weights))


@pytest.mark.parametrize(
    ("window", "lag"),
    [
        ({"size": 2, "stride": "12h"}, 2),
        ({"parts": {"inputs": {"offsets": [-4, 0]}, "targets": {"offsets": [3]}}}, 3),
    ],
)
def test_the_lag_follows_the_window_and_is_stored(workspace, window, lag):
    dataset = workspace.dataset(counting_source(10), window=window, statistics=True)
    assert dataset.statistics["t2m"]["diff_mean"] == lag
    with np.load(next(workspace.root.glob("out*/data/*/static-*"))) as file:
        assert f'"lag": {lag}'.encode() in file["layout"].tobytes()


def test_a_lag_beyond_the_split_gives_no_difference(workspace):
    splits = {"train": {"to": "2020-01-01"}, "valid": {"from": "2020-01-02"}}
    found = figures(workspace, counting_source(20), {"lag": 6}, splits=splits)
    assert found["mean"] == 1.5
    assert np.isnan([found["diff_mean"], found["diff_std"]]).all()


@pytest.mark.parametrize(("statistics", "mean"), [(True, 1.5), ({"split": "late"}, 5.5)])
def test_without_train_the_first_split_counts(workspace, statistics, mean):
    splits = {"early": {"to": "2020-01-01"}, "late": {"from": "2020-01-02"}}
    assert figures(workspace, counting_source(8), statistics, splits=splits)["mean"] == mean


def test_held_out_series_do_not_count_and_shared_variables_count_once(workspace):
    source = counting_source(4, members=3).assign(
        sun=("time", [0.0, 2, 0, 2]), height=("member", [10.0, 30, 1000])
    )
    splits = {"train": {"series": {"member": [1, 2]}}, "test": {"series": {"member": [0]}}}
    found = workspace.dataset(
        source, source={"series_dims": "member"}, splits=splits, statistics=True
    ).statistics
    assert {name: (x["mean"], x["count"]) for name, x in found.items()} == {
        "t2m": (151.5, 8),
        "sun": (1, 4),
        "height": (515, 2),
    }


HELD_OUT = {
    "source": {"series_dims": "member"},
    "splits": {"train": {"series": {"member": [0, 2]}}, "test": {"series": {"member": [1]}}},
    "statistics": {"per": ["member", "level"]},
    "window": {"size": 6},
}


@pytest.mark.parametrize(
    "ops", ["normalize", "normalize(by='range')", "log1p | normalize", "difference(scale=True)"]
)
def test_a_held_out_series_takes_the_pooled_ones(workspace, ops):
    values = np.random.default_rng(0).lognormal(size=(3, 6, 2)) * [1, 50] + [[[0]], [[3]], [[9]]]
    values[1, 2] = np.nan
    source = xr.Dataset({"t2m": (("member", "time", "level"), values)})
    result = workspace.build(source, preprocess=ops, missing={"fill": "mean"}, **HELD_OUT)
    [warning] = (x for x in result.warnings if "pooled" in x)
    assert "`t2m` in `train`" in warning
    assert "1 of 3, the first member" in warning

    dataset = workspace.open()
    assert dataset.statistics["t2m"]["count"].tolist() == [[6, 6], [0, 0], [6, 6]]
    values[1, 2] = values[::2].mean((0, 1))
    x, back = np.log1p(values) if "log1p" in ops else values, values
    if "difference" in ops:
        x = back = np.diff(x, axis=1)
    for series, others in {0: x[0], 1: x[::2].reshape(-1, 2)}.items():
        offset, scale = others.mean(0) * ("normalize" in ops), others.std(0)
        if "range" in ops:
            offset, scale = others.min(0), np.ptp(others, 0)
        split = dataset["test" if series else "train"]
        example = in_time_order(split)[0]
        np.testing.assert_allclose(example["t2m"], (x[series] - offset) / scale, atol=1e-9)
        np.testing.assert_allclose(split.denormalize(example)["t2m"], back[series])


def test_a_constant_stays_one_when_it_is_pooled(workspace):
    values = np.full((3, 6, 1), 0.1)
    values[0, :5] = np.nan
    source = xr.Dataset({"t2m": (("member", "time", "level"), values)})
    [batch] = workspace.dataset(source, **HELD_OUT)["test"].loader(1, ops="normalize")
    np.testing.assert_allclose(batch["t2m"], 0, atol=1e-12)


def test_stations_are_weighted_by_their_latitude(workspace):
    source = counting_source(3, members=2).assign_coords(lat=("member", [0.0, 60]))
    found = figures(workspace, source, {"weights": "latitude"}, source={"series_dims": "member"})
    assert found["mean"] == pytest.approx((1 + 101 / 2) / 1.5)


@pytest.mark.parametrize(
    ("general", "own"),
    [
        ({"weights": "latitude"}, {"per": "member", "weights": "none"}),
        ({"weights": "latitude", "per": ["lat"]}, {"per": []}),
        ({"per": ["member"]}, {"weights": "latitude"}),
    ],
)
def test_a_variable_has_its_own_per_and_weights(workspace, general, own):
    values, lat = np.random.default_rng(0).normal(size=(2, 6, 3)), np.array([0.0, 30, 60])
    field = ("member", "time", "lat"), values
    found = workspace.dataset(
        xr.Dataset({"q": field, "rain": field}, {"lat": lat}),
        source={"series_dims": "member"},
        statistics=general | {"variables": {"q": own}},
    ).statistics
    for name, keys in {"rain": general, "q": general | own}.items():
        axis = {"": None, "member": (1, 2), "lat": (0, 1)}["".join(keys.get("per", ""))]
        weights = np.cos(np.radians(lat)) if keys.get("weights") == "latitude" else 1.0
        assert_close(found[name], plain(values, np.diff(values, axis=1), axis, weights))


def test_a_cf_axis_is_vertical_and_an_empty_level_has_no_mean(workspace):
    source = with_nan(counting_source(3, cells=2), cell=1)
    source.coords["cell"] = ("cell", [5, 10], {"axis": "Z"})
    found = figures(workspace, source)
    np.testing.assert_array_equal(found["mean"], [1, np.nan])
    assert (found["count"].tolist(), found["missing"].tolist()) == ([3, 0], [0, 3])


@pytest.mark.parametrize("per", [[], ["cell", "member"]], ids=["whole", "a value in each group"])
def test_static_variables_are_normalized_and_never_erased(workspace, per):
    source = counting_source(3, cells=2, members=2).assign(
        orography=("cell", [100.0, 300]), height=("member", [5.0, 1])
    )
    dataset = workspace.dataset(
        source, source={"series_dims": "member"}, statistics={"per": per}, preprocess="normalize"
    )
    assert np.mean(dataset.statistics["orography"]["mean"]) == 200
    assert dataset.static.orography.values.tolist() == [-1, 1]
    assert windows(dataset["train"], "height") == [1, -1]


def test_from_takes_another_datasets(workspace):
    workspace.build(series([0, 4, 0, 4]), statistics=True)
    dataset = workspace.dataset(
        series([2, 4, 8]), statistics={"from": str(workspace.output)}, preprocess="normalize"
    )
    assert dataset.statistics == workspace.open().statistics
    assert windows(dataset["train"]) == [[0, 1, 3]]


def test_from_refuses_statistics_that_do_not_apply(workspace):
    source = counting_source(3).expand_dims(level=[500, 850]).copy()
    source.t2m.attrs["units"] = "K"
    borrowed = {"from": str(workspace.output)}
    with refused("statistics.from"):
        workspace.plan(source, statistics=borrowed)
    workspace.build(source)
    with refused("statistics.from", "statistics: true"):
        workspace.plan(source, statistics=borrowed)
    workspace.build(source, statistics=True)
    for other, words in (
        (source.rename(t2m="other"), "`other`"),
        (source.isel(level=[1, 0]), "`level`"),
        (source.assign(t2m=source.t2m.assign_attrs(units="degC")), "units"),
    ):
        with refused("statistics.from", words):
            workspace.plan(other, statistics=borrowed)


@pytest.mark.parametrize(
    ("statistics", "key"),
    [
        ({"split": "valid"}, "split"),
        ({"per": ["level"]}, "per"),
        ({"weights": "latitude"}, "weights"),
        ({"lag": "5h"}, "lag"),
        ({"lag": 0}, "lag"),
        ({"variables": {"t2": {"per": []}}}, "variables: there is no variable 't2'"),
        ({"variables": {"t2m": {"per": ["level"]}}}, "variables.t2m.per"),
        ({"variables": {"t2m": {"weights": "latitude"}}}, "weights"),
        ({"from": "other", "per": []}, "per"),
    ],
)
def test_plan_finds_mistakes(workspace, statistics, key):
    with refused(f"statistics.{key}"):
        workspace.plan(counting_source(4), statistics=statistics)
