"""What an earlier release misread, the next build corrects."""

import shutil

import numpy as np
import pytest

import shardmill
from released.misread import FOLDER, two_variables, write_source
from released.write import NEUTRAL
from support.errors import refused
from support.stored import assert_same_split


@pytest.fixture
def restored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def restore(name):
        manifest = shutil.copytree(FOLDER / name, tmp_path / name) / "versions/1.json"
        manifest.write_text(manifest.read_text().replace(str(NEUTRAL), str(tmp_path)))
        return write_source(name)

    return restore


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("range", "`t2m`: values outside its valid range are missing"),
        ("fill", "`t2m`: its fill value, -9999, is missing"),
        ("zeros", "`t2m`: its zeros are values"),
        ("stations", "`t2m`: files are joined by the labels of `member`"),
        ("digits", "its times are dates"),
        ("bounds", "the bounds of its times decide the splits"),
        ("quantities", "`t2m` has statistics for each label of `variable`"),
        ("step", "its step changes"),
    ],
)
def test_the_next_build_corrects_it_and_says_why(restored, name, why):
    config = restored(name)
    result = shardmill.build(config)
    assert (result.version, result.reasons) == (
        2,
        [f"an earlier release misread the source: {why}"],
    )
    shardmill.build(config | {"output": {"path": "fresh"}})
    found, fresh = map(shardmill.open_dataset, (name, "fresh"))
    assert_same_split(found["train"], fresh["train"])
    np.testing.assert_equal(found.statistics, fresh.statistics)
    assert shardmill.build(config).status == "unchanged"


def test_what_only_the_values_show_is_found_too(restored):
    with refused("`t2m` holds -32767"):
        shardmill.build(restored("unwritten"))


def test_what_it_read_rightly_is_unchanged(restored):
    assert shardmill.build(restored("within-range")).status == "unchanged"


def test_its_frames_keep_their_order_of_keys_until_a_full_build(restored):
    def orders():
        split = shardmill.open_dataset("parts")["train"]
        return [list(x.schema)[:2] for x in (split, split.with_window(config["window"]))]

    config = restored("parts")
    two_variables("parts", steps=6)
    assert shardmill.build(config).status == "updated"
    assert orders() == [["inputs/t2m", "inputs/u"]] * 2
    shardmill.build(config, full=True)
    assert orders() == [["inputs/u", "inputs/t2m"]] * 2
