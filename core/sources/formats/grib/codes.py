"""What ecCodes says of a field. Each call has a handle of its own, so threads need no lock."""

import contextlib
import functools
import importlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from shardmill.basics.errors import ShardmillError
from shardmill.sources.formats.grib.messages import Header

_UNIT_SECONDS = {0: 60, 1: 3600, 2: 86400, 10: 10800, 11: 21600, 12: 43200, 13: 1}
# Fields of one parameter that differ in any of these are different quantities.
_VARIANTS = (
    *("derivedForecast", "percentileValue", "probabilityType", "lowerLimit", "upperLimit"),
    *("constituentType", "aerosolType", "scaledValueOfFirstWavelength"),
    *("scaledValueOfCentralWaveNumber", "tileIndex"),
)
_PARAMETER = {
    1: ("table2Version", "indicatorOfParameter"),
    2: ("discipline", "parameterCategory", "parameterNumber"),
}


class Handle:
    def __init__(self, message: bytes | memoryview, is_header: bool) -> None:
        try:
            self.library: Any = importlib.import_module("eccodes")
        except ImportError:
            raise ShardmillError(
                "source.path: GRIB needs eccodes: pip install 'shardmill[grib]'"
            ) from None
        self.id = self.library.codes_new_from_message(message, is_header)

    def get(self, key: str, kind: type = int, default: Any = None) -> Any:
        if not self.library.codes_is_defined(self.id, key):
            return default
        return self.library.codes_get(self.id, key, kind)

    def array(self, key: str) -> np.ndarray:
        return np.asarray(self.library.codes_get_double_array(self.id, key))

    def values(self, dtype: type) -> np.ndarray:
        self.library.codes_set_double(self.id, "missingValue", np.nan)
        return np.asarray(self.library.codes_get_values(self.id, dtype))


@contextlib.contextmanager
def opened(message: Header | memoryview) -> Iterator[Handle]:
    if isinstance(message, Header):  # it looks a few bytes beyond the last section
        handle = Handle(b"".join(message) + bytes(64), True)
    else:
        handle = Handle(message, False)
    try:
        yield handle
    finally:
        handle.library.codes_release(handle.id)


class Quantity(NamedTuple):
    """What the fields of one variable share."""

    level_type: str
    step_type: str
    variant: str
    parameter: str


class Labels(NamedTuple):
    """A field's place in its variable. The last four are named as their dimensions."""

    start: int  # of its period, in seconds after the run's time
    step: int  # the end of that
    bottom: float  # of a layer
    number: int
    level: float
    directionNumber: int
    frequencyNumber: int


@functools.lru_cache(4096)
def describe(header: Header) -> tuple[Quantity, Labels]:
    with opened(header) as field:
        get, edition = field.get, field.get("edition")
        if edition == 1:  # whose steps are otherwise in hours, even if that is no whole number
            field.library.codes_set(field.id, "stepUnits", "s")
        unit, step_type = _UNIT_SECONDS[get("stepUnits")], get("stepType", str, "instant")
        start, step = (get(key, int, 0) * unit for key in ("startStep", "endStep"))
        # ECMWF's GRIB 1 forecasts have sums since the start as if they were instantaneous.
        if edition == 1 and step_type == "instant" and get("stepTypeForConversion", str) == "accum":
            step_type, start = "accum", 0
        variant = [f"{key}{x:g}" for key in _VARIANTS if (x := get(key, float)) is not None]
        variant = variant or list({get("dataType", str)} & {"em", "es"})
        parameter = get("paramId") or "_".join(str(get(key)) for key in _PARAMETER[edition])
        level_type = get("typeOfLevel", str, "level")
        bottom = get("bottomLevel", float, 0) if "Layer" in level_type else 0
        spectral = (get(key, int, 0) for key in ("directionNumber", "frequencyNumber"))
        return (
            Quantity(level_type, step_type, "_".join(variant), str(parameter)),
            Labels(start, step, bottom, get("number", int, 0), get("level", float, 0), *spectral),
        )


def name_of(header: Header) -> str | None:
    with opened(header) as field:
        names = (field.get(key, str) for key in ("cfVarName", "shortName"))
        return next((name for name in names if name not in (None, "unknown", "~")), None)


def attributes(header: Header) -> dict[str, Any]:
    keys = {"long_name": "name", "units": "units", "standard_name": "cfName"}
    keys |= {f"GRIB_{key}": key for key in ("shortName", "typeOfLevel", "gridType")}
    with opened(header) as field:
        attrs = {name: field.get(key, str, "unknown") for name, key in keys.items()}
        attrs["GRIB_paramId"] = field.get("paramId")
    return {name: value for name, value in attrs.items() if value not in ("unknown", "~")}
