"""`around`: the box of a joined grid at each site, or under each patch."""

import itertools

import numpy as np
import pytest
import xarray as xr

import shardmill
from support.errors import refused, warnings_with
from support.layouts import by_id, field, hour_of, in_both, saved, sites, train_of
from support.sources import dates, with_nan

BY_SITE = {"series_dims": ["site"]}
SQUARE = {"lat": np.arange(10.0), "lon": np.arange(20.0, 32)}


def box(labels, place, size, is_longitude=False):
    """The cells of the box whose centre is nearest on an even axis; None if it passes an edge."""
    step, count = (
        (labels[1] - labels[0] + 180) % 360 - 180 if is_longitude else labels[1] - labels[0],
        len(labels),
    )
    is_global = is_longitude and count * abs(step) > 359.9

    def distance(start):
        apart = labels[0] + step * (start + (size - 1) / 2) - place
        return round(abs((apart + 180) % 360 - 180 if is_longitude else apart), 6)

    if is_global:
        return (min(range(-size, count), key=distance) + np.arange(size)) % round(360 / abs(step))
    start = min(range(-1, count - size + 2), key=distance)
    return np.arange(start, start + size) if 0 <= start <= count - size else None


def under(grid, places, sizes):
    cells = {
        dim: box(grid[dim].values, place, size, dim.startswith("lon"))
        for place, (dim, size) in zip(places, sizes.items(), strict=True)
    }
    return None if any(x is None for x in cells.values()) else grid.isel(cells)


def assert_boxes(split, boxes, starts=2):
    """`boxes` has each lane's dataset, or None."""
    lanes = [(x.get("_series", 0), x.get("_patch", 0)) for x in by_id(split)]
    assert sorted(lanes) == sorted([x for x in boxes if boxes[x] is not None] * starts)
    assert split.left_out.get("unmatched", 0) == starts * sum(x is None for x in boxes.values())
    for lane, example in zip(lanes, by_id(split), strict=True):
        own = boxes[lane].isel(time=hour_of(example) + np.arange(2), missing_dims="ignore")
        for name, expected in own.data_vars.items():
            expected = expected.transpose("time", ..., missing_dims="ignore")
            np.testing.assert_array_equal(example[name], expected.values, name, strict=True)


def check_sites(space, grid, lat, lon, sizes, names=("lat", "lon"), join=None, **sections):
    join = {"sat": {"path": grid, "around": sizes} | (join or {})}
    train = train_of(space, sites(lat, lon, names=names), source=BY_SITE, join=join, **sections)
    places = enumerate(zip(lat, lon, strict=True))
    assert_boxes(train, {(n, 0): under(grid, place, sizes) for n, place in places})
    return train


def test_the_lower_index_wins_a_tie_and_a_box_past_an_edge_is_unmatched(space):
    grid = field("ir", lat=range(6), lon=range(6, 0, -1))
    train = check_sites(
        space, grid, [2.5, 0.5, 3, 80, 4.5], [3, 3, 6, 3, 1.5], {"lat": 3, "lon": 2}
    )
    first = by_id(train)[0]
    assert (first["sat_lat"].tolist(), first["sat_lon"].tolist()) == ([1, 2, 3], [4, 3])
    assert {example["_series"] for example in train} == {0, 4}


@pytest.mark.parametrize(
    "lon",
    [
        np.arange(0.0, 360, 30),
        np.arange(-180.0, 181, 30),  # the first column again
        np.arange(345.0, 0, -30),
        np.r_[180:360:30, 0:180:30],
        np.r_[330:360:5, 0:30:5],
        np.r_[150:180:5, -180:-150:5],
    ],
)
def test_longitudes_may_be_counted_either_way(space, lon):
    places = [-179, -170, -14, -1, 0.2, 11, 172, 179, 181, 195.5, 346, 359]
    grid = field("ir", lat=[10, 5, 0], lon=lon)
    check_sites(space, grid, [4] * len(places), places, {"lat": 1, "lon": 4})


@pytest.mark.parametrize("seed", range(4))
def test_random_sites_on_grids_that_frames_cut_into_panes(space, seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(20, 50, 2)
    lat = np.linspace(-80, 80, rows)[:: rng.choice([1, -1])]
    lon = np.arange(columns) * (360 / columns if seed % 2 else 3) - rng.choice([0, 100])
    grid = field("ir", latitude=lat, level=[1, 2], longitude=lon)
    grid = grid.transpose(*rng.permutation(list(grid.dims)))
    grid["zonal"], grid["mean"] = (
        grid.ir.isel(longitude=0, drop=True),
        grid.ir.max(["latitude", "longitude"]),
    )
    grid["height"] = grid.ir.isel(time=0, level=0, drop=True).astype("int16")
    chunks = {dim: int(rng.integers(size // 3 + 1, size + 1)) for dim, size in grid.sizes.items()}
    check_sites(
        space,
        grid,
        rng.uniform(-90, 90, 40),
        rng.uniform(-180, 360, 40) if seed % 2 else rng.uniform(lon[0], lon[-1], 40),
        {"latitude": int(rng.integers(1, 11)), "longitude": int(rng.integers(2, 11))},
        join={"path": space.save(grid, chunks=chunks)},
        execution={"block_size": "64kB" if seed < 2 else "64MB"},
    )


def test_frames_store_the_grid_once_for_a_thousand_sites(space):
    rng, grid = np.random.default_rng(0), field("ir", 6, lat=range(64), lon=range(64))
    source = sites(*rng.uniform(8, 55, (2, 1000)), hours=6)
    join = {"sat": {"path": grid, "around": {"lat": 16, "lon": 16}}}
    output = {"path": str(space.root / "thousand"), "layout": "frames"}
    shardmill.build(saved(space, source, source=BY_SITE, join=join, output=output))
    stored = sum(x.stat().st_size for x in (space.root / "thousand").rglob("*") if x.is_file())
    assert stored < 5 * grid.ir.nbytes  # the boxes hold 62 times as much


def test_a_box_along_one_dimension_in_projected_coordinates(space):
    grid = field("ir", y=np.arange(8) * -2000.0, x=np.arange(9) * 2000.0)
    for sizes in ({"y": 2, "x": 3}, {"y": 3}):
        source = sites([-3100, -9000], [4100, 12900], names=("y", "x"))
        train = train_of(
            space, source, source=BY_SITE, join={"sat": {"path": grid, "around": sizes}}
        )
        places = [[source[dim].values[n] for dim in sizes] for n in range(2)]
        assert_boxes(train, {(n, 0): under(grid, places[n], sizes) for n in range(2)})


def test_a_curvilinear_grid(space):
    def on_earth(row, column):
        return 40 + 0.1 * row + 0.03 * column, (359.5 + 0.13 * column - 0.04 * row) % 360

    rows, columns = np.mgrid[:9, :11]
    lat, lon = on_earth(rows, columns)
    grid = field("ir", y=range(9), x=range(11))
    grid = grid.assign_coords(lat=(("y", "x"), lat), lon=(("y", "x"), lon))
    at = np.array([[3.2, 4.3], [5.8, 2.7], [0.2, 5.1], [4.1, 9.8], [1.1, 9.2], [30, 4]])
    join = {"sat": {"path": grid, "around": {"y": 3, "x": 2}}}
    train = train_of(space, sites(*on_earth(*at.T)), source=BY_SITE, join=join)
    assert_boxes(train, {(n, 0): under(grid, x, {"y": 3, "x": 2}) for n, x in enumerate(at)})
    np.testing.assert_array_equal(by_id(train)[0]["sat_lat"], lat[2:5, 4:6])


@pytest.mark.parametrize(
    ("patches", "rows", "columns"),
    [
        ({"edge": "pad"}, [0, 4, 8], [0, 5, 10]),
        ({"edge": "align", "shift": {"lat": 5}}, [0, 5, 6], [0, 5, 7]),
        ({"wrap": ["lon"], "shift": {"lat": 3}}, [0, 3, 6], [0, 5, 10]),
    ],
)
def test_patches_of_several_series(space, patches, rows, columns):
    fine = field("fine", member=[7, 8], lat=np.arange(10) * -3.0, lon=np.arange(12) * 30.0)
    coarse = field(
        "coarse", member=[8, 9, 7], lat=np.arange(-28.3, 9, 5), lon=np.arange(-179, 180, 40)
    )
    coarse["height"] = coarse.coarse.isel(time=0, member=0, drop=True)
    coarse["bias"] = coarse.coarse.isel(time=1, drop=True)
    sizes = {"lat": 3, "lon": 4}
    train = train_of(
        space,
        fine,
        source={"series_dims": ["member"]},
        patches={"size": {"lat": 4, "lon": 5}} | patches,
        join={"low": {"path": coarse, "around": sizes}},
    )
    centres = [(-3 * (row + 1.5), 30 * (column + 2)) for row in rows for column in columns]
    boxes = {
        (series, patch): under(coarse.sel(member=7 + series), centre, sizes)
        for series, (patch, centre) in itertools.product(range(2), enumerate(centres))
    }
    assert_boxes(train, boxes)
    for example in train:
        own = boxes[example["_series"], example["_patch"]]
        assert example["low_lon"].tolist() == own.lon.values.tolist()


def test_overlapping_patches_on_a_grid_that_frames_cut_into_panes(space):
    fine = field("fine", lat=np.arange(-20.0, 24, 2), lon=np.arange(3.2, 360, 20))
    coarse = field("coarse", lat=np.arange(39.3, -31, -2.1), lon=np.arange(-180.0, 180, 9))
    sizes, patches = {"lat": 7, "lon": 4}, {"size": {"lat": 6, "lon": 3}, "wrap": ["lon"]}
    train = train_of(
        space,
        fine,
        patches=patches | {"shift": {"lat": 4, "lon": 2}},
        join={"low": {"path": space.save(coarse, chunks={"lat": 9, "lon": 13}), "around": sizes}},
        execution={"block_size": "4kB"},
    )
    centres = itertools.product(range(-15, 18, 8), np.arange(23.2, 360, 40))
    assert_boxes(train, {(0, n): under(coarse, x, sizes) for n, x in enumerate(centres)})


def test_without_patches_the_box_is_at_the_middle_of_the_grid(space):
    grid = field("ir", **SQUARE).assign(height=lambda x: x.ir.max("time"))
    join = {"sat": {"path": grid, "around": {"lat": 3, "lon": 2}}}
    datasets = in_both(space, field("x", lat=[4, 5, 6], lon=[23, 24]), join=join)
    expected = grid.sel(lat=[4, 5, 6], lon=[23, 24])
    assert_boxes(datasets[0]["train"], {(0, 0): expected[["ir"]]})
    np.testing.assert_array_equal(datasets[0].static.height, expected.height)


def test_places_may_come_from_a_later_join_and_boxes_from_a_static_grid(space):
    table = xr.Dataset({"lat": ("site", [6, 3]), "lon": ("site", [28, 22])}, {"site": [2, 0]})
    grid, relief = field("ir", **SQUARE), field("height", None, **SQUARE)
    sizes = {"lat": 3, "lon": 3}
    join = {
        "sat": {"path": grid, "around": sizes},
        "dem": {"path": relief, "around": sizes},
        "sites": {"path": table},
    }
    train = train_of(space, field("power", site=range(3)), source=BY_SITE, join=join)
    both = grid.merge(relief)
    boxes = {(0, 0): under(both, (3, 22), sizes), (1, 0): None, (2, 0): under(both, (6, 28), sizes)}
    assert_boxes(train, boxes)
    assert [x["sat_lat"].tolist() for x in by_id(train)[::2]] == [[2, 3, 4], [5, 6, 7]]


def test_the_boxes_of_a_forecast(space):
    runs = field("ssrd", [-6, 0], step=np.arange(10) * np.timedelta64(1, "h"), **SQUARE)
    forecast, sizes = {"issued": "time", "lead": "step", "delay": "1h"}, {"lat": 2, "lon": 3}
    join = {"nwp": {"path": runs, "around": sizes, "forecast": forecast}}
    train = train_of(space, sites([2.4, 7.7], [23, 29]), source=BY_SITE, join=join)
    assert len(train) == 4
    for example in train:
        own = under(runs, [(2.4, 23), (7.7, 29)][example["_series"]], sizes).ssrd.values
        np.testing.assert_array_equal(example["ssrd"], [own[0, 6:8], own[1, 1:3]][hour_of(example)])


def test_only_nan_inside_a_box_counts_as_missing(space):
    grid = with_nan(field("ir", 4, **SQUARE), "ir", time=0, lat=2, lon=2)
    grid = with_nan(
        grid, "ir", time=3, lat=2, lon=8
    )  # in a row of one box, and a column of the other
    source, join = (
        sites([2, 7], [22, 28], 4),
        {"sat": {"path": grid, "around": {"lat": 3, "lon": 3}}},
    )
    train = train_of(space, source, source=BY_SITE, join=join, missing="drop")
    assert [(x["_series"], hour_of(x)) for x in by_id(train)] == [
        (0, 1),
        (0, 2),
        (1, 0),
        (1, 1),
        (1, 2),
    ]
    train = train_of(space, source, source=BY_SITE, join=join, missing={"fill": -1})
    filled = [under(grid.fillna(-1), x, {"lat": 3, "lon": 3}) for x in [(2, 22), (7, 28)]]
    assert_boxes(train, {(0, 0): filled[0], (1, 0): filled[1]}, starts=3)
    with refused("ir", "site 0"):
        shardmill.build(saved(space, source, source=BY_SITE, join=join, missing="fail"))
    join["sat"]["path"] = grid.fillna(0).where(
        (grid.lat != 2) | (grid.lon != 28) | (grid.time != dates(3))
    )
    assert len(train_of(space, source, source=BY_SITE, join=join, missing="fail")) == 6


def test_most_sites_outside_the_grid_give_a_warning(space):
    join = {"sat": {"path": field("ir", 9, **SQUARE), "around": {"lat": 3, "lon": 3}}}
    config = saved(space, sites([2, 40, 50], [22, 22, 22], 9), source=BY_SITE, join=join)
    assert warnings_with(shardmill.plan(config), "join.sat", "unmatched")


@pytest.mark.parametrize(
    ("source", "grid", "sizes", "words"),
    [
        (sites([50], [22]), SQUARE, {"lat": 2}, ["`source` do not overlap", "0 to 9", "50 to 50"]),
        (sites([5], [22]), SQUARE, {"lats": 2}, ["no dimension 'lats'", "lat"]),
        (sites([5], [22]), SQUARE, {"time": 2}, ["no dimension 'time'"]),
        (sites([5], [22]), SQUARE, {"lat": 11}, ["11", "10 cells"]),
        (field("power", site=[0]), SQUARE, {"lat": 2}, ["`source`", "another joined source"]),
        (sites([5], [22]), SQUARE | {"lat": [1, 3, 2]}, {"lat": 2}, ["not in order"]),
        (sites([np.nan], [np.nan]), SQUARE, {"lat": 2}, ["do not overlap"]),
        (sites([5], [22]), SQUARE | {"band": ["a", "b"]}, {"band": 1}, ["`band` needs"]),
    ],
)
def test_boxes_that_cannot_be_found_are_refused(space, source, grid, sizes, words):
    join = {"sat": {"path": field("ir", **grid), "around": sizes}}
    with refused("join.sat.around: ", *words):
        shardmill.plan(saved(space, source, source=BY_SITE, join=join))


def test_each_cell_of_a_grid_may_be_a_series_with_a_box(space):
    source, grid = field("x", lat=[2.2, 6.9], lon=[23.1, 25.0, 28.4]), field("ir", **SQUARE)
    sizes = {"lat": 2, "lon": 3}
    join = {"sat": {"path": grid, "around": sizes}}
    train = train_of(space, source, source={"series_dims": ["lat", "lon"]}, join=join)
    places = enumerate(itertools.product(source.lat.values, source.lon.values))
    assert_boxes(train, {(n, 0): under(grid, place, sizes) for n, place in places})


@pytest.mark.parametrize(
    ("patches", "centres"),
    [
        (None, [(4.5, -0.5)]),
        ({"size": {"site": 3}, "edge": "pad"}, [(4.5, -0.5), (5.5, 0.5)]),
    ],
)
def test_the_box_of_a_list_of_places_lies_amid_them(space, patches, centres):
    main = sites([1, 8, 7, 5, 6], [357, 2, 2, 0, 1])
    grid = field("ir", lat=np.arange(10.0), lon=np.arange(-5.0, 5))
    sizes = {"lat": 2, "lon": 2}
    train = train_of(space, main, patches=patches, join={"sat": {"path": grid, "around": sizes}})
    for example in train:
        expected = under(grid, centres[example.get("_patch", 0)], sizes).ir[hour_of(example) :][:2]
        np.testing.assert_array_equal(example["ir"], expected)


def test_coarsen_does_not_choose_between_the_grids_of_two_sources(space):
    fine = field("t", lat=np.arange(4.0), lon=np.arange(4.0))
    join = {"coarse": {"path": field("u", lat=[0.5, 2.5], lon=[0.5, 2.5])}}
    with refused("several grids", "coarse_lat"):
        shardmill.plan(saved(space, fine, join=join, preprocess="coarsen(2)"))
    example = train_of(space, fine, join=join, preprocess="coarsen(lat=2, lon=2)")[0]
    assert example["t"].shape == example["u"].shape == (2, 2, 2)


def test_a_padded_patch_of_one_row_has_its_box_under_its_middle(space):
    main = field("t", lon=[21.0, 22, 23, 24]).assign_coords(lat=2.5)
    join = {"sat": {"path": field("ir", **SQUARE), "around": {"lat": 2, "lon": 3}}}
    train = train_of(space, main, patches={"size": {"lon": 3}, "edge": "pad"}, join=join)
    assert {tuple(x["sat_lon"]) for x in train} == {(21, 22, 23), (24, 25, 26)}
