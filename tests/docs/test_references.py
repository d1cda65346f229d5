"""The reference pages name all that the code has."""

import inspect
import re
import tomllib
import typing

import click
import pydantic
import pytest

import shardmill
import shardmill.ops.program  # which registers the ops
from shardmill import transforms
from shardmill.ops import registry
from shardmill.pipelines.cli import main
from support.manual import DOCS, ROOT

# A split's `window` and `shuffle` are the top-level ones, and a selection is a kind of value.
DESCRIBED_ELSEWHERE = {"window", "shuffle", "select"}


def words(text):
    return set(re.findall(r"[\w-]+", text))


def named_in(page):
    return words(" ".join(DOCS[page].code_spans()))


def keys_of(kind):
    """Those of each section in a type, at any depth."""
    if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
        for name, field in kind.model_fields.items():
            yield field.alias or name
            if name not in DESCRIBED_ELSEWHERE:
                yield from keys_of(field.annotation)
    for argument in typing.get_args(kind):
        yield from keys_of(argument)


@pytest.mark.parametrize("name", shardmill.Config.model_fields)
def test_every_config_key_is_in_its_section(name):
    keys = {name, *keys_of(shardmill.Config.model_fields[name].annotation)}
    sections = [name, *["source"] * (name == "join")]
    code = re.findall(r"`(.*?)`", " ".join(map(DOCS["config.md"].section, sections)))
    assert keys - words(" ".join(code)) == set()


def test_the_ops_tables_have_every_op_and_no_other():
    first_cells = re.findall(r"^\| (`.*?) \|", DOCS["ops.md"].text, re.MULTILINE)
    listed = set(re.findall(r"`(\w+)\(", " ".join(first_cells)))
    assert listed - {"register_op"} == registry._OWN_OPS


@pytest.mark.parametrize("name", main.commands)
def test_every_command_and_flag_is_on_its_page(name):
    rows = DOCS["cli.md"].text.splitlines()
    assert any(row.startswith(f"| `shardmill {name}") for row in rows)
    options = [x for x in main.commands[name].params if isinstance(x, click.Option)]
    assert {max(x.opts, key=len) for x in options} - named_in("cli.md") == set()


def test_every_public_name_is_in_the_api():
    assert {*shardmill.__all__, *transforms.__all__} - named_in("api.md") == set()


@pytest.mark.parametrize("kind", [shardmill.Dataset, shardmill.Split])
def test_every_public_member_is_in_the_api(kind):
    assert {x for x in vars(kind) if not x.startswith("_")} - named_in("api.md") == set()


@pytest.mark.parametrize(
    ("function", "page"),
    [
        (shardmill.Split.loader, "training.md"),
        (shardmill.read_timeseries, "streaming.md"),
        (shardmill.read_shuffled_shard, "streaming.md"),
        (shardmill.GraphDataset, "graphs.md"),
    ],
)
def test_every_argument_is_on_the_page_that_the_api_points_to(function, page):
    assert set(inspect.signature(function).parameters) - {"self"} - named_in(page) == set()


def test_the_architecture_has_the_layers_that_are_enforced():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    enforced = [words(layer) for layer in contracts["contracts"][0]["layers"]]
    table = DOCS["architecture.md"].text.partition("## Layers")[2].partition("\n## ")[0]
    assert [words(x) for x in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)] == enforced


def test_every_transform_is_described():
    assert set(transforms.__all__) - named_in("pipelines.md") == set()
