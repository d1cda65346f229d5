"""Memory follows the block size, not the size of the dataset or a shard."""

import h5py
import numpy as np
import pytest
import xarray as xr

from support.processes import needs_proc, run_script
from support.sources import counting_source, dates

pytestmark = [pytest.mark.slow, needs_proc]


def test_memory_stays_flat_while_the_output_grows_tenfold(workspace):
    # Examples of 1 MB: 100 MB of output, then 1 GB in a single shard.
    short, long = (
        workspace.save(counting_source(examples + 24, cells=10_000), chunks={"time": 50})
        for examples in (100, 1000)
    )
    configs = [
        workspace.config(
            path,
            window={"size": 25},
            output={"shards": 1},
            execution={"block_size": "4MB", "threads": 2, "transport": transport},
        )
        for path in (short, long)
        for transport in ("auto", "staged")
    ]
    script = """
        import shutil
        import shardmill

        answer = {"examples": [], "peaks": []}
        for config in given:
            result = shardmill.build(config)
            shutil.rmtree(result.path)
            answer["examples"].append(result.examples["train"])
            answer["peaks"].append(peak_megabytes())
    """

    answer = run_script(script, configs, cwd=workspace.root)

    assert answer["examples"] == [100, 100, 1000, 1000]
    _, after_short, _, after_long = answer["peaks"]
    assert after_long - after_short < 250


def test_short_trajectories_do_not_keep_the_padding_of_their_tiles(workspace):
    # Each gives 43 kB of examples. Ops on steps, and ops on examples, work on tiles of megabytes.
    path = workspace.root / "short.h5"
    with h5py.File(path, "w") as file:
        for number in range(150):
            file[f"{number:03}/position"] = np.full((25, 30, 3), number, "float32")
    configs = [
        workspace.config(path, source={"trajectories": True}, window={"size": 6}, preprocess=ops)
        for ops in ("", "clip(max=100)", "nodes_first")
    ]
    script = """
        import shardmill

        answer = [(shardmill.build(x).examples["train"], peak_megabytes()) for x in given]
    """

    examples, peaks = zip(*run_script(script, configs, cwd=workspace.root), strict=True)

    assert examples == (150 * 20,) * 3
    assert peaks[-1] - peaks[0] < 250


def test_planning_85_years_of_hours_for_50_members_stays_under_500_megabytes(workspace):
    source = xr.Dataset(
        {"t2m": (("time", "member"), np.ones((750_000, 50), "int8"))},
        coords={"time": dates(np.arange(750_000)), "member": np.arange(50)},
    )
    path = workspace.save(source, chunks={"time": 50_000})
    config = workspace.config(path, source={"series_dims": ["member"]}, window={"size": 24})
    script = """
        import shardmill

        answer = shardmill.plan(given).splits["train"].examples, peak_megabytes()
    """

    examples, peak = run_script(script, config, cwd=workspace.root)

    assert examples == 50 * (750_000 - 23)
    assert peak < 500
