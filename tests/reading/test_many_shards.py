"""Open files and memory do not grow with the number of shards."""

import json
import os

import pytest

from shardmill.store.manifest import Manifest
from support.processes import needs_proc, run_script
from support.sources import counting_source

SCRIPT = """
    import resource
    import shardmill

    split = shardmill.open_dataset(given)["train"]
    next(iter(split.loader(2)))
    resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
    before = own_megabytes()
    seen = [(len(batch["_id"]), own_megabytes()) for batch in split.loader(50, threads=2)]
    counts, sizes = zip(*seen)
    answer = [len(split.files), sum(counts), max(sizes) - before]
"""


def repeat_the_shard(folder, times):
    """Lists the only shard under many names, which is far quicker than building as many."""

    def linked(file, number):
        os.link(folder / file["path"], folder / f"{file['path']}.{number}")
        return file | {"path": f"{file['path']}.{number}"}

    path = folder / "versions/1.json"
    manifest = json.loads(path.read_text())
    (segment,) = manifest["splits"]["train"]["segments"]
    (shard,) = segment["shards"]
    segment["examples"] *= times
    segment["shards"] = [
        linked(shard, x) | {"index": shard["index"] and linked(shard["index"], x)}
        for x in range(times)
    ]
    path.write_bytes(Manifest.model_validate(manifest).to_bytes())


@needs_proc
@pytest.mark.parametrize("output", [{}, {"compression": "zstd"}, {"format": "array_record"}])
def test_240_megabytes_in_5000_shards_need_few_files_and_little_memory(workspace, output):
    workspace.build(counting_source(4, cells=2000), output={"shards": 1, **output})
    repeat_the_shard(workspace.output, 5000)
    shards, examples, growth = run_script(SCRIPT, str(workspace.output), cwd=workspace.root)
    assert (shards, examples) == (5000, 10_000)
    assert growth < 80
