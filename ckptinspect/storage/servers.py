"""Requests to buckets and web servers, through fsspec: retried, and with their failures told apart."""

import re
import tempfile
import threading
import time
from collections.abc import Callable
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import IO, Any, TypeVar

from ckptinspect.errors import AccessError, CkptError, NotFoundError, TransferError
from ckptinspect.storage.location import CHUNK_BYTES, Info

EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http", "hf": "hf"}
TIMEOUT_SECONDS = 30
PAUSES = (0.25, 0.5, 1.0, 2.0)
_OPTIONS: dict[str, dict[str, Any]] = {
    "s3": {"config_kwargs": {"connect_timeout": 10, "read_timeout": TIMEOUT_SECONDS, "retries": {"max_attempts": 0}}},
    "gcs": {"requests_timeout": TIMEOUT_SECONDS},
}
_DENIALS = re.compile(r"Credential|Gated|Forbidden|AccessDenied|Unauthorized|RefreshError")
Answer = TypeVar("Answer")


class _Status(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class _WebPage(Exception):
    pass


def retried(shown: str, request: Callable[[], Answer]) -> Answer:
    """A library's own message can hold the URL with its signature, so only a status or a class is passed on."""
    for pause in (*PAUSES, None):
        try:
            return request()
        except CkptError:
            raise
        except _WebPage:
            raise AccessError(f"{shown}: the server sends a web page for it. Check the URL, or sign in.") from None
        except Exception as error:
            response = getattr(error, "response", None)
            status = (
                getattr(error, "status", None) or getattr(error, "code", None) or getattr(response, "status_code", None)
            )
            kind = type(error).__name__
            if isinstance(error, FileNotFoundError) or status in (404, 410):
                raise NotFoundError(f"{shown}: not found. Check the URL.") from None
            if (
                isinstance(error, PermissionError)
                or status in (401, 403)
                or _DENIALS.search(f"{kind} {str(error)[:20]}")
            ):
                raise AccessError(
                    f"{shown}: not allowed. Check your credentials, or that the link has not expired."
                ) from None
            cause = f"the server answers {status}" if isinstance(status, int) else f"the connection broke ({kind})"
            if pause is None or (isinstance(status, int) and status < 500 and status not in (408, 429)):
                raise TransferError(f"{shown}: {cause}. That says nothing of the checkpoint; try again.") from None
            time.sleep(pause)
    raise AssertionError


class Bucket:
    """Any store that can list: S3, Google Cloud Storage and the Hugging Face Hub."""

    def __init__(self, scheme: str) -> None:
        try:
            import fsspec

            options = _OPTIONS.get(EXTRAS[scheme], {})
            self.files = fsspec.filesystem(scheme, skip_instance_cache=True, **options)
        except (ImportError, ValueError):
            line = f"pip install '.[{EXTRAS[scheme]}]'"
            raise CkptError(
                f"{scheme}:// needs the extra ckptinspect[{EXTRAS[scheme]}]. In its folder, run: {line}"
            ) from None
        if EXTRAS[scheme] == "s3":
            self.files.retries = 1  # ours are the only retries, so that a dead server fails in seconds

    def info(self, url: str) -> Info:
        return _info(self.files.info(url))

    def listing(self, url: str) -> dict[str, Info]:
        own = self.files._strip_protocol(url).rstrip("/")
        members = {item["name"].rstrip("/"): item for item in self.files.ls(url, detail=True)}
        return {name.rpartition("/")[2]: _info(item) for name, item in members.items() if name != own}

    def read(self, url: str, start: int, stop: int) -> bytes:
        return bytes(self.files.cat_file(url, start=start, end=stop))


def _info(item: dict[str, Any]) -> Info:
    when = item.get("LastModified") or item.get("mtime")
    return Info(
        item.get("size") or 0, item["type"] == "directory", when.timestamp() if isinstance(when, datetime) else None
    )


class WebServer(Bucket):
    """fsspec's session, with requests of our own: its `info` reports every failure as "not found"."""

    def __init__(self, scheme: str) -> None:
        super().__init__(scheme)
        self._copies: dict[str, IO[bytes]] = {}
        self._whole_only: set[str] = set()
        self._lock = threading.Lock()

    def _get(self, url: str, start: int, stop: int, take: Callable[[Any], Any]) -> Any:
        import aiohttp
        from fsspec.asyn import sync
        from yarl import URL

        async def get() -> Any:
            session = await self.files.set_session()
            headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
            timeout = aiohttp.ClientTimeout(sock_connect=TIMEOUT_SECONDS, sock_read=TIMEOUT_SECONDS)
            # As given: a signature covers the exact spelling.
            async with session.get(URL(url, encoded=True), headers=headers, timeout=timeout) as response:
                if response.status not in (200, 206, 416):
                    raise _Status(response.status)
                return await take(response)

        return sync(self.files.loop, get)

    def info(self, url: str) -> Info:
        """A GET of one byte, as a signed URL allows no HEAD. It also shows whether ranges are served."""

        async def describe(response: Any) -> Info | None:
            if response.content_type == "text/html":  # a folder's index, a sign-in page, or a site's own "not found"
                raise _WebPage
            try:
                modified = parsedate_to_datetime(response.headers.get("Last-Modified", "")).timestamp()
            except ValueError:
                modified = None
            total = response.headers.get("Content-Range", "").rpartition("/")[2]
            if response.status == 416 or (response.status == 206 and total.isdecimal()):
                await response.read()
                return Info(int(total) if total.isdecimal() else 0, False, modified)
            self._whole_only.add(url)
            known = (
                response.status == 200
                and response.content_length is not None
                and "Content-Encoding" not in response.headers
            )
            response.close()
            return Info(response.content_length, False, modified) if known else None

        found: Info | None = self._get(url, 0, 1, describe)
        if found is None:
            with self._lock:
                return Info(self._copy_of(url).seek(0, 2))
        return found

    def listing(self, url: str) -> dict[str, Info]:
        return {}

    def read(self, url: str, start: int, stop: int) -> bytes:
        async def ranged(response: Any) -> bytes | None:
            if response.status == 206 and response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
                return bytes(await response.read())
            response.close()
            return None

        data: bytes | None = None if url in self._whole_only else self._get(url, start, stop, ranged)
        if data is not None:
            return data
        with self._lock:
            self._whole_only.add(url)
            copy = self._copy_of(url)
            copy.seek(start)
            return copy.read(stop - start)

    def _copy_of(self, url: str) -> IO[bytes]:
        """From a server that ignores ranges, the file is fetched once, to disk."""

        async def spool(response: Any) -> IO[bytes]:
            copy = tempfile.TemporaryFile()  # noqa: SIM115 - closed with this object
            async for chunk in response.content.iter_chunked(CHUNK_BYTES):
                copy.write(chunk)
            return copy

        if url not in self._copies:
            self._copies[url] = self._get(url, 0, 1 << 62, spool)
        return self._copies[url]

    def __del__(self) -> None:
        for copy in getattr(self, "_copies", {}).values():
            copy.close()
