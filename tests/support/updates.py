"""A source that grows and is corrected in place, and checks on the builds that follow it."""

import warnings
from pathlib import Path

import zarr

import shardmill
from support.stored import assert_same_arrays, in_time_order


def append(path, more, dim="time") -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Zarr 3 warns of consolidated metadata.
        more.to_zarr(path, append_dim=dim, write_empty_chunks=True)


def array(path, name="t2m") -> zarr.Array:
    """Writing to it touches only the chunks concerned."""
    return zarr.open_array(f"{path}/{name}", mode="r+")


def consolidate(path) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        zarr.consolidate_metadata(path)


def train(config):
    return shardmill.open_dataset(config["output"]["path"])["train"]


def bytes_in(folder) -> dict[Path, int]:
    return {path: path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()}


def rebuilt(config, status="updated", *words):
    """Plans and builds, which must agree, and leaves nothing for the next build to do."""
    assert shardmill.plan(config).status == status
    result = shardmill.build(config)
    assert result.status == status
    for word in words:
        assert word in " ".join(result.reasons)
    assert shardmill.plan(config).status == "unchanged"
    return result


def assert_as_fresh(config, ignored=()) -> None:
    """Every split has the examples of a first build on the source as it is now."""
    path = config["output"]["path"]
    dataset = shardmill.open_dataset(path)
    fresh = {**config, "output": {**config["output"], "path": f"{path}-{dataset.version}"}}
    if dataset.statistics:
        fresh["statistics"] = {"from": path}
    for name, split in shardmill.open_dataset(shardmill.build(fresh).path).items():
        for pair in zip(in_time_order(dataset[name]), in_time_order(split), strict=True):
            assert_same_arrays(*({k: x[k] for k in x if k not in ignored} for x in pair))
