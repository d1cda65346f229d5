"""Runs ops on one example without a build: alone, in batches, and in TensorFlow."""

import concurrent.futures

import numpy as np
import pytest
import torch
import xarray as xr

from shardmill.cutting.tile_ops import Bound, TileOps
from shardmill.ops.arrays import HOST
from shardmill.ops.batch_program import BatchProgram, can_run_on_batches
from shardmill.ops.parser import parse
from shardmill.ops.program import Program
from shardmill.ops.scope import Context
from shardmill.reading.adapters.torch_arrays import TorchNamespace
from shardmill.store.schema import Feature
from shardmill.store.static import Static
from shardmill.windowing import kernel


def as_array(value) -> np.ndarray:
    array = np.asarray(value)
    return array.astype("float32") if isinstance(value, list) and array.dtype.kind == "f" else array


class Bench:
    """The methods take the text, then the example's keys. Their dimensions are time, y and x."""

    def program(self, text: str, target="build", /, **example) -> Program:
        schema = {}
        for key, value in example.items():
            array = as_array(value)
            schema[key] = Feature(
                dtype="str" if array.dtype.kind == "U" else array.dtype.name,
                shape=array.shape,
                dims=("time", "y", "x")[: array.ndim],
                variable=key,
                offsets=tuple(range(len(array))) if array.ndim else None,
            )
        schema |= dict.fromkeys(("_id", "_time"), Feature(dtype="int64"))
        static = Static.of(xr.Dataset(), {}, {"times": np.arange(10)})
        context = Context(static, "time", None, None, "train", 1, target)
        return Program(parse(text, "preprocess"), schema, context)

    def numpy(self, text: str, /, **example) -> dict:
        arrays = {key: as_array(value) for key, value in example.items()}
        return self.program(text, "numpy", **example).apply(arrays | {"_id": 7, "_time": 0}, 0, 0)

    def tensorflow(self, text: str, /, **example) -> dict:
        ops = TileOps(self.program(text, **example), Bound(1, 1), Bound(1, 1))
        arrays = {key: as_array(value) for key, value in example.items()}
        block = {key: kernel.from_numpy(x) for key, x in arrays.items() if x.ndim}
        steps = max(map(len, block.values()), default=0)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            tensors, refusals = ops.on_block(block, steps, "/CPU:0", pool)
        if refusals:
            return {"refused": [message for message, _ in refusals]}
        scalars = {"_id": 7, "_time": 0, "#seed": 0, "#epoch": 0, "#row": 0} | arrays
        windows = {node: tensor[None] for node, tensor in tensors.items()}
        [(_, tile)] = ops.on_tile(windows, {k: np.array([x]) for k, x in scalars.items()}, 1)
        return {key: values[0] for key, values in tile.items()}

    def batches(self, text: str, /, **example) -> list[dict]:
        """The example twice over, in NumPy and in PyTorch; nothing if its shapes vary."""
        program = self.program(text, "numpy", **example)
        arrays = {key: as_array(value) for key, value in example.items()} | {"_id": 7, "_time": 0}
        return [
            BatchProgram(program, device).apply(
                {k: np.stack([x, x]) for k, x in arrays.items()}, 0, 0
            )
            for device in (HOST, TorchNamespace(torch.device("cpu")))
            if can_run_on_batches(program)
        ]

    def run(self, text: str, /, **example) -> dict:
        """The result without `_id` and `_time`, once all frameworks and the schema agree on it."""
        first, second = self.numpy(text, **example), self.tensorflow(text, **example)
        schema = self.program(text, **example).schema()
        assert list(first) == list(second) == list(schema)
        for key, feature in schema.items():
            one, other = np.asarray(first[key]), np.asarray(second[key])
            assert one.dtype.name == other.dtype.name == feature.dtype
            assert one.shape == other.shape
            assert all(n in (None, m) for n, m in zip(feature.shape, one.shape, strict=True))
            np.testing.assert_allclose(one.astype("f8"), other.astype("f8"), rtol=1e-6, atol=1e-6)
        for batch in self.batches(text, **example):
            for key, feature in schema.items():
                assert str(batch[key].dtype).removeprefix("torch.") == feature.dtype
                found, wanted = np.array(batch[key][1].tolist(), "f8"), np.asarray(first[key], "f8")
                assert tuple(batch[key].shape) == (2, *wanted.shape)
                np.testing.assert_allclose(found.ravel(), wanted.ravel(), rtol=1e-6, atol=1e-6)
        return {key: np.asarray(x) for key, x in first.items() if key not in ("_id", "_time")}

    def lists(self, text: str, /, **example) -> dict:
        return {key: values.tolist() for key, values in self.run(text, **example).items()}


@pytest.fixture
def bench() -> Bench:
    return Bench()
