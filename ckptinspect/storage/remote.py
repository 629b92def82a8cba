"""A file or folder behind a URL."""

from __future__ import annotations

import io
import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from typing import IO, Any
from urllib.parse import quote, unquote

from ckptinspect.errors import AccessError, CkptError, NotFoundError, TransferError
from ckptinspect.storage.location import CHUNK_BYTES, Info, Location, RangeFile
from ckptinspect.storage.servers import EXTRAS, Bucket, WebServer, retried
from ckptinspect.text import encode_name

_REQUEST_BYTES = 4 * CHUNK_BYTES
_IN_FLIGHT = 2
_BLOCK_BYTES = 32 << 10


class _Site:
    """One host or bucket, and what it has told us so far. Only its address travels to another process."""

    def __init__(self, scheme: str, login: str, host: str, query: str) -> None:
        self.scheme, self.login, self.host, self.query = scheme, login, host, query
        self.infos: dict[str, Info | AccessError | None] = {}
        self.listings: dict[str, dict[str, Info]] = {}

    def __reduce__(self) -> Any:
        return _site, (self.scheme, self.login, self.host, self.query)

    @property
    def is_web(self) -> bool:
        return self.scheme in ("http", "https")

    @cached_property
    def server(self) -> Bucket:
        return (WebServer if self.is_web else Bucket)(self.scheme)


def _site(*address: str) -> _Site:
    """A worker keeps its connections from job to job, and nothing that it has learnt of the files."""
    site = _Site(*address)
    if not site.is_web:
        site.server = _shared_bucket(site.scheme)
        site.server.files.invalidate_cache()
    return site


_shared_bucket = lru_cache(maxsize=None)(Bucket)


class RemotePath(Location):
    """`path` is what we print: it holds no password and no query."""

    remote = True

    def __init__(self, site: _Site, parts: tuple[str, ...]) -> None:
        self._site, self._parts = site, parts
        self.path = "/".join([f"{site.scheme}://{site.host}", *parts])

    @classmethod
    def parse(cls, url: str) -> RemotePath:
        scheme, _, rest = url.partition("://")
        scheme, query = scheme.lower(), ""
        if scheme not in EXTRAS:
            raise CkptError(f"{scheme}:// is not a scheme that we read. They are s3, gs, http, https and hf.")
        if EXTRAS[scheme] == "http":
            rest, _, query = rest.partition("#")[0].partition("?")
        authority, _, path = rest.partition("/")
        login, _, host = authority.rpartition("@")
        if not host or re.search(r"\s", host):
            raise CkptError(f"{scheme}://: the URL names no host or bucket. Check it.")
        parts = [
            quote(encode_name(part), "%/:@!$&'()*+,;=") if EXTRAS[scheme] == "http" else part
            for part in path.split("/")
        ]
        return cls(_Site(scheme, login, host, query), tuple(filter(None, parts)))

    @property
    def _url(self) -> str:
        site = self._site
        if not site.is_web:
            return self.path
        root = f"{site.scheme}://{site.login}{'@' * bool(site.login)}{site.host}"
        return "/".join([root, *self._parts]) + "?" * bool(site.query) + site.query

    @property
    def name(self) -> str:
        last = self._parts[-1] if self._parts else ""
        return unquote(last, errors="surrogateescape") if self._site.is_web else last

    @property
    def parent(self) -> RemotePath:
        return RemotePath(self._site, self._parts[:-1])

    def child(self, name: str) -> RemotePath:
        return RemotePath(self._site, (*self._parts, quote(encode_name(name), "") if self._site.is_web else name))

    def sibling(self, name: str) -> RemotePath:
        # The user's own spelling is kept, as a signature may cover it.
        return self if name == self.name else self.parent.child(name)

    def info(self) -> Info | None:
        site = self._site
        if self._parts and (members := site.listings.get(self.parent.path)):
            return members.get(self.name)
        if self.path not in site.infos:
            try:
                site.infos[self.path] = retried(self.path, lambda: site.server.info(self._url))
            except NotFoundError:
                site.infos[self.path] = None
            except AccessError as error:
                # Without the right to list, a bucket says this of files that are not there, too.
                site.infos[self.path] = error
        found = site.infos[self.path]
        return found if isinstance(found, Info) else None

    def confirm_absent(self) -> None:
        if isinstance(error := self._site.infos.get(self.path), AccessError):
            raise error

    def listing(self) -> dict[str, Info]:
        site = self._site
        if self.path not in site.listings:
            try:
                site.listings[self.path] = retried(self.path, lambda: site.server.listing(self._url))
            except NotFoundError:
                site.listings[self.path] = {}
        return dict(site.listings[self.path])

    def _fetch(self, start: int, stop: int) -> bytes:
        def request() -> bytes:
            data = self._site.server.read(self._url, start, stop)
            if len(data) != stop - start:
                raise EOFError
            return data

        try:
            return retried(self.path, request)
        except NotFoundError:
            raise TransferError(f"{self}: was deleted while it was being read. Try again.") from None

    def stream(self, offset: int, size: int, chunk: int = CHUNK_BYTES) -> Iterator[bytes]:
        step, end = max(_REQUEST_BYTES // chunk, 1) * chunk, offset + size
        ranges = [(start, min(start + step, end)) for start in range(offset, end, step)]
        for data in self._fetched(ranges):
            for start in range(0, len(data), chunk):
                yield data[start : start + chunk]

    def _fetched(self, ranges: list[tuple[int, int]]) -> Iterator[bytes]:
        if len(ranges) < 2:
            yield from (self._fetch(*bounds) for bounds in ranges)
            return
        pool = ThreadPoolExecutor(_IN_FLIGHT)
        try:
            pending = deque(pool.submit(self._fetch, *bounds) for bounds in ranges[:_IN_FLIGHT])
            for bounds in ranges[_IN_FLIGHT:]:
                yield pending.popleft().result()
                pending.append(pool.submit(self._fetch, *bounds))
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def open(self) -> IO[bytes]:
        """HDF5 and zip make many small reads near one another, so those are served from cached blocks."""
        block = lru_cache(256)(lambda number: self.read(number * _BLOCK_BYTES, _BLOCK_BYTES))

        def read(offset: int, size: int) -> bytes:
            if size > _BLOCK_BYTES:
                return self.read(offset, size)
            first, start = divmod(offset, _BLOCK_BYTES)
            return b"".join(map(block, range(first, (offset + size - 1) // _BLOCK_BYTES + 1)))[start : start + size]

        return io.BufferedReader(RangeFile(read, self.size), 1)
