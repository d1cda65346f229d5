"""Real files. The expected numbers come from a plain loop over xarray."""

import numpy as np
import pytest

from support.errors import refused

AIR_WINDOW = {"size": 3, "shift": 4, "stride": 2}
AIR_SPLITS = {
    "train": [{"from": 2013, "to": "2013-09"}, {"from": "2014-01", "to": "2014-09"}],
    "valid": {"from": "2013-10", "to": "2013-12"},
}

# file, source, other sections, then the examples, shape and mean of the first variable
FILES = [
    ("air_temperature.zarr", {"variables": ["air"]}, {}, 2917, (4, 25, 53), 281.263007),
    (
        "era5-2mt-2019-03-uk.nc",
        {"variables": ["t2m"]},
        {"window": {"size": 3, "stride": 6}},
        *(732, (3, 33, 49), 280.775846),
    ),
    (
        "met-era5-cocip1.nc",
        {"variables": ["air_temperature", "specific_humidity"]},
        {},
        *(10, (4, 16, 8, 4), 218.443327),
    ),
    (
        "ostia_monthly.nc",
        {"variables": ["surface_temperature"]},
        {"missing": "drop"},
        *(51, (4, 18, 432), 300.821949),
    ),
    (
        "hadgem2es_series/*.nc",
        {"variables": ["tas"], "duplicates": "first"},
        {"window": {"size": 12}},
        *(3518, (12, 2, 2), 267.119729),
    ),
    (
        "ahccd_1950-2013.nc",
        {"variables": ["tasmax", "pr"], "series_dims": ["location"]},
        {"window": {"size": 30}, "missing": "drop"},
        *(65436, (30,), 4.519192),
    ),
    (
        "atm.20C.hourly6-1990-1995-TS.nc",
        {"variables": ["TS"], "series_dims": ["member_id"]},
        {"window": {"size": 8, "shift": 4}, "missing": "drop"},
        *(87525, (8,), 300.361027),
    ),
    (
        "era5_2022_2mtemp_spres_xyav.nc",
        {"variables": ["2T_GDS0_SFC", "SP_GDS0_SFC"]},
        {"window": {"size": 24}},
        *(7994, (24,), 279.090140),
    ),
    (
        "Tstorm.cdf",
        {"variables": ["t"], "sample_dim": "timestep"},
        {"missing": "drop"},
        *(57, (4, 33, 36), 275.271434),
    ),
    ("ADH_SanDiego.nc", {"variables": ["depth"]}, {"window": {"size": 6}}, 44, (6, 9140), 6.745337),
]


def summary(split, key):
    """The count, the shape, and the mean of the float32 values that are not NaN."""
    values = np.stack([example[key] for example in split]).astype("float32")
    mean = np.nanmean(values, dtype="float64")
    return len(values), values.shape[1:], pytest.approx(mean, abs=2e-6)


@pytest.mark.parametrize("row", FILES, ids=lambda row: row[0])
def test_a_public_file_gives_the_known_count_shape_and_mean(workspace, public_data, row):
    file, source, sections, *expected = row
    sections = {"window": {"size": 4}, "source": source, **sections}
    split = workspace.train(public_data / file, **sections)
    assert summary(split, source["variables"][0]) == tuple(expected)


def test_a_reanalysis_split_by_months(workspace, public_data):
    path = public_data / "air_temperature.zarr"
    dataset = workspace.dataset(path, window=AIR_WINDOW, splits=AIR_SPLITS)
    assert summary(dataset["train"], "air") == (544, (3, 25, 53), 282.436189)
    assert summary(dataset["valid"], "air") == (91, (3, 25, 53), 278.584803)


@pytest.mark.parametrize(
    ("file", "variable"),
    [("ostia_monthly.nc", "surface_temperature"), ("ADH_SanDiego.nc", "depth")],
)
def test_bounds_and_mesh_variables_do_not_get_in_the_way(workspace, public_data, file, variable):
    example = workspace.train(public_data / file)[0]
    assert {key for key in example if not key.startswith("_")} == {variable}


def test_a_month_that_two_climate_files_share_is_an_error(workspace, public_data):
    with refused("2099-12-16", "duplicates"):
        workspace.plan(public_data / "hadgem2es_series/*.nc", source={"variables": ["tas"]})


def test_a_zarr_store_without_dimension_names_says_so(workspace, public_data):
    with refused("bcsd_v3.zarr.zip", "dimension", "name"):
        workspace.plan(public_data / "bcsd_v3.zarr.zip")
