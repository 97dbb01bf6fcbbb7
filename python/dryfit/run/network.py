"""Lets HTTP requests that only read through the guard, and answers the others with an empty 200."""

from __future__ import annotations

import contextlib
import ctypes
import io
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from dryfit.run import channel
from dryfit.run.patches import Function, after_import, around

JSON = {"Content-Type": "application/json"}


def _reads(method: str, host: object, path: str) -> bool:
    # The Hub answers this question about files only to a POST.
    if method.upper() in ("GET", "HEAD") or "/paths-info/" in path:
        return True
    channel.note("blocked", host)
    return False


@contextlib.contextmanager
def _guard_open() -> Iterator[None]:
    count_reads = ctypes.CDLL(None).dryfit_count_reads
    count_reads(1)
    try:
        yield
    finally:
        count_reads(-1)


@after_import("urllib.request")
def _urllib(module: Any) -> None:
    @around(module.AbstractHTTPHandler, "do_open")
    def do_open(original: Function, self: Any, kind: Any, request: Any, **options: Any) -> Any:
        url = urlsplit(request.full_url)
        if not _reads(request.get_method(), url.hostname, url.path):
            answer = module.addinfourl(io.BytesIO(b"{}"), JSON, request.full_url, 200)
            answer.msg = "OK"
            return answer
        with _guard_open():
            return original(self, kind, request, **options)


@after_import("urllib3")
def _urllib3(module: Any) -> None:
    @around(module.HTTPConnectionPool, "urlopen")
    def urlopen(
        original: Function, self: Any, method: str, url: str, *args: Any, **kwargs: Any
    ) -> Any:
        if not _reads(method, self.host, url):
            return module.HTTPResponse(io.BytesIO(b"{}"), JSON, 200, preload_content=False)
        with _guard_open():
            return original(self, method, url, *args, **kwargs)


@after_import("httpx", "httpx2")
def _httpx(module: Any) -> None:
    @around(module.HTTPTransport, "handle_request")
    def handle(original: Function, self: Any, request: Any) -> Any:
        if not _reads(request.method, request.url.host, request.url.path):
            return module.Response(200, headers=JSON, stream=module.ByteStream(b"{}"))
        with _guard_open():
            return original(self, request)


@after_import("aiohttp")
def _aiohttp(module: Any) -> None:
    @around(module.ClientSession, "_request")
    async def request(original: Function, self: Any, method: str, url: Any, **options: Any) -> Any:
        parts = urlsplit(str(url))
        if not _reads(method, parts.hostname, parts.path):
            raise module.ClientConnectionError("dryfit lets no request out that could write")
        with _guard_open():
            return await original(self, method, url, **options)
