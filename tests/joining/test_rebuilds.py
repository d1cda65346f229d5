"""What changes in a joined source alone is found by the next build."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr

import shardmill
from support.crashes import serving
from support.errors import refused
from support.processes import needs_proc
from support.sources import counting_source, dates
from support.stored import leftovers, windows
from support.updates import append, array, assert_as_fresh, rebuilt, train

LAYOUTS = pytest.mark.parametrize("layout", ["windows", "frames"])
MISSING = pytest.mark.parametrize("missing", ["keep", "drop"])


def rain(hours, members=(3, 1, 2, 0)):
    """As `counting_source` gives it, with a NaN at 04:00 in member 1."""
    data = counting_source(hours=hours, members=4).rename(t2m="rain").sel(member=list(members))
    return data.where(data.rain != 104)


def runs(hours):
    """A value is 100 times its run's hour, and its lead."""
    leads = np.arange(12)
    coords = {"time": dates(hours), "lead": ("lead", leads, {"units": "hours"})}
    return xr.Dataset(
        {"wind": (("time", "lead"), np.add.outer(100.0 * np.array(hours), leads))}, coords
    )


def heights(values):
    return xr.Dataset({"height": ("member", np.array(values, "float32"))}, {"member": [1, 0]})


class Scene:
    """Two members every other hour to 22:00, with rain, a forecast and heights joined."""

    def __init__(self, workspace, layout="windows", missing="keep", **output):
        self.workspace, self.root = workspace, workspace.root
        self.rain = self.replace("rain.zarr", rain(range(15)))
        for hour in (0, 4, 12):
            self.add_run(hour)
        self.config = workspace.config(
            counting_source(hours=range(0, 24, 2), members=2),
            source={"series_dims": ["member"]},
            join={
                "gauge": {"path": self.rain, "series_dims": ["member"]},
                "nwp": {"path": f"{self.root}/runs/*.nc", "forecast": {"delay": "1h"}},
                "sites": {"path": self.replace("sites.zarr", heights([5, 6]))},
            },
            window={"size": 2},
            missing=missing,
            output={"layout": layout, **output},
        )

    def replace(self, name, data):
        shutil.rmtree(self.root / name, ignore_errors=True)
        return self.workspace.save(data, name, chunks={"time": 4})

    def add_run(self, hour):
        self.workspace.save(runs([hour]), f"runs/{hour}.nc")

    def built(self):
        shardmill.build(self.config)
        return self

    def assert_found(self, *words):
        before = [{k: x.tobytes() for k, x in each.items()} for each in train(self.config)]
        rebuilt(self.config, "updated", *words)
        assert [{k: x.tobytes() for k, x in each.items()} for each in train(self.config)] != before
        assert_as_fresh(self.config)
        assert shardmill.verify(self.workspace.output, source=100) == []


def shards_in(workspace):
    return {x for x in workspace.output.glob("data/*/*") if x.suffix in (".tfrecord", ".columns")}


@LAYOUTS
@MISSING
def test_each_change_in_a_joined_source_is_found(workspace, layout, missing):
    scene = Scene(workspace, layout, missing, keep=1).built()
    assert shardmill.plan(scene.config).status == "unchanged"
    scene.replace("rain.zarr", rain(range(15)))
    assert shardmill.plan(scene.config).status == "unchanged"

    shards = shards_in(workspace)
    append(scene.rain, rain(range(15, 19)))
    scene.assert_found("4 examples are new")
    assert shards < shards_in(workspace)

    array(scene.rain, "rain")[4, 1] = 7
    array(scene.rain, "rain")[10, 3] = np.nan
    scene.assert_found("`rain` of join.gauge has changed")

    scene.add_run(8)
    scene.assert_found()
    assert [800 + 2, 800 + 4] in windows(train(scene.config), "wind")

    scene.replace("sites.zarr", heights([5, 7]))
    scene.assert_found("static data")
    assert leftovers(workspace.output) == set()


@LAYOUTS
@MISSING
def test_a_filled_gap_and_a_series_that_was_lacking_give_examples(workspace, layout, missing):
    scene, gappy = Scene(workspace, layout, missing), [*range(8), *range(10, 15)]
    scene.replace("rain.zarr", rain(gappy, members=[3, 1]))
    scene.built().replace("rain.zarr", rain(gappy, members=[3, 1, 0]))
    scene.assert_found()
    scene.replace("rain.zarr", rain(range(15), members=[3, 1, 0]))
    scene.assert_found()


@LAYOUTS
def test_a_run_that_no_example_takes_leaves_the_old_shards(workspace, layout):
    scene = Scene(workspace, layout, keep=1).built()
    shards = shards_in(workspace)
    scene.add_run(16)
    shardmill.build(scene.config)
    assert shards <= shards_in(workspace)


@LAYOUTS
@pytest.mark.parametrize(
    ("align", "hours"), [("previous", [0, 3, 6.25, 8.75]), ("nearest", [1.75, 4.75, 7.75, 10])]
)
def test_a_step_that_comes_early_displaces_the_one_before(workspace, layout, align, hours):
    path = workspace.save(rain(hours[:-1], [0]))
    config = workspace.config(
        counting_source(hours=[3, 6, 9]),
        join={"gauge": {"path": path, "align": align, "step": "3h"}},
        window={"size": 1},
        output={"layout": layout},
    )
    assert shardmill.build(config).examples == {"train": 3}
    shutil.rmtree(path)
    workspace.save(rain(hours, [0]), path)
    rebuilt(config)
    assert_as_fresh(config)


@LAYOUTS
def test_verify_finds_a_changed_joined_source_and_a_rollback_restores(workspace, layout):
    scene = Scene(workspace, layout).built()
    before = windows(train(scene.config), "wind")
    array(scene.rain, "rain")[14, 3] = 0
    [problem] = shardmill.verify(workspace.output, source=100)
    assert "`rain`" in problem
    scene.add_run(8)
    assert len(shardmill.verify(workspace.output, source=100)) == 4
    assert windows(train(scene.built().config), "wind") != before
    shardmill.rollback(workspace.output)
    shardmill.prune(workspace.output, 1)
    assert windows(train(scene.config), "wind") == before
    assert shardmill.verify(workspace.output) == []
    assert leftovers(workspace.output) == set()


@pytest.mark.parametrize(
    ("file", "name", "words"),
    [
        ("rain.zarr", "rain", "`rain` differs in join.gauge"),
        ("sites.zarr", "height", "static data"),
    ],
)
def test_a_change_during_the_build_commits_nothing(workspace, before_commit, file, name, words):
    scene = Scene(workspace)
    before_commit(lambda: array(scene.root / file, name).__setitem__(..., 9))
    with refused("changed while this build ran", words):
        scene.built()
    assert not list(workspace.output.glob("versions/*"))


def test_growth_during_the_build_is_left_to_the_next(workspace, before_commit):
    scene = Scene(workspace)
    before_commit(lambda: (append(scene.rain, rain(range(15, 19))), scene.add_run(8)))
    scene.built().assert_found()


@pytest.mark.slow
@needs_proc
@LAYOUTS
def test_a_killed_build_goes_on_with_the_runs_that_have_come_since(workspace, layout):
    scene = Scene(workspace, layout, "drop")
    config = scene.config | {"execution": {"block_size": 100, "transport": "staged"}}
    (file := workspace.root / "config.json").write_text(json.dumps(config))
    with serving() as commands:
        killed = commands.run(["build", file], workspace.output, at="^write scratch/.*/written-")
    assert killed.code < 0, killed.printed
    saved = shutil.copytree(workspace.output, workspace.root / "saved")
    for hour in (None, 8):
        if hour:
            shutil.rmtree(workspace.output)
            shutil.copytree(saved, workspace.output)
            shutil.rmtree(f"{workspace.output}-1")
            scene.add_run(hour)
        shardmill.build(config)
        assert_as_fresh(config)
        assert leftovers(workspace.output) == set()
