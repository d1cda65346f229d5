"""The survey's findings are merged up a tree, of which a runner's steps take some levels."""

import functools
import operator

import numpy as np
import pytest

from shardmill.planning import survey
from shardmill.planning.measuring import Totals
from shardmill.planning.survey import Findings
from shardmill.transforms import passes
from support.sources import counting_source


def by_sixty_fours(values: list[float]) -> list[float]:
    return [functools.reduce(operator.add, values[n : n + 64]) for n in range(0, len(values), 64)]


@pytest.mark.parametrize("boxes", [4096, 10_000])
def test_sums_go_by_neighbours_in_whatever_order_they_arrive(boxes):
    generator = np.random.default_rng(0)
    values = (generator.normal(size=boxes) * 10.0 ** generator.integers(-8, 8, boxes)).tolist()
    parts = [(n, None, Findings({}, Totals({}, {"x": x}), [])) for n, x in enumerate(values)]
    _, found = passes.merged(reversed(parts))
    assert [found.totals.histograms["x"]] == by_sixty_fours(by_sixty_fours(by_sixty_fours(values)))


def test_a_remote_runner_merges_in_more_steps_to_the_same_bits(workspace, monkeypatch):
    source = counting_source(20, cells=4)
    source["t2m"] = source.t2m * np.random.default_rng(0).normal(size=(20, 4))
    path, merge = workspace.save(source, chunks={"time": 1}), passes.merged
    log = workspace.root / "merges"

    def logged(parts):
        with open(log, "a") as file:
            print(len(parts := list(parts)), file=file)
        return merge(parts)

    monkeypatch.setattr(survey, "_SURVEY_BYTES", 32)
    monkeypatch.setattr(survey, "BOXES_MERGED_FIRST", 3)
    expected = workspace.shards(path, preprocess="normalize")
    monkeypatch.setattr(passes, "runner_kind", lambda _: "other")
    monkeypatch.setattr(passes, "merged", logged)
    assert workspace.shards(path, preprocess="normalize") == expected
    assert sorted(np.loadtxt(log)) == [1, 2, *[3] * 8]  # 20 boxes make 7 sums, and those 3
