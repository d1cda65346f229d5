"""A loader as a PyTorch `IterableDataset`."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from shardmill.basics.errors import ShardmillError
from shardmill.reading.adapters.torch_arrays import TorchNamespace, as_tensor
from shardmill.reading.loader import Loader, Read


class Batches(torch.utils.data.IterableDataset):
    """A `DataLoader` asks its workers in turn, so each takes every n-th batch."""

    def __init__(self, loader: Loader, device: Any = None) -> None:
        self._loader, self._device = loader, None if device is None else _usable(device)

    def __len__(self) -> int:
        return self._loader._count_from(self._loader._next_start)

    def __iter__(self) -> Iterator[Any]:
        loader, worker = self._loader, torch.utils.data.get_worker_info()
        part = (worker.id, worker.num_workers) if worker else (0, 1)
        batches = functools.partial(loader._batches, loader._next_start, *part)
        if self._device is None:
            return (as_tensors(batch) for _, batch in batches())
        if worker and self._device.type != "cpu":
            raise ShardmillError(
                f"to_torch: a DataLoader's workers cannot fill the device {self._device}. "
                "Use num_workers=0, since shardmill reads on threads, or leave device= out."
            )
        return self._on_device(batches, self._device)

    def _on_device(self, batches: Callable[..., Iterator[Any]], device: Any) -> Iterator[Any]:
        """The copies and the ops run on a stream of their own, beside the caller's model."""
        xp, module = TorchNamespace(device), torch.get_device_module(device)
        prepare, stream = self._loader._preparing(xp), module.Stream(device)

        def on_stream(read: Read, at: slice) -> list[Any]:
            with module.stream(stream):
                group = read(at)
                if callable(self._loader._collate):  # whose own tensors may be anywhere
                    group = _mapped(group, torch.Tensor, lambda x: x.to(device))
                group = as_tensors(group, xp.constant)
                ready = stream.record_event()
            return [(batch, ready) for batch in group]

        for _, (batch, ready) in batches(
            lambda *span: functools.partial(on_stream, prepare(*span))
        ):
            current = module.current_stream(device)
            current.wait_event(ready)
            if device.type != "cpu":  # or its memory could be reused while the model still reads it
                _mapped(batch, torch.Tensor, functools.partial(_used_on, current))
            yield batch


def _used_on(stream: Any, tensor: Any) -> None:
    if tensor.device.type != "cpu":
        tensor.record_stream(stream)


def _usable(name: Any) -> Any:
    """With its number, which other threads would not know."""
    try:
        device = torch.empty(0, device=name).device
        torch.get_device_module(device).Stream(device)
    except (RuntimeError, AssertionError, TypeError, AttributeError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise ShardmillError(f"device: PyTorch cannot use {name!r} ({reason:.200}).") from None
    return device


def _mapped(value: Any, kind: type, function: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(item, kind, function) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_mapped(item, kind, function) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return function(value) if isinstance(value, kind) else value


def as_tensors(value: Any, convert: Callable[[np.ndarray], Any] = as_tensor) -> Any:
    return _mapped(value, np.ndarray, lambda x: x if x.dtype.kind in "OSUMm" else convert(x))
