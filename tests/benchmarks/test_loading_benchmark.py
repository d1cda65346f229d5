import importlib
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def loading(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])  # The benchmarks are not installed.
    return importlib.import_module("benchmarks.loading")


def test_the_baseline_gathers_the_loaders_values(loading, workspace):
    epochs = importlib.import_module("benchmarks.readers.epochs")
    stored = loading.Stored.of("series", 0.001, workspace.root)
    split = workspace.train(stored.source, window={"size": 24}, output={"layout": "frames"})
    gather, count = epochs.gather_from(stored.array(), 24, None)
    [batch] = split.loader(count)
    assert count == len(split)
    found = gather(batch["_id"])
    expected = np.stack([batch[f"sensor{number}"] for number in range(8)], axis=-1)
    np.testing.assert_array_equal(np.sort(found), np.sort(expected), strict=True)


@pytest.mark.parametrize("layout", ["frames", "windows"])
def test_the_bare_gather_by_key_copies_the_baselines_values(loading, workspace, layout):
    epochs = importlib.import_module("benchmarks.readers.epochs")
    path, starts = loading.Stored.of("series", 0.001, workspace.root).array(), np.array([9, 2])
    found = epochs.by_variable(path, 24, layout)[0](starts)
    expected = epochs.gather_from(path, 24, None)[0](starts).transpose(0, 2, 1)
    assert found.tobytes() == expected.tobytes()
