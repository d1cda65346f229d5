"""`interpolate`: a joined grid's values at the sites or cells of the main source."""

import numpy as np
import pytest
import xarray as xr

import shardmill
from support.errors import refused, warnings_with
from support.layouts import by_id, field, hour_of, in_both, saved, sites, train_of
from support.sources import with_nan

BY_SITE = {"series_dims": ["site"]}
SQUARE = {"lat": [9.0, 7, 4, 3, 0], "lon": np.arange(20.0, 27)}
METHODS = pytest.mark.parametrize("how", ["linear", "nearest"])


def at_places(grid, source, how):
    return grid.interp(lat=source.lat.variable, lon=source.lon.variable, method=how)


def assert_at_sites(split, expected, inside=None):
    inside = range(expected.sizes["site"]) if inside is None else inside
    assert [x["_series"] for x in by_id(split)] == sorted([*inside] * 2)
    for example in split:
        at = {"site": example["_series"], "time": hour_of(example) + np.arange(2)}
        for name, values in expected.isel(at, missing_dims="ignore").data_vars.items():
            values = values.transpose("time", ..., missing_dims="ignore").values
            np.testing.assert_allclose(example[name], values, 1e-6, err_msg=name)
            assert example[name].shape == values.shape


def to_sites(space, source, grid, how, **keys):
    join = {"era5": {"path": grid, "interpolate": how} | keys}
    return train_of(space, source, source=BY_SITE, join=join)


@METHODS
def test_to_sites_as_xarray_does(space, how):
    grid = field("t", level=[850, 500], **SQUARE).transpose("lon", "time", "lat", "level")
    grid["height"] = grid.t.isel(time=0, level=0, drop=True).astype("int16")
    grid["cloud"] = grid.t.isel(level=1, drop=True).astype("uint8")
    grid["co2"] = grid.t.max(["lat", "lon", "level"])
    source = sites([8.2, 0, 3.3, 9, 5.1], [20.3, 26, 24.9, 22.2, 20])
    train = to_sites(space, source, space.save(grid, chunks={"lat": 2, "lon": 3, "time": 2}), how)
    assert_at_sites(train, at_places(grid, source, how))
    assert train.schema["t"].dims == ("time", "level")
    assert train.schema["cloud"].dtype == {"linear": "float32", "nearest": "uint8"}[how]


@METHODS
def test_a_site_outside_the_grid_is_unmatched(space, how):
    grid, source = (
        field("t", **SQUARE).astype("int32"),
        sites([5.1, 30, np.nan, 1], [21.2, 22, 22, 25.7]),
    )
    train = to_sites(space, source, grid, how)
    assert_at_sites(train, at_places(grid, source, how), inside=[0, 3])
    assert train.left_out["unmatched"] == 4
    assert train.schema["t"].dtype == {"linear": "float64", "nearest": "int32"}[how]


@METHODS
def test_longitude_wraps(space, how):
    grid = field("t", lat=[0, 10], lon=np.arange(0, 360, 60))
    source = sites([2, 4, 6, 8], [-10, 320, -170, 360])
    closed = xr.concat([grid, grid.isel(lon=[0]).assign_coords(lon=[360])], "lon")
    expected = at_places(closed, source.assign_coords(lon=source.lon % 360), how)
    assert_at_sites(to_sites(space, source, grid, how), expected)


def test_nan_beside_an_exact_hit_does_not_count(space):
    grid = with_nan(field("t", lat=np.float32([0.1, 0.2, 0.3]), lon=[0, 1]), "t", lat=1)
    first, between = by_id(to_sites(space, sites([0.3, 0.25], [0, 0]), grid, "linear"))[::2]
    np.testing.assert_array_equal(first["t"], grid.t[:2, 2, 0])
    assert np.isnan(between["t"]).all()


@pytest.mark.parametrize(
    ("how", "edge"), [("linear", "pad"), ("nearest", "align"), ("linear", "wrap")]
)
def test_to_the_patches_of_a_grid(space, how, edge):
    source = field("x", member=[1, 0], lon=np.arange(20.1, 26, 0.7), lat=np.arange(0.2, 9, 1.5))
    grid = field("t", member=[0, 1, 2], **SQUARE)
    grid["height"] = grid.t.isel(time=0, member=0, drop=True)
    expected = at_places(grid.sel(member=[1, 0]), source, how).astype("float32")
    expected = expected.transpose("time", "member", "lon", "lat")
    patches = {"size": {"lat": 4, "lon": 4}} | (
        {"wrap": ["lon"]} if edge == "wrap" else {"edge": edge}
    )
    sections = {"source": {"series_dims": ["member"]}, "patches": patches}
    train = train_of(space, source, join={"era5": {"path": grid, "interpolate": how}}, **sections)
    merged = space.train(source.merge(expected), window={"size": 2}, **sections)
    for ours, theirs in zip(by_id(train), by_id(merged), strict=True):
        assert ours.keys() == theirs.keys()
        for key in ours:
            np.testing.assert_allclose(ours[key], theirs[key], 1e-6, err_msg=key, strict=True)
    assert train.schema["t"].dims == train.schema["x"].dims


def test_cells_outside_the_grid_are_nan_with_a_warning(space):
    source, grid = field("x", lat=[1.0, 5, 12], lon=[21.5, 22.5]), field("t", **SQUARE)
    join = {"era5": {"path": grid, "interpolate": "linear"}}
    expected = at_places(grid, source, "linear").t
    np.testing.assert_allclose(
        by_id(train_of(space, source, join=join))[1]["t"], expected[1:], 1e-6
    )
    assert warnings_with(
        shardmill.plan(saved(space, source, join=join)), "join.era5", "2 of the 6 cells"
    )


def test_projected_grids_meet_by_the_names_of_their_coordinates(space):
    source, grid = (
        field("x1", y=[150.0, 420], x=[10.0, 20, 30]),
        field("t", y=[0, 300, 600], x=[0, 40]),
    )
    train = train_of(space, source, join={"era5": {"path": grid, "interpolate": "linear"}})
    np.testing.assert_allclose(by_id(train)[0]["t"], grid.t.interp_like(source)[:2], 1e-6)


def test_to_a_curvilinear_grid_and_to_cells_that_are_series(space):
    grid, (rows, columns) = field("t", **SQUARE), np.mgrid[:3, :4]
    places = {
        "lat": (("y", "x"), 1 + rows + 0.3 * columns),
        "lon": (("y", "x"), 22 + columns - 0.4 * rows),
    }
    source = field("rain", y=range(3), x=range(4)).assign_coords(places)
    join = {"era5": {"path": grid, "interpolate": "linear"}}
    example = by_id(train_of(space, source, join=join))[0]
    np.testing.assert_allclose(example["t"], at_places(grid, source, "linear").t[:2], 1e-6)
    source = field("rain", lat=[1.5, 8.0], lon=[20.5, 22.0, 25.1])
    train = train_of(space, source, source={"series_dims": ["lat", "lon"]}, join=join)
    assert_at_sites(train, at_places(grid, source, "linear").stack(site=["lat", "lon"]))


@pytest.mark.parametrize("is_mesh", [False, True])
def test_nearest_serves_curvilinear_grids_and_meshes(space, is_mesh):
    rng, (rows, columns) = np.random.default_rng(1), np.mgrid[:8, :9]
    lat, lon = 60 + 0.5 * rows + 0.2 * columns, (178 + 0.7 * columns - 0.1 * rows + 180) % 360 - 180
    grid = field("t", y=range(8), x=range(9)).drop_vars(["y", "x"])
    grid = grid.assign_coords(lat=(("y", "x"), lat), lon=(("y", "x"), lon))
    cells = grid.stack(cell=["y", "x"], create_index=False)
    source = sites([*rng.uniform(61.7, 63.3, 20), 10], [*rng.uniform(178.2, 182.5, 20), 180])
    ours, theirs = ([np.radians(x[k].variable) for k in ("lat", "lon")] for x in (source, cells))
    north, east = (np.sin((a - b) / 2) ** 2 for a, b in zip(ours, theirs, strict=True))
    nearest = (north + np.cos(ours[0]) * np.cos(theirs[0]) * east).argmin("cell")
    train = to_sites(space, source, cells if is_mesh else grid, "nearest")
    assert_at_sites(train, cells.isel(cell=nearest), inside=range(20))
    with refused("join.era5.interpolate: ", "Use `nearest`"):
        to_sites(space, source, cells if is_mesh else grid, "linear")


def doubled(grid):
    return grid.assign(t=2 * grid.t)


def test_after_prepare_select_and_resample(space):
    grid, source = field("t", np.arange(-1, 5) / 2, **SQUARE), sites([8.2, 3.3], [21.3, 24.9])
    keys = {
        "prepare": f"{__name__}:doubled",
        "select": {"lon": {"from": 21, "to": 25}},
        "resample": {"step": "1h", "sum": ["t"]},
    }
    expected = at_places(2 * grid.coarsen(time=2).sum(), source, "linear")
    assert_at_sites(to_sites(space, source, grid, "linear", **keys), expected)


def test_a_forecast_at_sites_whose_places_another_join_gives(space):
    runs = field("t", [-6, 0], step=np.arange(10) * np.timedelta64(1, "h"), **SQUARE)
    source = sites([8.2, 3.3], [21.3, 24.9])
    join = {
        "nwp": {
            "path": runs,
            "interpolate": "linear",
            "forecast": {"issued": "time", "delay": "1h"},
        },
        "dem": {"path": field("height", None, **SQUARE), "interpolate": "nearest"},
        "sites": {"path": source.reset_coords()[["lat", "lon"]].isel(site=[1, 0])},
    }
    datasets = in_both(space, source.drop_vars(["lat", "lon"]), source=BY_SITE, join=join)
    expected = at_places(runs, source, "linear").t.transpose("site", ...).values
    heights = at_places(join["dem"]["path"], source, "nearest").height
    assert len(datasets[0]["train"]) == 4
    for example in datasets[0]["train"]:
        own = expected[example["_series"]]
        np.testing.assert_allclose(example["t"], [own[0, 6:8], own[1, 1:3]][hour_of(example)], 1e-6)
        assert example["height"] == heights[example["_series"]]


@pytest.mark.parametrize(
    ("source", "grid", "words"),
    [
        (sites([50], [22]), field("t", **SQUARE), ["`source` do not overlap", "50 to 50"]),
        (field("x", site=[0]), field("t", **SQUARE), ["`source`", "latitudes"]),
        (sites([5], [22]), field("t", cell=[1, 2]), ["`source`", "latitudes"]),
        (sites([5], [22]), field("t", site=[0], **SQUARE), ["`site` already"]),
        (
            sites([5], [22]),
            field("t", **SQUARE).assign(z=lambda x: x.t.max("lon")),
            ["`z` has only"],
        ),
    ],
)
def test_places_that_cannot_be_found_are_refused(space, source, grid, words):
    with refused("join.era5.interpolate: ", *words):
        to_sites(space, source, grid, "linear")


@pytest.mark.parametrize("attrs", [{}, {"cf_role": "timeseries_id"}])
def test_to_stations_along_a_bare_dimension(space, attrs):
    main = sites([1, 0], [0, 1]).drop_vars("site").assign_coords(id=("site", ["a", "b"], attrs))
    grid = field("t", lat=[0.0, 1], lon=[0.0, 1])
    join = {"era5": {"path": grid, "interpolate": "linear"}}
    config = saved(space, main, source={"series_dims": ["site"]}, join=join)
    assert not shardmill.build(config).warnings
    for example in space.open()["train"]:
        series, hour = example["_series"], hour_of(example)
        np.testing.assert_array_equal(example["t"], grid.t[hour : hour + 2, 1 - series, series])
