"""The ways in which a request can fail, and the loop that retries the temporary ones."""

import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import TypeVar

from ckptinspect.errors import AccessError, CkptError, NotFoundError, TransferError
from ckptinspect.storage.changes import CHANGED, WAIT_FOR_THE_SAVE

# Seconds to wait before each retry.
PAUSES = (0.25, 0.5, 1.0, 2.0)
_TRY_AGAIN = "This does not mean that the checkpoint is damaged. Try again."

Result = TypeVar("Result")


@dataclass(frozen=True)
class Failure:
    """How to report a failed request, and whether another attempt could succeed.

    It never quotes a library's message, which can hold the URL with its signature.
    """

    error_type: type[CkptError]
    cause: str
    hint: str
    is_temporary: bool = False


class RequestError(Exception):
    """A failure that the backend has already interpreted."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.cause)
        self.failure = failure


class NoRepositoryError(NotFoundError):
    """The repository or revision is not there, which says more than that a file in it is missing."""


NOT_FOUND = Failure(NotFoundError, "not found", "Check the URL.")
DENIED = Failure(AccessError, "access denied", "Check your credentials, and check that the link has not expired.")
REPLACED = Failure(TransferError, CHANGED, WAIT_FOR_THE_SAVE)
_PROXY_LOGIN = Failure(
    TransferError,
    "the proxy asks for a login",
    "Add the user name and password to the URL in http_proxy or https_proxy.",
)
_UNTRUSTED = Failure(
    TransferError,
    "the server's certificate is not trusted",
    "If it is from a private certificate authority, "
    "set SSL_CERT_FILE (AWS_CA_BUNDLE for S3) to that authority's certificate file.",
)


def http_failure(status: int) -> Failure:
    """The failure that an HTTP status stands for."""
    if status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
        return NOT_FOUND
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return DENIED
    # We ask only for ranges inside the size that we were told.
    if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        return REPLACED
    if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        return _PROXY_LOGIN
    cause = f"the server returned HTTP {status}"
    is_server_error = status >= HTTPStatus.INTERNAL_SERVER_ERROR
    is_busy = status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    if is_server_error or is_busy:
        return Failure(TransferError, cause, _TRY_AGAIN, is_temporary=True)
    return Failure(TransferError, cause, "Check the URL and your credentials.")


def connection_failure(error: Exception) -> Failure:
    """The failure for an error that does not come with an answer from the server."""
    reason: BaseException | None = error
    while reason is not None:
        if isinstance(reason, ssl.SSLCertVerificationError):
            return _UNTRUSTED
        reason = reason.__cause__ or reason.__context__
    return Failure(TransferError, f"the connection broke ({type(error).__name__})", _TRY_AGAIN, is_temporary=True)


def with_retries(request: Callable[[], Result], classify: Callable[[Exception], Failure], where: str) -> Result:
    """Call `request` until it succeeds, fails for good or runs out of retries. `classify` interprets its errors."""
    pauses = list(PAUSES)
    while True:
        try:
            return request()
        except CkptError:
            raise
        except Exception as error:
            failure = error.failure if isinstance(error, RequestError) else classify(error)
            if not failure.is_temporary or not pauses:
                raise failure.error_type(failure.cause, where=where, hint=failure.hint) from None
        time.sleep(pauses.pop(0))
