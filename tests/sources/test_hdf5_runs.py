"""HDF5 arrays of runs, whose axes `source.dims` names, and tables of compound type."""

import h5py
import numpy as np
import pytest

import shardmill
from shardmill.assist.proposing.proposal import propose
from support.assisting import built, init
from support.errors import refused, warnings_with
from support.sources import HOUR, START_SECONDS, counting_on
from support.stored import in_time_order, windows
from support.trajectories import arrays_of, joined, opened, write_hdf5
from support.updates import assert_as_fresh, rebuilt

DIMS = ["run", "time", "x"]


def tensor(runs=4, steps=6, cells=5):
    """100 * run + step + cell / 8."""
    run, step, cell = np.ogrid[:runs, :steps, :cells]
    return (100 * run + step + cell / 8).astype("float32")


def pdebench(workspace, shape=(4, 6, 5), surplus=1, **more):
    times = np.arange(shape[1] + surplus, dtype="float32") / 100
    coords = {"t-coordinate": times, "x-coordinate": np.arange(shape[2]) / 4}
    return write_hdf5(workspace.root / "a.h5", tensor=tensor(*shape), **coords, **more)


def dims_of(path, **source):
    variables = joined(path=[path], **source).dataset.variables
    return {name: " ".join(each.dims) for name, each in variables.items()}


def table(hours, time="time", units=1):
    rows = np.zeros(len(hours), [(time, "i8"), ("t2m", "f4"), ("wind", "f4", 2), ("flag", "S2")])
    rows[time], rows["t2m"] = (START_SECONDS + HOUR * np.array(hours)) * units, hours
    rows["wind"] = np.outer(hours, [1, -1])
    return rows


def test_init_names_the_axes_of_pdebench(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    source = init(pdebench(workspace, nu=np.arange(4) / 2))[0]["source"]
    assert (source["dims"], source["series_dims"]) == (DIMS, ["run"])
    found = [x for split in built().values() for x in split]
    expected = [(x / 2, tensor()[x, at : at + 4].tolist()) for x in range(4) for at in range(3)]
    assert sorted((x["nu"].item(), x["tensor"].tolist()) for x in found) == expected
    assert shardmill.verify("dataset", source=5) == []


@pytest.mark.parametrize("shape", [(6, 6, 5), (4, 6, 6), (4, 6, 7), (5, 6, 5)])
def test_init_tells_axes_of_one_length_apart_or_asks(workspace, monkeypatch, shape):
    monkeypatch.chdir(workspace.root)
    path = pdebench(workspace, shape)
    if shape[0] == shape[1]:
        with refused("source.dims: [run, time, x]"):
            propose([path])
    else:
        assert propose([path]).archive.keys["dims"] == DIMS


def test_init_names_arrays_of_other_shapes_one_by_one(workspace):
    dims = propose([pdebench(workspace, flux=tensor(cells=3))]).archive.keys["dims"]
    assert dims == {"tensor": DIMS, "flux": ["run", "time", "flux_dim2"]}


@pytest.mark.parametrize("dims", [DIMS, {"tensor": DIMS}])
@pytest.mark.parametrize("surplus", [0, 1])
def test_the_coordinates_label_the_axes(workspace, dims, surplus):
    select = {"x": {"from": 0.5}, "time": {"from": 0.015}}
    member = joined(path=[pdebench(workspace, surplus=surplus)], dims=dims, select=select)
    np.testing.assert_array_equal(member.dataset["tensor"], tensor()[:, 2:, 2:])
    np.testing.assert_allclose(member.dataset["time"], [0.02, 0.03, 0.04, 0.05])


def test_a_list_names_the_arrays_that_fit_in_one_way(workspace):
    more = {"force": np.zeros((6, 5)), "mask": np.zeros(5), "box": np.zeros(2), "nu": np.zeros(6)}
    path = pdebench(workspace, (6, 6, 5), **more)
    assert dims_of(path, dims=DIMS) == {
        **{"tensor": "run time x", "time": "time", "x": "x", "mask": "x", "box": "box_dim0"},
        **{"force": "force_dim0 force_dim1", "nu": "nu_dim0"},
    }
    assert warnings_with(workspace.plan(path, source={"dims": DIMS}), "`force`", "static")
    assert dims_of(path, dims={"tensor": DIMS, "force": ["time", "x"]})["force"] == "time x"


@pytest.mark.parametrize(
    ("dims", "words"),
    [
        (["time", "run", "x"], ["`time` has 4 entries", "`t-coordinate` has 7"]),
        (["run", "time", "x", "y"], ["no array has 4 axes", "(4, 6, 5)"]),
        ({"tensr": DIMS}, ["Did you mean 'tensor'"]),
        ({"tensor": ["time", "x"]}, ["source.dims.tensor", "(4, 6, 5)"]),
        ({"tensor": DIMS, "nu": ["x"]}, ["source.dims.nu", "4 entries"]),
        (["run", "run", "x"], ["source.dims"]),
    ],
)
def test_names_that_do_not_fit_are_refused(workspace, dims, words):
    with refused(*words):
        workspace.plan(pdebench(workspace, nu=np.zeros(4)), source={"dims": dims})


def test_files_that_name_their_dimensions_take_no_dims(workspace):
    with refused("source.dims", "source.rename"):
        workspace.plan(counting_on(range(5)), source={"dims": ["time"]})


def doubled(dataset, path):
    return dataset.assign(tensor=2 * dataset["tensor"].sel(x=0.25))


def test_prepare_file_gets_the_names(workspace, monkeypatch):
    monkeypatch.setattr("support.recipes.doubled", doubled, raising=False)
    source = {"dims": DIMS, "prepare_file": "support.recipes:doubled"}
    found = arrays_of(opened(pdebench(workspace), **source)[0][0])
    np.testing.assert_array_equal(found["tensor"], 2 * tensor()[..., 1])


def test_each_group_gets_the_names(workspace):
    runs = [{"u": tensor(1, steps)[0].T} for steps in (3, 4)]
    path = write_hdf5(workspace.root / "a.h5", runs, x=np.arange(5.0))
    found, _ = opened(path, dims=["x", "time"])
    assert [dict(x.dataset["u"].sizes) for x in found] == [{"x": 5, "time": n} for n in (3, 4)]


def test_files_whose_names_give_the_time(workspace):
    for hour in range(3):
        write_hdf5(workspace.root / f"20200101{hour:02}.h5", rain=np.full((2, 3), hour, "f4"))
    rain = joined(path=[f"{workspace.root}/{{time:%Y%m%d%H}}.h5"], dims=["y", "x"]).dataset["rain"]
    assert (rain.dims, rain.values[:, 1, 2].tolist()) == (("time", "y", "x"), [0, 1, 2])


def test_a_joined_file_of_runs_in_a_bucket_is_rebuilt_from(workspace, s3_bucket):
    url = s3_bucket.upload(path := pdebench(workspace))
    main = counting_on(np.arange(6, dtype="float32") / 100)
    config = workspace.config(main, join={"pde": {"path": url, "dims": DIMS}})
    rebuilt(config, "built")
    with h5py.File(path, "a") as file:
        file["tensor"][0, 0] = -1
        expected = file["tensor"][:, :3].transpose(1, 0, 2)
    s3_bucket.upload(path)
    rebuilt(config, "updated", "`tensor`")
    np.testing.assert_array_equal(in_time_order(workspace.open()["train"])[0]["tensor"], expected)


def test_a_table_that_grows(workspace, monkeypatch):
    def write(hours):
        with h5py.File(write_hdf5("a.h5", obs=table(hours, "timestamp")), "a") as file:
            file["obs"].attrs["timestamp_units"] = "seconds since 1970-01-01"

    monkeypatch.chdir(workspace.root)
    write([0, 1, 2, 3, 5, 6])
    config = workspace.config("a.h5", source=init("a.h5")[0]["source"])
    rebuilt(config, "built")
    write([0, 1, 2, 3, 5, 6, 7])
    rebuilt(config)
    assert_as_fresh(config)
    train = workspace.open()["train"]
    assert windows(train) == [[0, 1, 2], [1, 2, 3], [5, 6, 7]]
    assert windows(train, "wind")[2] == [[5, -5], [6, -6], [7, -7]]
    assert in_time_order(train)[0]["_time"] == START_SECONDS


@pytest.mark.parametrize(("kind", "units"), [("datetime64", 10**9), ("datetime64[us]", 10**6)])
def test_the_index_of_a_pandas_table_is_its_time(workspace, kind, units):
    with h5py.File(path := workspace.root / "a.h5", "w") as file:
        file["df/table"] = table([0, 1, 3], "index", units)
        file["df/table"].attrs["index_kind"] = np.bytes_(kind)
        file["df/_i_table/index/sorted"] = np.zeros((2, 9))
    [member], _ = opened(path)
    assert (member.timeline.times - START_SECONDS).tolist() == [0, HOUR, 3 * HOUR]


@pytest.mark.parametrize("text", ["S10", h5py.string_dtype()])
def test_a_table_with_written_dates(workspace, text):
    days = [(f"2020-01-0{day}", day) for day in (1, 2, 4)]
    path = write_hdf5(workspace.root / "a.h5", obs=np.array(days, [("date", text), ("q", "f8")]))
    assert (joined(path=[path]).timeline.times - START_SECONDS).tolist() == [0, 86400, 3 * 86400]


def test_fields_of_one_name_get_those_of_their_tables(workspace):
    path = write_hdf5(workspace.root / "a.h5", a=table([0, 1, 2]), b=table([7, 8]))
    member = joined(path=[path], sample_dim="b_time", variables=["b_t2m"])
    assert member.dataset["b_t2m"].values.tolist() == [7, 8]


def test_a_table_beside_larger_arrays_has_fields_only_with_dims(workspace):
    path = pdebench(workspace, surplus=0, settings=np.zeros(4, [("nu", "f4"), ("seed", "i4")]))
    assert "nu" not in dims_of(path)
    assert dims_of(path, dims=DIMS)["nu"] == "run"
