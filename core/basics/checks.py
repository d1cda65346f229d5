"""Checks of the arguments that public classes and functions take."""

import numbers

from shardmill.basics.errors import ShardmillError, suggest


def require_at_least(minimum: int, **arguments: object) -> None:
    for name, value in arguments.items():
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < minimum:
            raise ShardmillError(
                f"{name} must be a whole number of at least {minimum}, not {value!r}."
            )


def require_index(count_name: str, count: int, index_name: str, index: int) -> None:
    require_at_least(1, **{count_name: count})
    require_at_least(0, **{index_name: index})
    if index >= count:
        raise ShardmillError(f"{index_name} must be below {count_name} ({count}), not {index}.")


def require_one_of(name: str, value: object, *choices: str) -> None:
    if value not in choices:
        raise ShardmillError(f"{name}: there is no {value!r}. {suggest(value, choices)}")
