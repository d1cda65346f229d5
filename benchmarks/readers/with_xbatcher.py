"""xbatcher's windows in random order, straight from the Zarr source."""

from pathlib import Path

import numpy as np
import xarray as xr
import xbatcher

from benchmarks.workloads import Workload

# Each window decodes whole chunks, so an epoch would take too long. Its rate is steady.
_EXAMPLES = 128


def read(workload: Workload, source: Path, dataset: Path, batch_size: int) -> int:
    lazy = xr.open_zarr(source, chunks=None, consolidated=False)
    windows = xbatcher.BatchGenerator(
        lazy,
        input_dims={**lazy.sizes, "time": workload.window},
        input_overlap={"time": workload.window - 1},
    )
    order = np.random.default_rng(0).permutation(len(windows))[: max(_EXAMPLES, 2 * batch_size)]
    count = 0
    for start in range(0, len(order), batch_size):
        examples = [windows[index] for index in order[start : start + batch_size].tolist()]
        batch = [np.stack([each[name].values for each in examples]) for name in lazy]
        count += len(batch[0])
    return count
