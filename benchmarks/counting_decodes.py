"""A build that counts how often it decodes each chunk of its sources."""

import functools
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
    gets = {name: getattr(zarr.storage.LocalStore, name) for name in ("get", "get_sync")}

    def counting(store: Any, get: Any, key: str, *args: Any, **kwargs: Any) -> Any:
        counts[key] += "/c/" in key and key.partition("/")[0] in variables
        return get(store, key, *args, **kwargs)

    for name, get in gets.items():
        setattr(zarr.storage.LocalStore, name, functools.partialmethod(counting, get))
    build()
    return max(counts.values())


def write(workload: Workload, source: Path, output: Path) -> int:
    return _most_decodes(workload.variables, lambda: with_shardmill.write(workload, source, output))


def build(config: dict[str, Any], variables: list[str]) -> int:
    return _most_decodes(variables, lambda: with_shardmill.build(config))
