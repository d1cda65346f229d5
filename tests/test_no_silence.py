"""Configs and calls that would give something other than what they seem to ask for."""

import shutil

import apache_beam as beam
import numpy as np
import pytest
import xarray as xr
import yaml
from click.testing import CliRunner

import shardmill
from shardmill.assist.proposing.proposal import propose
from shardmill.assist.proposing.text import as_yaml
from shardmill.pipelines.cli import main
from support.chains import finish, read
from support.errors import refused
from support.sources import counting_source


def quantities(dim):
    """Pressure near 1e5 and humidity near 1e-3, in one array."""
    noise = np.random.default_rng(0).normal(1, 0.1, (40, 2, 5)) * np.array([1e5, 1e-3])[:, None]
    return xr.Dataset({"data": (("time", dim, "cell"), noise)}, {dim: ["sp", "q"]})


@pytest.mark.parametrize("dim", ["variable", "channel", "feature"])
def test_each_quantity_in_one_array_has_its_own_statistics(workspace, dim):
    train = workspace.train(quantities(dim), window={"size": 1}, preprocess="normalize")
    values = np.concatenate([example["data"] for example in train])
    np.testing.assert_allclose(
        [values.mean((0, 2)), values.std((0, 2))], [[0, 0], [1, 1]], atol=1e-4
    )


def test_for_other_text_labels_init_proposes_per(workspace):
    config = yaml.safe_load(as_yaml(propose([workspace.save(quantities("kind"))])))
    assert config["statistics"] == {"per": ["kind"]}


def test_denormalize_says_when_there_is_nothing_to_undo(workspace):
    train = workspace.train(counting_source(8), statistics=True)
    batch = next(iter(train.loader(2, ops="normalize")))
    with pytest.warns(UserWarning, match="nothing to undo.*dataset.statistics"):
        train.denormalize(batch)


@pytest.mark.parametrize("when", ["build", "read"])
def test_channels_follow_the_parts_in_both_layouts(workspace, when):
    source = counting_source(4, cells=1).assign(u=lambda x: x.t2m + 10, v=lambda x: x.t2m + 20)
    own = {"variables": ["v", "t2m", "u"]}
    parts = {"inputs": own | {"offsets": [0]}, "targets": own | {"offsets": [1]}}
    ops = {when: "stack_channels"}
    for layout in ("windows", "frames"):
        sections = {"window": {"parts": parts}, "output": {"layout": layout}, "shuffle": False}
        train = workspace.train(source, preprocess=ops.get("build"), **sections)
        batch = next(iter(train.loader(1, shuffle=False, ops=ops.get("read"))))
        assert batch["targets/channels"].ravel().tolist() == [21, 1, 11]


def test_patches_of_two_grids_point_to_join(workspace):
    fine = (("time", "lat", "lon"), np.zeros((4, 8, 8)))
    source = xr.Dataset({"fine": fine, "coarse": (("time", "lat2", "lon2"), np.zeros((4, 4, 4)))})
    with refused("patches.size", "`join`"):
        workspace.plan(source, patches={"size": {"lat": 4, "lon": 4, "lat2": 2, "lon2": 2}})


@pytest.mark.parametrize(
    ("factor", "ops", "count"),
    [(2, "normalize", 1), (1, "normalize", 0), (2, "cast('float16')", 0)],
)
def test_statistics_that_do_not_see_a_users_step_give_a_warning(
    workspace, caplog, factor, ops, count
):
    blocks = read(workspace.config(counting_source(8, cells=2), preprocess=ops))
    finish(blocks | beam.MapTuple(lambda key, chunk: (key, chunk.transpose() * factor)))
    result = CliRunner().invoke(main, ["inspect", str(workspace.output)])
    assert result.stdout.count("A step of your own has changed `t2m`") == count
    assert caplog.text.count("A step of your own") == count


@pytest.mark.parametrize(
    "arguments",
    [
        {"batch_size": 10**9, "remainder": "pad"},
        {"batch_size": 2, "worker_count": 10**9},
        {"batch_size": 2, "replicas_per_worker": 10**9},
    ],
)
def test_a_loader_refuses_absurd_numbers(workspace, arguments):
    with refused("1,048,576"):
        workspace.train(counting_source(8)).loader(**arguments)


def test_a_variable_with_a_reserved_prefix_is_refused(workspace):
    source = {"rename": {"t2m": "_shape/a"}, "variables": ["_shape/a"]}
    with refused("`_shape/a`", "uses that name"):
        workspace.plan(counting_source(4), source=source)


LONG, DIGITS = "n" * 300, "9" * 5000


@pytest.mark.parametrize(
    "overrides",
    [
        *([f"{key}.path=a::b"] for key in ("source", "output")),
        *([f"{key}.path={LONG}"] for key in ("source", "output")),
        [f"statistics.from={LONG}"],
        ["statistics.from=a::b"],
        [f"source.rename={{t2m: {LONG}}}"],
        [f"source.variables=[{LONG}]"],
        [f"splits.{LONG}={{}}"],
        *([f"{key}={DIGITS}"] for key in ("window.size", "shuffle.seed", "output.shards")),
        *([f"{key}={DIGITS}"] for key in ("window.at", "splits.train.to", "source.step")),
        *(
            [f"{key}={DIGITS}"]
            for key in ("source.select.cell", "missing.fill", "source.missing_values")
        ),
        [f"window.shift={DIGITS}h"],
        [f"output.shard_size={DIGITS}MB"],
        [f"preprocess=clip({DIGITS})"],
    ],
    ids=lambda overrides: overrides[0][:28],
)
def test_odd_text_works_or_gets_a_short_error(workspace, monkeypatch, overrides):
    monkeypatch.chdir(workspace.root)
    config = workspace.config_file(counting_source(4, cells=1))
    flags = [word for each in overrides for word in ("--set", each)]
    result = CliRunner().invoke(main, ["build", config, *flags], catch_exceptions=False)
    assert result.exit_code in (0, 2)
    assert len(result.stderr) < 1000


@pytest.mark.parametrize("name", ["a::b", LONG])
@pytest.mark.parametrize(
    "command", ["plan", "init", "inspect", "verify", "versions", "prune", "demo"]
)
def test_an_odd_path_gets_no_traceback(workspace, monkeypatch, command, name):
    monkeypatch.chdir(workspace.root)
    result = CliRunner().invoke(main, [command, name], catch_exceptions=False)
    assert len(result.stderr) < 1000
    assert result.exit_code == 2


@pytest.mark.parametrize("name", ["a::b.zarr", "a::b.nc"])
def test_a_local_path_may_have_two_colons(workspace, name):
    path = shutil.move(workspace.save(counting_source(4), name[3:]), workspace.root / name)
    workspace.build(path, output={"path": str(output := workspace.root / "c::d")})
    assert (len(shardmill.open_dataset(output)["train"]), output.is_dir()) == (2, True)


def test_a_huge_number_in_a_mapping_gets_an_error(workspace):
    for sections in ({"window": {"size": 10**5000}}, {"shuffle": {"seed": 10**5000}}):
        with refused("digits"):
            shardmill.load_config(workspace.config("a.zarr", **sections))
