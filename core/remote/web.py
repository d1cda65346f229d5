"""Files on a web server. fsspec's own class tries once, and takes any failure for absence."""

import asyncio
import functools
import random
from typing import Any

import aiohttp
import yarl
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem

_ATTEMPTS = 6
_ASKED_AT_ONCE = 32
_PASSING = {408, 429, 500, 502, 503, 504}
_DROPPED = (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError)


async def _retrying(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType, *, with_body: bool = False
) -> aiohttp.ClientResponse:
    """An aiohttp middleware. It waits about half a minute in all, as gcsfs does."""
    for attempt in range(1, _ATTEMPTS + 1):
        pause = 2 ** (attempt - 1) * random.uniform(0.5, 1.5)
        try:
            response = await send(request)
            if response.status not in _PASSING or attempt == _ATTEMPTS:
                if with_body:
                    await response.read()
                break
            if (asked := response.headers.get("Retry-After", "")).isdecimal():
                pause = max(pause, min(int(asked), 60))
            response.close()
        except _DROPPED as error:
            if attempt == _ATTEMPTS or isinstance(error, aiohttp.ClientSSLError):
                raise
        await asyncio.sleep(pause)
    return response


class WebFileSystem(HTTPFileSystem):
    """Names are public. Those that start with `stem` are asked for as `given_stem` is."""

    def __init__(self, stem: str = "", given_stem: str = "", **options: Any) -> None:
        super().__init__(**options)
        self._stem, self._given_stem = stem, given_stem
        self.kwargs["middlewares"] = (_retrying,)

    def encode_url(self, url: str) -> yarl.URL:
        if not self._stem or not url.startswith(self._stem):
            return super().encode_url(url)
        address, _, query = self._given_stem.partition("?")
        address = super().encode_url(address + url.removeprefix(self._stem))
        # A signature covers the query as it is spelled.
        return yarl.URL(f"{address}?{query}" if query else str(address), encoded=True)

    def present(self, urls: list[str]) -> list[str] | None:
        """Those that exist, by a HEAD request for each. None if the server does not tell."""
        statuses = sync(self.loop, self._statuses, urls)
        if not set(statuses) <= {200, 404}:
            return None
        return [url for url, status in zip(urls, statuses, strict=True) if status == 200]

    async def _statuses(self, urls: list[str]) -> list[int]:
        session, statuses = await self.set_session(), [0] * len(urls)
        options, waiting = {"allow_redirects": True} | self.kwargs, enumerate(urls)

        async def ask() -> None:
            for number, url in waiting:
                async with session.head(self.encode_url(url), **options) as response:
                    statuses[number] = response.status
                if response.status not in (200, 404):
                    return

        await asyncio.gather(*(ask() for _ in range(_ASKED_AT_ONCE)))
        return statuses

    async def _cat_file(
        self, url: str, start: int | None = None, end: int | None = None, **kwargs: Any
    ) -> bytes:
        if start is not None and start == end:
            return b""
        options = self.kwargs | kwargs
        options["middlewares"] = (functools.partial(_retrying, with_body=True),)
        if start is not None or end is not None:
            wanted = {"Range": await self._process_limits(url, start, end)}
            options["headers"] = options.get("headers", {}) | wanted
        session = await self.set_session()
        async with session.get(self.encode_url(url), **options) as response:
            content: bytes = await response.read()
        if response.status == 416:  # from past the end
            return b""
        self._raise_not_found_for_status(response, url)
        return content if response.status == 206 else content[start:end]  # not all serve ranges

    async def _info(self, url: str, **kwargs: Any) -> dict[str, Any]:
        try:
            return dict(await super()._info(url, **kwargs))
        except FileNotFoundError as error:
            if error.__cause__ is None or getattr(error.__cause__, "status", None) == 404:
                raise
            raise error.__cause__ from None

    async def _exists(self, path: str, strict: bool = False, **kwargs: Any) -> bool:
        try:
            return bool(await super()._exists(path, strict=True, **kwargs))
        except aiohttp.ClientResponseError as error:
            # A bucket behind a web address forbids what it lacks. Reading tells the two apart.
            if error.status >= 500 or error.status in _PASSING:
                raise
            return False
