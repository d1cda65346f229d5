"""A loader as a PyTorch `IterableDataset`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from shardmill.reading.loader import Loader


class Batches(torch.utils.data.IterableDataset):
    """A `DataLoader` asks its workers in turn, so each takes every n-th batch."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __len__(self) -> int:
        return self._loader._count_from(self._loader._next_start)

    def __iter__(self) -> Iterator[Any]:
        worker = torch.utils.data.get_worker_info()
        part = (worker.id, worker.num_workers) if worker else (0, 1)
        for _, batch in self._loader._batches(self._loader._next_start, *part):
            yield as_tensors(batch)


def as_tensors(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: as_tensors(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = list(map(as_tensors, value))
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if not isinstance(value, np.ndarray) or value.dtype.kind in "OSUMm":
        return value
    value = np.require(value, requirements=["C", "W"])  # a collate function may give any view
    if value.dtype.name == "bfloat16":
        return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(value)
