"""Reads the same box of several twins as one chunk, whose first dimension is `trajectory`."""

import numpy as np
import xarray

from shardmill.arithmetic.patches import Box
from shardmill.sources.digests import digests_of_variable
from shardmill.sources.member import Member
from shardmill.sources.reads import read_places
from shardmill.sources.trajectories import TRAJECTORY
from shardmill.store.history import Digest


def read_bundle(twins: list[Member], box: Box) -> tuple[xarray.Dataset, list[Digest]]:
    """With the digests that a read of each would leave."""
    variables, digests = {}, list[Digest]()
    for name, like in twins[0].variables.items():
        each = [read_places(twin, name, box) for twin in twins]
        for twin, own in zip(twins, each, strict=True):
            digests += digests_of_variable(twin, box, name, own, {})
        values = np.stack([own.values for own in each])
        variables[name] = xarray.Variable((TRAJECTORY, *like.dims), values, like.attrs)
    return xarray.Dataset(variables), digests


def stacked(chunk: xarray.Dataset, name: str, dim: str) -> np.ndarray:
    """A view of a bundle's variable as `[twins, rows, ...]`."""
    return chunk.variables[name].transpose(TRAJECTORY, dim, ...).values
