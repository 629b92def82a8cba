"""Google Cloud Storage."""

import inspect
from functools import partial
from http import HTTPStatus
from typing import Any

from ckptinspect.storage.backend import TIMEOUT_SECONDS, UNKNOWN_SIZE, require_same_version
from ckptinspect.storage.buckets import Bucket
from ckptinspect.storage.location import Info
from ckptinspect.storage.retry import DENIED, Failure, http_failure


class GoogleBucket(Bucket):
    """gcsfs makes anonymous requests by itself if it finds no credentials."""

    modules = ("gcsfs",)
    extra = "gcs"

    def _connect(self) -> Any:
        from aiohttp import ClientTimeout

        # The package's default class also calls a second service, by gRPC and with retries of its own.
        from gcsfs.core import GCSFileSystem

        filesystem = GCSFileSystem(
            skip_instance_cache=True,
            requests_timeout=ClientTimeout(sock_connect=TIMEOUT_SECONDS, sock_read=TIMEOUT_SECONDS),
            session_kwargs={"trust_env": True, "requote_redirect_url": False},
        )
        # No setting turns off the decorator that retries for half a minute, and logs a traceback for each failure.
        filesystem._request = partial(inspect.unwrap(GCSFileSystem._request), filesystem)
        return filesystem

    def read(self, url: str, start: int, stop: int, known: Info) -> bytes:
        """The request that gcsfs's `cat_file` makes, which would hide the generation of the answer."""
        wanted = {"Range": f"bytes={start}-{stop - 1}"}
        headers, data = self.filesystem.call("GET", self.filesystem.url(url), headers=wanted)
        require_same_version(known, Info(size=UNKNOWN_SIZE, version=headers.get("X-Goog-Generation")))
        return bytes(data)

    def _version(self, details: dict[str, Any]) -> str | None:
        generation = details.get("generation")
        return str(generation) if generation else None

    def classify(self, error: Exception) -> Failure:
        """The reverse of `validate_response` in gcsfs/retry.py."""
        from gcsfs.retry import HttpError
        from google.auth.exceptions import DefaultCredentialsError, RefreshError
        from requests.exceptions import ProxyError

        credential_errors = (DefaultCredentialsError, RefreshError)
        if isinstance(error, credential_errors) or isinstance(error.__cause__, credential_errors):
            return DENIED
        if isinstance(error, HttpError) and isinstance(error.code, int):
            return http_failure(error.code)
        if type(error) is OSError and error.errno is None:
            return http_failure(HTTPStatus.FORBIDDEN)
        if type(error) is ValueError:
            return http_failure(HTTPStatus.BAD_REQUEST)
        if isinstance(error, ProxyError):
            return http_failure(HTTPStatus.BAD_GATEWAY)
        return super().classify(error)
