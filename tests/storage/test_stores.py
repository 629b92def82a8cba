"""Each backend with its real client library, against a mock."""

import numpy as np
import pytest
import safetensors.numpy

from ckptinspect import AccessError, NotFoundError, TransferError, diff, du, scan, size, strip, verify
from ckptinspect.storage.remote import RemotePath
from tests.servers import WebServer
from tests.storage.stores import S3, Google, Hub
from tests.support import FIXTURES

every_store = pytest.mark.parametrize("kind", [S3, Google, Hub])
every_bucket = pytest.mark.parametrize("kind", [S3, Google])


def write(folder, value=1, length=100_000):
    safetensors.numpy.save_file({"w": np.full(length, value, "f4")}, folder / "m.safetensors")
    return folder


@every_store
def test_public_files_are_read_without_credentials(serve, kind):
    store = serve(kind, FIXTURES)
    for fixture in ("run", "lookup", "keras3/model.keras"):
        url = f"{store.base}/{fixture}"
        assert verify(url).ok
        assert diff(url, FIXTURES / fixture, values=True).equal
    assert du(f"{store.base}/run").disk_bytes == du(FIXTURES / "run").disk_bytes
    assert not store.signed_requests
    with pytest.raises(NotFoundError, match="no such file"):
        scan(f"{store.base}/absent")


def test_s3_uses_credentials_where_there_are_some(serve, monkeypatch, tmp_path):
    store = serve(S3, write(tmp_path))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    assert verify("s3://models/m.safetensors").ok
    assert store.signed_requests == store.requests


def test_a_mistyped_aws_profile(serve, monkeypatch, cli):
    store = serve(S3, FIXTURES)
    monkeypatch.setenv("AWS_PROFILE", "typo")
    assert "profile does not exist" in cli("ls", "s3://models/run", code=2).stderr
    assert not store.requests


@every_bucket
def test_a_bucket_without_the_right_to_list(serve, kind, tmp_path):
    store = serve(kind, FIXTURES)
    store.allows_listing = False
    for path in ("run", "run/model.ckpt-100", "run/checkpoint", "lookup", "lookup/saved_model.pb"):
        assert verify(f"{store.base}/{path}").ok
    assert len(du(f"{store.base}/run").checkpoints) == 2
    strip(f"{store.base}/lookup", tmp_path / "copy")
    assert (tmp_path / "copy/assets/words.txt").exists()
    with pytest.raises(AccessError):
        scan(f"{store.base}/absent")


@every_store
@pytest.mark.parametrize(("before", "after"), [(100_000, 100_000), (100_000, 1), (100, 100)])
def test_a_replaced_file_is_noticed_by_the_next_read(serve, kind, tmp_path, before, after):
    store = serve(kind, write(tmp_path, 1, before))
    file = RemotePath.parse(f"{store.base}/m.safetensors")
    unread = RemotePath.parse(file.path)
    original = (tmp_path / "m.safetensors").read_bytes()
    assert file.read() == original and unread.size == len(original)
    file.confirm_unchanged()
    write(tmp_path, 2, after)
    # What is still in memory is of the version that was opened.
    assert file.read() == original
    for request in (unread.read, lambda: unread.read(200), file.confirm_unchanged):
        with pytest.raises(TransferError, match="changed while it was being read"):
            request()


@every_store
def test_a_file_that_is_replaced_during_a_command(serve, kind, tmp_path, cli):
    store = serve(kind, write(tmp_path))

    def replace_after_the_header(url, wanted):
        if wanted and not wanted.startswith("bytes=0-"):
            write(tmp_path, 2)

    store.fault = replace_after_the_header
    assert "changed while" in cli("verify", f"{store.base}/m.safetensors", code=2).stderr


@every_store
@pytest.mark.parametrize(
    ("status", "words", "attempts"),
    [
        (400, "returned HTTP 400", 1),
        (403, "access denied", 1),
        (404, "deleted", 1),
        (429, "returned HTTP 429", 3),
        (502, "returned HTTP 502", 3),
        (503, "returned HTTP 503", 3),
    ],
)
def test_errors_are_named_and_retried_at_one_level(serve, kind, tmp_path, status, words, attempts):
    store = serve(kind, write(tmp_path))
    file = RemotePath.parse(f"{store.base}/m.safetensors")
    file.read(0, 1)
    store.requests.clear()
    store.fault = lambda url, wanted: status
    with pytest.raises((AccessError, TransferError), match=words):
        file.read(300_000, 1)
    # gcsfs looks for a folder of the name while it looks for the file, and that request can arrive late.
    assert len([request for request in store.requests if "prefix=" not in request]) == attempts


@every_store
def test_nobody_there(serve, kind, tmp_path):
    store = serve(kind, tmp_path)
    store.shutdown()
    store.server_close()
    with pytest.raises(TransferError, match="connection broke"):
        scan(f"{store.base}/m.safetensors")


@every_store
def test_nothing_is_read_ahead(serve, kind, tmp_path):
    store = serve(kind, write(tmp_path, length=500_000))
    assert size(f"{store.base}/m.safetensors").sets["inference"].bytes == 2_000_000
    assert store.bytes_sent < 100_000
    assert verify(f"{store.base}/m.safetensors").ok
    assert 2_000_000 < store.bytes_sent < 2_200_000


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("hf://org/typo", "repository not found"),
        ("hf://org/typo/m.safetensors", "repository not found"),
        ("hf://org", "repository not found"),
        ("hf://org/repo@typo", "revision not found"),
        ("hf://org/repo/n.safetensors", "no such file"),
    ],
)
def test_a_mistyped_name_on_the_hub(serve, tmp_path, url, words):
    serve(Hub, write(tmp_path))
    assert verify("hf://org/repo@v1").ok
    with pytest.raises(NotFoundError, match=words):
        scan(url)


def test_a_signed_redirect_is_followed_unchanged(serve, tmp_path):
    store = serve(Hub, write(tmp_path))
    assert verify(f"{store.url}/org/repo/resolve/main/m.safetensors").ok


def test_the_hub_token_does_not_follow_a_redirect_to_another_server(serve, monkeypatch, tmp_path):
    files = serve(Hub, write(tmp_path))
    hub = serve(Hub, tmp_path)
    hub.url = files.url
    monkeypatch.setenv("HF_TOKEN", "dummy")
    assert verify("hf://org/repo/m.safetensors").ok
    assert hub.signed_requests == hub.requests
    assert files.requests and not files.signed_requests


@pytest.mark.parametrize(("kind", "url"), [(S3, S3.base), (Google, Google.base), (Hub, None)])
def test_proxy_variables(serve, monkeypatch, tmp_path, kind, url):
    """One server plays both parts. A request to a proxy holds the whole URL, and a direct one only the path."""
    store = serve(kind, write(tmp_path))
    file = f"{url or store.url + '/org/repo/resolve/main'}/m.safetensors"
    monkeypatch.setenv("http_proxy", store.url)
    assert verify(file).ok
    assert all(request.startswith("http://") for request in store.requests)
    # A new server, since a request that the client gave up on can still reach the first one.
    store = serve(kind, tmp_path)
    file = f"{url or store.url + '/org/repo/resolve/main'}/m.safetensors"
    monkeypatch.setenv("http_proxy", store.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert verify(file).ok
    assert store.requests and all(request.startswith("/") for request in store.requests)


def test_a_proxy_setting_that_is_not_valid(serve, monkeypatch, cli):
    monkeypatch.setenv("http_proxy", "typo://127.0.0.1")
    with WebServer(FIXTURES) as server:
        assert "proxy or certificate setting" in cli("ls", f"{server.url}/run", code=2).stderr


@pytest.mark.parametrize("command", [["du"], ["verify", "--recursive"]])
def test_a_search_of_a_mistyped_repository(serve, tmp_path, cli, command):
    serve(Hub, tmp_path)
    assert "repository not found" in cli(*command, "hf://org/typo", code=2).stderr


def test_only_the_hub_library_retries_its_listings(serve, monkeypatch, tmp_path):
    store = serve(Hub, write(tmp_path))
    store.fault = lambda url, wanted: 503 if "/tree/" in url.path else None
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    from huggingface_hub import HfFileSystem

    with pytest.raises(OSError, match="503"):
        HfFileSystem(skip_instance_cache=True).ls("org/repo")
    requests_of_the_library = len(store.requests)
    store.requests.clear()
    with pytest.raises(TransferError, match="returned HTTP 503"):
        RemotePath.parse(store.base).listing()
    assert len(store.requests) == requests_of_the_library


@every_bucket
def test_a_search_of_a_bucket_without_the_right_to_list(serve, kind, cli):
    store = serve(kind, FIXTURES)
    store.allows_listing = False
    assert len(verify(f"{store.base}/run", recursive=True).results) == 2
    assert "access denied" in cli("verify", "--recursive", store.base, code=2).stderr
