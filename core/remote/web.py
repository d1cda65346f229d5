"""Files on a web server. fsspec's own class tries once, and takes any failure for absence."""

import asyncio
import contextlib
import functools
import random
import uuid
from email.utils import formatdate, mktime_tz, parsedate_tz
from typing import Any

import aiohttp
import yarl
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem

_ATTEMPTS = 6
_ASKED_AT_ONCE = 32
_SETTLED_SECONDS = 2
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


def _info_in(response: aiohttp.ClientResponse) -> dict[str, Any]:
    """Its `ETag` changes whenever the content does. It has none if the server cannot tell."""
    headers = response.headers
    is_plain = headers.get("Content-Encoding", "") in ("", "identity")
    tag, written = headers.get("ETag", ""), headers.get("Last-Modified", "")
    if not tag or tag.startswith("W/"):  # a weak one may stay when the bytes change
        tag = written and f"{written} {response.url.path}"  # a redirect may come to lead elsewhere
    if written and _is_recent(written, headers.get("Date") or formatdate()):
        # It may be written again within that second, and many servers make the ETag of the time.
        tag = uuid.uuid4().hex
    size = response.content_length if is_plain else None
    has_ranges = headers.get("Accept-Ranges") != "none"
    return {"size": size, "mimetype": response.content_type, "ETag": tag, "partial": has_ranges}


def _is_recent(written: str, now: str) -> bool:
    """By the server's own clock. Dates that cannot be read prove nothing."""
    then, today = parsedate_tz(written), parsedate_tz(now)
    return not (then and today) or mktime_tz(today) - mktime_tz(then) < _SETTLED_SECONDS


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

    def present(self, urls: list[str]) -> dict[str, dict[str, Any]] | None:
        """The `info` of those that exist, by a HEAD request for each. None if it does not tell."""
        return sync(self.loop, self._present, urls)

    async def _present(self, urls: list[str]) -> dict[str, dict[str, Any]] | None:
        found, waiting = {}, iter(urls)

        async def ask() -> bool:
            for url in waiting:
                if (response := await self._headers_of("HEAD", url)).status == 200:
                    found[url] = _info_in(response)
                elif response.status != 404:
                    return False
            return True

        return found if all(await asyncio.gather(*(ask() for _ in range(_ASKED_AT_ONCE)))) else None

    async def _headers_of(self, method: str, url: str, **kwargs: Any) -> aiohttp.ClientResponse:
        options = {"allow_redirects": True} | self.kwargs | kwargs
        # Compression on the way would hide the size, and weaken the ETag.
        options["headers"] = options.get("headers", {}) | {"Accept-Encoding": "identity"}
        session = await self.set_session()
        async with session.request(method, self.encode_url(url), **options) as response:
            return response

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
        """A signed URL allows only GET, and some servers give no size for HEAD."""
        info: dict[str, Any] = {"name": url, "type": "file", "size": None}
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            if (response := await self._headers_of("HEAD", url, **kwargs)).ok:
                info |= _info_in(response)
        if info["size"] is None:
            response = await self._headers_of("GET", url, **kwargs)
            self._raise_not_found_for_status(response, url)
            info |= _info_in(response)
        return info

    async def _exists(self, path: str, strict: bool = False, **kwargs: Any) -> bool:
        try:
            return bool(await super()._exists(path, strict=True, **kwargs))
        except aiohttp.ClientResponseError as error:
            # A bucket behind a web address forbids what it lacks. Reading tells the two apart.
            if error.status >= 500 or error.status in _PASSING:
                raise
            return False
