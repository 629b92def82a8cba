"""Repositories on the Hugging Face Hub."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from json import JSONDecodeError
from typing import TYPE_CHECKING, Any

from ckptinspect.errors import AccessError, TransferError
from ckptinspect.storage.backend import require_same_version, version_from_etag
from ckptinspect.storage.buckets import Bucket
from ckptinspect.storage.location import Info
from ckptinspect.storage.retry import Failure, NoRepositoryError, RequestError, http_failure
from ckptinspect.storage.web import WebServer, info_from_headers

if TYPE_CHECKING:
    from httpx2 import Response

_NO_REPOSITORY = Failure(
    NoRepositoryError, "repository not found", "Check the name. For a private repository, set HF_TOKEN."
)
_NO_REVISION = Failure(NoRepositoryError, "revision not found", "Check the branch, tag or commit after the @.")
_BAD_NAME = Failure(NoRepositoryError, "repository not found", "Write it as hf://OWNER/NAME or hf://OWNER/NAME/PATH.")
_GATED = Failure(AccessError, "access denied: the repository is gated", "Ask for access on its page, and set HF_TOKEN.")
_OFFLINE = Failure(TransferError, "the Hub is in offline mode", "Unset HF_HUB_OFFLINE.")


class _HubFiles(WebServer):
    """The contents of files. The Hub's own library would read 5 MiB ahead, and hide which version it read."""

    def _headers(self) -> dict[str, str]:
        """The client drops the token when a redirect leads to another host."""
        from huggingface_hub.utils import build_hf_headers

        return dict(build_hf_headers())

    def _require_known_file(self, response: Response, known: Info) -> None:
        """The Hub names the version in its redirect. The server that it leads to has ETags of its own."""
        size = info_from_headers(response).size
        for answer in (*response.history, response):
            version = version_from_etag(answer.headers.get("X-Linked-Etag"))
            require_same_version(known, Info(size=size, version=version))


class HuggingFaceHub(Bucket):
    """huggingface_hub finds and lists the files, and they are read as from any web server."""

    modules = ("fsspec", "huggingface_hub", "httpx2")
    extra = "hf"

    def __init__(self, scheme: str) -> None:
        super().__init__(scheme)
        self._files = _HubFiles(scheme)
        self._download_urls: dict[str, str] = {}
        # The library's cache of listings is not safe for threads.
        self._lock = threading.RLock()

    def _connect(self) -> Any:
        from huggingface_hub import HfFileSystem

        return HfFileSystem(skip_instance_cache=True)

    def info(self, url: str) -> Info:
        with self._listing_request(url):
            return super().info(url)

    def listing(self, url: str) -> dict[str, Info]:
        with self._listing_request(url):
            return super().listing(url)

    def read(self, url: str, start: int, stop: int, known: Info) -> bytes:
        with self._lock:
            if url not in self._download_urls:
                self._download_urls[url] = self.filesystem.url(url)
        return self._files.read(self._download_urls[url], start, stop, known)

    def confirm(self, url: str, known: Info) -> None:
        with self._lock:
            super().confirm(url, known)

    def forget(self) -> None:
        with self._lock:
            super().forget()

    @contextmanager
    def _listing_request(self, url: str) -> Iterator[None]:
        """The library asks once for the repository. It always retries a listing, so we must not do that again."""
        with self._lock:
            self.filesystem.resolve_path(url)
            try:
                yield
            except Exception as error:
                raise RequestError(replace(self.classify(error), is_temporary=False)) from None

    def _version(self, details: dict[str, Any]) -> str | None:
        """What the Hub sends as `X-Linked-Etag`."""
        large_file = details.get("lfs")
        return str(large_file.sha256) if large_file else details.get("blob_id")

    def classify(self, error: Exception) -> Failure:
        from huggingface_hub import errors

        # The file system wraps the Hub's answer about a repository.
        answer = error.__cause__ if isinstance(error, FileNotFoundError) else error
        if isinstance(answer, errors.GatedRepoError):
            return _GATED
        if isinstance(answer, errors.RepositoryNotFoundError):
            return _NO_REPOSITORY
        if isinstance(answer, errors.RevisionNotFoundError):
            return _NO_REVISION
        if isinstance(answer, errors.OfflineModeIsEnabled):
            return _OFFLINE
        if isinstance(answer, errors.HfHubHTTPError) and answer.response is not None:
            return http_failure(answer.response.status_code)
        if isinstance(answer, ValueError | NotImplementedError) and not isinstance(answer, JSONDecodeError):
            return _BAD_NAME
        return self._files.classify(error)
