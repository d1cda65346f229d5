"""A web server on loopback, for a folder that is at once near and far away."""

import contextlib
import functools
import http.server
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_LATENCY = 0.05


class _Slow(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def translate_path(self, path: str) -> str:
        _, distance, rest = path.split("/", 2)
        time.sleep(_LATENCY * (distance == "far"))
        return super().translate_path(f"/{rest}")

    def do_GET(self) -> None:
        if not (wanted := self.headers.get("Range")):
            super().do_GET()
            return
        first, last = map(int, wanted.removeprefix("bytes=").split("-"))
        with open(self.translate_path(self.path), "rb") as file:
            size = min(last + 1, os.fstat(file.fileno()).st_size) - first
            self.send_response(206)
            self.send_header("Content-Length", str(size))
            self.end_headers()
            self.connection.sendfile(file, first, size)

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # a client that ends leaves some open
            super().handle()

    def log_message(self, *_: Any) -> None:
        pass


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[tuple[str, str]]:
    """The folder's URL, and another under which each request takes 50 ms longer."""
    with _Server(("127.0.0.1", 0), functools.partial(_Slow, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}"
        yield f"{root}/near", f"{root}/far"
        server.shutdown()
