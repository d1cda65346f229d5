"""Colour and progress on a terminal, plain lines elsewhere, and none of the libraries' noise."""

import contextlib
import functools
import logging
import os
import sys
import warnings
from collections.abc import Iterable, Iterator

import rich.console
import rich.progress
import rich.table
from rich.text import Text

from shardmill.basics.text import printable
from shardmill.reading.tables import Table

# What xarray and Zarr say of things that shardmill deals with itself.
_HANDLED = "Duplicate dimension names|Object at .* is not recognized"


def show(lines: Iterable[str | Table]) -> None:
    """Prints a result. Text from the data is neither markup nor an escape sequence."""
    console = rich.console.Console()
    if not console.is_terminal:
        console.width = 10_000  # so that a row stays one line
    for line in lines:
        if isinstance(line, Table):
            for row in console.render_lines(_table(line), pad=False):
                text = Text.assemble(*((part.text, part.style or "") for part in row))
                text.rstrip()
                console.print(text, soft_wrap=True)
        else:
            text = Text(printable(line))
            text.highlight_regex(r"^[a-z_ ]{1,20}:", "yellow" if "warning:" in line[:8] else "bold")
            console.print(text, soft_wrap=True)


def _table(table: Table) -> rich.table.Table:
    result = rich.table.Table(box=None, pad_edge=False, header_style="bold")
    for number, heading in enumerate(table.headings):
        result.add_column(
            Text(heading),
            justify="right" if heading in table.numeric else "left",
            style="" if number else "cyan",
            overflow="fold",
            no_wrap=not number and max(len(row[0]) for row in table.rows) < 30,
        )
    for row in table.rows:
        result.add_row(*(Text(printable(cell)) for cell in row))
    return result


class _Handler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        console, self._bars = rich.console.Console(stderr=True), None
        if console.is_terminal:  # Left to itself, rich would send a redirected stdout there too.
            self._bars = rich.progress.Progress(
                console=console, transient=True, redirect_stdout=False
            )
        self._tasks: dict[str, rich.progress.TaskID] = {}
        self._quarters: dict[str, int] = {}
        self._done: dict[str, int] = {}

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if not hasattr(record, "progress"):
            print(
                ("warning: " if record.levelno >= logging.WARNING else "") + printable(message),
                file=sys.stderr,
            )
            return
        more, total = record.progress
        done = self._done[message] = self._done.get(message, 0) + more
        if self._bars:
            if message not in self._tasks:
                self._bars.start()
                self._tasks[message] = self._bars.add_task(message, total=total)
            self._bars.update(self._tasks[message], completed=done)
        elif (quarter := 4 * done // total) > self._quarters.get(message, -1):
            self._quarters[message] = quarter
            print(f"{message}: {done:,} of {total:,}", file=sys.stderr)

    def flush(self) -> None:
        if self._bars and self._bars.live.is_started:
            self._bars.stop()


def end_progress() -> None:
    """Takes the bars off the terminal, so that a result can be printed."""
    for handler in logging.getLogger("shardmill").handlers:
        handler.flush()


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # announces itself, and XLA does not use it
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    logger, root = logging.getLogger("shardmill"), logging.getLogger()
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        once = functools.cache(logger.warning)  # however many files give it
        warnings.showwarning = lambda message, *_, **__: once(str(message))
        warnings.filterwarnings("ignore", _HANDLED)
        # With a handler of its own, the root logger prints nothing of what libraries send it.
        for target, handler in ((logger, _Handler()), (root, logging.NullHandler())):
            target.addHandler(handler)
            stack.callback(target.removeHandler, handler)
        stack.callback(end_progress)
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.DEBUG)
        tensorflow = logging.getLogger("tensorflow")
        stack.callback(setattr, tensorflow, "disabled", tensorflow.disabled)
        tensorflow.disabled = True
        yield
