"""How GRIB's fields become arrays: times, labels, names and grids."""

import pickle
import sys

import cfgrib
import numpy as np
import pytest

from support.errors import refused, warnings_with
from support.grib import hours, member, message, regular, save, series

CELLS = np.arange(6.0).reshape(2, 3)
PRESSURE = {"typeOfLevel": "isobaricInhPa"}
LAMBERT = {
    **{"gridType": "lambert", "Nx": 3, "Ny": 2, "shapeOfTheEarth": 6, "jScansPositively": 1},
    **{"latitudeOfFirstGridPointInDegrees": 40, "longitudeOfFirstGridPointInDegrees": 260},
    **{"LaDInDegrees": 40, "LoVInDegrees": 260, "Latin1InDegrees": 40, "Latin2InDegrees": 40},
    **{"DxInMetres": 100_000, "DyInMetres": 100_000},
}
ROTATED = {
    "gridType": "rotated_ll",
    **regular([0, 1], [0, 1, 2]),
    **{"latitudeOfSouthernPoleInDegrees": -40, "longitudeOfSouthernPoleInDegrees": 10},
}


@pytest.fixture
def opened(tmp_path):
    """Opens these messages as one file, with keys of `source`."""
    return lambda *messages, **keys: member(save(tmp_path / "a.grib", *messages), **keys)


def by_cfgrib(path):
    return cfgrib.open_dataset(path, indexpath="")


def summed(value, hour, period, **keys):
    return message(value, "tp", hour, stepType="accum", stepRange=period, **keys)


def runs(leads_by_hour, name="t2m"):
    """A value is 100 times its run's hour, plus its lead."""
    pairs = ((hour, lead) for hour, leads in leads_by_hour.items() for lead in leads)
    return [message(100 * hour + lead, name, hour, step=lead) for hour, lead in pairs]


@pytest.mark.parametrize("edition", [1, 2])
def test_analyses_run_along_their_times_in_any_order(opened, edition):
    source = opened(*(message(hour, hour=hour, edition=edition) for hour in (12, 0, 30, 6)))
    assert hours(source) == series(source) == [0, 6, 12, 30]
    assert source.timeline.stretches.tolist() == [0, 3, 4]
    assert source.dataset.t2m.dims == ("time", "latitude", "longitude")
    assert source.dataset.t2m.attrs["units"] == "K"


def test_one_run_or_one_lead_runs_along_the_valid_time(opened):
    assert hours(opened(*runs({6: [0, 3, 6]}))) == [6, 9, 12]
    assert hours(opened(*runs({0: [24], 6: [24]}))) == [24, 30]


@pytest.mark.parametrize(
    ("edition", "unit", "lead"),
    [
        (1, "indicatorOfUnitOfTimeRange", "P1"),
        (2, "indicatorOfUnitForForecastTime", "forecastTime"),
    ],
)
def test_leads_may_be_minutes(opened, edition, unit, lead):
    source = opened(*(message(n, edition=edition, **{unit: 0, lead: n}) for n in (30, 60, 90)))
    assert hours(source) == [0.5, 1, 1.5]


@pytest.mark.parametrize("keys", [{}, {"forecast": {"issued": "time", "lead": "step"}}])
def test_a_file_for_each_run_and_lead_gives_time_and_step(tmp_path, keys):
    for number, each in enumerate(reversed(runs({0: [0, 6, 12], 6: [0, 6, 12]}))):
        save(tmp_path / f"{number}.grib2", each)
    source = member(tmp_path / "*.grib2", **keys)
    assert (hours(source), source.dataset.step.values.tolist()) == ([0, 6], [0, 6, 12])
    assert series(source) == [[0, 6, 12], [600, 606, 612]]


def test_under_forecast_a_single_run_has_time_and_step(opened):
    source = opened(*runs({6: [0, 3]}), forecast={})
    assert (hours(source), series(source)) == ([6], [[600, 603]])


def test_a_run_that_lacks_a_selected_lead_is_left_out(opened):
    messages = runs({0: [0, 6, 12], 6: [0, 6], 12: [0, 6, 12], 18: [0, 12]})
    source = opened(*messages, forecast={})
    assert series(source) == [[0, 6, 12], [1200, 1206, 1212]]
    assert warnings_with(source.notes, "2 of 4 runs", "2020-01-01T06:00", "12h", "select.step")
    source = opened(*messages, forecast={}, select={"step": {"to": 6}})
    assert series(source) == [[0, 6], [600, 606], [1200, 1206]]
    with refused("2 of 2 runs", "select.step"):
        opened(*runs({0: [0, 6], 6: [0, 12]}))


def test_a_lead_that_a_variable_never_has_is_left_out(opened):
    source = opened(*runs({0: [0, 6, 12], 6: [0, 6, 12]}), *runs({0: [6, 12], 6: [6, 12]}, "msl"))
    assert series(source) == series(source, "msl") == [[6, 12], [606, 612]]
    assert warnings_with(source.notes, "first 0h", "`msl`")


def test_runs_make_one_series_along_valid_time_if_asked(opened):
    messages = runs({6: [0, 6], 0: [0, 6]})
    with refused("2020-01-01T06:00 occurs twice", "run of 2020-01-01T00:00", "source.duplicates"):
        opened(*messages, sample_dim="valid_time")
    assert series(opened(*messages, sample_dim="valid_time", duplicates="last")) == [0, 600, 606]


def test_a_reanalysis_has_its_sums_beside_its_analyses(opened):
    sums = [summed(hour + n, hour, f"{n - 1}-{n}") for hour in (0, 2) for n in (1, 2)]
    source = opened(*sums, *(message(hour, hour=hour) for hour in range(5)))
    assert hours(source) == series(source) == series(source, "tp") == [1, 2, 3, 4]
    assert source.notes.steps_left_out["not_in_every_variable"] == 1
    assert source.accumulation("tp") == "sum"


@pytest.mark.parametrize(
    ("periods", "method", "warning"),
    [
        (["0-3", "3-6", "6-9"], "sum", None),
        (["2-3", "5-6", "8-9"], "sum", "only 1h of each step"),
        (["0-3", "0-6", "0-9"], None, "since the start of its run"),
        (["0-3", "0-6", "6-9"], None, "periods that overlap"),
    ],
)
@pytest.mark.parametrize("issued", [[0], [0, 6]])
def test_only_a_sum_over_each_step_is_marked_so(opened, issued, periods, method, warning):
    source = opened(*(summed(1, hour, period) for hour in issued for period in periods))
    assert source.accumulation("tp") == method
    assert "sum" in source.dataset.tp.attrs["cell_methods"]
    assert [warning in each for each in source.notes.warnings] == [True] * bool(warning)


def test_ecmwfs_first_edition_sums_are_since_the_start(opened):
    source = opened(*(message(1, "tp", edition=1, step=step) for step in (0, 6, 12)))
    assert warnings_with(source.notes, "`tp`", "since the start")


def test_a_repeated_message_falls_under_duplicates(tmp_path):
    first = save(tmp_path / "a.grib", message(0), message(1, hour=6))
    second = save(tmp_path / "b.grib", message(2, hour=6))
    with refused("`t2m`", "2020-01-01T06:00", first, f"byte 0 of {second}", "source.duplicates"):
        member([first, second])
    assert series(member([first, second], duplicates="first")) == [0, 1]
    assert series(source := member([first, second], duplicates="last")) == [0, 2]
    assert source.notes.steps_left_out["duplicate"] == 1


def test_of_two_sums_to_one_time_the_first_is_the_shorter(opened):
    messages = [summed(6, 0, "0-6"), summed(12, 0, "0-12"), summed(6, 0, "6-12")]
    with refused("over 6h", "over 12h"):
        opened(*messages)
    assert series(opened(*messages, duplicates="first"), "tp") == [6, 6]
    assert series(opened(*messages, duplicates="last"), "tp") == [6, 12]


def test_a_step_without_a_chosen_variable_is_a_gap(opened):
    messages = [message(n, x, n) for x in ("t2m", "msl") for n in range(5) if (x, n) != ("msl", 2)]
    assert hours(opened(*messages)) == [0, 1, 3, 4]
    source = opened(*messages, variables=["air"], rename={"t2m": "air", "msl": "pressure"})
    assert (series(source, "air"), source.notes.warnings) == ([0, 1, 2, 3, 4], [])
    with refused("no variable 't2'", "t2m"):
        opened(*messages, variables=["t2"])


def test_an_absent_level_or_member_is_missing(opened):
    places = [(hour, n, level) for hour in (0, 6) for n in (0, 1) for level in (500, 850)]
    messages = [message(h + n + x, "t", h, number=n, **PRESSURE, level=x) for h, n, x in places]
    source = opened(*messages[:-1])
    expected = [[[850, 500], [851, 501]], [[856, 506], [np.nan, 507]]]
    np.testing.assert_array_equal(series(source, "t"), expected)
    assert warnings_with(source.notes, "`t` lacks 1", "2020-01-01T06:00, number 1, level 850")


def test_variables_share_their_members(opened):
    members = {"lsm": [0], "msl": [0, 2], "t2m": [0, 1, 2]}
    messages = [message(n, x, h, number=n) for h in (0, 6) for x in members for n in members[x]]
    source = opened(*messages, series_dims=["number"])
    np.testing.assert_array_equal(series(source, "msl"), [[0, np.nan, 2]] * 2)
    assert (series(source), series(source, "lsm")) == ([[0, 1, 2]] * 2, [0, 0])


def test_a_single_label_is_a_scalar_unless_the_config_names_it(opened):
    messages = [message(1, "t", hour, number=3, **PRESSURE, level=500) for hour in (0, 6)]
    dataset = opened(*messages, series_dims=["number"]).dataset
    assert dataset.t.dims == ("time", "number", "latitude", "longitude")
    assert dataset.isobaricInhPa.values.tolist() == 500


def test_a_field_of_one_time_is_static(opened):
    source = opened(message(CELLS, "lsm"), message(0), message(6, hour=6))
    assert (list(source.variables), source.dataset.lsm.values.tolist()) == (["t2m"], CELLS.tolist())
    with refused("one valid time in common"):
        opened(summed(1, 0, "0-6"), *runs({0: [0, 6]}))


def test_quantities_of_one_name_are_told_apart(opened):
    layer = {"typeOfLevel": "heightAboveGroundLayer", "topLevel": 3000}
    mean = {"productDefinitionTemplateNumber": 2}
    kinds = {
        "t_surface": ("t", {"step": 6}),
        "t_isobaricInhPa": ("t", {"step": 6, **PRESSURE, "level": 500}),
        "prate_instant": ("prate", {"step": 6}),
        "prate_avg": (None, {"stepType": "avg", "stepRange": "0-6", "parameterCategory": 1}),
        "msl_derivedForecast0": ("msl", {**mean, "step": 6, "derivedForecast": 0}),
        "msl_derivedForecast4": ("msl", {**mean, "step": 6, "derivedForecast": 4}),
        "u_to0": ("u", {"step": 6, **layer, "bottomLevel": 0}),
        "u_to1000": ("u", {"step": 6, **layer, "bottomLevel": 1000}),
        "param0_190_77": (None, {"step": 6, "parameterCategory": 190, "parameterNumber": 77}),
    }
    kinds["prate_avg"][1].update(parameterNumber=7, centre="kwbc")
    source = opened(
        *(message(n, x, h, **keys) for h in (0, 6) for n, (x, keys) in enumerate(kinds.values()))
    )
    found = {name: series(source, name) for name in source.variables}
    assert found == {name: [n, n] for n, name in enumerate(kinds)}


@pytest.mark.parametrize(
    "keys",
    [
        {"edition": 1},
        {"edition": 1, "packingType": "grid_second_order"},
        *({"packingType": f"grid_{x}"} for x in ("simple", "ccsds", "jpeg", "png", "ieee")),
        {"packingType": "grid_complex_spatial_differencing"},
    ],
)
def test_a_bitmap_gives_nan_in_any_packing(opened, keys):
    values = np.arange(9700.0, 10300).reshape(20, 30)  # with ecCodes' own 9999 for "missing"
    values[3, 4:9] = np.nan
    np.testing.assert_array_equal(opened(message(values, **keys)).dataset.t2m[0], values)


@pytest.mark.parametrize(
    ("keys", "size"),
    [
        ({"grid": LAMBERT}, 6),
        ({"grid": LAMBERT | {"alternativeRowScanning": 1}}, 6),
        ({"grid": ROTATED}, 6),
        ({"sample": "reduced_gg_pl_32_grib1"}, 6114),
        ({"sample": "reduced_gg_pl_32_grib2"}, 6114),
        ({"sample": "regular_gg_sfc_grib2"}, 8192),
    ],
)
def test_other_grids_are_as_cfgrib_has_them(tmp_path, keys, size):
    path = save(
        tmp_path / "a.grib", *(message(np.arange(size) + h, "t", h, **keys) for h in (0, 6))
    )
    found, expected = pickle.loads(pickle.dumps(member(path))).dataset, by_cfgrib(path)
    for name in ("t", "latitude", "longitude"):
        assert found[name].dims == expected[name].dims
        np.testing.assert_array_equal(found[name], expected[name])


def test_a_projection_that_eccodes_misplaces_has_no_places(opened):
    source = opened(message(CELLS, grid=LAMBERT | {"jScansPositively": 0}))
    assert "latitude" not in source.dataset.variables
    assert warnings_with(source.notes, "no latitudes")


@pytest.mark.parametrize("grid", [LAMBERT, ROTATED])
def test_a_curved_grid_may_run_by_column(opened, grid):
    by_column = message(CELLS.T, hour=6, grid=grid | {"jPointsAreConsecutive": 1})
    found = opened(message(CELLS, grid=grid), by_column).dataset.t2m
    np.testing.assert_array_equal(found, [CELLS, CELLS])


@pytest.mark.parametrize(
    ("values", "grid", "edition"),
    [
        (CELLS, regular([50, 49], [0, 1, 2]), 1),
        (CELLS[::-1], regular([49, 50], [0, 1, 2]), 2),
        (CELLS[:, ::-1], regular([50, 49], [2, 1, 0]), 2),
        (CELLS.T, regular([50, 49], [0, 1, 2]) | {"jPointsAreConsecutive": 1}, 1),
        ([0, 1, 2, 5, 4, 3], regular([50, 49], [0, 1, 2]) | {"alternativeRowScanning": 1}, 2),
    ],
)
def test_each_scanning_mode_puts_a_value_at_its_place(opened, values, grid, edition):
    keys = {"name": "t", "edition": edition, "grid": grid}
    alone = opened(message(values, **keys)).dataset.compute().set_xindex("latitude")
    alone = alone.set_xindex("longitude").sel(latitude=[50, 49], longitude=[0, 1, 2])
    np.testing.assert_array_equal(alone.t, [CELLS])
    both = opened(message(CELLS, "t"), message(values, hour=6, **keys)).dataset
    np.testing.assert_array_equal(both.t, [CELLS, CELLS])
    np.testing.assert_array_equal(both.t.variable[1, [1, 0], [2, 0]], [[5, 3], [2, 0]])


def test_a_variable_on_two_grids_is_refused_and_two_variables_get_one_each(opened):
    moved = regular([50, 49], [0.5, 1.5, 2.5])
    with refused("`t2m` is on two grids", "longitude 0.5"):
        opened(message(CELLS), message(CELLS, hour=6, grid=moved))
    dataset = opened(message(CELLS), message(CELLS, "u10", grid=moved)).dataset
    assert dataset.u10.dims == ("time", "latitude_u10", "longitude_u10")
    assert dataset.longitude_u10.values.tolist() == [0.5, 1.5, 2.5]


def with_speed(dataset, path=None):
    return dataset.assign(speed=np.hypot(dataset.u10, dataset.v10))


@pytest.mark.parametrize("key", ["prepare", "prepare_file"])
def test_a_function_sees_the_variables_that_are_not_chosen(tmp_path, key):
    for n in (1, 2):
        save(tmp_path / f"{n}.grib", message(3 * n, "u10", n), message(4 * n, "v10", n))
    source = member(tmp_path / "*", variables=["speed"], **{key: f"{__name__}:with_speed"})
    assert series(source, "speed") == [5, 10]


def test_a_function_sees_only_the_named_variables_where_all_do_not_go_together(opened):
    winds = [message(x * n, name, n) for n in (1, 2) for x, name in ((3, "u10"), (4, "v10"))]
    keys = {"variables": ["u10", "v10", "speed"], "prepare": f"{__name__}:with_speed"}
    assert series(opened(*winds, *runs({6: [0, 1]}), **keys), "speed") == [5, 10]


def test_a_field_in_the_names_labels_series(tmp_path):
    for n, name in enumerate("ab"):
        for hour in (0, 6):
            save(tmp_path / f"{name}_{hour}.grib", message(n + hour, hour=hour))
    source = member(tmp_path / "{model}_*.grib", series_dims=["model"])
    assert source.dataset.t2m.transpose("model", ...)[..., 0, 0].values.tolist() == [[0, 6], [1, 7]]


def test_grib_joins_files_of_other_formats(workspace):
    path = save(workspace.root / "a.grib", *(message(hour, hour=hour) for hour in (0, 6, 12)))
    other = by_cfgrib(path).t2m.reset_coords(drop=True).to_dataset(name="other") + 1
    source = member([path, workspace.save(other, "b.nc")])
    assert (series(source), series(source, "other")) == ([0, 6, 12], [1, 7, 13])


def test_files_may_be_trajectories_or_splits(workspace):
    paths = [save(workspace.root / f"{n}.grib", *runs({n: range(n + 3)})) for n in (0, 4)]
    assert workspace.plan(paths, source={"trajectories": True}).splits["train"].examples == 1 + 5
    plan = workspace.plan(paths, splits={"train": {"path": paths[1]}, "test": {"path": paths[0]}})
    assert {name: each.examples for name, each in plan.splits.items()} == {"train": 5, "test": 1}


def test_without_eccodes_the_error_names_the_extra(tmp_path, monkeypatch):
    path = save(tmp_path / "a.grib", message(0))
    monkeypatch.setitem(sys.modules, "eccodes", None)
    with refused("pip install 'shardmill[grib]'"):
        member(path)
