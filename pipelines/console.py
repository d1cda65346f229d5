"""Progress on a terminal, plain lines elsewhere, and none of the libraries' start-up noise."""

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator

import rich.console
import rich.progress


class _Handler(logging.Handler):
    def __init__(self, bars: rich.progress.Progress | None) -> None:
        super().__init__()
        self._bars = bars
        self._tasks: dict[str, rich.progress.TaskID] = {}
        self._quarters: dict[str, int] = {}

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if not hasattr(record, "progress"):
            print(
                ("warning: " if record.levelno >= logging.WARNING else "") + message,
                file=sys.stderr,
            )
            return
        done, total = record.progress
        if self._bars:
            if message not in self._tasks:
                self._tasks[message] = self._bars.add_task(message, total=total)
            self._bars.update(self._tasks[message], completed=done)
        elif (quarter := 4 * done // total) > self._quarters.get(message, -1):
            self._quarters[message] = quarter
            print(f"{message}: {done:,} of {total:,}", file=sys.stderr)


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # announces itself, and XLA does not use it
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    console = rich.console.Console(stderr=True)
    logger, root = logging.getLogger("shardmill"), logging.getLogger()
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda *_, **__: None
        bars = None
        if console.is_terminal:
            bars = stack.enter_context(rich.progress.Progress(console=console, transient=True))
        # With a handler of its own, the root logger prints nothing of what libraries send it.
        for target, handler in ((logger, _Handler(bars)), (root, logging.NullHandler())):
            target.addHandler(handler)
            stack.callback(target.removeHandler, handler)
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.DEBUG)
        tensorflow = logging.getLogger("tensorflow")
        stack.callback(setattr, tensorflow, "disabled", tensorflow.disabled)
        tensorflow.disabled = True
        yield
