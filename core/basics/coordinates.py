"""Recognises vertical, latitude and longitude coordinates, by their names and CF attributes."""

from collections.abc import Hashable, Mapping
from typing import Any

Attrs = Mapping[Any, Any]


def is_vertical(name: Hashable, attrs: Attrs) -> bool:
    return name in ("level", "pressure_level", "plev") or str(attrs.get("axis")).upper() == "Z"


def _is(long: str, direction: str, name: Hashable, attrs: Attrs) -> bool:
    units = str(attrs.get("units")).lower().replace("degrees", "degree").replace("_", "")
    return (
        str(name).lower() in (long, long[:3])
        or attrs.get("standard_name") == long
        or units in (f"degree{direction}", f"degree{direction[0]}")
    )


def is_latitude(name: Hashable, attrs: Attrs) -> bool:
    return _is("latitude", "north", name, attrs)


def is_longitude(name: Hashable, attrs: Attrs) -> bool:
    return _is("longitude", "east", name, attrs)
