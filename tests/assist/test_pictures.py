"""Pictures of windows, read back from their pixels and paths."""

import re

import matplotlib
import numpy as np
import pytest
import xarray as xr

from support.sources import counting_source, dates
from support.trajectories import particles, write_hdf5


def shade(values, low, high):
    shares = (np.asarray(values, "float64") - low) / (high - low)
    return matplotlib.colormaps["viridis"](shares, bytes=True)


def first_window(page, workspace):
    article = page.all("article")[0]
    return article, workspace.open()["train"][int(article.get("data-position"))]


def titles(picture):
    return [each.words for each in picture.all("figcaption")]


def globe(lat, lon):
    """`t2m` is 1000 * step + 10 * lat + lon / 10, and has longitude before latitude."""
    coords = {"time": dates(6 * np.arange(4)), "lon": lon, "level": [500, 850], "lat": lat}
    step, lon, level, lat = np.ix_(np.arange(4), lon, [0, 5000], lat)
    values = (1000 * step + 10 * lat + lon / 10 + level).astype("float32")
    return xr.Dataset({"t2m": (tuple(coords), values, {"units": "K"})}, coords)


@pytest.mark.parametrize("lat", [[-10, 0, 10], [10, 0, -10]], ids=["northwards", "southwards"])
def test_a_map_has_north_up_its_extent_and_one_scale_for_all_parts(workspace, report, lat):
    source = globe(lat, [100, 110, 120, 130])
    source["t2m"].loc[{"lat": 10, "lon": 130}] = np.nan
    parts = {"inputs": {"offsets": [-1, 0]}, "targets": {"offsets": [2]}}
    workspace.build(source, window={"parts": parts})
    picture = report(workspace.output).all("article")[0].one("div", "picture")
    assert picture.one("h4").words == "inputs/t2m, targets/t2m at level 500"
    hours = ["inputs 2020-01-01 00:00", "inputs 2020-01-01 06:00", "targets 2020-01-01 18:00"]
    assert titles(picture) == hours
    for step, figure in zip((0, 1, 3), picture.all("figure"), strict=True):
        expected = 1000 * step + np.add.outer([100.0, 0, -100], [10, 11, 12, 13])
        expected[0, 3] = np.nan
        np.testing.assert_array_equal(figure.pixels(), shade(expected, -90, 3112))
        assert figure.ticks("up") == {"-10": 16.67, "0": 50, "10": 83.33}
        assert figure.ticks("across") == {"100": 12.5, "110": 37.5, "120": 62.5, "130": 87.5}
    assert picture.one("div", "shades").one("div", "across-name").words == "K"


@pytest.mark.parametrize("bare", [["lat", "lon"], ["lat"]])
def test_latitude_goes_up_also_without_a_coordinate(workspace, report, bare):
    workspace.build(globe([0, 10], [0, 10, 20]).drop_vars(bare), window={"size": 4})
    figure = report(workspace.output).all("article")[0].all("figure")[0]
    assert figure.one("div", "up-name").words == "↑ lat (index)"
    expected = np.add.outer([100, 0], [0, 1, 2])
    np.testing.assert_array_equal(figure.pixels(), shade(expected, 0, 3102))


def test_a_patch_is_drawn_across_the_seam_and_without_its_padding(workspace, report):
    patches = {"size": {"lon": 3, "lat": 4}, "edge": "pad", "wrap": ["lon"]}
    source = globe([0, 10, 20], [0, 90, 180, 270])
    workspace.build(source, window={"size": 4}, patches=patches, output={"layout": "frames"})
    articles = report(workspace.output).all("article")
    [figure, *_] = next(x for x in articles if "patch 1" in x.words).all("figure")
    expected = np.add.outer([200, 100, 0], [27, 0, 9])
    np.testing.assert_array_equal(figure.pixels(), shade(expected, 0, 3227))
    assert figure.ticks("across") == {"-100": 12.96, "0": 50, "100": 87.04}


def test_channels_have_their_names_and_no_stale_units(workspace, report):
    ops = "normalize | stack_channels | cast('bfloat16')"
    workspace.build(globe([0, 10], [0, 10]), preprocess=ops)
    page = report(workspace.output)
    article, example = first_window(page, workspace)
    names = ["channels: t2m_500", "channels: t2m_850"]
    assert [each.words for each in article.all("h4")] == names
    cards = page.one(id="values").all("div", "card", data_variable=None)
    assert [each.get("data-key") for each in cards] == names
    values = example["channels"][..., 0].astype("float64")
    expected = shade(values[0].T[::-1], values.min(), values.max())
    np.testing.assert_array_equal(article.all("figure")[0].pixels(), expected)
    assert article.all("div", "shades")[0].one("div", "across-name").words == "after ops"


def test_a_line_breaks_at_nan_and_names_its_series(workspace, report):
    source = counting_source(5, members=2)
    source["t2m"][{"time": 2}] = np.nan
    source["label"] = ("member", [0, 1])
    ops = "onehot(3, key='label')"
    workspace.build(source, source={"series_dims": ["member"]}, window={"size": 5}, preprocess=ops)
    article, example = first_window(report(workspace.output), workspace)
    assert f"member {example['_series']}" in article.one("h3").words
    line, onehot = (each.get("d") for each in article.all("path", "line"))
    assert re.findall("[ML]", line) == ["M", "L", "M", "L"]
    x, y = np.array(re.findall(r"[\d.]+", line), float).reshape(4, 2).T
    for drawn in (x, -y):
        assert (drawn - drawn[0]) / np.ptp(drawn) == pytest.approx([0, 0.25, 0.75, 1], abs=1e-3)
    assert np.array(re.findall(r" ([\d.]+)", onehot), float).argmin() == example["_series"]


@pytest.mark.parametrize("ops", [None, "nodes_first"])
def test_particles_are_drawn_where_they_are(workspace, report, ops):
    runs = [particles(steps=3, nodes=nodes) for nodes in (3, 4)]
    for run in runs:  # corners of the unit square, which stand still
        run["position"][:] = [[0, 0], [1, 0], [1, 1], [0, 0]][: len(run["particle_type"])]
    path = write_hdf5(workspace.root / "runs.h5", runs)
    workspace.build(path, source={"trajectories": True}, **({"preprocess": ops} if ops else {}))
    positions, types = report(workspace.output).all("article")[0].all("div", "picture")
    assert titles(positions) == [f"{'window ' * bool(ops)}step {n}" for n in range(3)]
    for figure in (*positions.all("figure"), types.one("figure")):
        alpha = figure.pixels()[..., 3]
        near, far = round(0.045 * len(alpha)), round(0.955 * len(alpha))
        assert (alpha[np.ix_([near, far], [near, far])] > 0).tolist() == [[0, 1], [1, 1]]


def test_a_public_mesh_is_drawn_at_its_nodes(workspace, report, public_data):
    workspace.build(public_data / "ADH_SanDiego.nc", source={"variables": ["depth"]})
    figure = report(workspace.output).all("article")[0].all("figure")[0]
    assert figure.one("div", "up-name").words == "↑ node_y"
    with xr.open_dataset(public_data / "ADH_SanDiego.nc") as source:
        x, y = ((v - v.min()) / np.ptp(v) for v in (source.node_x.values, source.node_y.values))
    alpha = figure.pixels()[..., 3]
    rows, columns = (
        ((v + 0.04) / 1.08 * n).astype(int) for v, n in zip((1 - y, x), alpha.shape, strict=True)
    )
    assert alpha[rows, columns].all()
    assert (alpha > 0).mean() < 0.6


def test_a_coarse_map_keeps_its_longitudes_and_ends_at_the_poles(workspace, report):
    workspace.build(globe([-90, 0, 90], [0, 200]))
    figure = report(workspace.output).all("article")[0].all("figure")[0]
    assert figure.ticks("up") == {"-50": 22.22, "0": 50, "50": 77.78}
    assert figure.ticks("across") == {"-100": 0, "0": 25, "100": 50, "200": 75, "300": 100}
    column = figure.pixels()[:, 0, 1]  # the polar cells are half as high as the other
    assert np.flatnonzero(np.diff(column)).tolist() == [
        len(column) // 4 - 1,
        3 * len(column) // 4 - 1,
    ]
