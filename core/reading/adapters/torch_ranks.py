"""This process among those of `torch.distributed`."""

import os
import sys

from shardmill.basics.errors import ShardmillError

TOO_EARLY = (
    "worker_index='auto': the loader was made before the process group, so every process would "
    "read all examples. Make it after `init_process_group`, or in Lightning's `train_dataloader`."
)


def rank_and_size() -> tuple[int, int]:
    """Of a process on its own, 0 and 1."""
    distributed = sys.modules.get("torch.distributed")  # there is no group without that import
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if os.environ.get("WORLD_SIZE", "1") not in ("", "1"):  # which launchers set
        raise ShardmillError(TOO_EARLY)
    return 0, 1
