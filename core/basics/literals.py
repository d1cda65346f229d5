"""Attributes and arrays as JSON that gives them back with their types and all their bits."""

import base64
import json
from typing import Any

import numpy as np


def dumps(value: Any) -> str:
    """Raises TypeError for what would not come back the same."""
    return _ENCODER.encode(_tagged(value))


def loads(text: str) -> Any:
    return _DECODER.decode(text)


def _tagged(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (str, int, bool, float):
        return value
    if kind is list:
        return [each if type(each) is str else _tagged(each) for each in value]
    if kind is tuple:
        return {"tuple": _tagged(list(value))}
    if kind is dict:
        return {"dict": [_tagged(list(value)), _tagged(list(value.values()))]}
    if kind is bytes:
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, np.dtype) and value.kind in "biufcSUO" and not value.metadata:
        return {"dtype": value.str}
    if isinstance(value, np.generic):
        return {"scalar": _tagged(np.asarray(value))}
    if kind is np.ndarray:
        content = value.ravel().tolist() if value.dtype.kind == "O" else value.tobytes()
        return {"array": _tagged([value.dtype, list(value.shape), content])}
    raise TypeError(f"{kind.__name__} has no literal")


def _array(parts: list[Any]) -> np.ndarray:
    dtype, shape, content = parts
    flat = np.array(content, dtype) if dtype.kind == "O" else np.frombuffer(content, dtype).copy()
    return flat.reshape(shape)


_READERS: dict[str, Any] = {
    "tuple": tuple,
    "dict": lambda parts: dict(zip(*parts, strict=True)),
    "bytes": base64.b64decode,
    "dtype": np.dtype,
    "scalar": lambda array: array[()],
    "array": _array,
}


def _untagged(tagged: dict[str, Any]) -> Any:
    ((tag, content),) = tagged.items()
    return _READERS[tag](content)


_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)
_DECODER = json.JSONDecoder(object_hook=_untagged)
