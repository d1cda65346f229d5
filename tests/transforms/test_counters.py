"""Beam's counters, as the local runner reports them."""

import pytest

from support.chains import finish, read
from support.sources import counting_source, with_nan
from support.stored import shard_bytes


@pytest.mark.parametrize("transport", ["inline", "staged"])
def test_counters_say_what_a_build_did(workspace, transport):
    source = with_nan(counting_source(18, cells=100), time=17)
    config = workspace.config(
        workspace.save(source, chunks={"time": 4}),
        missing="drop",
        execution={"block_size": 6 * 400, "transport": transport},
        output={"shards": 2},
    )

    counters = finish(read(config)).metrics().query()["counters"]

    ours = [each for each in counters if each.key.metric.namespace == "shardmill"]
    assert {each.key.metric.name: each.result for each in ours} == {
        "blocks": 4,  # whose windows start at 0-3, 4-7, 8-11 and 12-14
        "bytes_read": (6 + 6 + 6 + 5) * 400,
        "examples": 15,
        "shards": 2,
        "bytes_written": sum(map(len, shard_bytes(workspace.open()["train"]))),
        "starts_left_out": 3,
        "starts_left_out_edge": 2,
        "starts_left_out_missing": 1,
    }
