"""Lets Zarr, which has an event loop of its own, read through a client that is on fsspec's."""

import asyncio
import functools
from collections.abc import Callable
from typing import Any

from fsspec.asyn import AsyncFileSystem


class Relay(AsyncFileSystem):
    """A second client, on Zarr's loop, would fail to close at exit and print a traceback."""

    cachable = False

    def __init__(self, fs: AsyncFileSystem) -> None:
        super().__init__(asynchronous=True)
        for name in ("_cat_file", "_exists", "_find", "_info", "_ls"):
            setattr(self, name, functools.partial(_on_loop, fs.loop, getattr(fs, name)))


async def _on_loop(
    loop: asyncio.AbstractEventLoop, method: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    future = asyncio.run_coroutine_threadsafe(method(*args, **kwargs), loop)
    return await asyncio.wrap_future(future)
