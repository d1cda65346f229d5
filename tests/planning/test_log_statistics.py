"""Statistics after `log1p`, and the way back, against plain NumPy."""

import json

import numpy as np
import pytest
import xarray as xr

from shardmill.planning import survey
from shardmill.store.schema import Feature
from support.errors import refused
from support.plans import draft
from support.sources import dates
from support.stored import in_time_order

RANDOM = np.random.default_rng(0)
Q = RANDOM.lognormal(2, 1, (3, 8, 2)).astype("float32")
RAIN = RANDOM.normal(5, 2, (3, 8)).astype("float32")
AREA = np.array([10.0, 100, 5000])
LOG = np.log1p(Q.astype("f8"))
SOURCE = xr.Dataset(
    {
        "rain": (("basin", "time"), RAIN),
        "q": (("basin", "time", "level"), Q),
        "area": ("basin", AREA),
    },
    {"time": dates(6 * np.arange(8)), "level": [1, 2]},
)
BY_BASIN = {"source": {"series_dims": "basin"}, "window": {"size": 8}}
OPS = "log1p(key=['q', 'area']) | normalize"


def standard(values, axis=None):
    return (values - values.mean(axis, keepdims=True)) / values.std(axis, keepdims=True)


def whole(split) -> dict:
    examples = in_time_order(split)
    return {key: np.stack([x[key] for x in examples]) for key in examples[0]}


def assert_close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("layout", ["windows", "frames"])
def test_normalize_follows_log1p_and_denormalize_undoes_both(workspace, layout):
    statistics, output = {"variables": {"q": {"per": "basin"}}}, {"layout": layout}
    dataset = workspace.dataset(
        SOURCE, preprocess=OPS, statistics=statistics, output=output, **BY_BASIN
    )
    stored, figures = whole(dataset["train"]), dataset.statistics
    assert_close(stored["q"], standard(LOG, (1, 2)))
    assert_close(stored["area"], standard(np.log1p(AREA)))
    assert_close(stored["rain"], standard(RAIN))
    assert_close(figures["q"]["mean"], Q.mean((1, 2)))
    assert_close(figures["q"]["log1p_diff_std"], np.diff(LOG, axis=1).std((1, 2)))
    assert "log1p_mean" not in figures["rain"]
    back = dataset["train"].denormalize(stored)
    for key, values in {"q": Q, "rain": RAIN, "area": AREA}.items():
        assert_close(back[key], values)
    assert_close(dataset["train"].denormalize(in_time_order(dataset["train"])[1])["area"], 100)


@pytest.mark.parametrize(
    "ops",
    [
        f"{OPS} | stack_channels(['rain', 'q', 'area']) | cast('float16')",
        "log1p(key=['q', 'area']) | normalize(key='q', by='range') | value_range(key='q') | "
        "stack_channels(['rain', 'q']) | stack_channels(['channels', 'area'])",
    ],
)
def test_mixed_channels_lead_back(workspace, ops):
    split = workspace.train(SOURCE, preprocess=ops, **BY_BASIN)
    area = np.broadcast_to(AREA[:, None], RAIN.shape)
    found = split.denormalize(whole(split))["channels"]
    assert_close(found, np.dstack([RAIN, Q, area]), 2e-3)


@pytest.mark.parametrize("ops", [OPS, "log1p(key='q')"])
def test_increments_are_those_of_the_logarithm(workspace, ops):
    split = workspace.train(SOURCE, preprocess=f"{ops} | difference(scale=True)", **BY_BASIN)
    increments = np.diff(LOG, axis=1)
    assert_close(whole(split)["q"], increments / increments.std((0, 1)))
    assert_close(split.denormalize(whole(split))["q"], increments)
    assert not split.schema["q"].invertible


def test_increments_of_the_logarithm_are_not_normalised_as_the_logarithm(workspace):
    with refused("no statistics apply"):
        workspace.plan(SOURCE, preprocess="log1p | difference | normalize", **BY_BASIN)


def test_a_reader_that_does_not_know_expm1_finds_no_way_back(workspace):
    workspace.build(SOURCE, preprocess=OPS, **BY_BASIN)
    manifest = json.loads((workspace.output / "versions/1.json").read_text())
    features = manifest["splits"]["train"]["features"]
    assert (features["q"]["changed_units"], features["q"]["invertible"]) == (True, False)
    assert "expm1" not in features["rain"].keys() | Feature(dtype="int64").model_dump()


def test_a_loader_needs_the_figures(workspace):
    asking = "log1p(inkey='q', outkey='log') | normalize(key='log') | drop('log')"
    split = workspace.train(SOURCE, preprocess=asking, **BY_BASIN)
    [batch] = split.loader(3, ops="log1p(key='q') | normalize")
    assert_close(batch["q"], standard(LOG, (0, 1))[batch["_series"]])
    with refused("no figures of `area` after log1p"):
        split.loader(3, ops=OPS)


@pytest.mark.parametrize("layout", ["windows", "frames"])
def test_statistics_in_the_config_serve_a_readers_log1p(workspace, layout):
    dataset = workspace.dataset(SOURCE, statistics=True, output={"layout": layout}, **BY_BASIN)
    found = whole(dataset["train"].with_ops(f"{OPS} | difference(scale=True)"))
    increments = np.diff(LOG, axis=1)
    assert_close(found["q"], increments / increments.std((0, 1)))
    assert_close(found["area"], standard(np.log1p(AREA)))
    assert not [name for own in dataset.statistics.values() for name in own if "log1p" in name]


def test_only_a_value_in_their_split_rules_them_out_in_any_order(workspace, monkeypatch):
    monkeypatch.setattr(survey, "_SURVEY_BYTES", 48)
    values = np.arange(12.0)
    changed = {"inside": (4, -1), "outside": (8, -5), "scaled": (0, 0)}
    source = xr.Dataset(
        {k: ("time", np.where(values == at, x, values)) for k, (at, x) in changed.items()}
    )
    sections = {"splits": {"train": {"to": 7}}, "preprocess": "normalize(key='scaled')"}
    config, found = workspace.config(source, statistics=True, **sections), []
    for order in (1, -1):
        boxes = survey.list_boxes(plan := draft(config))
        assert len(boxes) > 2
        parts = [survey.survey_box(plan, box) for box in boxes[::order]][::order]
        found.append(survey.conclude(plan, survey.Findings.merged(parts)).statistics)
    np.testing.assert_equal(*(each.stored() for each in found))
    assert [name for name in changed if found[0].of_log1p(name)] == ["outside"]
    assert_close(found[0].of_log1p("outside")["diff_std"], np.diff(np.log1p(values[:8])).std())


def test_a_loader_goes_on_from_the_stored_logarithm(workspace):
    split = workspace.train(SOURCE, preprocess=OPS, **BY_BASIN)
    [batch], increments = split.loader(3, ops="difference(scale=True)"), np.diff(LOG, axis=1)
    assert_close(batch["q"], (increments / increments.std((0, 1)))[batch["_series"]])


def test_fills_and_values_that_have_no_logarithm_do_not_count(workspace):
    source = xr.Dataset({"q": ("time", [0.0, 8, np.nan, -2])})
    ops = "clip(0) | log1p | normalize"
    dataset = workspace.dataset(
        source, preprocess=ops, missing={"fill": "mean"}, window={"size": 4}
    )
    assert_close(dataset["train"][0]["q"], [-1, 1, 0, -1])  # the mean is 2, and log(9) / 2 = log(3)
    assert (dataset.statistics["q"]["count"], dataset.statistics["q"]["log1p_count"]) == (3, 2)


def test_from_takes_them_along_or_says_that_they_lack(workspace):
    borrowed = {"statistics": {"from": str(workspace.output)}, "preprocess": OPS} | BY_BASIN
    workspace.build(SOURCE, preprocess="normalize", **BY_BASIN)
    with refused("after log1p", "statistics.from"):
        workspace.plan(SOURCE, **borrowed)
    workspace.build(SOURCE, preprocess=OPS, **BY_BASIN)
    found = whole(workspace.train(SOURCE.isel(basin=[1, 2]), **borrowed))
    assert_close(found["q"], standard(LOG, (0, 1))[1:])


def test_an_append_keeps_them(workspace):
    config = BY_BASIN | {"preprocess": OPS, "window": {"size": 1}}
    files = workspace.root / "*.nc"
    for name, steps in {"a.nc": slice(5), "b.nc": slice(5, 8)}.items():
        workspace.save(SOURCE.isel(time=steps), name)
        workspace.build(files, **config)
    expected = (LOG - LOG[:, :5].mean((0, 1))) / LOG[:, :5].std((0, 1))
    assert_close(whole(workspace.open()["train"])["q"].reshape(Q.shape), expected)
    assert workspace.build(files, **config).status == "unchanged"
