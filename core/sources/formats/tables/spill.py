"""Arrays in a temporary file, which has no name and goes with the last of them."""

import os
import tempfile
import threading
import weakref
from typing import NamedTuple

import numpy as np

from shardmill.basics.errors import ShardmillError

_SHARED_BYTES = 2**26
_shared: weakref.WeakValueDictionary[int, "Spill"] = weakref.WeakValueDictionary()


class Spill:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="shardmill-")  # noqa: SIM115
        self._lock, self._size = threading.Lock(), 0
        weakref.finalize(self, self._file.close)

    @classmethod
    def shared(cls) -> "Spill":
        """Thousands of small tables cannot each keep a file open."""
        spill = _shared.get(os.getpid())
        if spill is None or spill._size > _SHARED_BYTES:
            spill = _shared[os.getpid()] = cls()
        return spill

    def put(self, values: np.ndarray) -> "Spilled":
        with self._lock:
            offset, self._size = self._size, self._size + values.nbytes
            try:
                self._file.seek(offset)
                self._file.write(np.ascontiguousarray(values).view(np.uint8).data)
                self._file.flush()
            except OSError as error:
                raise ShardmillError(
                    f"source: cannot sort the table's rows in {tempfile.gettempdir()} "
                    f"({error.strerror}). Make room there, or set TMPDIR to a larger disk."
                ) from None
        return Spilled(self, offset, values.dtype, len(values))

    def fill(self, values: np.ndarray, offset: int) -> np.ndarray:
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(values.view(np.uint8).data)
        return values


class Spilled(NamedTuple):
    spill: Spill
    offset: int
    dtype: np.dtype
    size: int

    def get(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        values = np.empty((self.size if stop is None else stop) - start, self.dtype)
        return self.spill.fill(values, self.offset + start * self.dtype.itemsize)
