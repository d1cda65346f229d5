"""Joined static data, series, names, and static variables in parts."""

import numpy as np
import pytest
import xarray as xr

import shardmill
from support.errors import refused, warnings_with
from support.layouts import assert_same_examples, by_id, field, hour_of, in_both, saved, train_of

BY_BASIN = {"series_dims": ["basin"]}
FLOW = field("q", basin=["01013", "02", "30"])
GRID = field("t", 4, lat=[0.0, 10, 20, 30], lon=[0.0, 10, 20])
GRID["orog"] = GRID.t.isel(time=0, drop=True) * 3


def table(basins, **columns):
    return xr.Dataset({name: ("basin", x) for name, x in columns.items()}, {"basin": basins})


def by_series(split, key):
    return {int(example["_series"]): example[key].tolist() for example in split}


@pytest.mark.parametrize(
    "labels",
    [
        ["30", "99", "01013"],
        [30, 99, 1013],
        [30.0, 99.0, 1013.0],
        np.array([b"30", b"99", b"01013"]),
    ],
)
def test_static_data_is_matched_by_label_and_a_lacking_series_is_unmatched(space, labels):
    path = space.save(
        table(labels, area=[3.5, 9.5, 1.5], order=[3, 9, 1]), f"{np.asarray(labels).dtype.kind}.nc"
    )
    train = train_of(space, FLOW, source=BY_BASIN, join={"attributes": {"path": path}})
    assert by_series(train, "area") == {0: 1.5, 2: 3.5}
    assert by_series(train, "order") == {0: 1, 2: 3}
    assert train.left_out["unmatched"] == 2


def in_hectares(attributes):
    return attributes.assign(hectares=100 * attributes.area)


def test_static_files_with_other_variables_or_other_series(space):
    space.save(table(["02", "30"], size=[2.0, 3.0], order=[2, 3]), "attributes/a.nc")
    space.save(table(["01013"], size=[1.0], order=[1]), "attributes/b.nc")
    space.save(
        table(["30", "02", "01013"], slope=[0.3, 0.2, 0.1], other=[0, 0, 0]), "attributes/c.nc"
    )
    keys = {
        "path": str(space.root / "attributes/*.nc"),
        "rename": {"size": "area"},
        "prepare": f"{__name__}:in_hectares",
        "variables": ["hectares", "slope", "order"],
        "select": {"basin": ["02", "01013"]},
    }
    train = train_of(space, FLOW, source=BY_BASIN, join={"attributes": keys})
    assert by_series(train, "hectares") == {0: 100, 1: 200}
    assert by_series(train, "slope") == {0: 0.1, 1: 0.2}
    assert by_series(train, "order") == {0: 1, 1: 2}
    assert not {"other", "area"} & train.schema.keys()


def test_several_series_dimensions(space):
    source = field("q", member=[0, 1], basin=["a", "b", "c"])
    rain = field("rain", basin=["c", "x", "a"], member=[1, 0]).assign(
        bias=lambda x: x.rain.max("time")
    )
    joins = {"rain": rain, "heat": field("heat", basin=["b", "c", "a"]), "co2": field("co2")}
    joins["spread"] = field("spread", None, member=[5, 1, 0], layer=[1, 2])
    train = train_of(
        space,
        source,
        source={"series_dims": ["member", "basin"]},
        join={name: {"path": each} for name, each in joins.items()},
    )
    assert sorted(by_series(train, "q")) == [0, 2, 3, 5]
    for example in train:
        member, basin = divmod(example["_series"], 3)
        at = {"member": member, "basin": "abc"[basin], "time": source.time[hour_of(example) :][:2]}
        for values in (x for each in joins.values() for x in each.data_vars.values()):
            expected = values.sel({dim: at[dim] for dim in at if dim in values.dims})
            np.testing.assert_array_equal(example[values.name], expected)


def test_a_whole_joined_grid_is_in_every_patch(space):
    other = GRID.rename(t="u", orog="mask")
    datasets = in_both(
        space, GRID, patches={"size": {"lat": 3}, "edge": "pad"}, join={"wind": {"path": other}}
    )
    train = datasets[1]["train"]
    assert train.schema["u"].dims == ("time", "wind_lat", "lon")
    assert datasets[1].static["mask"].dims == ("wind_lat", "lon")
    assert len(train) == 6
    for example in train:
        np.testing.assert_array_equal(example["u"], other.u[hour_of(example) :][:2])


def test_dimensions_are_shared_unless_their_labels_differ(space):
    source = field("t", level=[850, 500], lat=np.float32([0.1, 0.2]), cell=[100_000_001])
    joins = {
        "a": field(
            "u", level=[500, 850], lat=[0.1, 0.2], band=[1, 2], depth=[1], cell=[100_000_002]
        ),
        "b": field("v", level=[850, 500], band=[1, 2, 3], depth=[1]),
    }
    joins = {name: {"path": x.assign_coords(height=ord(name))} for name, x in joins.items()}
    dataset = in_both(space, source, join=joins)[1]
    assert dataset["train"].schema["u"].dims == (
        "time",
        "a_level",
        "lat",
        "a_band",
        "depth",
        "a_cell",
    )
    assert dataset["train"].schema["v"].dims == ("time", "level", "b_band", "depth")
    stacked = next(iter(dataset["train"].loader(1, ops="stack_channels('u')")))["channels"]
    assert stacked.shape[-1] == 2  # the levels
    assert dataset.static["a_level"].values.tolist() == [500, 850]
    assert (dataset.static["height"], dataset.static["b_height"]) == (97, 98)


@pytest.mark.parametrize(
    ("join", "words"),
    [
        ({"path": FLOW + 1}, ["join.sat: ", "`q`", "`source`", "rename: {q: sat_q}"]),
        ({"path": table(["02"], q=[1.0])}, ["join.sat: ", "`q`", "`source`", "rename"]),
        ({"path": table(["7"], area=[1.0])}, ["join.sat: ", "no series in common with `source`"]),
        ({"path": table(["02", "02"], area=[1.0, 2])}, ["join.sat: ", "02 twice"]),
        ({"path": table([1, 2], area=[1.0, 2]).drop_vars("basin")}, ["join.sat: ", "labels"]),
        ({"path": "nowhere.nc"}, ["join.sat.path: "]),
        (
            {"path": table(["02"], area=[1.0]), "variables": ["aera"]},
            ["join.sat.variables: ", "area"],
        ),
        ({"path": field("p"), "variables": ["r"]}, ["join.sat.variables: "]),
        ({"path": table(["02"], area=[1.0]), "select": {"x": [1]}}, ["join.sat.select: "]),
        (
            {"path": table(["02"], area=[1.0]), "select": {"basin": ["3"]}},
            ["join.sat.select.basin: "],
        ),
        (
            {"path": field("p", gauge=[1]), "series_dims": ["gauge"]},
            ["join.sat.series_dims: ", "`source`", "rename"],
        ),
        ({"path": field("p"), "prepare": "support.recipes:fail"}, ["join.sat.prepare: "]),
        ({"path": field("p"), "resample": {"step": "90min"}}, ["join.sat.resample.step: "]),
        (
            {"path": table(["02"], area=[1.0]), "missing_values": {"aera": [1]}},
            ["join.sat.missing_values: "],
        ),
    ],
)
def test_errors_name_the_joined_source_and_its_key(space, join, words):
    with refused(*words):
        shardmill.plan(saved(space, FLOW, source=BY_BASIN, join={"sat": join}))


def test_static_values_that_two_sources_agree_on_do_not_clash(space):
    source = FLOW.assign(area=("basin", [1.5, 2.5, 3.5]))
    join = {"attributes": {"path": table(["30", "01013"], area=[3.5, 1.5])}}
    assert by_series(train_of(space, source, source=BY_BASIN, join=join), "area") == {
        0: 1.5,
        2: 3.5,
    }


def test_missing_static_values_are_dropped_or_filled(space):
    join = {"attributes": {"path": table(["30", "02", "01013"], area=[3.0, np.nan, 1.0])}}
    for missing, areas in (("drop", {0: 1, 2: 3}), ({"fill": "mean"}, {0: 1, 1: 2, 2: 3})):
        train = train_of(space, FLOW, source=BY_BASIN, join=join, missing=missing)
        assert by_series(train, "area") == areas


def test_a_clash_of_two_joined_sources_names_both(space):
    join = {"a": {"path": field("p")}, "b": {"path": field("p"), "rename": {"r": "s"}}}
    with refused("join.b: ", "`join.a`", "rename"):
        shardmill.plan(saved(space, FLOW, join=join))
    join["b"] = {"path": table([1], area=[1.0]), "rename": {"r": "s"}}
    assert warnings_with(shardmill.plan(saved(space, FLOW, join=join)), "join.b.rename: ")


def parts(inputs, targets=("t",), first=-1):
    return {
        "parts": {
            "inputs": {"offsets": {"from": first, "to": 0}, "variables": list(inputs)},
            "targets": {"offsets": [1], "variables": list(targets)},
        }
    }


@pytest.mark.parametrize("is_joined", [False, True])
@pytest.mark.parametrize("patches", [None, {"size": {"lat": 3}, "edge": "pad"}])
def test_a_static_variable_in_a_part_has_no_window_axis(space, is_joined, patches):
    source = GRID.assign(
        t=GRID.t + xr.DataArray([0, 100], dims="member"), bias=("member", [1.5, 2.5]), g=9.8
    )
    sections = {"source": {"series_dims": ["member"]}} | ({"patches": patches} if patches else {})
    if is_joined:
        sections["join"] = {
            "dem": {"path": source[["orog", "bias", "g"]], "interpolate": "nearest"}
        }
    data = source[["t"]] if is_joined else source
    datasets = in_both(space, data, window=parts(["orog", "t", "bias", "g"]), **sections)
    orog = np.pad(GRID.orog, [(0, 2), (0, 0)]).reshape(2, 3, 3) if patches else [GRID.orog]
    for example in datasets[0]["train"]:
        np.testing.assert_array_equal(example["inputs/orog"], orog[example.get("_patch", 0)])
        assert (example["inputs/bias"], example["inputs/g"]) == (1.5 + example["_series"], 9.8)
    windows, frames = (dataset["train"] for dataset in datasets)
    assert_same_examples(list(windows.tf_examples().as_numpy_iterator()), windows)
    assert_same_examples(windows.with_keys("inputs/orog"), frames.with_keys("inputs/orog"))
    assert "inputs/t" not in frames.with_keys("inputs/orog")[0]
    other = parts(["t"], ["t", "orog"], first=0)
    assert_same_examples(
        frames.with_window(other),
        space.train(data, **saved(space, data, window=other, **sections) | {"output": {}}),
    )


@pytest.mark.parametrize("patches", [None, {"size": {"lat": 3}, "edge": "pad"}])
def test_ops_on_static_variables_in_parts(space, patches):
    sections = {"window": parts(["t", "orog"])} | ({"patches": patches} if patches else {})
    plain = by_id(space.train(GRID, **sections))
    for dataset in in_both(
        space, GRID, rtol=1e-6, preprocess="normalize | stack_channels(['inputs/*'])", **sections
    ):
        train = dataset["train"]
        assert train.schema["inputs/channels"].channels == ("t", "orog")
        example = by_id(train)[0]
        orog = (plain[0]["inputs/orog"] - GRID.orog.values.mean()) / GRID.orog.values.std()
        np.testing.assert_allclose(example["inputs/channels"][..., 1], [orog] * 2, 1e-5)
        back = train.denormalize(example)["inputs/channels"]
        np.testing.assert_allclose(back[..., 0], plain[0]["inputs/t"], atol=1e-4)
        np.testing.assert_allclose(back[0, ..., 1], plain[0]["inputs/orog"], atol=1e-4)


def test_a_part_of_static_variables_alone(space):
    window = parts(["t"])
    window["parts"]["fixed"] = {"offsets": [0], "variables": ["orog", "lat"]}
    for dataset in in_both(
        space, GRID, rtol=1e-6, window=window, preprocess="normalize(key='orog')"
    ):
        train = dataset["train"]
        assert abs(train[0]["fixed/orog"].mean()) < 1e-6
        assert train[0]["fixed/lat"].tolist() == [0, 10, 20, 30]
        np.testing.assert_allclose(train.denormalize(train[0])["fixed/orog"], GRID.orog, atol=1e-4)
        batch = next(iter(train.loader(2, ops="clip(0, 1, key='orog')")))
        np.testing.assert_array_equal(batch["fixed/orog"][1], train[0]["fixed/orog"].clip(0, 1))


@pytest.mark.parametrize("is_counted", [False, True])
@pytest.mark.parametrize(
    ("labels", "attrs", "name"),
    [("abc", {"cf_role": "timeseries_id"}, "code"), ("abc", {}, "id"), ([7, 8, 9], {}, "id")],
)
def test_series_are_matched_by_an_identifier_beside_a_bare_dimension(
    space, labels, attrs, name, is_counted
):
    main = FLOW.drop_vars("basin").assign_coords(
        land=("basin", list("xxy")), id=("basin", list(labels), attrs)
    )
    other = main.rename(q="rain", id=name).isel(basin=[2, 0, 1])
    if is_counted:
        main, other = (x.assign_coords(basin=range(3)) for x in (main, other))
    train = train_of(space, main, source=BY_BASIN, join={"other": {"path": other}})
    assert len(train) == 6
    assert by_series(train, "rain") == by_series(train, "q")


def test_series_without_any_labels_are_matched_by_position_with_a_warning(space):
    main = FLOW.drop_vars("basin")
    config = saved(space, main, source=BY_BASIN, join={"other": {"path": main.rename(q="rain")}})
    assert warnings_with(shardmill.plan(config), "join.other", "`basin`", "by position")


@pytest.mark.parametrize("labels", [[], ["y", "x"]])
@pytest.mark.parametrize(
    ("east", "dims"), [(0, ("y", "x")), (360, ("y", "x")), (3, ("other_y", "other_x"))]
)
def test_curvilinear_grids_of_one_shape_share_dimensions_only_in_one_place(
    space, labels, east, dims
):
    main = field("t", y=[0, 1], x=[0, 1]).drop_vars(labels)
    cells = xr.Variable(("y", "x"), [[0.0, 1], [2, 3]])
    other = main.rename(t="u").assign_coords(latitude=cells, longitude=cells + east)
    train = train_of(
        space, main.assign_coords(lat=cells, lon=cells), join={"other": {"path": other}}
    )
    assert train.schema["u"].dims == ("time", *dims)


@pytest.mark.parametrize("key", ["t", "orog"])
def test_another_window_has_a_static_variable_only_if_it_was_chosen(space, key):
    def window(part):
        return {"parts": {part: {"offsets": [0], "variables": ["t", "orog"]}}}

    train = space.train(GRID, window=window("a"), output={"layout": "frames"})
    example = train.with_keys([f"a/{key}"]).with_window(window("b"))[0]
    assert [x for x in example if x[0] != "_"] == [f"b/{key}"]


def test_an_unmatched_series_is_no_missing_value(workspace):
    flow = xr.Dataset({"q": (("basin", "time"), np.ones((3, 5)))}, {"basin": list("abc")})
    areas = xr.Dataset({"area": ("basin", [1.0, 2.0])}, {"basin": list("ab")})
    join = {"areas": {"path": workspace.save(areas), "series_dims": ["basin"]}}
    result = workspace.build(flow, source={"series_dims": ["basin"]}, join=join)
    assert not [text for text in result.warnings if "NaN" in text]


@pytest.mark.parametrize("dim", ["cell", "row", "series"])
def test_a_joined_dimension_may_have_any_name(workspace, dim):
    rain = field("rain", **{dim: range(5)})
    split = train_of(workspace, field("q"), join={"rain": {"path": rain}})
    np.testing.assert_array_equal(by_id(split)[1]["rain"], rain.rain[1:])
