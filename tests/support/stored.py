"""Ways to look at a built dataset."""

import hashlib
import re
import struct
from pathlib import Path

import numpy as np


def in_time_order(split) -> list[dict]:
    """The split's examples, series by series."""
    return sorted(split, key=lambda example: (example.get("_series", 0), example["_time"]))


def windows(split, key="t2m") -> list:
    return [example[key].tolist() for example in in_time_order(split)]


def starts(split, key="t2m") -> list:
    """The first value of each example. In a counting source, that is its first step."""
    return [example[key].flat[0].item() for example in in_time_order(split)]


def stored_order(split, key="t2m") -> list:
    return [example[key].flat[0].item() for example in split]


def shard_bytes(split) -> list[bytes]:
    return [Path(file).read_bytes() for file in split.files]


def records(shard: bytes) -> list[bytes]:
    """Cuts a TFRecord file up: length (8 bytes), checksum (4), record, checksum (4)."""
    found, position = [], 0
    while position < len(shard):
        (length,) = struct.unpack_from("<Q", shard, position)
        found.append(shard[position + 12 : position + 12 + length])
        position += length + 16
    assert position == len(shard)
    return found


def shard_lengths(split) -> list[int]:
    if split.files and split.files[0].endswith(".columns"):
        return [shard.examples for shard in split._view.reader.shards]
    return [len(records(shard)) for shard in shard_bytes(split)]


def snapshot(folder) -> dict[str, str]:
    """Every file under a folder, with a digest of its content."""
    return {
        str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in Path(folder).rglob("*")
        if path.is_file()
    }


def flip_a_byte(file) -> None:
    content = bytearray(Path(file).read_bytes())
    content[len(content) // 2] ^= 0xFF
    Path(file).write_bytes(content)


def assert_same_arrays(found: dict, expected: dict) -> None:
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_array_equal(found[key], values, strict=True, err_msg=key)


def assert_same_split(found, expected) -> None:
    """The same keys and counts, and the same examples in the same order."""

    def described(split):
        return {key: x.model_dump(exclude={"frame"}) for key, x in split.schema.items()}

    assert described(found) == described(expected)
    assert (len(found), found.left_out) == (len(expected), expected.left_out)
    for example, wanted in zip(found, expected, strict=True):
        assert_same_arrays(example, wanted)


def listed_files(manifest: bytes) -> set[str]:
    """The paths in a manifest's text."""
    return set(re.findall(r'"path": "(data/[^"]*)"', manifest.decode()))


def leftovers(folder) -> set[str]:
    """All in a dataset's folder that no version needs, empty folders included."""
    manifests = list(Path(folder).glob("versions/*.json"))
    needed = {name for each in manifests for name in listed_files(each.read_bytes())}
    needed |= {name.rpartition("/")[0] for name in needed}
    needed |= {f"versions/{each.name}" for each in manifests}
    found = {str(path.relative_to(folder)) for path in Path(folder).rglob("*")}
    return found - needed - {"data", "scratch", "versions", "shardmill.txt"}
