"""Arrays and a JSON object that describes them, in one `.npz` that holds no pickle."""

import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np


def pack(layout: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> bytes:
    file, text = io.BytesIO(), np.frombuffer(json.dumps(layout).encode(), np.uint8)
    np.savez_compressed(file, allow_pickle=False, layout=text, **arrays)
    return file.getvalue()


def unpack(content: bytes) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with np.load(io.BytesIO(content), allow_pickle=False) as file:
        arrays = dict(file)
    return json.loads(arrays.pop("layout").tobytes()), arrays
