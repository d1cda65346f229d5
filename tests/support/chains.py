"""A build's transforms in two halves, so that a test can put its own steps between them."""

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from shardmill import transforms


def read(config, selector=None, *, pipeline=None, **options):
    plan = transforms.PlanBuild(config, selector, **options)
    pipeline = pipeline or beam.Pipeline(FnApiRunner())
    return pipeline | plan | transforms.ListBlocks() | transforms.ReadBlocks()


def write(blocks):
    tiles = blocks | transforms.WindowBlocks()
    return tiles | transforms.ShuffleIntoShards() | transforms.WriteShards()


def finish(blocks):
    """Runs the pipeline to its commit, and returns Beam's result."""
    result = (write(blocks) | transforms.Commit()).pipeline.run()
    result.wait_until_finish()
    return result
