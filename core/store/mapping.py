"""Local files in one stretch of memory, so that one call gathers from any of them."""

import ctypes
import functools
import mmap
import os
import sys
import time
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from shardmill.arithmetic.runs import Ints
from shardmill.basics.errors import DamagedDatasetError
from shardmill.basics.processes import Once
from shardmill.store.folders import Folder, LocalFolder
from shardmill.store.folders.local import stamp_of
from shardmill.store.manifest import File

_MAP_FIXED = 0x10  # on Linux and macOS
_MOST_FILES = 16_000  # Linux allows a process 65,530 mappings
_ALWAYS_CHECKED = 64  # files in one read
_CHECKED_EVERY = 1.0  # seconds


@functools.cache
def _system_mmap() -> Any:
    """Python's own chooses the address, and keeps a descriptor open for each file."""
    call = ctypes.CDLL(None, use_errno=True).mmap
    call.restype = ctypes.c_void_p
    call.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    return call


class MappedFiles:
    """File `i` lies in `memory` from `starts[i]` on, once it has been required."""

    def __init__(self, folder: LocalFolder, files: Sequence[File]) -> None:
        self._folder, self._files = folder, files
        pages = [-(-file.size // mmap.PAGESIZE) for file in files]
        self.starts = np.cumsum([0, *pages]) * mmap.PAGESIZE
        # When the last view of this goes, so do the files that were mapped over it.
        room = mmap.mmap(-1, int(self.starts[-1]) + 1, mmap.MAP_PRIVATE, mmap.PROT_READ)
        self.memory = np.frombuffer(room, np.uint8)
        self._mapped, self._checked_at = Once(len(files)), np.zeros(len(files))
        self._changed_at: dict[int, tuple[int, int] | None] = {}

    @classmethod
    def of(cls, folder: Folder, files: Sequence[File]) -> Self | None:
        """None where ranges are better: faults read far ahead, in vain if the cache is full."""
        if not isinstance(folder, LocalFolder) or sys.platform not in ("linux", "darwin"):
            return None
        fits = sum(file.size for file in files) <= mmap.PAGESIZE * os.sysconf("SC_PHYS_PAGES")
        if not (fits and 0 < len(files) <= _MOST_FILES):
            return None
        try:
            (mapped := cls(folder, files)).require(np.array([0]))
        except (OSError, DamagedDatasetError):  # too few addresses, or a mount that maps nothing
            return None
        return mapped

    def require(self, numbers: Ints) -> None:
        """Call this before each read, since a read past a file's end would end the process."""
        numbers = np.flatnonzero(np.bincount(numbers, minlength=len(self._files)))
        self._mapped.ensure(numbers, self._map)
        now = time.monotonic()
        if len(numbers) > _ALWAYS_CHECKED:
            numbers = numbers[self._checked_at[numbers] < now - _CHECKED_EVERY]
        self._checked_at[numbers] = now
        try:
            for number in numbers.tolist():
                if self._folder.changed_at(self._files[number]) != self._changed_at[number]:
                    self._map_again(number)
        except BaseException:
            self._checked_at[numbers] = 0
            raise

    def _map_again(self, number: int) -> None:
        """What readers have checked of a file holds only if all of it is still the same."""
        file, start = self._files[number], self.starts[number]
        changed_at, self._changed_at[number] = self._folder.changed_at(file), None
        self._map(np.array([number]))
        self._folder.require_checksum(file, self.memory[start : start + file.size])
        self._changed_at[number] = changed_at

    def _map(self, numbers: Ints) -> None:
        flags = mmap.MAP_SHARED | _MAP_FIXED
        for number in numbers.tolist():
            file, at = self._files[number], self.memory.ctypes.data + int(self.starts[number])
            with self._folder.descriptor(file) as own:
                self._changed_at.setdefault(number, stamp_of(os.fstat(own)))
                if file.size and _system_mmap()(at, file.size, mmap.PROT_READ, flags, own, 0) != at:
                    raise OSError(code := ctypes.get_errno(), os.strerror(code))
        self._checked_at[numbers] = time.monotonic()
