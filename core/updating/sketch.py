"""A launcher's quick look at a source that the job will plan."""

from shardmill.basics.errors import ShardmillError
from shardmill.config.model import Config
from shardmill.planning.plan import Plan
from shardmill.sources.formats.chunk_lists import ChunkLists
from shardmill.sources.inventory import Inventory
from shardmill.sources.opening.catalogs import open_catalog
from shardmill.updating.errands import count_files
from shardmill.updating.update import usable_output

MOST_SKETCHED = 1000  # files, which on a store take some minutes of a Flex Template's twelve


def sketch(config: Config) -> Plan | None:
    """A draft for which no chunk is listed, so it may have unwritten steps. None for many files."""
    usable_output(config)
    if count_files(config) > MOST_SKETCHED:
        return None
    lists = ChunkLists(put_off=[])
    try:
        return Plan.draft(*open_catalog(config, Inventory(chunk_lists=lists)))
    except ShardmillError:
        if not lists.put_off:
            raise
    return Plan.draft(*open_catalog(config))  # the mistake may lie in steps that are not written
