"""Files on HTTP and HTTPS servers."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Awaitable, Callable
from email.utils import parsedate_to_datetime
from functools import partial
from http import HTTPStatus
from typing import IO, TYPE_CHECKING, TypeVar

from ckptinspect.errors import AccessError
from ckptinspect.storage.backend import TIMEOUT_SECONDS, UNKNOWN_SIZE, Backend, require_same_version, version_from_etag
from ckptinspect.storage.location import CHUNK_BYTES, Info
from ckptinspect.storage.retry import Failure, http_failure

if TYPE_CHECKING:
    from aiohttp import ClientResponse

# An empty file has no range to serve, so 416 is a normal answer too.
_EXPECTED_STATUSES = (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
_BEYOND_ANY_FILE = 1 << 62
_WEB_PAGE = Failure(AccessError, "the server sends a web page for it", "Check the URL, or sign in.")

Result = TypeVar("Result")


class _StatusError(Exception):
    """The server answered with an error status."""

    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status


class _WebPageError(Exception):
    """The server sent HTML: a folder's index, a sign-in page, or a site's own "not found"."""


class WebServer(Backend):
    """Makes its own requests on fsspec's session, because fsspec's `info` reports every failure as "not found"."""

    extra = "http"

    def __init__(self, scheme: str) -> None:
        # Set first, because `__del__` runs even if the extra is missing.
        self._downloads: dict[str, IO[bytes]] = {}
        self._downloads_lock = threading.Lock()
        self._urls_without_ranges: set[str] = set()
        super().__init__(scheme)

    def __del__(self) -> None:
        for file in self._downloads.values():
            file.close()

    def info(self, url: str) -> Info:
        """A GET of one byte, because a signed URL does not allow HEAD. It also shows whether ranges are served."""
        info = self._get(url, 0, 1, lambda response: self._info_from_response(url, response))
        if info.size != UNKNOWN_SIZE:
            return info
        with self._downloads_lock:
            return info._replace(size=self._download(url, info).seek(0, os.SEEK_END))

    def listing(self, url: str) -> dict[str, Info]:
        return {}

    def read(self, url: str, start: int, stop: int, known: Info) -> bytes:
        if url not in self._urls_without_ranges:
            data = self._get(url, start, stop, lambda response: _read_range(response, start, known))
            if data is not None:
                return data
        with self._downloads_lock:
            self._urls_without_ranges.add(url)
            file = self._download(url, known)
            file.seek(start)
            return file.read(stop - start)

    def classify(self, error: Exception) -> Failure:
        from aiohttp import ClientResponseError

        if isinstance(error, _WebPageError):
            return _WEB_PAGE
        # aiohttp sets the status to 0 where there is none, as after too many redirects.
        if isinstance(error, _StatusError | ClientResponseError) and error.status:
            return http_failure(error.status)
        return super().classify(error)

    def _get(self, url: str, start: int, stop: int, handle: Callable[[ClientResponse], Awaitable[Result]]) -> Result:
        """Request a range of bytes, and return what `handle` makes of the response."""
        import aiohttp
        from fsspec.asyn import sync
        from yarl import URL

        exact_url = URL(url, encoded=True)  # a signature covers the exact spelling
        headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        timeout = aiohttp.ClientTimeout(sock_connect=TIMEOUT_SECONDS, sock_read=TIMEOUT_SECONDS)

        async def request() -> Result:
            session = await self.filesystem.set_session()
            async with session.get(exact_url, headers=headers, timeout=timeout) as response:
                if response.status not in _EXPECTED_STATUSES:
                    raise _StatusError(response.status)
                return await handle(response)

        result: Result = sync(self.filesystem.loop, request)
        return result

    async def _info_from_response(self, url: str, response: ClientResponse) -> Info:
        """What the answer to a request for one byte says of the file."""
        if response.content_type == "text/html":
            raise _WebPageError
        info = _info_from_headers(response)
        if response.status != HTTPStatus.OK and info.size != UNKNOWN_SIZE:
            await response.read()  # so that the connection can be reused
        else:
            self._urls_without_ranges.add(url)
            response.close()
        return info

    def _download(self, url: str, known: Info) -> IO[bytes]:
        """The whole file, fetched once to disk, for a server that ignores ranges. The caller holds the lock."""
        if url not in self._downloads:
            self._downloads[url] = self._get(url, 0, _BEYOND_ANY_FILE, partial(_save_to_temporary_file, known=known))
        return self._downloads[url]


def _info_from_headers(response: ClientResponse) -> Info:
    size = _total_size(response)
    is_compressed = "Content-Encoding" in response.headers
    if response.status == HTTPStatus.OK:
        size = None if is_compressed else response.content_length
    elif response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        size = size or 0
    return Info(
        size=UNKNOWN_SIZE if size is None else size,
        modified=_last_modified(response),
        version=version_from_etag(response.headers.get("ETag")),
    )


def _require_known_file(response: ClientResponse, known: Info) -> None:
    if response.content_type == "text/html":
        raise _WebPageError
    require_same_version(known, _info_from_headers(response))


def _last_modified(response: ClientResponse) -> float | None:
    try:
        return parsedate_to_datetime(response.headers.get("Last-Modified", "")).timestamp()
    except ValueError:
        return None


def _total_size(response: ClientResponse) -> int | None:
    """The number after the slash in a header such as `Content-Range: bytes 0-0/1234`."""
    _, _, total = response.headers.get("Content-Range", "").rpartition("/")
    return int(total) if total.isdecimal() else None


async def _read_range(response: ClientResponse, start: int, known: Info) -> bytes | None:
    """The body, or None if the server did not send the range that begins at `start`."""
    _require_known_file(response, known)
    is_range = response.status == HTTPStatus.PARTIAL_CONTENT
    if is_range and response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
        return bytes(await response.read())
    response.close()
    return None


async def _save_to_temporary_file(response: ClientResponse, known: Info) -> IO[bytes]:
    _require_known_file(response, known)
    file = tempfile.TemporaryFile()  # noqa: SIM115 - the WebServer closes it
    async for chunk in response.content.iter_chunked(CHUNK_BYTES):
        file.write(chunk)
    return file
