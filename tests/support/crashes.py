"""Runs commands that log their writes, and send themselves a signal at a chosen one.

Importing takes seconds, so one server imports everything and forks a child for each command. The
server itself never runs TensorFlow, whose threads would not survive a fork.
"""

import builtins
import contextlib
import dataclasses
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path

from support.processes import TIMEOUT

SURVEY_BYTES = 128


@dataclasses.dataclass
class Outcome:
    code: int  # negative for a signal
    events: list[str]  # `ACTION PATH`, from the output; `read PATH` for a source's chunk
    printed: str

    def matching(self, pattern) -> list[str]:
        return [event for event in self.events if re.search(pattern, event)]


class Commands:
    def __init__(self, server):
        self._server = server

    def run(self, arguments, output, *, at=None, number=1, send=signal.SIGKILL) -> Outcome:
        """The signal comes with the `number`-th event that matches `at`, which is then the last."""
        with tempfile.TemporaryDirectory() as logs:
            request = [list(map(str, arguments)), os.path.realpath(output), logs, at, number, send]
            print(json.dumps(request), file=self._server.stdin, flush=True)
            code = int(self._server.stdout.readline())
            events, printed = (Path(logs, name).read_text() for name in ("events", "printed"))
        return Outcome(code, events.splitlines(), printed)


@contextlib.contextmanager
def serving():
    script = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})\n"
    script += "from support.crashes import serve; serve()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, **pipes) as server:
        yield Commands(server)


class _Watcher:
    """Tells of an action before it happens. Of a `write`, half has happened."""

    def __init__(self, output, log, at, number, send):
        self._output, self._at, self._left, self._send = output, at, number, send
        self._log, self._lock = os.open(log, os.O_WRONLY | os.O_CREAT), threading.RLock()

    def install(self):
        sys.addaudithook(self._audit)
        real_open, real_fsync = builtins.open, os.fsync

        def watched_open(file, mode="r", *arguments, **options):
            opened = real_open(file, mode, *arguments, **options)
            return _File(opened, self) if mode == "wb" else opened

        def fsync(descriptor):
            self.tell("fsync", descriptor)
            real_fsync(descriptor)

        builtins.open, os.fsync = watched_open, fsync

    def _audit(self, event, arguments):
        if event == "open" and not isinstance(arguments[0], int):
            if arguments[2] & os.O_CREAT:
                self.tell("create", arguments[0])
            elif chunk := re.search(r"\.zarr/(t2m/c/.*)", str(arguments[0])):
                self._note(f"read {chunk[1]}")
        elif event == "os.link":
            self.tell("link", arguments[1])
        elif event in ("os.remove", "os.rmdir", "os.mkdir"):
            folder = "" if arguments[-1] == -1 else f"/proc/self/fd/{arguments[-1]}"
            self.tell(event[3:], os.path.join(folder, arguments[0]))

    def tell(self, action, file):
        path = os.path.realpath(f"/proc/self/fd/{file}" if isinstance(file, int) else file)
        if Path(path).is_relative_to(self._output):
            self._note(f"{action} {os.path.relpath(path, self._output)}")

    def _note(self, event):
        with self._lock:
            os.write(self._log, f"{event}\n".encode())
            if self._at and re.search(self._at, event):
                self._left -= 1
                if self._left == 0:
                    os.kill(os.getpid(), self._send)


class _File:
    def __init__(self, file, watcher):
        self._file, self._watcher = file, watcher

    def __getattr__(self, name):
        return getattr(self._file, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()

    def write(self, content):
        content = bytes(content)
        self._file.write(content[: len(content) // 2])
        self._file.flush()
        self._watcher.tell("write", self._file.fileno())
        self._file.write(content[len(content) // 2 :])
        return len(content)


def _child(main, arguments, output, logs, *when) -> int:
    printed = os.open(Path(logs, "printed"), os.O_WRONLY | os.O_CREAT)
    os.dup2(printed, 1)
    os.dup2(printed, 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.alarm(TIMEOUT)
    _Watcher(output, Path(logs, "events"), *when).install()
    try:
        main(arguments)
    except SystemExit as end:
        return end.code
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
    return 70


def serve():
    import gc
    import importlib

    import xarray

    from shardmill.pipelines.cli import main

    for name in ("pipelines.graph", "pipelines.launch", "pipelines.console", "cutting.cutters"):
        importlib.import_module(f"shardmill.{name}")
    for name in ("zarr", "dask.array"):
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    # So that a small source has several boxes, as it has several blocks.
    importlib.import_module("shardmill.planning.survey")._SURVEY_BYTES = SURVEY_BYTES
    xarray.backends.list_engines()
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            os._exit(_child(main, *json.loads(line)))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
