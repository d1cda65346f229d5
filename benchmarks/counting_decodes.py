"""A build that counts how often it decodes each chunk of its source."""

from collections import Counter
from pathlib import Path
from typing import Any

import zarr

from benchmarks.contenders import with_shardmill
from benchmarks.workloads import Workload


def write(workload: Workload, source: Path, output: Path) -> int:
    """Returns the highest count. Zarr fetches a chunk once for each time that it decodes it."""
    counts: Counter[str] = Counter()
    get = zarr.storage.LocalStore.get

    async def counting(store: Any, key: str, *args: Any, **kwargs: Any) -> Any:
        counts[key] += "/c/" in key and key.partition("/")[0] in workload.variables
        return await get(store, key, *args, **kwargs)

    zarr.storage.LocalStore.get = counting
    with_shardmill.write(workload, source, output)
    return max(counts.values())
