"""`shardmill.build`: the graph, and its launch."""

import contextlib
import logging
from collections.abc import Sequence

from shardmill.config.loading import ConfigLike, load_config
from shardmill.errors import ShardmillError
from shardmill.pipelines.options import make_pipeline
from shardmill.shuffling.commit import BuildResult
from shardmill.shuffling.run import new_build_id, release
from shardmill.store.folder import Folder
from shardmill.transforms import (
    Commit,
    ListBlocks,
    PlanBuild,
    ReadBlocks,
    ShuffleIntoShards,
    WindowBlocks,
    WriteShards,
)
from shardmill.transforms.plan import runner_kind
from shardmill.transforms.threads import find_mistake

_log = logging.getLogger("shardmill")
# `build` raises a user's mistake itself, so Beam need not log its traceback too.
logging.getLogger("apache_beam.runners.common").addFilter(
    lambda record: find_mistake(record.getMessage()) is None
)


def build(config: ConfigLike, beam_args: Sequence[str] = ()) -> BuildResult:
    """Builds a new version of the dataset that a config describes, and waits for it.

    `config` is a path, a mapping or a `Config`, and `beam_args` are Beam's flags.

        shardmill.build({
            "source": {"path": "air.zarr"}, "window": {"size": 4}, "output": {"path": "out"}
        })
    """
    config = load_config(config)
    plan = PlanBuild(config)
    plan._build = build_id = new_build_id()
    accelerator = config.execution.accelerator
    hints = {"accelerator": accelerator} if accelerator else {}
    pipeline = make_pipeline(config.beam, beam_args)
    _ = (
        pipeline
        | plan
        | ListBlocks()
        | ReadBlocks(config.source.storage_options)
        | WindowBlocks().with_resource_hints(**hints)
        | ShuffleIntoShards()
        | WriteShards()
        | Commit()
    )
    folder = Folder(config.output.path)
    try:
        pipeline.run().wait_until_finish()
    except BaseException as error:
        release(build_id)
        if runner_kind(pipeline) == "local":  # a remote job may outlive its launcher
            with contextlib.suppress(OSError, ShardmillError):
                folder.abandon(build_id)
        if mistake := find_mistake(error):
            raise mistake from None
        raise
    version = folder.version_of(build_id)
    if version is None:
        raise ShardmillError(f"The pipeline ended without a commit to {folder.location}.")
    result = BuildResult.of(folder, folder.manifest(version))
    for warning in result.warnings:
        _log.warning(warning)
    return result
