"""The kinds of value in a config, each accepted in the ways that people write it."""

import os
import re
from decimal import Decimal
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from shardmill.basics.calendars import Duration

T = TypeVar("T")
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d\d?)?"
# Above any real count or size, and low enough that sums and products of a few fit in int64.
_LARGEST = 10**15


def _is_number(value: object) -> bool:
    return bool(re.fullmatch(_NUMBER, str(value).strip().replace("_", ""), re.IGNORECASE))


def _require_few_digits(value: object) -> None:
    """Python refuses to convert a number of more than 4,300 digits."""
    if len(str(value)) > 4000 and _is_number(value):
        raise ValueError("has too many digits; the limit is 4,000")


def _whole(value: object) -> int:
    _require_few_digits(value)
    if not _is_number(value) or (number := Decimal(str(value))) != number.to_integral_value():
        raise ValueError(f"{value!r} is not a whole number")
    return int(number)


def _bounded(value: object) -> int:
    if abs(number := _whole(value)) > _LARGEST:
        raise ValueError(f"{value!r} is too large; the limit is 1e15")
    return number


def _steps(value: object) -> int | str:
    if not isinstance(value, str) or _is_number(value):
        return _bounded(value)
    Duration.parse(value)
    return value.strip()


def _amount(value: float | str) -> Any:
    return Duration.parse(value).amount if isinstance(value, str) else value


def _positive(value: Any) -> Any:
    if _amount(value) <= 0:
        raise ValueError(f"must be above 0, not {value}")
    return value


def _not_negative(value: Any) -> Any:
    if _amount(value) < 0:
        raise ValueError(f"must not be negative, as {value} is")
    return value


def _window_size(value: object) -> Any:
    return "all" if str(value).strip().lower() == "all" else _positive(_steps(value))


def _interval(value: object) -> float | str:
    return float(str(value)) if _is_number(value) else _steps(value)


def _duration(value: object) -> str:
    if _is_number(value) and float(str(value)):
        raise ValueError(f"{value} has no unit; write a duration such as {value}h")
    text = "0h" if _is_number(value) else str(value).strip()
    if Duration.parse(text).in_months:
        raise ValueError(f"{text} has no fixed length; write it in days or hours")
    return text


def _size(value: object) -> int:
    text = str(value).strip().replace("_", "")
    match = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgt])(i)?)?(?:b|bytes?)?", text, re.IGNORECASE)
    if not match:
        raise ValueError(f"{value!r} is not a size such as 100MB, 1KiB or a number of bytes")
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return _bounded(round(Decimal(match[1]) * (1024 if match[3] else 1000) ** power))


def _name(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int) or value == "":
        raise ValueError(f"expected a name, not {value!r}")
    return str(value)


def _label(value: object) -> int | float | str:
    _require_few_digits(value)
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError(f"expected a number, a date or text, not {value!r}")
    return value


def _location(value: object) -> str:
    """A URL as it is, or an absolute path, so that a worker finds it from any directory."""
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise ValueError(f"expected a path or URL, not {value!r}")
    path = re.sub("^(file|local)://", "", str(value))
    return path.rstrip("/") if "://" in path else os.path.abspath(os.path.expanduser(path))


def _as_list(value: object) -> list[Any]:
    if value == []:
        raise ValueError("the list is empty; give a value or leave the key out")
    return value if isinstance(value, list) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    seen = set()
    for value in values:
        if value in seen:
            raise ValueError(f"{value} is given twice")
        seen.add(value)
    return values


def _spelled(*types: str, **more: Any) -> WithJsonSchema:
    return WithJsonSchema({"type": list(types), **more})


class _OrOne:
    """Tells the JSON Schema of a list that one value will do."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        listed = handler(schema)
        return {"anyOf": [listed["items"], listed]}


_WHOLE = _spelled("integer", "string", pattern=r"^[-+\d_.eE ]+$")
_AMOUNT = _spelled("number", "string")
_TEXT = _spelled("string", "integer")
Seed = Annotated[int, BeforeValidator(_whole), AfterValidator(_not_negative), _WHOLE]
Count = Annotated[int, BeforeValidator(_bounded), AfterValidator(_positive), _WHOLE]
Steps = Annotated[int | str, BeforeValidator(_steps)]
PositiveSteps = Annotated[Steps, AfterValidator(_positive)]
WindowSize = Annotated[int | str, BeforeValidator(_window_size)]
NonNegativeSteps = Annotated[Steps, AfterValidator(_not_negative)]
Interval = Annotated[float | str, BeforeValidator(_interval), AfterValidator(_positive)]
Wait = Annotated[str, BeforeValidator(_duration), AfterValidator(_not_negative), _TEXT]
Size = Annotated[int, BeforeValidator(_size), AfterValidator(_positive), _AMOUNT]
Name = Annotated[str, BeforeValidator(_name), _TEXT]
Label = Annotated[int | float | str, BeforeValidator(_label), _AMOUNT]
Location = Annotated[str, BeforeValidator(_location), _TEXT]
Finite = Annotated[float, Field(allow_inf_nan=False)]
OneOrMore = Annotated[list[T], BeforeValidator(_as_list), _OrOne()]
AnyNumberOf = Annotated[list[T], BeforeValidator(lambda x: x if x == [] else _as_list(x)), _OrOne()]
Distinct = Annotated[OneOrMore[T], AfterValidator(_distinct)]
