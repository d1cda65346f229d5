"""The command-line options that the benchmarks share."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click


def some_of(noun: str, names: Iterable[str]) -> Callable[[Any], Any]:
    """`--NOUN`, for a parameter named in the plural. The default is all the names."""
    choices = list(names)
    return click.option(
        f"-{noun[0]}",
        f"--{noun}",
        f"{noun}s",
        type=click.Choice(choices),
        multiple=True,
        default=choices,
        help="Repeat it to name several.",
    )


def scale(what: str) -> Callable[[Any], Any]:
    return click.option(
        "--scale",
        type=click.FloatRange(min=0, min_open=True),
        default=1.0,
        help=f"A factor on the number of {what}.",
    )


rounds = click.option(
    "--rounds", type=click.IntRange(min=1), default=3, help="Runs of each contender."
)
scratch = click.option(
    "--scratch",
    type=click.Path(exists=True, file_okay=False, writable=True, resolve_path=True, path_type=Path),
    default="/dev/shm",
    help="The folder for the source and the output.",
)
