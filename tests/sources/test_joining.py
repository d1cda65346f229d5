"""Files that hold the same things in other orders, under other names or in other spellings."""

import numpy as np
import pytest
import xarray as xr
import yaml

import shardmill
from shardmill.assist.proposing.proposal import propose
from shardmill.assist.proposing.text import as_yaml
from support.errors import refused, warnings_with
from support.sources import counting_source, dates
from support.stored import assert_same_split, starts


def field() -> xr.Dataset:
    """Each value is another."""
    lat, values = np.array([10.0, 20, 30]), np.arange(72, dtype="f4").reshape(6, 3, 4)
    data = {"t2m": (("time", "lat", "lon"), values), "height": (("lat", "lon"), -values[0])}
    coords = {"time": dates(6 * np.arange(6)), "lat": lat, "lon": [0.0, 90, 180, 270]}
    return xr.Dataset(data, coords)


def halves(workspace, source, change, ending="nc"):
    """The second is changed."""
    parts = source.isel(time=slice(3)), change(source.isel(time=slice(3, None)))
    return [workspace.save(part, f"{n}.{ending}") for n, part in enumerate(parts)]


def upside_down(source):
    return source.isel(lat=slice(None, None, -1))


def from_the_date_line(source):
    return source.assign_coords(lon=(source.lon + 180) % 360 - 180).sortby("lon")


@pytest.mark.parametrize("change", [upside_down, from_the_date_line])
def test_a_grid_is_joined_by_label_in_the_first_files_order(workspace, change):
    select = {"select": {"lon": [270, 0], "lat": {"from": 15}}}
    paths = halves(workspace, field(), change)
    for source in ({}, select):
        found, expected = (workspace.dataset(x, source=source) for x in (paths, field()))
        assert_same_split(found["train"], expected["train"])
        xr.testing.assert_equal(found.static, expected.static)


def test_variables_are_lined_up_too(workspace):
    source = field().assign(q=lambda x: x.t2m + 100)
    paths = [workspace.save(x) for x in (source[["q"]], upside_down(source[["t2m"]]))]
    assert_same_split(workspace.train(paths), workspace.train(source))


def stations(names):
    values = np.arange(18, dtype="f4").reshape(6, 3)
    data = {"t2m": (("time", "station"), values), "station_name": ("station", names)}
    return xr.Dataset(data, {"time": dates(6 * np.arange(6))})


@pytest.mark.parametrize("counter", [{}, {"station": [0, 1, 2]}])
def test_stations_are_matched_by_the_names_in_a_variable(workspace, counter):
    source = stations(list("abc")).assign_coords(counter)
    paths = halves(workspace, source, lambda x: x.isel(station=[2, 0, 1]).assign_coords(counter))
    series = {"series_dims": ["station"]}
    found = workspace.dataset(paths, source=series)
    assert_same_split(found["train"], workspace.train(source, source=series))
    assert found.static.station_name.values.tolist() == list("abc")


@pytest.mark.parametrize("variables", [{}, {"variables": ["t2m"]}])
def test_stations_count_even_where_their_names_are_not_chosen(workspace, variables):
    source = stations(list("abc"))
    paths = halves(workspace, source, lambda x: x.isel(station=[2, 0, 1]))
    assert_same_split(workspace.train(paths, source=variables), workspace.train(source))
    paths = halves(workspace, source, lambda x: x.assign(station_name=("station", list("abd"))))
    with refused("0.nc", "1.nc", "`station_name`"):
        workspace.plan(paths, source=variables)


@pytest.mark.parametrize(
    ("units", "agree"),
    [
        (("K", "kelvin"), True),
        (("m s-1", "m/s"), True),
        (("hPa", "mb"), True),
        (("deg C", "Celsius"), True),
        (("K", "degC"), False),
        (("mm", "m"), False),
        (("gpm", "furlongs of air"), False),
    ],
)
def test_units_are_compared_by_meaning(workspace, units, agree):
    source = counting_source(6)
    source.t2m.attrs["units"] = units[0]
    paths = halves(workspace, source, lambda x: x.assign(t2m=x.t2m.assign_attrs(units=units[1])))
    if agree:
        assert workspace.plan(paths).steps == 6
    else:
        with refused("0.nc", "1.nc", *units):
            workspace.plan(paths)


def test_another_name_for_time_points_to_rename(workspace):
    source = counting_source(4)
    paths = [workspace.save(x) for x in (source, source.rename(t2m="b", time="valid_time"))]
    with refused("`b`", "rename: {valid_time: time}"):
        workspace.plan(paths)
    assert starts(workspace.train(paths, source={"rename": {"valid_time": "time"}}), "b") == [0, 1]


def as_new_download(source):
    return source.rename(time="valid_time", lat="latitude")


@pytest.mark.parametrize("ending", ["nc", "zarr"])
def test_rename_joins_old_and_new_downloads_and_init_proposes_it(workspace, ending):
    paths = halves(workspace, field(), as_new_download, ending)
    with refused("source.rename"):
        workspace.plan(paths)
    names = yaml.safe_load(as_yaml(propose(paths)))["source"]["rename"]
    assert names == {"valid_time": "time", "latitude": "lat"}
    assert_same_split(workspace.train(paths, source={"rename": names}), workspace.train(field()))


def test_a_renamed_variable_is_chosen_and_watched_by_its_new_name(workspace):
    path = workspace.save(counting_source(6), chunks={"time": 2})
    source = {"rename": {"t2m": "tas", "time": "t", "typo": "x"}, "variables": ["tas"]}
    assert warnings_with(workspace.build(path, source=source), "source.rename", "`typo`")
    assert workspace.build(path, source=source).status == "unchanged"
    (counting_source(2) + 7).to_zarr(path, region={"time": slice(0, 2)})
    assert workspace.build(path, source=source).status == "updated"
    assert starts(workspace.open()["train"], "tas") == [7, 8, 2, 3]


def test_rename_refuses_two_of_one_name(workspace):
    with refused("source.rename", "two variables `height`"):
        workspace.plan(field(), source={"rename": {"t2m": "height"}})


def one_version(dataset, path):
    if "expver" not in dataset.dims:
        return dataset
    t2m = dataset.t2m.sel(expver=1, drop=True).fillna(dataset.t2m.sel(expver=5, drop=True))
    return dataset.drop_dims("expver").assign(t2m=t2m)


def with_expver(source):
    is_final = source.time < source.time[-1]
    both = xr.concat([source.t2m.where(is_final), source.t2m.where(~is_final)], "expver")
    return source.assign(t2m=both.assign_coords(expver=[1, 5])).rename(time="valid_time")


@pytest.mark.parametrize("ending", ["nc", "zarr"])
def test_prepare_file_mends_one_file_before_the_rename(workspace, ending):
    paths = halves(workspace, field(), with_expver, ending)
    source = {"prepare_file": f"{__name__}:one_version", "rename": {"valid_time": "time"}}
    workspace.build(paths, source=source, execution={"block_size": 200})
    assert_same_split(workspace.open()["train"], workspace.train(field()))
    assert shardmill.verify(workspace.output, source=4) == []
    assert workspace.build(paths, source=source).status == "unchanged"


def fails(dataset, path=None):
    return dataset["absent"]


@pytest.mark.parametrize("key", ["prepare", "prepare_file"])
def test_an_exception_gives_the_users_file_and_line(workspace, key):
    with refused(
        f"source.{key}:", "KeyError", f"{__file__}, line {fails.__code__.co_firstlineno + 1}"
    ):
        workspace.plan(field(), source={key: f"{__name__}:fails"})


def test_a_named_scalar_has_its_value_at_each_step_of_its_file(workspace):
    paths = halves(workspace, counting_source(6).assign(co2=400.0), lambda x: x.assign(co2=410.0))
    train = workspace.train(paths, window={"size": 1}, source={"variables": ["t2m", "co2"]})
    assert starts(train, "co2") == [400] * 3 + [410] * 3
    assert warnings_with(workspace.plan(paths), "`co2` is left out", "source.variables")


def test_init_takes_years_with_a_reversed_latitude_as_one_series(workspace):
    proposal = propose(halves(workspace, field(), upside_down))
    assert not proposal.plan.config.source.trajectories
    assert len(proposal.plan.catalog.first.timeline) == 6


@pytest.mark.parametrize("source", [{}, {"variables": ["t2m"]}])
@pytest.mark.parametrize("files", [1, 2])
def test_an_empty_dimension_that_nothing_chosen_has_is_ignored(workspace, source, files):
    whole = counting_source(6).assign(flags=("event", np.zeros(0))).assign_coords(event=[])
    paths = halves(workspace, whole, lambda x: x)[:files]
    assert starts(workspace.train(paths, source=source)) == list(range(3 * files - 2))


def labelled(**labels):
    return stations(list("abc")).drop_vars("station_name").assign(labels)


@pytest.mark.parametrize(
    "labels",
    [
        {"wmo_id": ("station", [7, 5, 6])},
        {"stid": xr.Variable("station", [7, 5, 6], encoding={"_FillValue": -1})},
        {"station_name": (("time", "station"), np.tile(list("abc"), (6, 1)))},
        {"lat": ("station", [50.0, 40, 45])},
        {"city": ("station", list("abc"))},
    ],
    ids=lambda labels: next(iter(labels)),
)
def test_any_label_lines_stations_up(workspace, labels):
    source, keys = labelled(**labels), {"variables": ["t2m"]}
    paths = halves(workspace, source, lambda x: x.isel(station=[2, 0, 1]))
    assert_same_split(workspace.train(paths, source=keys), workspace.train(source, source=keys))


@pytest.mark.parametrize("later", ["zxy", "uvw"])
def test_names_come_before_other_text(workspace, later):
    source = labelled(role=("station", list("xyz")), name=("station", list("abc")))
    paths = halves(workspace, source, lambda x: x.assign(role=("station", list(later))))
    keys = {"variables": ["t2m"]}
    assert_same_split(workspace.train(paths, source=keys), workspace.train(source, source=keys))


def test_a_first_file_without_names_is_not_the_model(workspace):
    source, keys = stations(list("abc")), {"variables": ["t2m", "height"]}
    first = workspace.save(xr.Dataset({"height": ("station", [1.0, 2, 3])}), "-.nc")
    paths = [first, *halves(workspace, source, lambda x: x.isel(station=[2, 0, 1]))]
    whole = source.assign(height=("station", [1.0, 2, 3]))
    assert_same_split(workspace.train(paths, source=keys), workspace.train(whole, source=keys))


@pytest.mark.parametrize(
    ("labels", "change", "words"),
    [
        ({"name": ("station", ["a", "", ""])}, lambda x: x.isel(station=[2, 0, 1]), "`name`"),
        (
            {"name": ("station", list("abc")), "id": ("station", [1, 2, 3])},
            lambda x: x.assign(id=("station", [2, 1, 3])),
            "different orders",
        ),
        ({"lat": ("station", [1.0, 2, 3])}, lambda x: x.assign(lat=x.lat + 9), "`lat`"),
        (
            {"lat": (("station", "x"), np.arange(6).reshape(3, 2) / 1000)},
            lambda x: x.isel(station=[2, 1, 0]),
            "`lat`",
        ),
    ],
)
def test_labels_that_cannot_be_lined_up(workspace, labels, change, words):
    with refused("0.nc", "1.nc", words):
        workspace.plan(halves(workspace, labelled(**labels), change), source={"variables": ["t2m"]})


def test_a_unit_of_time_in_two_spellings(workspace):
    source = field().assign_coords(time=("time", np.arange(6.0), {"units": "s"}))
    paths = halves(
        workspace, source, lambda x: x.assign_coords(time=x.time.assign_attrs(units="seconds"))
    )
    assert_same_split(workspace.train(paths), workspace.train(source))


def as_it_is(dataset):
    return dataset


PREPARED = {"prepare": f"{__name__}:as_it_is"}


def test_a_named_scalar_coordinate_that_differs_reaches_prepare(workspace):
    paths = halves(
        workspace, field().assign_coords(co2=400.0), lambda x: x.assign_coords(co2=410.0)
    )
    train = workspace.train(paths, source=PREPARED | {"variables": ["t2m", "co2"]})
    assert sorted(each["co2"].sum() for each in train) == [1200, 1210, 1220, 1230]


@pytest.mark.parametrize("keys", [{}, PREPARED])
def test_a_variable_on_another_time_is_not_static_without_a_word(workspace, keys):
    other = xr.DataArray(np.arange(6.0), {"valid_time": field().time.values}, "valid_time")
    plan = workspace.plan(field().assign(b=other), source=keys | {"variables": ["t2m", "b"]})
    assert warnings_with(plan, "`b`", "static", "`valid_time`")
