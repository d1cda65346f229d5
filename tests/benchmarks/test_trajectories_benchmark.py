import importlib
from pathlib import Path


def test_the_two_sources_have_equally_many_nodes(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])  # The benchmarks are not installed.
    counts = importlib.import_module("benchmarks.trajectories").node_counts(1.0)
    assert [(len(own), len(set(own))) for own in counts.values()] == [(1000, 1), (1000, 200)]
    assert counts["equal"].sum() == counts["varied"].sum()
