"""`shardmill init` prints a config that builds as it stands."""

import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import shardmill
from shardmill.assist.proposing import proposal
from support.assisting import built, init, planned, run
from support.sources import counting_source, dates, with_nan
from support.stored import windows


@pytest.fixture(autouse=True)
def in_the_workspace(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)


# Windows of 4 steps lose 3 in each split and stretch: steps less that, times the series.
PUBLIC = {
    "air_temperature.zarr": (2920 - 9, {}),
    "era5-2mt-2019-03-uk.nc": (744 - 9, {}),
    "met-era5-cocip1.nc": (13 - 3, {}),
    "ostia_monthly.nc": (54 - 9, {}),
    "hadgem2es_series": (3529 - 9, {"duplicates": "first"}),
    "era5_2022_2mtemp_spres_xyav.nc": (8040 - 12, {}),
    "Tstorm.cdf": (64 - 9 - 4, {"sample_dim": "timestep"}),
    "ADH_SanDiego.nc": (49 - 9, {}),
    "lagrangebench_3D_LJ": (1214 + 2 * 405 - 9, {"trajectories": True}),
    "ahccd_1950-2013.nc": (None, {"series_dims": ["location"]}),
    "atm.20C.hourly6-1990-1995-TS.nc": (None, {"series_dims": ["member_id"]}),
}
REFUSED = "bcsd_v3.zarr.zip"


def whole_windows(path, splits, series_dim):
    """By a plain loop: the windows of 4 steps that lie in one split and hold no NaN."""
    source, count = xr.load_dataset(path), 0
    for split in splits.values():
        ends = (str(split[key]) if key in split else None for key in ("from", "to"))
        part = source.reset_coords(drop=True).sel(time=slice(*ends)).to_array()
        for present in part.notnull().all("variable").transpose(series_dim, "time").values:
            count += sum(present[start : start + 4].all() for start in range(len(present) - 3))
    return count


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_dataset_builds_as_proposed(public_data, name):
    examples, keys = PUBLIC[name]
    config, _ = init(public_data / name)
    assert {k: x for k, x in config["source"].items() if k not in ("path", "variables")} == keys
    if examples is None:
        examples = whole_windows(public_data / name, config["splits"], *keys["series_dims"])
    assert sum(map(len, built().values())) == examples


def test_the_public_store_without_dimension_names_is_refused(public_data):
    assert {x.name for x in public_data.iterdir()} == {*PUBLIC, REFUSED, "README.md"}
    result = run("init", public_data / REFUSED)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "no dimension names" in result.stderr


def test_a_folder_of_years_and_variables_with_a_gap(workspace):
    hours = 24 * np.r_[0:1000, 1010:3653]  # 2020 to 2029
    source = counting_source(hours=hours).assign(msl=lambda x: x.t2m.assign_attrs(units="Pa"))
    for year, part in source.groupby("time.year"):
        for name in part:
            workspace.save(part[[name]], f"my data [1]/{name}/{year}.nc")
    workspace.save(xr.Dataset({"height": ("x", [1.0, 2.0])}), "my data [1]/fixed.nc")
    Path("my data [1]/notes.txt").write_text("not data")

    config, comments = init("my data [1]")

    assert sorted(config["source"]["variables"]) == ["height", "msl", "t2m"]
    assert config["splits"] == {
        "train": {"to": 2027},
        "valid": {"from": 2028, "to": 2028, "shuffle": False},
        "test": {"from": 2029, "shuffle": False},
    }
    for fact in ("3,643 steps of 1D", "between 2022-09-26 and 2022-10-07", "(time: 3643), Pa"):
        assert fact in comments
    assert planned() == {"train": 2912 - 6, "valid": 366 - 3, "test": 365 - 3}


@pytest.mark.parametrize(
    "times",
    [
        dates(np.arange(60)),
        dates(np.arange(60) * 24 + 12),
        np.datetime64("2020-01-01", "ms") + np.arange(60) * np.timedelta64(250, "ms"),
        xr.date_range("0001-01-01", periods=60, freq="MS", calendar="360_day", use_cftime=True),
        np.arange(60, dtype="float32") / 10,
        np.arange(60) * 1e-9,
        np.arange(-30, 30),
        None,
    ],
    ids=["hours", "noons", "milliseconds", "year-1", "tenths", "tiny", "negative", "positions"],
)
def test_the_splits_share_out_every_step(workspace, times):
    source = xr.Dataset(
        {"t2m": ("time", np.arange(60.0))}, {} if times is None else {"time": times}
    )
    config, _ = init(workspace.save(source))
    assert list(config["splits"]) == ["train", "valid", "test"]
    assert sum(planned().values()) == 60 - 3 * 3


@pytest.mark.parametrize(("steps", "size"), [(1, 1), (3, 2), (5, 4)])
def test_a_short_source_gets_one_split_and_a_window_that_fits(workspace, steps, size):
    config, _ = init(workspace.save(counting_source(steps)))
    assert (config["window"], planned()) == ({"size": size}, {"train": steps - size + 1})


def test_files_that_cover_the_same_times_are_runs(workspace):
    for member in range(2):
        workspace.save(counting_source(10) + 100 * member, f"runs/{member}.nc")
    init("runs")
    assert [own[0] for own in windows(built()["train"])] == [*range(7), *range(100, 107)]


def piece(start, stop, plus=0, **coords):
    """Its values count the hours."""
    hours = np.arange(start, stop)
    return xr.Dataset({"t2m": ("time", hours + float(plus))}, {"time": dates(hours), **coords})


def folder_of(workspace, *datasets):
    for number, dataset in enumerate(datasets):
        workspace.save(dataset, f"data/{number}.nc")
    return "data"


@pytest.mark.parametrize("rounding", [0, 1e-5])
def test_a_second_download_of_a_file_adds_no_example(workspace, rounding):
    config, _ = init(folder_of(workspace, piece(0, 6), piece(6, 12), piece(6, 12, rounding)))
    assert (config["source"]["duplicates"], planned()) == ("first", {"train": 12 - 3})


@pytest.mark.parametrize(
    ("pieces", "examples"),
    [
        ([piece(0, 14), piece(12, 16, 100)], 11 + 1),
        ([piece(n, n + 5, forecast_reference_time=dates([n])[0]) for n in (0, 5)], 2 + 2),
    ],
    ids=["scenarios", "forecasts"],
)
def test_no_window_joins_files_of_different_runs(workspace, pieces, examples):
    config, _ = init(folder_of(workspace, *pieces))
    assert (config["source"]["trajectories"], planned()) == (True, {"train": examples})


MEMBERS = [piece(0, 6, plus).rename(t2m=name) for plus in (0, 100) for name in ("t2m", "msl")]
RAGGED = piece(0, 8).assign(row_size=("station", [4, 4], {"sample_dimension": "time"}))


@pytest.mark.parametrize(
    ("pieces", "cause", "remedy"),
    [
        (MEMBERS, "6 times are repeated with other values", "source.duplicates=first"),
        ([piece(0, 6, level=x) for x in (500, 850)], "`level`", "source.trajectories=true"),
        (
            [piece(0, 80).thin(time=8), piece(0, 80).thin(time=2)],
            "different steps",
            "source.trajectories=false",
        ),
        ([piece(0, 80).thin(time=2), piece(1, 80).thin(time=8)], "the step changes", None),
        ([RAGGED], "ragged", None),
        ([piece(0, 6).isel(time=slice(None, None, -1))], "`--set source.KEY=VALUE`", None),
    ],
    ids=["members", "levels", "frequencies", "interleaved", "ragged", "backwards"],
)
def test_what_is_not_one_series_is_refused_and_the_remedy_works(workspace, pieces, cause, remedy):
    refusal = run("init", folder_of(workspace, *pieces))
    assert (refusal.exit_code, cause in refusal.stderr) == (2, True)
    if remedy:
        assert f"--set {remedy}" in refusal.stderr
        init("data", "--set", remedy)


def test_groups_that_are_steps_are_refused():
    with h5py.File("a.h5", "w") as file:
        file.update({f"Step#{step}/x": np.zeros(9) for step in range(3)})
    assert "one step each" in run("init", "a.h5").stderr


def test_runs_along_the_first_axis_become_series():
    with h5py.File("a.h5", "w") as file:
        file.update({"tensor": np.zeros((9, 5, 2)), "t-coordinate": np.arange(5.0)})
    assert init("a.h5")[0]["source"]["series_dims"] == ["run"]
    assert planned() == {"train": 9 * 2}


def test_a_lead_time_is_pointed_out_and_the_remedy_works(workspace):
    path = workspace.save(piece(0, 9).expand_dims(step=np.arange(5), axis=1))
    init(path, *shlex.split(init(path)[1].split("`init` with `")[1].split("`")[0]))
    assert planned() == {"train": 9 * 2}


def test_a_deep_tree_is_read_and_what_is_passed_over_is_named(workspace):
    folder = "CMIP6/CMIP/NCAR/CESM2/historical/r1i1p1f1/Amon/tas/gn/v1"
    for name, group in (("t2m", "surface"), ("q", "upper")):
        options = {"group": group, "mode": "w" if group == "surface" else "a"}
        workspace.save(piece(0, 6).rename(t2m=name), f"data/{folder}/a.nc", **options)
    workspace.save(piece(6, 9), "data/later.zarr")
    _, comments = init("data")
    assert ("left out: data/*.zarr" in comments, "left out: /upper" in comments) == (True, True)
    assert planned() == {"train": 3}


def test_infinity_is_pointed_out(workspace):
    source = piece(0, 6).assign(ratio=("time", [1, 2, np.inf, 4, 5, 6]))
    assert "infinity in `ratio`," in init(workspace.save(source))[1]


def test_no_window_joins_files_without_times(workspace):
    for run_number in range(5):
        with h5py.File(f"{run_number}.h5", "w") as file:
            file["position"] = np.zeros((6, 2, 3))
    init(".")
    assert planned() == {"train": 3 * 3, "valid": 3, "test": 3}


def write_runs(**counts):
    """Files in `data/runs`, with so many runs that give 3 examples each."""
    Path("data/runs").mkdir(parents=True)
    for name, count in counts.items():
        with h5py.File(f"data/runs/{name}.h5", "w") as file:
            file.update({f"{run}/position": np.zeros((6, 2, 3)) for run in range(count)})


@pytest.mark.parametrize("path", ["data/runs", "data", "data/runs/*.h5"])
def test_the_runs_of_a_test_file_stay_out_of_train(path):
    write_runs(train=4, test=2)
    config, comments = init(path)
    assert Path(config["source"]["path"]).samefile("data/runs")
    assert (planned(), "Warning" in comments) == ({"train": 4 * 3, "test": 2 * 3}, False)


@pytest.mark.parametrize("name", ["train", "test"])
def test_the_only_file_of_a_folder_is_split_by_run(name):
    write_runs(**{name: 5})
    init("data/runs")
    assert planned() == {"train": 3 * 3, "valid": 3, "test": 3}


def test_no_run_is_lost_where_the_first_file_has_only_one():
    write_runs(a=1, b=3, c=1)
    config, _ = init("data")
    assert ("group" in config["source"], sum(planned().values())) == (False, 5 * 3)


def test_other_files_that_are_named_as_splits_are_pointed_out_and_the_remedy_works():
    write_runs(train_0=2, train_1=2, test_0=1)
    config, comments = init("data")
    assert "named as splits (train, test)" in comments
    config["splits"] = {name: {"path": f"data/*/{name}*"} for name in ("train", "test")}
    splits = shardmill.plan(config).splits
    assert {name: x.examples for name, x in splits.items()} == {"train": 4 * 3, "test": 3}


def test_files_of_other_sizes_are_runs_and_the_comment_says_why(workspace):
    for cells in (2, 3):
        workspace.save(counting_source(5, cells=cells), f"meshes/{cells}.nc")
    config, comments = init("meshes")
    assert (config["source"]["trajectories"], "has 2 and 3 entries" in comments) == (True, True)
    assert planned() == {"train": 4}


def test_the_only_group_is_named(workspace):
    config, _ = init(workspace.save(counting_source(5), "a.nc", group="model/daily"))
    assert (config["source"]["group"], planned()) == ("model/daily", {"train": 2})


@pytest.mark.parametrize(
    ("holes", "choice", "fact"),
    [([9], "drop", "leaves out 4 examples"), (range(0, 16, 3), "keep", "a whole split")],
)
def test_drop_is_proposed_only_where_enough_is_left(workspace, holes, choice, fact):
    source = counting_source(16)
    for step in holes:
        source = with_nan(source, time=step)
    config, comments = init(workspace.save(source))
    assert (config["missing"], fact in comments) == (choice, True)


def test_no_value_of_a_large_source_is_read(workspace, monkeypatch):
    monkeypatch.setattr(proposal, "SURVEYED_BYTES", 10)
    path = workspace.save(counting_source(16))
    Path(path, "t2m/c/0").write_bytes(b"damaged")
    config, comments = init(path)
    assert (config["missing"], "Values were not read" in comments) == ("keep", True)


def test_an_archive_of_100_terabytes_gets_frames_and_larger_shards(workspace):
    import dask.array

    shape = (100_000, 16_000, 16_000)
    values = dask.array.zeros(shape, dtype="int32", chunks=(1000, -1, -1))
    source = xr.Dataset({"count": (("time", "y", "x"), values)}, {"time": dates(range(shape[0]))})
    config, _ = init(workspace.save(source, compute=False))
    assert config["output"] == {"path": "dataset", "layout": "frames", "shard_size": "6GB"}
    assert sum(planned().values()) == 100_000 - 9


def test_text_from_the_data_stays_text(workspace):
    names = ["NO", "null", "1e3", "0123", "a: b # c", "*x", "température", "a\u2028b"]
    attrs = {"units": "K\nbeam: {runner: x}", "long_name": "\x1b[2J\x85imports: [x]"}
    source = xr.Dataset({name: ("time", np.arange(5.0), attrs) for name in names})
    config, comments = init(workspace.save(source, "it's #1: a.zarr"))
    assert sorted(config["source"]["variables"]) == sorted(names)
    assert not {"beam", "imports"} & config.keys()
    assert comments.isprintable()
    assert planned() == {"train": 2}


def test_set_settles_what_cannot_be_guessed(workspace):
    path = workspace.save(xr.Dataset({"u": (("a", "member"), np.zeros((5, 2)))}))
    refusal = run("init", path)
    assert (refusal.exit_code, "--set source.sample_dim=" in refusal.stderr) == (2, True)
    config, _ = init(path, "--set", "source.sample_dim=a", "--set", "source.select.member=[1]")
    assert (config["source"]["sample_dim"], planned()) == ("a", {"train": 2})


def test_credentials_are_not_printed(workspace):
    path = workspace.save(counting_source(5))
    config, comments = init(path, "--set", "source.storage_options.secret=hunter22")
    assert "hunter22" not in f"{config}{comments}"
    config, _ = init(path, "--set", "source.storage_options.anon=true")
    assert config["source"]["storage_options"] == {"anon": True}


def test_the_output_is_a_folder_that_does_not_exist(workspace):
    workspace.save(counting_source(5), "dataset/a.nc")
    assert init("dataset")[0]["output"]["path"] == "dataset-2"


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["nowhere"], "does not exist"),
        (["notes"], "give a glob"),
        (["empty"], "empty"),
        (["forecasts"], "GRIB"),
        (["notes", "--set", "window.size=2"], "only keys of `source`"),
    ],
)
def test_a_mistake_exits_2_and_prints_no_config(arguments, word):
    for folder in ("notes", "forecasts", "empty"):
        Path(folder).mkdir()
    Path("notes/a.doc").write_text("text")
    Path("forecasts/a.grib").write_bytes(b"GRIB" + bytes(600))
    result = run("init", *arguments)
    assert (result.exit_code, result.stdout, word in result.stderr) == (2, "", True)
