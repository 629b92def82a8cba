"""How each backend interprets its library's errors. No request is made."""

import pytest

from ckptinspect.errors import AccessError, NotFoundError, TransferError
from ckptinspect.storage import retry
from ckptinspect.storage.retry import DENIED, NOT_FOUND, http_failure, with_retries
from ckptinspect.storage.s3 import S3Bucket
from ckptinspect.storage.web import WebServer


@pytest.mark.parametrize(
    ("status", "error_type", "attempts"),
    [
        (404, NotFoundError, 1),
        (410, NotFoundError, 1),
        (401, AccessError, 1),
        (403, AccessError, 1),
        (400, TransferError, 1),
        (408, TransferError, 3),
        (429, TransferError, 3),
        (503, TransferError, 3),
    ],
)
def test_only_temporary_failures_are_retried(monkeypatch, status, error_type, attempts):
    monkeypatch.setattr(retry, "PAUSES", (0, 0))
    calls = []

    def request():
        calls.append(status)
        raise RuntimeError("sig=SECRET")

    with pytest.raises(error_type) as raised:
        with_retries(request, lambda error: http_failure(status), where="s3://models/a")
    assert len(calls) == attempts
    assert raised.value.where == "s3://models/a"
    assert raised.value.hint
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize("backend_type", [S3Bucket, WebServer])
def test_the_name_and_text_of_an_error_do_not_decide_its_meaning(backend_type):
    class CredentialProxyError(ConnectionError):
        pass

    assert backend_type("any").classify(CredentialProxyError("Forbidden")).is_temporary


def test_s3_errors():
    from botocore.exceptions import EndpointConnectionError, NoCredentialsError

    classify = S3Bucket("s3").classify
    assert classify(NoCredentialsError()) == DENIED
    assert classify(PermissionError()) == DENIED
    assert classify(FileNotFoundError()) == NOT_FOUND
    assert classify(EndpointConnectionError(endpoint_url="http://127.0.0.1")).is_temporary
