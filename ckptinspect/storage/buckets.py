"""The stores that can list their files: S3, Google Cloud Storage and the Hugging Face Hub.

Their libraries are optional, so each is imported where it is used.
"""

from datetime import datetime
from typing import Any, ClassVar

from ckptinspect.storage.backend import TIMEOUT_SECONDS, UNKNOWN_SIZE, Backend, require_same_version, version_from_etag
from ckptinspect.storage.location import Info
from ckptinspect.storage.retry import DENIED, REPLACED, Failure, http_failure


class Bucket(Backend):
    """A store whose requests fsspec makes for us."""

    def info(self, url: str) -> Info:
        return _info_from_details(self.filesystem.info(url))

    def listing(self, url: str) -> dict[str, Info]:
        folder = self.filesystem._strip_protocol(url).rstrip("/")
        members = {}
        for details in self.filesystem.ls(url, detail=True):
            path = details["name"].rstrip("/")
            if path != folder:  # a file, or a folder's marker object, lists itself
                name = path.split("/")[-1]
                members[name] = _info_from_details(details)
        return members

    def read(self, url: str, start: int, stop: int, known: Info) -> bytes:
        """fsspec does not say which version it read, so that takes a second request."""
        data = bytes(self.filesystem.cat_file(url, start=start, end=stop))
        self.confirm(url, known)
        return data

    def confirm(self, url: str, known: Info) -> None:
        self.filesystem.invalidate_cache(self.filesystem._strip_protocol(url))
        super().confirm(url, known)


def _info_from_details(details: dict[str, Any]) -> Info:
    """Convert fsspec's description of a file, whose keys differ between stores."""
    modified = details.get("LastModified") or details.get("mtime")
    version = details.get("generation") or details.get("blob_id") or version_from_etag(details.get("ETag"))
    return Info(
        size=details.get("size") or 0,
        is_dir=details["type"] == "directory",
        modified=modified.timestamp() if isinstance(modified, datetime) else None,
        version=str(version) if version else None,
    )


class S3Bucket(Bucket):
    """Amazon S3 and compatible stores. The libraries' own retries are off, so that a dead server fails in seconds."""

    extra = "s3"
    filesystem_options: ClassVar[dict[str, object]] = {
        "config_kwargs": {"connect_timeout": 10, "read_timeout": TIMEOUT_SECONDS, "retries": {"max_attempts": 0}}
    }

    def __init__(self, scheme: str) -> None:
        super().__init__(scheme)
        self.filesystem.retries = 1  # s3fs counts the first attempt

    def read(self, url: str, start: int, stop: int, known: Info) -> bytes:
        """The request that s3fs's `cat_file` makes, which would hide the ETag of the answer."""
        from fsspec.asyn import sync

        bucket, key, version_id = self.filesystem.split_path(url)
        arguments = {"Bucket": bucket, "Key": key, "Range": f"bytes={start}-{stop - 1}"}
        if version_id:
            arguments["VersionId"] = version_id

        async def request() -> bytes:
            response = await self.filesystem._call_s3("get_object", **arguments)
            try:
                require_same_version(known, _info_from_details(response | {"type": "file", "size": UNKNOWN_SIZE}))
                return bytes(await response["Body"].read())
            finally:
                response["Body"].close()

        data: bytes = sync(self.filesystem.loop, request)
        return data

    def classify(self, error: Exception) -> Failure:
        """s3fs turns the server's answers into built-in errors, but passes on botocore's errors about credentials."""
        from botocore import exceptions

        credential_errors = (
            exceptions.NoCredentialsError,
            exceptions.PartialCredentialsError,
            exceptions.CredentialRetrievalError,
            exceptions.UnknownCredentialError,
            exceptions.UnauthorizedSSOTokenError,
        )
        if isinstance(error, credential_errors):
            return DENIED
        answer = error.__cause__
        if isinstance(answer, exceptions.ClientError) and answer.response["Error"].get("Code") == "InvalidRange":
            return REPLACED
        return super().classify(error)


class GoogleBucket(Bucket):
    """Google Cloud Storage."""

    extra = "gcs"
    filesystem_options: ClassVar[dict[str, object]] = {"requests_timeout": TIMEOUT_SECONDS}

    def classify(self, error: Exception) -> Failure:
        from gcsfs.retry import HttpError
        from google.auth.exceptions import DefaultCredentialsError, RefreshError

        if isinstance(error, DefaultCredentialsError | RefreshError):
            return DENIED
        if isinstance(error, HttpError) and isinstance(error.code, int):
            return http_failure(error.code)
        # For a 403, `validate_response` in gcsfs/retry.py raises a plain OSError without an error number.
        if type(error) is OSError and error.errno is None:
            return DENIED
        return super().classify(error)


class HuggingFaceHub(Bucket):
    """Repositories on the Hugging Face Hub."""

    extra = "hf"

    def read(self, url: str, start: int, stop: int, known: Info) -> bytes:
        """The Hub limits requests about files, so a change is left for the check that ends each job."""
        return bytes(self.filesystem.cat_file(url, start=start, end=stop))

    def classify(self, error: Exception) -> Failure:
        from huggingface_hub.errors import GatedRepoError, HfHubHTTPError

        if isinstance(error, GatedRepoError):
            return DENIED
        if isinstance(error, HfHubHTTPError) and error.response is not None:
            return http_failure(error.response.status_code)
        return super().classify(error)
