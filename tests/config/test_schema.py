"""The JSON Schema agrees with the config's model."""

import json
from pathlib import Path

import jsonschema
import pytest
from click.testing import CliRunner

import shardmill
from shardmill.config.schema import json_schema
from shardmill.config.yaml_text import parse_yaml
from shardmill.pipelines.cli import main

ROOT = Path(__file__).parents[2]
VALIDATOR = jsonschema.Draft202012Validator(json_schema())


def with_(text):
    base = {"source": {"path": "a.zarr"}, "window": {"size": 4}, "output": {"path": "out"}}
    return base | parse_yaml(text, "test")


def test_the_file_in_docs_is_what_the_command_prints():
    printed = json.loads(CliRunner().invoke(main, ["schema"]).stdout)
    jsonschema.Draft202012Validator.check_schema(printed)
    stored = json.loads((ROOT / "docs/config.schema.json").read_text())
    assert stored == printed, "run `shardmill schema > docs/config.schema.json`"


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_a_shipped_config_is_valid(path):
    VALIDATOR.validate(parse_yaml(path.read_bytes(), path.name))


@pytest.mark.parametrize(
    "text",
    [
        "source: {path: [a, b], variables: t2m, step: 6h, series_dims: [], group: }",
        "source: {path: a, select: {level: 500, lat: {from: 1.5}, station: [x, 2]}, step: 0.5}",
        "{source: , splits: {train: {path: a.h5}}}",
        "window: {size: 24h, shift: 2, stride: 6 hours, offset: 0}",
        "window: {size: all}",
        "window: {at: 2020-01-01, parts: {a: {offsets: -6h}, b: {offsets: {from: 0, to: 1D}}}}",
        "splits: {train: [{to: 2017}, {from: 2020-03}], valid: , test: {ranges: {from: 1}}}",
        "splits: {train: {series: {member: {to: 3}}, shuffle: no, window: {shift: 2}}}",
        "{missing: drop, statistics: true, shuffle: false, imports: ops, preprocess: [a, b]}",
        "{missing: {drop: true}, statistics: {per: level, period: {x: 5}}, shuffle: {seed: 1}}",
        "{missing: {fill: mean}, statistics: off, patches: {size: {x: 2}, wrap: x}}",
        "{missing: {fill: -1.5}, statistics: {from: other}, beam: {anything: [1]}}",
        "output: {path: out, shards: 1_000, max_record_size: 20kB, keep: 1e1}",
        "execution: {block_size: 1000, device: gpu, threads: }",
    ],
)
def test_each_spelling_that_loads_is_valid(text):
    shardmill.load_config(with_(text))
    VALIDATOR.validate(with_(text))


@pytest.mark.parametrize(
    "text",
    [
        "windw: {}",
        "window: {sise: 4}",
        "output: {shards: 2}",
        "output: {path: out, layout: frame}",
        "output: {path: out, shards: many}",
        "missing: ignore",
        "splits: {train: {until: 2017}}",
        "source: {path: a, select: {level: {form: 1}}}",
        "patches: {size: 64}",
    ],
)
def test_a_mistake_is_one_for_both(text):
    with pytest.raises(shardmill.ShardmillError):
        shardmill.load_config(with_(text))
    assert not VALIDATOR.is_valid(with_(text))
