"""The op `solar`, against pvlib's answers and a textbook's formula."""

import numpy as np
import pytest
import xarray as xr

from shardmill.basics.calendars import Clock
from shardmill.ops.parser import parse
from shardmill.ops.program import Program
from shardmill.ops.scope import Context
from shardmill.store.schema import Feature
from shardmill.store.static import Static
from support.errors import refused
from support.sources import counting_source, dates
from support.stored import in_time_order
from support.trajectories import dated, particles, write_tree

# Time, latitude, longitude, period, cos_zenith and toa_solar. Computed with pvlib 0.16.1 (BSD
# 3-Clause, by the pvlib python contributors): `spa_python`, and `get_extra_radiation` with
# method="nrel" and a solar constant of 1361. Means are of 30 to 20,011 evenly spaced times.
PVLIB = [
    ("2020-06-21T00:00", 80, 0, None, 0.23233, 306.14),
    ("2020-12-21T12:00", 80, 0, None, 0.00000, 0.00),
    ("2021-11-03T08:00", 0, 0, None, 0.54128, 748.56),
    ("2021-02-11T16:00", 0, 0, None, 0.53670, 749.70),
    ("2021-01-03T12:00", -23, 0, None, 0.99982, 1407.49),
    ("2021-07-04T12:00", 23, 0, None, 0.99983, 1316.38),
    ("1999-12-31T23:00", -90, 0, None, 0.39189, 551.59),
    ("2020-03-01T00:00", 52, 5, None, 0.00000, 0.00),
    ("2020-06-21T00:00", 90, 0, "1D", 0.39768, 524.05),
    ("2020-12-21T00:00", 80, 10, "1D", 0.00000, 0.00),
    ("2020-03-21T06:00", 89, 10, "1D", 0.00709, 9.73),
    ("2020-01-01T03:00", -34, 151, "6h", 0.81518, 1147.48),
    ("2020-04-01T00:00", 70, -20, "30D", 0.10027, 137.64),
    ("2021-01-01T00:00", 45, 0, "365D", 0.22786, 307.04),
    ("2084-08-08T04:55", 85, 267, None, 0.19348, 256.10),
    ("2009-08-01T20:32", 50, 236, None, 0.84579, 1117.71),
    ("1924-10-25T15:37", -28, -95, None, 0.79016, 1088.55),
    ("1939-03-05T03:58", -34, 41, None, 0.17050, 235.90),
    ("1999-07-13T20:06", 26, -142, None, 0.93691, 1233.87),
    ("2015-10-06T20:36", -83, 263, None, 0.19000, 258.74),
    ("2096-11-11T20:52", -81, -89, None, 0.40266, 559.07),
    ("1973-08-25T23:24", 88, -156, None, 0.21619, 288.10),
    ("2002-07-07T08:42", -3, 85, None, 0.74166, 976.54),
    ("2037-06-13T16:02", -27, -134, None, 0.05258, 69.38),
    ("1972-03-14T03:05", 50, 213, None, 0.11154, 153.53),
    ("2017-11-11T09:13", -76, 10, None, 0.49610, 688.90),
    ("2012-09-03T17:21", -25, -124, "5min", 0.59197, 792.13),
    ("2039-09-04T14:13", -12, 315, "1h", 0.88937, 1190.04),
    ("1947-12-31T16:28", -14, -82, "1h", 0.91277, 1284.97),
    ("1999-02-02T15:04", 16, 293, "1h", 0.69896, 979.52),
    ("2011-05-29T15:47", 4, 345, "6h", 0.85983, 1139.14),
    ("1930-11-27T04:43", -83, -38, "6h", 0.25410, 355.24),
    ("1962-11-08T14:59", -32, -4, "6h", 0.88264, 1224.10),
    ("2085-03-16T17:17", -30, 338, "1D", 0.28176, 387.60),
    ("2051-11-26T10:08", -51, 14, "1D", 0.34656, 484.02),
]


def at(seconds, lat, lon, period=None, calendar="standard", offsets=(0,)):
    """Of one place, in a source whose step is an hour."""
    place = xr.Dataset(coords={"lat": lat, "lon": lon})
    static = Static.of(place, {}, {"times": np.array([seconds])})
    context = Context(static, "time", None, Clock(calendar), "train", 1, "numpy", step=3600.0)
    schema = {"x": Feature(dtype="float32", shape=(len(offsets),), dims=("time",), offsets=offsets)}
    program = Program(parse(f"solar({period!r})", "ops"), schema, context)
    found = program.apply({"x": np.zeros(len(offsets)), "_time": seconds}, 0, 0)
    return found["cos_zenith"], found["toa_solar"]


def textbook(seconds, lat, lon):
    """The cosine by Spencer's series of 1971, which is good to about 0.01."""
    angle = 2 * np.pi * (seconds / 86400 % 365.2425 - 0.5) / 365.2425
    waves = [1, *(f(n * angle) for n in (1, 2) for f in (np.cos, np.sin))]
    declination = np.dot([0.006918, -0.399912, 0.070257, -0.006758, 0.000907], waves)
    equation = np.dot([0.000075, 0.001868, -0.032077, -0.014615, -0.040849], waves)
    hour, lat = 2 * np.pi * (seconds / 86400 - 0.5) + equation + np.radians(lon), np.radians(lat)
    cosine = np.sin(lat) * np.sin(declination) + np.cos(lat) * np.cos(declination) * np.cos(hour)
    return np.maximum(cosine, 0)


@pytest.mark.parametrize(("time", "lat", "lon", "period", "cosine", "flux"), PVLIB)
def test_against_pvlib(time, lat, lon, period, cosine, flux):
    found = at(np.datetime64(time, "s").astype("int64"), lat, lon, period)
    assert found[0] == pytest.approx(cosine, abs=3e-4 if cosine else 0)
    assert found[1] == pytest.approx(flux, abs=0.4 if flux else 0)


def test_steps_of_a_joined_source_and_a_period_in_steps():
    offsets, periods = (-100.0, 1 / 6, 12.0), {2: "2h", None: None}
    for period, same in periods.items():
        expected = [at(round(3600 * offset), 10, 150, same)[1][0] for offset in offsets]
        assert at(0, 10, 150, period, offsets=offsets)[1] == pytest.approx(expected)


@pytest.mark.parametrize(("calendar", "days"), [("360_day", 360), ("noleap", 365)])
def test_other_calendars_go_by_the_fraction_of_the_year(calendar, days):
    year = int(Clock(calendar).midnight(3000, 1, 1))
    for fraction in (0.0, 0.2, 0.4, 0.8):
        noon, real = (round(fraction * n) * 86400 + 43200 for n in (days, 365))
        assert at(year + noon, 50, 0, None, calendar)[0] == pytest.approx(
            textbook(real, 50, 0), abs=0.01
        )
    whole_year = at(year, 45, 0, f"{days}D", calendar)[1]
    assert whole_year == pytest.approx(307.0, abs=0.5)


LAT, LON = np.array([60.0, 20, -20, -60]), np.arange(6) * 60.0
ONES = np.ones((5, 6, 4), "float32")
TIME = {"time": dates(2000 + 5 * np.arange(5))}
GRID = xr.Dataset({"t2m": (("time", "lon", "lat"), ONES)}, TIME | {"lat": LAT, "lon": LON})
CURVED = xr.Dataset(
    {"t2m": (("time", "x", "y"), ONES), "phi": (("y", "x"), LAT[:, None] + LON / 30)},
    TIME | {"longitude": (("x", "y"), LON[:, None] + LAT / 3)},
)
CURVED.phi.attrs["units"] = "degrees_north"
SITES = xr.Dataset(
    {"t2m": (("time", "site"), ONES[:, 0]), "lat": ("site", LAT), "lon": ("site", LON[:4])}, TIME
)
BY_SITE = {"source": {"series_dims": "site"}}
PARTS = {"parts": {"inputs": {"offsets": [-1, 0]}, "targets": {"offsets": [2]}}}
CASES = {
    "grid": (GRID, {}, lambda x: (LAT, LON[:, None])),
    "curved": (CURVED, {}, lambda x: (CURVED.phi.values.T, CURVED.longitude.values)),
    "patches": (
        GRID,
        {"patches": {"size": {"lat": 2, "lon": 4}, "shift": {"lat": 2, "lon": 2}}},
        lambda x: (x["lat"], x["lon"][:, None]),
    ),
    "sites": (SITES, BY_SITE, lambda x: (LAT[x["_series"]], LON[x["_series"]])),
}


@pytest.mark.parametrize("layout", ["windows", "frames"])
@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_place_in_a_build_and_in_each_reader(workspace, case, layout):
    source, sections, place = CASES[case]
    sections = sections | {"window": PARTS, "output": {"layout": layout}}
    ops = "solar" if layout == "windows" else "solar('1min')"
    built = workspace.train(source, preprocess=ops, **sections)
    for example in built:
        for part, offsets in {"inputs": [-1, 0], "targets": [2]}.items():
            expected = [textbook(example["_time"] + 18000 * n, *place(example)) for n in offsets]
            np.testing.assert_allclose(example[f"{part}/cos_zenith"], expected, atol=0.015)
            assert example[f"{part}/toa_solar"].shape == example[f"{part}/t2m"].shape

    plain, fluxes = workspace.train(source, **sections), {x["_id"]: x for x in built}
    batches = [*plain.loader(2, ops=ops), *plain.to_torch(2, ops=ops, device="cpu")]
    if layout == "windows":
        batches += plain.tf_examples(ops).batch(2)
    for batch in batches:
        expected = [fluxes[int(each)]["inputs/toa_solar"] for each in batch["_id"]]
        np.testing.assert_allclose(np.asarray(batch["inputs/toa_solar"]), expected, atol=1e-3)


def test_trajectories_of_their_own_lengths_and_places(workspace):
    runs = [
        dated(particles(n, 4 + n), np.arange(4 + n) + 7 * n).assign(lat=20.0 * n, lon=150.0)
        for n in range(2)
    ]
    path, window = write_tree(workspace.root / "runs.zarr", runs), {"size": "all"}
    split = workspace.train(path, source={"trajectories": True}, window=window, preprocess="solar")
    for n, example in enumerate(in_time_order(split)):
        expected = [
            textbook(x, 20 * n, 150) for x in runs[n].time.values.astype("M8[s]").astype(int)
        ]
        np.testing.assert_allclose(example["cos_zenith"], expected, atol=0.015)


def test_normalised_places_count_as_the_source_has_them(workspace):
    expected = [x["toa_solar"] for x in workspace.train(SITES, preprocess="solar", **BY_SITE)]
    after = workspace.train(SITES, preprocess="normalize | solar", **BY_SITE)
    np.testing.assert_array_equal([x["toa_solar"] for x in after], expected)
    loader = workspace.train(SITES, preprocess="normalize", **BY_SITE).loader
    [batch] = loader(len(expected), shuffle=False, ops="solar")
    np.testing.assert_allclose(batch["toa_solar"], expected, atol=0.01)
    with refused("have changed `phi`"):
        workspace.train(CURVED, preprocess="normalize").loader(1, ops="solar")


def test_it_follows_coarsen_and_joins_the_channels(workspace):
    example = workspace.train(GRID, preprocess="coarsen(2) | solar | stack_channels")[0]
    expected = textbook(example["_time"], np.array([40, -40]), np.array([[30], [150], [270]]))
    np.testing.assert_allclose(example["channels"][0, ..., 1], expected, atol=0.015)


@pytest.mark.parametrize(
    ("source", "ops", "words"),
    [
        (counting_source(4), "solar", "static variable lat or latitude"),
        (GRID.drop_vars("lon"), "solar", "lon or longitude"),
        (GRID.drop_vars("time"), "solar", "has no dates"),
        (GRID.assign_coords(lat=LAT * 1000), "solar", "not in degrees"),
        (GRID, "solar('1 month')", "in days"),
        (GRID, "solar('-1h')", "above 0"),
        (GRID, "solar('soon')", "duration"),
        (CURVED, "coarsen(2) | solar", "Put this op earlier"),
    ],
)
def test_mistakes(workspace, source, ops, words):
    with refused("solar", words):
        workspace.plan(source, preprocess=ops)
