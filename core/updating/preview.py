"""`shardmill.plan`: what a build would do, and why."""

import dataclasses

from shardmill.config.loading import ConfigLike, load_config
from shardmill.planning.summary import Summary, summarize
from shardmill.updating import update as updating


def plan(config: ConfigLike, *, full: bool = False) -> Summary:
    """Says what `build` would write. It writes nothing.

    It reads the source's metadata and, where there is a version, what may have changed since.

    >>> shardmill.plan("air.yaml").splits["train"].examples
    2917
    """
    draft, update = updating.preview(*updating.begin(load_config(config), full=full))
    summary = summarize(draft, update.written.values())
    return dataclasses.replace(summary, status=update.status, reasons=update.reasons)
