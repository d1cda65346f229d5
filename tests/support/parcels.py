"""Logs the parcels of a build, in this process or on a Dask worker."""

import numpy as np

from shardmill.shuffling.buckets import height_of
from shardmill.shuffling.transports import Carrier
from support.sources import counting_source

# 70 MB from blocks of 100 kB, which is more than two buckets may hold at that block size.
TWO_LEVELS = {"window": {"size": 25}, "execution": {"block_size": "100kB", "threads": 2}}


def large_source():
    return counting_source(7000, cells=100)


def log_parcels(path, replace=setattr):
    make = Carrier._parcels

    def logged(*arguments):
        for key, count, pieces in make(*arguments):
            with open(path, "a") as file:
                print(height_of(key), key % 2**32, count, sum(x.nbytes for x in pieces), file=file)
            yield key, count, pieces

    replace(Carrier, "_parcels", logged)


def logged_parcels(path) -> np.ndarray:
    """Each one's height, key, records and bytes."""
    return np.loadtxt(path, np.int64, ndmin=2).view(
        [(name, np.int64) for name in ("height", "key", "records", "bytes")]
    )[:, 0]
