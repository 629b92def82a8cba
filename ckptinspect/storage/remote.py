"""A file or folder behind a URL."""

from __future__ import annotations

import gc
import io
import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import IO, TypeVar
from urllib.parse import quote, unquote

from ckptinspect.errors import AccessError, CkptError, NotFoundError
from ckptinspect.storage.backend import Backend
from ckptinspect.storage.changes import deleted_error
from ckptinspect.storage.gcs import GoogleBucket
from ckptinspect.storage.hub import HuggingFaceHub
from ckptinspect.storage.location import CHUNK_BYTES, Info, Location, RangeFile
from ckptinspect.storage.range_cache import BLOCK_BYTES, RangeCache
from ckptinspect.storage.retry import NoRepositoryError, with_retries
from ckptinspect.storage.s3 import S3Bucket
from ckptinspect.storage.web import WebServer
from ckptinspect.text import encode_name

_BACKENDS: dict[str, type[Backend]] = {
    "s3": S3Bucket,
    "s3a": S3Bucket,
    "gs": GoogleBucket,
    "gcs": GoogleBucket,
    "http": WebServer,
    "https": WebServer,
    "hf": HuggingFaceHub,
}
# What a URL's path may hold without quoting. With `%` among them, a path that is already quoted does not change.
_URL_PATH_CHARACTERS = "%/:@!$&'()*+,;="
_REQUEST_BYTES = 4 * CHUNK_BYTES
_REQUESTS_IN_FLIGHT = 2
# Values up to this size are fetched together with their neighbours.
_SMALL_BYTES = 128 << 10
_KEPT_READ_BYTES = 16 * CHUNK_BYTES

Result = TypeVar("Result")


@dataclass(frozen=True, repr=False)
class _Address:
    """The parts of a URL other than its path. `login` and `query` can hold secrets, and are never printed."""

    scheme: str
    login: str
    host: str
    query: str


class _Host:
    """One web server or bucket, and what it has told us so far. Only its address is sent to another process."""

    def __init__(self, address: _Address) -> None:
        self.address = address
        self.is_web = _BACKENDS[address.scheme] is WebServer
        self.infos: dict[str, Info | None] = {}
        # Why nothing was found at a path, where there is more to say than "no such file".
        self.reasons: dict[str, CkptError] = {}
        self.listings: dict[str, dict[str, Info]] = {}
        self.denied_listings: dict[str, AccessError] = {}
        self.cache = RangeCache()

    def __reduce__(self) -> tuple[Callable[[_Address], _Host], tuple[_Address]]:
        return _host_in_worker, (self.address,)

    @cached_property
    def backend(self) -> Backend:
        return _new_backend(self.address.scheme)


def _new_backend(scheme: str) -> Backend:
    return _BACKENDS[scheme](scheme)


_shared_backend = cache(_new_backend)


def _host_in_worker(address: _Address) -> _Host:
    """A worker keeps its connections to buckets from job to job, but nothing that it has learned about the files."""
    host = _Host(address)
    if not host.is_web:
        host.backend = _shared_backend(address.scheme)
        host.backend.forget()
    return host


class RemotePath(Location):
    """A path on a web server or in a bucket. `path` is what we print: it holds no password and no query."""

    remote = True

    def __init__(self, host: _Host, parts: tuple[str, ...]) -> None:
        self._host = host
        self._parts = parts
        # What this object first found. Every read must come from that version.
        self._known: Info | None = None
        self.path = "/".join([f"{host.address.scheme}://{host.address.host}", *parts])

    @classmethod
    def parse(cls, url: str) -> RemotePath:
        """The location that a URL names. In a bucket, `?`, `#` and `%` are ordinary characters of a name."""
        scheme, _, rest = url.partition("://")
        scheme = scheme.lower()
        if scheme not in _BACKENDS:
            raise CkptError(f"{scheme}:// is not a supported scheme", hint="Use s3, gs, http, https or hf.")
        is_web = _BACKENDS[scheme] is WebServer
        query = ""
        if is_web:
            rest, _, _fragment = rest.partition("#")
            rest, _, query = rest.partition("?")
        authority, _, path = rest.partition("/")
        login, _, host = authority.rpartition("@")
        if not host or re.search(r"\s", host):
            raise CkptError("the URL does not name a host or bucket", where=f"{scheme}://", hint="Check the URL.")
        if is_web:
            path = quote(encode_name(path), safe=_URL_PATH_CHARACTERS)
        parts = tuple(part for part in path.split("/") if part)
        return cls(_Host(_Address(scheme, login, host, query)), parts)

    @property
    def name(self) -> str:
        if not self._parts:
            return ""
        if self._host.is_web:
            return unquote(self._parts[-1], errors="surrogateescape")
        return self._parts[-1]

    @property
    def parent(self) -> RemotePath:
        return RemotePath(self._host, self._parts[:-1])

    def child(self, name: str) -> RemotePath:
        part = quote(encode_name(name), safe="") if self._host.is_web else name
        return RemotePath(self._host, (*self._parts, part))

    def sibling(self, name: str) -> RemotePath:
        # The user's own spelling is kept, as a signature may cover it.
        return self if name == self.name else self.parent.child(name)

    def info(self) -> Info | None:
        if self._known is None:
            self._known = self._look_up()
        return self._known

    def _look_up(self) -> Info | None:
        host = self._host
        siblings = host.listings.get(self.parent.path)
        # The first answer counts, even if the folder has been listed since.
        if self._parts and siblings and host.infos.get(self.path) is None:
            return siblings.get(self.name)
        if self.path not in host.infos:
            # If two threads ask at once, both go by the same answer.
            host.infos.setdefault(self.path, self._request_info())
        return host.infos[self.path]

    def _request_info(self) -> Info | None:
        try:
            return self._request(self._host.backend.info)
        except NoRepositoryError as error:
            self._host.reasons[self.path] = error
        except NotFoundError:
            pass
        except AccessError as error:
            # Without the right to list everything, a bucket denies access to any key that is not there.
            # A folder is such a key, and we may still have the right to list that folder.
            if self._members():
                return Info(size=0, is_dir=True)
            self._host.reasons[self.path] = error
        return None

    def confirm_absent(self) -> None:
        if self.path in self._host.reasons:
            raise self._host.reasons[self.path]

    def listing(self) -> dict[str, Info]:
        """A bucket that may not be listed is like a web server. But a search must not pass over a known folder."""
        members = self._members()
        if self.path in self._host.denied_listings and self.is_dir():
            raise self._host.denied_listings[self.path]
        return dict(members)

    def _members(self) -> dict[str, Info]:
        host = self._host
        if self.path not in host.listings:
            try:
                host.listings[self.path] = self._request(host.backend.listing)
            except NotFoundError:
                host.listings[self.path] = {}
            except AccessError as error:
                host.denied_listings[self.path] = error
                host.listings[self.path] = {}
        return host.listings[self.path]

    def stream(self, offset: int, size: int, chunk: int = CHUNK_BYTES) -> Iterator[bytes]:
        chunks_per_request = max(_REQUEST_BYTES // chunk, 1)
        for data in self._fetch_ahead(offset, offset + size, request_bytes=chunks_per_request * chunk):
            for start in range(0, len(data), chunk):
                yield data[start : start + chunk]

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        """This is how headers and indexes are read, often more than once, so the bytes are kept."""
        stop = self.size if size is None else min(offset + size, self.size)
        return self._read_range(offset, stop, keep=stop - offset <= _KEPT_READ_BYTES)

    def open(self) -> IO[bytes]:
        def read(offset: int, size: int) -> bytes:
            # A long read holds values, unless it is the directory at the end of a zip.
            is_values = size > _SMALL_BYTES and offset + size < self.size - BLOCK_BYTES
            with _collector_paused():
                return self._read_range(offset, offset + size, keep=False) if is_values else self.read(offset, size)

        return io.BufferedReader(RangeFile(read, self.size), buffer_size=1)

    def confirm_unchanged(self) -> None:
        known = self._known
        if known is None or known.is_dir:
            return
        try:
            self._request(lambda url: self._host.backend.confirm(url, known))
        except NotFoundError:
            raise deleted_error(self) from None

    def __reduce__(self) -> tuple[type[RemotePath], tuple[_Host, tuple[str, ...]]]:
        """Another process looks at the file for itself."""
        return RemotePath, (self._host, self._parts)

    def _full_url(self) -> str:
        """The URL to request, with its login and query."""
        if not self._host.is_web:
            return self.path
        address = self._host.address
        authority = f"{address.login}@{address.host}" if address.login else address.host
        url = "/".join([f"{address.scheme}://{authority}", *self._parts])
        return f"{url}?{address.query}" if address.query else url

    def _request(self, send: Callable[[str], Result]) -> Result:
        """Call `send` with the full URL, retrying temporary failures."""
        url = self._full_url()
        return with_retries(lambda: send(url), self._host.backend.classify, where=self.path)

    def _read_range(self, start: int, stop: int, *, keep: bool) -> bytes:
        size = self.size
        if stop > size:
            return self._fetch(start, stop)  # fails as the server decides
        # With the version in the key, bytes of two versions are never joined.
        return self._host.cache.read((self.path, self._known), size, start, stop, self._fetch, keep=keep)

    def _fetch(self, start: int, stop: int) -> bytes:
        """Exactly this range, in one request."""
        known = self.info() or Info(size=self.size)  # `size` raises the error for a file that is not there

        def read(url: str) -> bytes:
            data = self._host.backend.read(url, start, stop, known)
            if len(data) != stop - start:
                raise EOFError  # retried as a broken connection
            return data

        try:
            return self._request(read)
        except NotFoundError:
            raise deleted_error(self) from None

    def _fetch_ahead(self, start: int, stop: int, request_bytes: int) -> Iterator[bytes]:
        """This range in order, one request's bytes at a time, while the next request is under way."""
        if stop <= start:
            return
        if stop - start <= request_bytes:
            yield self._read_range(start, stop, keep=stop - start <= _SMALL_BYTES)
            return
        pool = ThreadPoolExecutor(_REQUESTS_IN_FLIGHT)
        pending: deque[Future[bytes]] = deque()
        try:
            for offset in range(start, stop, request_bytes):
                if len(pending) == _REQUESTS_IN_FLIGHT:
                    yield pending.popleft().result()
                pending.append(pool.submit(self._read_range, offset, min(offset + request_bytes, stop), keep=False))
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """h5py holds its lock while it reads. A thread that collected an h5py object then would never answer the read."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
