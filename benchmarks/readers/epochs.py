"""The loader and the bare gather that it is held against, each timed over several epochs."""

import collections
import concurrent.futures
import dataclasses
import functools
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import shardmill
import shardmill.reading.dataset
import shardmill.reading.loader
import shardmill.reading.rewindowing
from benchmarks.process import kernel_bytes
from shardmill.basics.processes import thread_count


@dataclasses.dataclass(frozen=True)
class Rates:
    first: float  # examples a second in the first epoch, in which runs are mapped and checked
    later: float
    own_bytes: int  # the most that was resident, without the files that the page cache lends


def _timed(epochs: Callable[[int], int], seconds: float) -> Rates:
    """`epochs` reads that many, and counts their examples."""
    peak, is_over = [0], threading.Event()

    def watch() -> None:
        while not is_over.wait(0.02):
            peak.append(kernel_bytes("/proc/self/status", "RssAnon"))

    def rate(count: int) -> tuple[float, float]:
        start = time.perf_counter()
        examples = epochs(count)
        return examples / (taken := time.perf_counter() - start), taken

    threading.Thread(target=watch, daemon=True).start()
    first = rate(1)[0]
    later = rate(int(seconds / rate(1)[1]) + 1)[0] if seconds else first
    is_over.set()
    return Rates(first, later, max(peak))


def _epochs(split: shardmill.Split, batch_size: int, count: int, **more: Any) -> int:
    loader = split.loader(batch_size, epochs=count, seed=count, **more)
    return sum(len(batch["_id"]) for batch in loader)


def with_loader(
    path: Path | str, batch_size: int, ops: str | None, window: int | None, seconds: float
) -> Rates:
    split = shardmill.open_dataset(path)["train"]
    split = split.with_window(size=window) if window else split
    return _timed(functools.partial(_epochs, split, batch_size, ops=ops), seconds)


def sampled_and_plain(path: Path, batch_size: int, sampling: str, seconds: float) -> list[Rates]:
    """In short turns, since the machine's speed drifts by more than they differ."""
    plain, random = shardmill.open_dataset(path)["train"], np.random.default_rng(0)
    split = plain.take(random.random(len(plain)) < 0.5) if sampling == "take" else plain
    weights = random.exponential(size=len(split)) if sampling == "weights" else None
    both = (
        functools.partial(_epochs, split, batch_size, weights=weights),
        functools.partial(_epochs, plain, batch_size),
    )
    both[1](1)  # maps and checks for both
    turns = [[_timed(epochs, seconds / 3) for epochs in both] for _ in range(5)]
    return sorted(turns, key=lambda pair: pair[0].later / pair[1].later)[len(turns) // 2]


def gather_from(path: Path, window: int, ops: str | None) -> tuple[Callable[..., np.ndarray], int]:
    """From starts to a batch, and the number of starts. The file has a row for each step."""
    steps = np.asarray(np.load(path, mmap_mode="r"))
    windows = np.lib.stride_tricks.sliding_window_view(steps, (window, steps.shape[1]))[:, 0]
    mean, factor = steps[:50].mean(axis=0), 1 / steps[:50].std(axis=0)

    def gather(starts: np.ndarray) -> np.ndarray:
        batch: np.ndarray = windows[starts]
        if ops:
            batch -= mean
            batch *= factor
        return batch

    return gather, len(windows)


def by_variable(path: Path, window: int, layout: str) -> tuple[Callable[..., np.ndarray], int]:
    """The least that a loader does for scalar series: an array for each key, and two read ahead."""
    columns = np.ascontiguousarray(np.load(path).T)
    windows = np.lib.stride_tricks.sliding_window_view(columns, window, axis=1)
    if layout == "windows":
        windows = np.ascontiguousarray(windows.swapaxes(0, 1)).swapaxes(0, 1)
    rows, keys = windows.view(f"V{window * columns.itemsize}")[..., 0], np.c_[: len(columns)]
    ahead: collections.deque[np.ndarray] = collections.deque(maxlen=2)

    def gather(starts: np.ndarray) -> np.ndarray:
        ahead.append(batch := rows[keys, starts])
        return batch.T

    return gather, rows.shape[1]


def with_one_array(
    path: Path, batch_size: int, ops: str | None, window: int, seconds: float, layout: str = ""
) -> Rates:
    gather, examples = (
        by_variable(path, window, layout) if layout else gather_from(path, window, ops)
    )
    threads = thread_count(None)

    def read(starts: np.ndarray) -> int:
        return sum(len(gather(each)) for each in starts)

    def epochs(count: int) -> int:
        shape = count * (examples // batch_size), batch_size
        starts = np.random.default_rng(count).integers(examples, size=shape)
        with concurrent.futures.ThreadPoolExecutor(threads) as pool:
            return sum(pool.map(read, np.array_split(starts, threads)))

    return _timed(epochs, seconds)
