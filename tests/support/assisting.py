"""Ways to run `init`, and to look at a report."""

from pathlib import Path

from click.testing import CliRunner

import shardmill
from shardmill.assist.reporting import sample
from shardmill.assist.reporting.coverage import DROPPED, UNFIT
from shardmill.assist.reporting.places import Places
from shardmill.config.yaml_text import parse_yaml
from shardmill.pipelines.cli import main
from shardmill.reading.readers import reader_of
from shardmill.reading.shards import StoredVersion
from shardmill.store.folders import open_folder


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def init(*arguments):
    """The config, and its comments as one line."""
    result = run("init", *arguments)
    assert result.exit_code == 0, result.stderr
    Path("config.yaml").write_bytes(result.stdout_bytes)
    comments = " ".join(x.partition("# ")[2] for x in result.stdout.splitlines() if "# " in x)
    return parse_yaml(result.stdout, "init"), comments


def built():
    return shardmill.open_dataset(shardmill.build("config.yaml").path)


def planned():
    return {name: x.examples for name, x in shardmill.plan("config.yaml").splits.items()}


def band(page, split, steps) -> str:
    """For each step: `#` an example starts, `u` left out at an edge or gap, `m` dropped."""
    paths = page.one(id="timeline").one("div", data_split=split).one("div", "band").all("path")
    letters = [{UNFIT: "u", DROPPED: "m"}.get(path.get("color"), "#") for path in paths]
    columns = zip(*(path.heights(steps) for path in paths), strict=True)
    tops = ([x for x, height in zip(letters, own, strict=True) if height] for own in columns)
    return "".join(own[-1] if own else "." for own in tops)


def tags(page):
    return [each.words for each in page.one(id="timeline").all("span", "tag")]


def drawn(path, budget):
    folder = open_folder(path)
    reader = reader_of(StoredVersion(folder, folder.manifest()), "train")
    return sample.draw_sample(reader, Places(reader, 1, budget), budget)
