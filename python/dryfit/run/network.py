"""Lets HTTP requests that only read through the guard, and answers the others with an empty 200.

The guard (src/guard/network.cpp) refuses every connection. It is opened for one call of `connect`,
on one thread, when the thread or asyncio task that makes the call is within such a request.
"""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import errno
import io
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from dryfit.run import channel
from dryfit.run.patches import Function, after_import, around

JSON = {"Content-Type": "application/json"}
# The Hub answers this question about files only to a POST.
PATHS_INFO = re.compile(r"/api/(models|datasets|spaces)/[^/]+(/[^/]+)?/paths-info/")


class _Read:
    """A task that is started during a request inherits this, and may outlive the request."""

    under_way = True


_read: contextvars.ContextVar[_Read | None] = contextvars.ContextVar("dryfit_read", default=None)


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    read = _Read()
    outer = _read.set(read)
    try:
        yield
    finally:
        read.under_way = False
        _read.reset(outer)


def _reads(method: str, host: object, url: object, headers: Any = None) -> bool:
    asks = method.upper() == "POST" and PATHS_INFO.search(urlsplit(str(url)).path)
    # A WebSocket starts as a GET.
    upgrades = any(name.lower() in ("upgrade", b"upgrade") for name in dict(headers or {}))
    if (method.upper() in ("GET", "HEAD") or asks) and not upgrades:
        return True
    channel.note("blocked", host)
    return False


@after_import("socket")
def _socket(module: Any) -> None:
    def connect(original: Function, self: Any, address: Any) -> Any:
        read = _read.get()
        if not (read and read.under_way and self.type == module.SOCK_STREAM):
            return original(self, address)
        let_connect = ctypes.CDLL(None).dryfit_let_connect
        try:
            let_connect(True)
            return original(self, address)
        finally:
            let_connect(False)

    for name in ("connect", "connect_ex"):
        around(module.socket, name)(connect)


@after_import("http.client")
def _http_client(module: Any) -> None:
    # A connection that a read has left open, or a log handler that runs in the middle of one.
    @around(module.HTTPConnection, "putrequest")
    def put(original: Function, self: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        if not _reads(method, self.host, url):
            raise OSError(errno.ENETUNREACH, os.strerror(errno.ENETUNREACH))
        return original(self, method, url, *args, **kwargs)


@after_import("urllib.request")
def _urllib(module: Any) -> None:
    @around(module.AbstractHTTPHandler, "do_open")
    def do_open(original: Function, self: Any, kind: Any, request: Any, **options: Any) -> Any:
        url = request.full_url
        if not _reads(request.get_method(), urlsplit(url).hostname, url, request.headers):
            answer = module.addinfourl(io.BytesIO(b"{}"), JSON, url, 200)
            answer.msg = "OK"
            return answer
        with _reading():
            return original(self, kind, request, **options)


@after_import("urllib3")
def _urllib3(module: Any) -> None:
    @around(module.HTTPConnectionPool, "urlopen")
    def urlopen(
        original: Function, self: Any, method: str, url: str, *args: Any, **kwargs: Any
    ) -> Any:
        if not _reads(method, self.host, url, kwargs.get("headers")):
            return module.HTTPResponse(io.BytesIO(b"{}"), JSON, 200, preload_content=False)
        with _reading():
            return original(self, method, url, *args, **kwargs)


@after_import("httpx", "httpx2")
def _httpx(module: Any) -> None:
    def answer_unless_read(request: Any) -> Any:
        if _reads(request.method, request.url.host, request.url, request.headers):
            return None
        return module.Response(200, headers=JSON, stream=module.ByteStream(b"{}"))

    @around(module.HTTPTransport, "handle_request")
    def handle(original: Function, self: Any, request: Any) -> Any:
        with _reading():
            return answer_unless_read(request) or original(self, request)

    @around(module.AsyncHTTPTransport, "handle_async_request")
    async def handle_async(original: Function, self: Any, request: Any) -> Any:
        with _reading():
            return answer_unless_read(request) or await original(self, request)


@after_import("aiohttp")
def _aiohttp(module: Any) -> None:
    @around(module.ClientSession, "_request")
    async def request(original: Function, self: Any, method: str, url: Any, **options: Any) -> Any:
        if not _reads(method, urlsplit(str(url)).hostname, url, options.get("headers")):
            raise module.ClientConnectionError("dryfit lets no request out that could write")
        with _reading():
            return await original(self, method, url, **options)
