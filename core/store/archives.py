"""Arrays and a JSON object that describes them, in one `.npz` that holds no pickle."""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

# Each version stores its whole time axis again. As differences, that takes next to nothing.
_DELTAS, _DELTAS_FROM = ".deltas", 1024


def pack(layout: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> bytes:
    file, text = io.BytesIO(), np.frombuffer(json.dumps(layout).encode(), np.uint8)
    # As `np.savez_compressed`, whose level takes a second for a long time axis.
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, given in {"layout": text, **arrays}.items():
            values = np.asarray(given)
            if values.dtype == "<i8" and values.ndim == 1 and len(values) >= _DELTAS_FROM:
                name, values = name + _DELTAS, np.diff(values, prepend=0)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)
    return file.getvalue()


def unpack(content: bytes) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with np.load(io.BytesIO(content), allow_pickle=False) as file:
        arrays = dict(file)
    for name in [name for name in arrays if name.endswith(_DELTAS)]:
        arrays[name.removesuffix(_DELTAS)] = np.cumsum(arrays.pop(name))
    return json.loads(arrays.pop("layout").tobytes()), arrays
