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
