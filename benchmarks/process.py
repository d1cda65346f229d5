"""Runs one function in a fresh process, and measures its imports, its time and its memory.

Linux only. This module imports nothing heavy, so that the child's imports are all its own.
"""

import contextlib
import dataclasses
import importlib
import mmap
import pickle
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).resolve().parent.parent
_PIECE = 2**20


@dataclasses.dataclass(frozen=True)
class Measurement:
    import_seconds: float
    seconds: float
    peak_bytes: int


def measure(
    target: str, arguments: Mapping[str, Any], warm_bytes: int = 0
) -> tuple[Measurement, Any]:
    """Calls `target`, given as `module:function`, and returns its cost and its result.

    Args:
        target: Importing its module is timed apart from the call.
        arguments: The call's keywords. They and the result must pickle.
        warm_bytes: How much memory to have ready for the call. See `_WarmMemory`.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "arguments").write_bytes(pickle.dumps(arguments))
        with (
            _WarmMemory(warm_bytes) as warm,
            (folder / "log").open("wb") as log,
            subprocess.Popen(
                [sys.executable, "-m", __name__, target, name],
                cwd=_ROOT,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            ) as child,
        ):
            while child.poll() is None and not (folder / "imported").exists():
                time.sleep(0.05)
            warm.hand_over()
            child.communicate()  # The end of its input starts the child's clock.
        if child.returncode:
            output = (folder / "log").read_text(errors="replace")
            raise RuntimeError(f"{target} exited with {child.returncode}:\n{output[-4000:]}")
        cost, result = pickle.loads((folder / "result").read_bytes())
    return Measurement(*cost), result


class _WarmMemory(contextlib.ExitStack):
    """Free memory that is backed, for whoever allocates next.

    A virtual machine may hand free memory back to its host within seconds, and touching it again
    then costs several times as much. Left alone, a run's time depends on how much was freed before
    it, and how long ago. Only pieces of 2 MiB go back, so one page of each MiB stays in use.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        size = min(size, kernel_bytes("/proc/meminfo", "MemAvailable") // 2)
        self._pieces, flags = size // _PIECE, mmap.MAP_PRIVATE | mmap.MAP_POPULATE
        self._memory = self.enter_context(mmap.mmap(-1, size or 1, flags=flags))

    def hand_over(self) -> None:
        # NumPy asks for huge pages, which cannot be made of the pieces.
        with mmap.mmap(-1, self._pieces * _PIECE // 8 or 1, flags=mmap.MAP_PRIVATE) as huge:
            with contextlib.suppress(OSError):
                huge.madvise(mmap.MADV_HUGEPAGE)
            for start in range(0, len(huge), mmap.PAGESIZE):
                huge[start] = 1
            for start in range(0, self._pieces * _PIECE, _PIECE):
                self._memory.madvise(mmap.MADV_DONTNEED, start, _PIECE - mmap.PAGESIZE)


def kernel_bytes(path: str, field: str) -> int:
    (kibibytes,) = re.findall(rf"^{field}:\s+(\d+) kB", Path(path).read_text(), re.MULTILINE)
    return int(kibibytes) * 1024


def _run_child(target: str, folder: Path) -> None:
    module, name = target.split(":")
    start = time.perf_counter()
    function = getattr(importlib.import_module(module), name)
    import_seconds = time.perf_counter() - start
    arguments = pickle.loads((folder / "arguments").read_bytes())

    (folder / "imported").touch()
    sys.stdin.read()
    start = time.perf_counter()
    result = function(**arguments)
    seconds = time.perf_counter() - start

    # Not `ru_maxrss`, which starts from the parent's peak.
    peak_bytes = kernel_bytes("/proc/self/status", "VmHWM")
    (folder / "result").write_bytes(pickle.dumps(((import_seconds, seconds, peak_bytes), result)))


if __name__ == "__main__":
    _run_child(sys.argv[1], Path(sys.argv[2]))
