"""Pays for the devices' start and the kernel's first call while the launcher does other work."""

import concurrent.futures
import threading

import numpy as np

from shardmill.basics.memory import aligned_empty
from shardmill.cutting.base import gather_bound
from shardmill.cutting.cutters import Large
from shardmill.planning.blocks import block_capacity
from shardmill.planning.plan import Plan
from shardmill.planning.splits import SMALL_RECORD_BYTES
from shardmill.windowing import devices, kernel

_first = threading.Lock()


def start_up(draft: Plan, choice: str) -> None:
    """Once in a process. Whatever fails here fails again in the kernel's step, which reports it."""
    devices.require(choice)
    if _first.acquire(blocking=False):
        pool = concurrent.futures.ThreadPoolExecutor(1, "shardmill-start")
        pool.submit(_gather_blanks, draft, choice)
        pool.shutdown(wait=False)


def _gather_blanks(draft: Plan, choice: str) -> None:
    """For small examples, in the shapes that `Plain` will most likely have, so that it compiles."""
    device, split = devices.choose(choice)[0], next(iter(draft.stored.values()))
    if device == devices.HOST and not draft.ops and Large.suits(split):
        # As the first call of all, `from_numpy` would hold the GIL for a tenth of a second.
        blank = kernel.share(aligned_empty((1, 8), np.dtype(float)), device)
        kernel.large_windows(blank, [0])(np.zeros(1, np.int64))
        return
    blanks, count, offsets = [np.zeros(1, np.uint8)], 1, [0]
    timed = [each for each in split.source_schema.values() if each.offsets]
    is_plain = not draft.ops and len(draft.catalog.all_members) == 1 and split.has_one_size
    if is_plain and split.record_size < SMALL_RECORD_BYTES:
        budget = draft.config.execution.block_size
        steps = block_capacity(split, draft.catalog, 0, budget)
        own = [each for each in timed if each.offsets == timed[0].offsets]
        shapes = ([steps, *(size or 0 for size in each.shape[1:])] for each in own)
        blanks = list(map(aligned_empty, shapes, (each.numpy_dtype for each in own)))
        count = min(steps, gather_bound(budget).entries(sum(x.nbytes for x in timed)))
        offsets = [0] * (own[0].shape[0] or 0)
    tensors = {number: kernel.share(each, device) for number, each in enumerate(blanks)}
    kernel.gather_on(device, tensors, np.zeros(count), offsets)
