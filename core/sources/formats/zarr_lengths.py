"""Refuses a Blosc chunk that is cut short. Blosc would read on past its end."""

import posixpath
from typing import Any

import zarr


class CheckedStore(zarr.storage.WrapperStore[Any]):
    def __init__(self, store: Any) -> None:
        super().__init__(store)
        self.is_local = isinstance(store, zarr.storage.LocalStore)
        self.with_blosc: set[str] = set()  # the arrays whose files are each one Blosc frame

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        content = await super().get(key, prototype, byte_range)
        return self._checked(key, content) if byte_range is None else content

    def get_now(self, key: str) -> Any:
        """If it `is_local`."""
        return self._checked(key, self._store.get_sync(key))

    def _checked(self, key: str, content: Any) -> Any:
        if content is None or not self._is_blosc(key):
            return content
        # Bytes 12 to 15 of the header give the frame's length.
        if len(content) < max(16, int.from_bytes(content[12:16].to_bytes(), "little")):
            raise EOFError(f"its chunk {key} is cut short")
        return content

    def _is_blosc(self, key: str) -> bool:
        if not key[-1].isdigit():
            return False
        while key and key not in self.with_blosc:
            key = posixpath.dirname(key)
        return bool(key)
