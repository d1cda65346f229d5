"""`shardmill.build`: the graph, and its launch."""

import contextlib
import dataclasses
import logging
from collections.abc import Sequence

from shardmill.config.loading import ConfigLike, load_config
from shardmill.errors import ShardmillError
from shardmill.pipelines import dataflow
from shardmill.pipelines.options import make_pipeline, read_options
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


def build(config: ConfigLike, beam_args: Sequence[str] = (), *, wait: bool = True) -> BuildResult:
    """Builds a new version of the dataset that a config describes, and waits for it.

    `config` is a path, a mapping or a `Config`, and `beam_args` are Beam's flags.
    On Dataflow, `wait=False` returns the job's id and link as soon as it is submitted.

        shardmill.build({
            "source": {"path": "air.zarr"}, "window": {"size": 4}, "output": {"path": "out"}
        })
    """
    config = load_config(config)
    options = read_options(config.beam, beam_args)
    config = dataflow.prepare(config, options, wait)
    plan, build_id = PlanBuild(config), new_build_id()
    if not dataflow.makes_template(options):  # each launch of a template is a build of its own
        plan._build = build_id
    pipeline = make_pipeline(options)
    if config.execution.device == "gpu" and runner_kind(pipeline) == "local":
        from shardmill.windowing import devices  # a remote job's launcher needs no TensorFlow

        devices.require("gpu")
    _ = (
        pipeline
        | plan
        | ListBlocks()
        | ReadBlocks(config.source.storage_options)
        | WindowBlocks().with_resource_hints(**dataflow.resource_hints(config))
        | ShuffleIntoShards()
        | WriteShards()
        | Commit()
    )
    folder = Folder(config.output.path)
    job = launch = None
    if dataflow.is_chosen(options):
        job, launch = dataflow.submit(pipeline, config)
        if not (wait and launch.job_id):
            return launch
        _log.info("Waiting for job %s: %s", launch.job_id, launch.link)
    try:
        (job or pipeline.run()).wait_until_finish()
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
    return dataclasses.replace(result, job_id=launch.job_id, link=launch.link) if launch else result
