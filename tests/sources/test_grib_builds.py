"""Builds from GRIB: the published archives, joins, rebuilds, workers and `init`."""

import pickle
from pathlib import Path

import cfgrib
import numpy as np
import pytest
import xarray as xr

import shardmill
from support.assisting import built, init, planned
from support.errors import refused
from support.grib import START, decodes, member, message, save, write_grib
from support.processes import run_script
from support.stored import in_time_order, starts
from support.updates import assert_as_fresh


def by_cfgrib(path, name):
    return cfgrib.open_dataset(path, indexpath="", filter_by_keys={"cfVarName": name})[name]


def analyses(path, times, name="t2m", plus=0):
    return save(path, *(message(hour + plus, name, hour) for hour in times))


def forecasts(folder, leads_by_hour):
    """A file for each run and lead. A value is 100 times the run's hour, plus the lead."""
    for hour, leads in leads_by_hour.items():
        for lead in leads:
            save(
                folder / f"{hour}_{lead}.grib2", message(100 * hour + lead, "msl", hour, step=lead)
            )
    return str(folder / "*.grib2")


@pytest.mark.parametrize(
    ("file", "source", "examples", "shape", "mean"),
    [
        (
            "era5-levels-members",
            {"variables": ["t"], "series_dims": ["number"]},
            *(30, (2, 2, 61, 120), 262.923669),
        ),
        ("step_60m", {"variables": ["t2m"]}, 70, (4, 3, 3), 0.491408),
    ],
)
def test_a_published_archive(workspace, public_archives, file, source, examples, shape, mean):
    path = public_archives / f"grib/{file}.grib"
    train = workspace.train(path, source=source, window={"size": shape[0]})
    values = np.stack([example[source["variables"][0]] for example in train])
    assert values.shape == (examples, *shape)
    assert np.nanmean(values, dtype=np.float64) == pytest.approx(mean, abs=1e-6)


def test_members_and_levels_are_as_cfgrib_has_them(public_archives):
    dataset = member(path := public_archives / "grib/era5-levels-members.grib").dataset
    for name in ("t", "z"):
        expected = by_cfgrib(path, name).transpose(*dataset[name].dims)
        np.testing.assert_array_equal(dataset[name], expected)
        assert dataset[name].attrs["units"] == expected.attrs["units"]


def test_variables_on_different_levels_get_a_dimension_each(public_archives):
    source = member(path := public_archives / "grib/uv_on_different_levels.grib")
    dataset = source.dataset
    assert len(source.timeline) == 2
    assert dataset.isobaricInhPa.values.tolist() == [1000, 850, 700, 500, 400]
    assert dataset.isobaricInhPa_v.values.tolist() == [1000, 700, 500]
    for name in ("u", "v"):
        np.testing.assert_array_equal(dataset[name], by_cfgrib(path, name))


def test_variables_without_a_common_time_build_only_alone(workspace, public_archives):
    path = public_archives / "grib/cams-egg4-monthly.grib"
    with refused("no valid time in common", "`t2m`", "`aco2rec`", "source.variables"):
        workspace.plan(path, window={"size": 2})
    for name in ("t2m", "aco2rec"):
        (example,) = workspace.train(path, source={"variables": [name]}, window={"size": 2})
        np.testing.assert_array_equal(example[name], by_cfgrib(path, name))


@pytest.mark.parametrize(
    "file", ["era5-levels-members", "step_60m", "uv_on_different_levels", "cams-egg4-monthly"]
)
def test_a_published_archive_builds_as_proposed(workspace, public_archives, monkeypatch, file):
    monkeypatch.chdir(workspace.root)
    init(public_archives / f"grib/{file}.grib")
    assert len(built()["train"]) == planned()["train"] > 0


def test_init_proposes_forecast_for_runs(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    forecasts(Path("nwp"), dict.fromkeys(range(0, 48, 6), (0, 6, 12)))
    assert init("nwp")[0]["source"]["forecast"] == {"issued": "time", "lead": "step"}
    assert in_time_order(built()["train"])[0]["msl"][0, :, 0, 0].tolist() == [0, 6, 12]
    config, _ = init(analyses("seen.grib", range(0, 48, 6)), "nwp")
    assert config["join"]["nwp"]["forecast"] == {"issued": "time", "lead": "step", "delay": "6h"}
    assert planned()["train"] > 0


def test_init_takes_pieces_of_runs_as_one_series(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    forecasts(Path("sums"), {0: (5, 6), 6: range(1, 7), 12: (1, 2)})
    assert init("sums")[0]["source"]["sample_dim"] == "valid_time"
    assert planned()["train"] > 0


def test_init_joins_a_table_and_variables_without_a_common_time(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    save("a.grib", *(message(n, "msl" if n % 2 else "t2m", n) for n in range(24)))
    Path("b.csv").write_text("time,q\n" + "".join(f"2020-01-01 {n:02}:00,{n}\n" for n in range(24)))
    for paths in (["a.grib", "b.csv"], ["b.csv", "a.grib"]):
        config, _ = init(*paths)
        assert [x["path"] for x in (config["source"], *config["join"].values())] == paths
        assert planned()["train"] > 0


def test_init_settles_a_second_download(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    analyses("files/a.grib", range(6)), analyses("files/b.grib", range(3, 9))
    assert init("files")[0]["source"]["duplicates"] == "first"
    assert planned()["train"] > 0


def test_grib_gives_the_examples_of_zarr(workspace):
    coords = {"time": START + np.arange(5) * np.timedelta64(6, "h"), "isobaricInhPa": [850, 500]}
    coords |= {"latitude": [10.0, 11], "longitude": [-1.0, 0, 1]}
    dataset = xr.Dataset(
        {"t": (list(coords), np.arange(60, dtype="f4").reshape(5, 2, 2, 3))}, coords
    )
    found = workspace.train(write_grib(dataset, workspace.root / "a.grib"))
    for one, other in zip(found, workspace.train(dataset), strict=True):
        assert (one["_time"], one["t"].tolist()) == (other["_time"], other["t"].tolist())


@pytest.mark.parametrize(
    ("leads", "expected"),
    [
        (
            {0: (0, 6, 12, 18), 6: (0, 12, 18), 12: (0, 6, 12, 18)},
            [[0, 6], [6, 12], [1200, 1206], [1206, 1212]],
        ),
        ({6: (0, 6, 12)}, [[600, 606], [606, 612]]),
    ],
    ids=["an older run stands in for one that lacks a lead", "a single run"],
)
def test_a_joined_forecast(workspace, leads, expected):
    nwp = {"path": forecasts(workspace.root / "nwp", leads), "forecast": {"lead": "step"}}
    seen = analyses(workspace.root / "seen.grib", range(0, 30, 6))
    train = workspace.train(seen, join={"nwp": nwp}, window={"size": 2})
    assert [x["msl"][:, 0, 0].tolist() for x in in_time_order(train)] == expected
    assert shardmill.verify(workspace.root / "out0", source=100) == []


def test_a_new_or_corrected_file_is_all_that_is_read_again(workspace, monkeypatch):
    folder, decoded = workspace.root / "files", decodes(monkeypatch)
    for start in (0, 4, 8):
        analyses(folder / f"{start}.grib", range(start, start + 4))
    config = workspace.config(folder / "*.grib", window={"size": 2})
    shardmill.build(config)
    decoded.clear()
    analyses(folder / "12.grib", range(12, 16))
    assert shardmill.build(config).status == "updated"
    assert set(decoded) == {11, 12, 13, 14, 15}
    decoded.clear()
    analyses(folder / "4.grib", range(4, 8))
    assert shardmill.build(config).status == "unchanged"
    assert set(decoded) == {4, 5, 6, 7}
    analyses(folder / "4.grib", range(4, 8), plus=100)
    assert shardmill.verify(workspace.output, source=100)
    assert shardmill.build(config).status != "unchanged"
    assert starts(workspace.open()["train"]) == [0, 1, 2, 3, 104, 105, 106, 107, *range(8, 15)]
    assert_as_fresh(config)
    assert shardmill.verify(workspace.output, source=100) == []


def test_a_late_lead_brings_its_run_in(workspace):
    folder = workspace.root / "nwp"
    nwp = {"path": forecasts(folder, {0: (0, 6, 12), 6: (0, 6)}), "forecast": {"lead": "step"}}
    seen = analyses(workspace.root / "seen.grib", (0, 6, 12))
    config = workspace.config(seen, join={"nwp": nwp}, window={"size": 1})
    shardmill.build(config)
    assert starts(workspace.open()["train"], "msl") == [0, 6, 12]
    forecasts(folder, {6: [12]})
    shardmill.build(config)
    assert starts(workspace.open()["train"], "msl") == [0, 600, 606]


def test_a_build_reads_a_bucket(workspace, s3_bucket):
    for start in (0, 2):
        s3_bucket.upload(analyses(workspace.root / f"{start}.grib", (start, start + 1)))
    assert starts(workspace.train(f"{s3_bucket.url}/*.grib")) == [0, 1]


def test_another_process_reads_what_this_one_has_indexed(workspace):
    job = workspace.root / "job"
    job.write_bytes(pickle.dumps(member(analyses(workspace.root / "a.grib", range(3)))))
    script = """
        import pathlib, pickle
        source = pickle.loads(pathlib.Path(given).read_bytes())
        answer = source.dataset.t2m.values[:, 0, 0].tolist()
    """
    assert run_script(script, str(job), cwd=workspace.root) == [0, 1, 2]
