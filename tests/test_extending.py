"""A new source format and a new record format, without a change to the product."""

import json
import pickle

import numpy as np
import pytest
import xarray as xr

import shardmill
from shardmill.assist.proposing.proposal import propose
from shardmill.sources.formats import SOURCE_FORMATS
from shardmill.sources.formats.base import SourceFormat
from shardmill.store.formats import RECORD_FORMATS
from shardmill.store.formats.base import RecordFormat
from shardmill.store.manifest import Shard
from shardmill.store.records import FOOTER, HEADER
from support.sources import counting_source
from support.stored import assert_same_split


class Toy(SourceFormat):
    """The word TOY, and then a JSON object of hours and temperatures."""

    endings = (".toy",)

    def __init__(self, content):
        super().__init__()
        self._content = content

    @classmethod
    def open_if_own(cls, file):
        is_own = file.head.startswith(b"TOY")
        return cls(json.loads(file.fs.cat_file(file.name)[3:])) if is_own else None

    def open_part(self, part):
        time = ("time", self._content["hours"], {"units": "hours since 2020-01-01"})
        return xr.Dataset({"t2m": ("time", self._content["t2m"])}, {"time": time})


class Pickled(RecordFormat):
    """One pickled list of serialised examples."""

    name = "pickled"

    def write_shard(self, folder, stem, sections):
        payloads = [bytes(record[HEADER:-FOOTER]) for section in sections for record in section]
        file = folder.write(f"{stem}.{self.name}", pickle.dumps(payloads))
        return Shard(**dict(file), examples=len(payloads))

    def read_payloads(self, folder, shard, numbers):
        payloads = pickle.loads(folder.read(shard))
        return [[payloads[number]] for number in numbers]


@pytest.fixture
def toys(workspace):
    """Two files that join in time, with a gap at hour 4."""
    for name, hours in {"a": [0, 1, 2], "b": [3, 5, 6, 7]}.items():
        content = json.dumps({"hours": hours, "t2m": [10.0 * hour for hour in hours]})
        (workspace.root / f"{name}.toy").write_text(f"TOY{content}")
    SOURCE_FORMATS.insert(0, Toy)
    yield str(workspace.root / "*.toy")
    SOURCE_FORMATS.remove(Toy)


def test_a_new_source_format_builds_verifies_and_is_proposed(workspace, toys):
    assert propose([str(workspace.root)]).archive.keys["path"] == [toys]
    workspace.build(toys, shuffle=False)
    found = [example["t2m"] for example in workspace.open()["train"]]
    np.testing.assert_array_equal(found, [[0, 10, 20], [10, 20, 30], [50, 60, 70]])
    assert shardmill.verify(workspace.output, source=3) == []
    assert workspace.build(toys, shuffle=False).status == "unchanged"


@pytest.mark.parametrize("layout", ["windows", "frames"])
def test_a_new_record_format_gives_the_same_examples(workspace, monkeypatch, layout):
    monkeypatch.setitem(RECORD_FORMATS, Pickled.name, Pickled())
    path = workspace.save(counting_source(12))
    workspace.build(path, output={"format": "pickled", "shards": 2, "layout": layout})
    split = workspace.open()["train"]
    assert [file.rpartition(".")[2] for file in split.files] == ["pickled"] * 2
    assert_same_split(split, workspace.train(path))
    assert shardmill.verify(workspace.output) == []
