"""Files on HTTP and HTTPS servers.

The client is httpx2, because it sends a URL exactly as it is spelled. requests, urllib3 and aiohttp quote it again,
which breaks a signature.
"""

from __future__ import annotations

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from functools import cached_property
from http import HTTPStatus
from typing import IO, TYPE_CHECKING

from ckptinspect.errors import AccessError, TransferError
from ckptinspect.storage.backend import TIMEOUT_SECONDS, UNKNOWN_SIZE, Backend, require_same_version, version_from_etag
from ckptinspect.storage.location import CHUNK_BYTES, Info
from ckptinspect.storage.retry import Failure, RequestError, http_failure

if TYPE_CHECKING:
    from httpx2 import Client, Response

# An empty file has no range to serve, so 416 is a normal answer too.
_EXPECTED_STATUSES = (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
_BEYOND_ANY_FILE = 1 << 62
_WEB_PAGE = Failure(AccessError, "the server returned a web page instead of the file", "Check the URL, or sign in.")
_BAD_URL = Failure(TransferError, "the URL, or one that it redirects to, is not valid", "Check the URL.")
_REDIRECT_LOOP = Failure(TransferError, "the server redirects too many times", "Check the URL, or sign in.")
_PROXY_REFUSES = Failure(
    TransferError, "the proxy refused the connection", "Check https_proxy and no_proxy.", is_temporary=True
)
_BAD_SETTINGS = Failure(
    TransferError,
    "a proxy or certificate setting is not valid",
    "Check http_proxy, https_proxy, all_proxy, no_proxy and SSL_CERT_FILE.",
)


class WebServer(Backend):
    """Reads by range. From a server that ignores ranges, it fetches each file once, to a temporary file."""

    modules = ("httpx2",)
    extra = "http"

    def __init__(self, scheme: str) -> None:
        super().__init__(scheme)
        self._downloads: dict[tuple[str, str | None], IO[bytes]] = {}
        self._downloads_lock = threading.Lock()
        self._urls_without_ranges: set[str] = set()

    def info(self, url: str) -> Info:
        """A GET of one byte, because a signed URL does not allow HEAD. It also shows whether ranges are served."""
        with self._get(url, 0, 1) as response:
            _refuse_web_page(response)
            info = info_from_headers(response)
            if response.status_code != HTTPStatus.OK and info.size != UNKNOWN_SIZE:
                response.read()  # so that the connection can be reused
            else:
                self._urls_without_ranges.add(url)
        if info.size != UNKNOWN_SIZE:
            return info
        with self._downloads_lock:
            return info._replace(size=self._download(url, info).seek(0, os.SEEK_END))

    def listing(self, url: str) -> dict[str, Info]:
        return {}

    def read(self, url: str, start: int, stop: int, known: Info) -> bytes:
        if url not in self._urls_without_ranges:
            with self._get(url, start, stop) as response:
                self._require_known_file(response, known)
                if _is_range_from(response, start):
                    return response.read()
        with self._downloads_lock:
            self._urls_without_ranges.add(url)
            file = self._download(url, known)
            file.seek(start)
            return file.read(stop - start)

    def classify(self, error: Exception) -> Failure:
        import httpx2

        if isinstance(error, httpx2.InvalidURL | httpx2.UnsupportedProtocol):
            return _BAD_URL
        if isinstance(error, httpx2.TooManyRedirects):
            return _REDIRECT_LOOP
        if isinstance(error, httpx2.ProxyError):
            return _PROXY_REFUSES
        return super().classify(error)

    @cached_property
    def _client(self) -> Client:
        """It takes its proxies and certificates from the environment."""
        import httpx2

        try:
            client = httpx2.Client(follow_redirects=True, timeout=TIMEOUT_SECONDS)
        except (ValueError, OSError, httpx2.InvalidURL):
            raise RequestError(_BAD_SETTINGS) from None
        weakref.finalize(self, client.close)
        return client

    def _headers(self) -> dict[str, str]:
        """More headers for each request."""
        return {}

    def _require_known_file(self, response: Response, known: Info) -> None:
        _refuse_web_page(response)
        require_same_version(known, info_from_headers(response))

    @contextmanager
    def _get(self, url: str, start: int, stop: int) -> Iterator[Response]:
        """The answer to a request for a range of bytes. Its body has not been fetched yet."""
        headers = self._headers() | {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        with self._client.stream("GET", url, headers=headers) as response:
            if response.status_code not in _EXPECTED_STATUSES:
                raise RequestError(http_failure(response.status_code))
            yield response

    def _download(self, url: str, known: Info) -> IO[bytes]:
        """The whole file, fetched once to disk. The caller holds the lock."""
        key = (url, known.version)
        if key not in self._downloads:
            with self._get(url, 0, _BEYOND_ANY_FILE) as response:
                self._require_known_file(response, known)
                file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as this object
                weakref.finalize(self, file.close)
                file.writelines(response.iter_bytes(CHUNK_BYTES))
            self._downloads[key] = file
        return self._downloads[key]


def info_from_headers(response: Response) -> Info:
    """What an answer says of the whole file."""
    if response.status_code == HTTPStatus.OK:
        is_compressed = "Content-Encoding" in response.headers
        size = "" if is_compressed else response.headers.get("Content-Length", "")
    else:
        # As in `Content-Range: bytes 0-0/1234`.
        _, _, size = response.headers.get("Content-Range", "").rpartition("/")
    if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and not size.isdecimal():
        size = "0"
    return Info(
        size=int(size) if size.isdecimal() else UNKNOWN_SIZE,
        modified=_last_modified(response),
        version=version_from_etag(response.headers.get("ETag")),
    )


def _refuse_web_page(response: Response) -> None:
    """HTML is a folder's index, a sign-in page, or a site's own "not found". It may also explain a 416."""
    is_html = response.headers.get("Content-Type", "").lower().startswith("text/html")
    if is_html and response.is_success:
        raise RequestError(_WEB_PAGE)


def _last_modified(response: Response) -> float | None:
    try:
        return parsedate_to_datetime(response.headers.get("Last-Modified", "")).timestamp()
    except ValueError:
        return None


def _is_range_from(response: Response, start: int) -> bool:
    is_range = response.status_code == HTTPStatus.PARTIAL_CONTENT
    return is_range and response.headers.get("Content-Range", "").startswith(f"bytes {start}-")
