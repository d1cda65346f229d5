"""A config as people type it gives the same dataset as a clean one, or names the cause."""

import json
from pathlib import Path

import pytest
import yaml

import shardmill
from support.errors import refused
from support.sources import counting_source
from support.stored import shard_bytes
from support.workspace import Workspace

CLEAN = """\
source:
  path: SOURCE
  variables: [t2m]
  series_dims: [member]
window:
  size: 3
  shift: 1
splits:
  train: [{from: '2020-01-02', to: '2020'}]
execution:
  block_size: 100000000
output:
  path: out
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory) -> str:
    """Two members, from 2020 into the first days of 2021."""
    return Workspace(tmp_path_factory.mktemp("w")).save(counting_source(368 * 4, members=2))


@pytest.fixture(scope="module")
def clean_shards(source, tmp_path_factory):
    config = yaml.safe_load(CLEAN.replace("SOURCE", source))
    config["output"]["path"] = str(tmp_path_factory.mktemp("w"))
    return built_shards(config)


@pytest.fixture
def typed(workspace, source, monkeypatch):
    """Saves a config's text, in a working directory of its own."""
    monkeypatch.chdir(workspace.root)

    def save(text: str, encoding="utf-8") -> str:
        Path("config.yaml").write_bytes(text.replace("SOURCE", source).encode(encoding))
        return "config.yaml"

    return save


def built_shards(config):
    return shard_bytes(shardmill.open_dataset(shardmill.build(config).path)["train"])


def edited(old: str, new: str) -> str:
    assert old in CLEAN
    return CLEAN.replace(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("'2020'", "2020"),
        ("'2020'", "2020-12"),
        ("'2020'", "2020-12-31"),
        ("'2020'", "2020-12-31 18:00:00"),
        ("'2020-01-02'", "2020-01-02T00:00:00Z"),
        ("shift: 1", "shift: 6H"),
        ("shift: 1", "shift: 6 hours"),
        ("[t2m]", "t2m"),
        ("[member]", "member"),
        ("[{from: '2020-01-02', to: '2020'}]", "{from: 2020-01-02, to: 2020}"),
        ("100000000", "1e8"),
        ("\n", "\r\n"),
        ("source:", "\ufeffsource:"),
    ],
    ids=ascii,
)
def test_another_spelling_gives_the_same_bytes(typed, clean_shards, old, new):
    assert built_shards(typed(edited(old, new))) == clean_shards


def test_json_is_a_config_too(typed, clean_shards):
    assert built_shards(typed(json.dumps(yaml.safe_load(CLEAN), indent=2))) == clean_shards


@pytest.mark.parametrize("day", ["24h", "24H", "1D", "1d", "1 day", "24 hours", "1440min", "4"])
def test_ways_to_write_a_day(typed, day):
    plan = shardmill.plan(typed(edited("shift: 1", f"shift: {day}")))
    assert plan.splits["train"].examples == 2 * 365


@pytest.mark.parametrize(
    ("size", "shards"), [("1MB", 2), ("1 MB", 2), ("1e6", 2), ("1000kB", 2), ("1MiB", 1)]
)
def test_a_megabyte_is_a_million_bytes_and_a_mebibyte_is_more(workspace, size, shards):
    source = counting_source(10, cells=25_500)  # 1,020,000 bytes
    plan = workspace.plan(source, window={"size": 1}, output={"shard_size": size})
    assert plan.splits["train"].shards == shards


def test_one_date_will_do_for_at(typed):
    plan = shardmill.plan(typed(edited("shift: 1", "at: 2020-03-01")))
    assert plan.splits["train"].examples == 2


@pytest.mark.parametrize("folder", ["my data", "données/été", "run [2]", "100% #1"])
def test_paths_may_hold_spaces_accents_and_punctuation(workspace, folder):
    path = workspace.save(counting_source(4), f"{folder}/source.nc")
    workspace.build(path, output={"path": str(workspace.root / folder / "out")})
    assert len(list(shardmill.open_dataset(str(workspace.root / folder / "out"))["train"])) == 2


def test_a_tilde_is_the_home_folder(workspace, monkeypatch):
    monkeypatch.setenv("HOME", str(workspace.root))
    workspace.save(counting_source(4), "source.zarr")
    workspace.build("~/source.zarr", output={"path": "~/out"})
    assert len(workspace.open()["train"]) == len(shardmill.open_dataset("~/out")["train"]) == 2


def test_relative_paths_start_at_the_working_directory_and_not_at_the_config(
    workspace, monkeypatch
):
    config = workspace.config_file("source.zarr", output={"path": "out"})
    workspace.save(counting_source(4), "elsewhere/source.zarr")
    monkeypatch.chdir(workspace.root / "elsewhere")
    shardmill.build(Path(config))
    assert (workspace.root / "elsewhere/out/versions/1.json").exists()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("window:", "windows:", ["windows", "window"]),
        ("shift:", "shfit:", ["window.shfit", "shift"]),
        ("from:", "form:", ["form", "from"]),
        ("shift: 1", "size: 4", ["size", "twice"]),
        ("shift: 1", "shift: soon", ["window.shift", "soon"]),
        ("shift: 1", "shift: true", ["window.shift"]),
        ("100000000", "lots", ["execution.block_size", "lots"]),
        ("block_size: 100000000", "transport: pigeon", ["execution.transport", "staged"]),
        ("'2020'", "2020-13-45", ["2020-13-45"]),
        ("  path: out\n", "  shards: 2\n", ["output.path"]),
        ("path: out", "path: out\n  shards: 0", ["output.shards"]),
        ("path: out", "path: out\n  shards: 2\n  shard_size: 1MB", ["shards", "shard_size"]),
        ("output:", "missing: skip\noutput:", ["missing", "drop"]),
        ("  size: 3", "\tsize: 3", ["config.yaml", "line 6"]),
        ("size: 3", "size: !!python/object/apply:len [[1, 2, 3]]", ["config.yaml"]),
    ],
    ids=ascii,
)
def test_a_mistake_is_named(typed, old, new, words):
    with refused(*words):
        shardmill.plan(typed(edited(old, new)))


@pytest.mark.parametrize("text", ["", "just words", "- a\n- list\n", "\x00\x01"], ids=ascii)
def test_a_file_that_is_no_config_is_named(typed, text):
    with refused("config.yaml"):
        shardmill.plan(typed(text))


def test_another_text_encoding_is_named(typed):
    with refused("config.yaml", "UTF-8"):
        shardmill.plan(typed(CLEAN + "# données\n", encoding="latin-1"))


def test_an_absent_config_is_named(workspace):
    with refused("nowhere.yaml"):
        shardmill.plan(str(workspace.root / "nowhere.yaml"))


def test_a_long_real_config_is_within_the_limits(workspace):
    window = {"size": 1, "at": list(range(0, 20_000, 2))}
    config = workspace.config_file(counting_source(20_000), window=window)
    assert shardmill.plan(config).splits["train"].examples == 10_000


def test_more_than_two_megabytes_of_text_is_refused(typed):
    with pytest.raises(shardmill.ShardmillError, match=r"2(\.0+)? ?MB|2,?000,?000"):
        shardmill.plan(typed(CLEAN + "# padding\n" * 220_000))


@pytest.mark.parametrize("depth", [25, 100_000])
def test_more_than_twenty_levels_is_refused(typed, depth):
    with refused("20"):
        shardmill.plan(typed(f"{CLEAN}beam: {'[' * depth}{']' * depth}"))


def test_aliases_that_multiply_are_refused(typed):
    lines = [f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 11)]
    with pytest.raises(shardmill.ShardmillError, match=r"200,?000"):
        shardmill.plan(typed(f"{CLEAN}beam:\n  a0: &a0 [1]\n{''.join(lines)}"))


def test_an_alias_that_holds_itself_is_refused(typed):
    with refused("config.yaml"):
        shardmill.plan(typed(f"{CLEAN}beam: &self {{again: *self}}"))


def test_the_limits_hold_for_a_mapping_too(workspace):
    beam = {}
    beam["again"] = beam
    with refused("20"):
        workspace.plan(counting_source(4), beam=beam)


def test_a_no_break_space_is_named_as_the_cause(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(CLEAN.replace("size: 3", "size:\N{NO-BREAK SPACE}3"), encoding="utf-8")
    with refused("config.yaml", "no-break"):
        shardmill.load_config(path)


def test_a_mapping_may_hold_the_values_of_a_dataset(workspace):
    source = counting_source(12, members=3)
    select = {"member": source.member[:2], "time": source.indexes["time"][:7]}
    window = {"size": 1, "shift": source.time[2] - source.time[0]}
    options = {"select": select, "series_dims": "member"}
    assert workspace.plan(source, source=options, window=window).splits["train"].examples == 2 * 4


def test_an_empty_file_is_named_as_such(tmp_path):
    (path := tmp_path / "config.yaml").touch()  # as a refused `init > config.yaml` leaves it
    with refused("config.yaml: is empty"):
        shardmill.load_config(path)
