"""A build that counts how often it decodes each chunk of its sources."""

from collections import Counter
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

import zarr

from benchmarks.contenders import with_shardmill
from benchmarks.workloads import Workload


def _most_decodes(variables: Container[str], build: Callable[[], object]) -> int:
    """Zarr fetches a chunk once for each time that it decodes it."""
    counts: Counter[str] = Counter()
    get = zarr.storage.LocalStore.get

    async def counting(store: Any, key: str, *args: Any, **kwargs: Any) -> Any:
        counts[key] += "/c/" in key and key.partition("/")[0] in variables
        return await get(store, key, *args, **kwargs)

    zarr.storage.LocalStore.get = counting
    build()
    return max(counts.values())


def write(workload: Workload, source: Path, output: Path) -> int:
    return _most_decodes(workload.variables, lambda: with_shardmill.write(workload, source, output))


def build(config: dict[str, Any], variables: list[str]) -> int:
    return _most_decodes(variables, lambda: with_shardmill.build(config))
