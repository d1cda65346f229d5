"""The errors that a user can act on."""

import difflib
import re
from collections.abc import Iterable

from shardmill.basics import urls


class ShardmillError(ValueError):
    """A mistake in a config, a source or a command. The message says where, and what to do."""

    def __init__(self, message: object = "", *more: object) -> None:
        if isinstance(message, str):
            message = re.sub(r"(\w{40})\w{200,}", r"\1...", urls.public(message))
        super().__init__(message, *more)


class DamagedDatasetError(ShardmillError):
    """A file of a stored dataset is absent, or is not what its manifest describes."""


def suggest(name: object, choices: Iterable[object]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else a list."""
    known = [str(choice) for choice in choices]
    by_lower_case = {choice.lower(): choice for choice in known}
    if near := difflib.get_close_matches(str(name).lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[near[0]]!r}?"
    if not known:
        return "There are none."
    return f"Choose from: {', '.join(known[:30])}{', ...' if len(known) > 30 else ''}."
