"""Amazon S3 and compatible stores."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from ckptinspect.errors import TransferError
from ckptinspect.storage.backend import TIMEOUT_SECONDS, UNKNOWN_SIZE, require_same_version, version_from_etag
from ckptinspect.storage.buckets import Bucket
from ckptinspect.storage.location import Info
from ckptinspect.storage.retry import DENIED, Failure, http_failure

_BAD_NAME = Failure(TransferError, "this is not a valid name for a bucket or a key", "Check the URL.")
_UNKNOWN_PROFILE = Failure(TransferError, "the AWS profile does not exist", "Check AWS_PROFILE and ~/.aws/config.")

Result = TypeVar("Result")


class S3Bucket(Bucket):
    """Requests are signed if there are credentials, and anonymous otherwise."""

    modules = ("s3fs",)
    extra = "s3"

    def _connect(self, **options: object) -> Any:
        from s3fs import S3FileSystem

        config = {"connect_timeout": 10, "read_timeout": TIMEOUT_SECONDS, "retries": {"max_attempts": 0}}
        filesystem = S3FileSystem(skip_instance_cache=True, config_kwargs=config, **options)
        filesystem.retries = 1  # s3fs counts the first attempt
        return filesystem

    def info(self, url: str) -> Info:
        return self._signed_or_anonymous(partial(super().info, url))

    def listing(self, url: str) -> dict[str, Info]:
        return self._signed_or_anonymous(partial(super().listing, url))

    def _signed_or_anonymous(self, request: Callable[[], Result]) -> Result:
        """A read needs no such care, because `info` or `listing` always comes before it."""
        from botocore.exceptions import NoCredentialsError

        try:
            return request()
        except NoCredentialsError:
            self.filesystem = self._connect(anon=True)
        return request()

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
                require_same_version(known, self._info_from_details(response | {"type": "file", "size": UNKNOWN_SIZE}))
                return bytes(await response["Body"].read())
            finally:
                response["Body"].close()

        data: bytes = sync(self.filesystem.loop, request)
        return data

    def _version(self, details: dict[str, Any]) -> str | None:
        return version_from_etag(details.get("ETag"))

    def classify(self, error: Exception) -> Failure:
        """s3fs turns the server's answers into built-in errors, and passes on the other errors of botocore."""
        from botocore import exceptions

        credential_errors = (
            exceptions.NoCredentialsError,
            exceptions.PartialCredentialsError,
            exceptions.CredentialRetrievalError,
            exceptions.UnknownCredentialError,
            exceptions.SSOError,
            exceptions.TokenRetrievalError,
        )
        connection_errors = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)
        if isinstance(error, (FileNotFoundError, PermissionError, *connection_errors)):
            return super().classify(error)
        if isinstance(error, credential_errors):
            return DENIED
        if isinstance(error, exceptions.ProfileNotFound):
            return _UNKNOWN_PROFILE
        if isinstance(error, exceptions.ParamValidationError):
            return _BAD_NAME
        if isinstance(error, exceptions.BotoCoreError | ValueError):
            cause = f"the AWS settings are not valid ({type(error).__name__})"
            return Failure(TransferError, cause, "Check the AWS_ variables and ~/.aws/config.")
        answer = error.__cause__ or error.__context__
        if isinstance(answer, exceptions.ClientError):
            return http_failure(answer.response["ResponseMetadata"]["HTTPStatusCode"])
        return super().classify(error)
