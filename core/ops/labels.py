"""Ops for text and class labels."""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import PositiveInt

from shardmill.basics.errors import ShardmillError
from shardmill.ops.arrays import Namespace
from shardmill.ops.graph import Node
from shardmill.ops.keys_and_shapes import rearranged
from shardmill.ops.registry import keyed_op, op
from shardmill.ops.scope import Keys, Scope
from shardmill.remote.locating import locate, reason_of


def _content(scope: Scope, path: str) -> bytes:
    """Read once, by the planner, and then carried to the workers."""
    if path not in scope.context.files:
        try:
            fs, name = locate(path)
            scope.context.files[path] = fs.cat_file(name)
        except OSError as error:
            raise ShardmillError(f"cannot read {path} ({error.strerror or 'not found'}).") from None
        except Exception as error:  # the stores' clients share no type of error
            raise ShardmillError(f"cannot read {path} ({reason_of(error)}).") from None
    return scope.context.files[path]


def _array_entries(content: bytes, path: str, npzkey: str) -> list[str]:
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as file:
            names, entries = list(file), file.get(npzkey)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise ShardmillError(
            f"{path} is no .npz of plain arrays. Save it with np.savez, and dtype=str."
        ) from None
    if entries is None:
        raise ShardmillError(f"{path} has no array {npzkey!r}; it has {', '.join(names)}.")
    return [x.decode() if isinstance(x, bytes) else str(x) for x in entries.ravel().tolist()]


def _lines(content: bytes, path: str) -> list[str]:
    try:
        return content.decode(json.detect_encoding(content)).rstrip().splitlines()
    except UnicodeDecodeError:
        raise ShardmillError(f"{path} is not UTF-8 text. Save it as that.") from None


def _unquoted(field: str) -> str:
    """Spreadsheets put quotes around a field that holds the separator."""
    field = field.strip()
    if len(field) > 1 and field[0] == field[-1] == '"':
        return field[1:-1].replace('""', '"').strip()
    return field


def _table(content: bytes, path: str, npzkey: str, sep: str | None) -> Mapping[str, int]:
    if path.endswith(".npz"):
        lines, sep = _array_entries(content, path, npzkey), None
    else:
        lines = _lines(content, path)
    if not lines:
        raise ShardmillError(f"{path} has no entries.")
    table: dict[str, int] = {}
    for position, line in enumerate(lines):
        text, value, place = line.strip(), position, f"{path}, line {position + 1}"
        if sep is None and not text:
            raise ShardmillError(f"{place}: is empty, so the positions after it are in doubt.")
        if sep is not None and text:
            text, _, number = map(_unquoted, line.rstrip().rpartition(sep))
            if sep not in line.rstrip() or not number.removeprefix("-").isdecimal():
                raise ShardmillError(f"{place}: expected text{sep}integer, not {line!r}.")
            value = int(number)
        if text and table.setdefault(text, value) != value:
            raise ShardmillError(f"{place}: {text!r} is there twice. Keep one.")
    return table


@keyed_op(default=lambda node: node.is_text)
def lookup(
    scope: Scope, key: str, node: Node, mapping: str, npzkey: str = "fnames", sep: str | None = None
) -> Node:
    if not node.is_text:
        raise ShardmillError(f"`{key}` is {node.dtype}, not text.")
    table = _table(_content(scope, mapping), mapping, npzkey, sep)
    return scope.derive(lambda xp, x: xp.lookup(x, table), node, per_step=True, variable=None)


@op
def onehot(
    scope: Scope,
    depth: PositiveInt,
    key: Keys = "labels",
    key_result: Keys = None,
    multi: bool = True,
    on: float = 1.0,
    off: float = 0.0,
) -> None:
    def encode(xp: Namespace, labels: Any) -> Any:
        hot = xp.equal(xp.astype(labels, np.int64)[..., None], xp.constant(np.arange(depth)))
        if multi and len(labels.shape):
            hot = xp.any(hot, axis=-2)
        return xp.where(hot, xp.constant(on, np.float32), xp.constant(off, np.float32))

    for inkey, outkey in scope.pairs(key, None, key_result):
        node = scope.nodes[inkey]
        if node.dtype.kind not in "biu":
            raise ShardmillError(f"`{inkey}` is {node.dtype}. Make it whole with cast or lookup.")
        dims = node.dims[:-1] if multi else node.dims
        facts: dict[str, Any] = rearranged(node) | {
            "variable": None,
            "logs": (),
            "offsets": node.offsets if dims else None,
        }
        scope.put(
            {outkey: scope.derive(encode, node, per_step=bool(dims), dims=(*dims, ""), **facts)}
        )
