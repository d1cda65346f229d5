"""The array namespace of shardmill's own ops, in PyTorch and on a device."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from shardmill.ops.arrays import Device


def as_tensor(array: np.ndarray) -> Any:
    """Without a copy, where PyTorch can use the array as it is."""
    array = np.require(array, requirements=["C", "W"])
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class TorchNamespace(Device):
    _library = torch

    copy = staticmethod(torch.clone)
    equal = staticmethod(torch.eq)
    right_shift = staticmethod(torch.bitwise_right_shift)
    transpose = staticmethod(torch.permute)
    maximum = staticmethod(torch.clamp_min)
    minimum = staticmethod(torch.clamp_max)

    def __init__(self, device: Any) -> None:
        self._device, self._kept = device, dict[int, tuple[np.ndarray, Any]]()

    def has(self, dtype: np.dtype, to_compute: bool = True) -> bool:
        is_limited = dtype.kind == "u" and dtype.itemsize > 1  # PyTorch can only hold these
        return dtype.kind not in "OSUMm" and not (to_compute and is_limited)

    def keep(self, arrays: Sequence[np.ndarray]) -> None:
        for array in arrays:
            if self.has(array.dtype):
                self._kept[id(array)] = array, as_tensor(array).to(self._device)

    def constant(self, value: Any, dtype: Any = None) -> Any:
        if id(value) in self._kept:
            return self._kept[id(value)][1]
        tensor = as_tensor(np.asarray(value, dtype))
        if self._device.type == "cuda":  # a copy from other memory would block, at half the speed
            return tensor.pin_memory().to(self._device, non_blocking=True)
        return tensor.to(self._device)

    def astype(self, x: Any, dtype: Any) -> Any:
        return x.to(_torch_dtype(np.dtype(dtype)))

    def sort(self, x: Any, axis: int) -> Any:
        return torch.sort(x, axis).values

    def pad_with(self, x: Any, widths: Sequence[tuple[Any, Any]], value: Any) -> Any:
        shape = [size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)]
        padded = x.new_full(shape, value)
        padded[*(slice(a, a + size) for size, (a, _) in zip(x.shape, widths, strict=True))] = x
        return padded

    def owner_of(self, x: Any) -> int | None:
        if isinstance(x, np.ndarray):
            return super().owner_of(x)
        is_own = x.is_contiguous() and 0 not in x.stride()
        return int(x.untyped_storage().data_ptr()) if is_own else None

    def own_copy(self, x: Any) -> Any:
        if isinstance(x, np.ndarray):
            return super().own_copy(x)
        return x.clone(memory_format=torch.contiguous_format)


@functools.cache
def _torch_dtype(dtype: np.dtype) -> Any:
    return as_tensor(np.empty(0, dtype)).dtype
