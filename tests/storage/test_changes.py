"""A file that changes during a read is a `TransferError`, and nothing is written."""

import os
import shutil
from functools import cache

import h5py
import numpy as np
import pytest
import safetensors.numpy

from ckptinspect import TransferError, audit, diff, export, scan, show, strip, verify
from ckptinspect.storage import retry
from tests import servers
from tests.support import copied

NAMES = ["m.npy", "m.npz", "m.safetensors", "m.weights.h5", "packed.weights.h5"]


def write(path, value, length=300_000):
    arrays = {f"layers/dense_{n}/vars/0": np.full(length, value, "f4") for n in range(3)}
    if path.suffix == ".npy":
        np.save(path, np.full(3 * length, value, "f4"))
    elif path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".safetensors":
        path.write_bytes(safetensors.numpy.save(arrays))
    else:
        with h5py.File(path, "w") as file:
            for name, array in arrays.items():
                file.create_dataset(name, data=array, compression="gzip" if "packed" in path.name else None)
    return path


def rewrite(path):
    before = path.stat()
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, (before.st_atime, before.st_mtime + 5))


def replace(path):
    """With the size and the time of the original."""
    os.replace(shutil.copy2(path, f"{path}.new"), path)


def empty(path):
    path.write_bytes(b"")


CALLS = {
    "export": lambda checkpoint, out, **more: export(checkpoint, out / "x.npz", **more),
    "strip": lambda checkpoint, out, **more: strip(checkpoint, f"{out}/", **more),
    "verify": lambda checkpoint, out, **more: verify(checkpoint, **more),
    "audit": lambda checkpoint, out, **more: audit(checkpoint, **more),
    "show": lambda checkpoint, out: show(checkpoint, "*"),
    "diff": lambda checkpoint, out: diff(checkpoint, checkpoint, values=True),
}


def assert_notices(call, checkpoint, tmp_path, **more):
    with pytest.raises(TransferError, match="changed while it was being read"):
        CALLS[call](checkpoint, tmp_path / "out", **more)
    assert not list((tmp_path / "out").glob("*"))


@pytest.mark.parametrize("change", [rewrite, replace, empty])
@pytest.mark.parametrize("name", NAMES)
def test_local_file(tmp_path, name, change):
    for call in CALLS:
        if call == "strip" and name == "m.npy":
            continue
        with scan(write(tmp_path / name, 1)) as checkpoint:
            change(tmp_path / name)
            assert_notices(call, checkpoint, tmp_path)


@pytest.mark.parametrize("call", ["export", "strip", "verify"])
@pytest.mark.parametrize(
    ("fixture", "file"),
    [
        ("run", "model.ckpt-100.index"),
        ("keras2/saved_model", "saved_model.pb"),
        ("keras3/model.keras", ""),
        ("keras3/sharded.weights.json", ""),
    ],
)
def test_a_file_that_has_been_read_already(tmp_path, call, fixture, file):
    path = copied(fixture, tmp_path)
    replace_once = cache(replace)
    assert_notices(call, path, tmp_path, progress=lambda done, total: replace_once(path / file))


@pytest.mark.parametrize("call", ["export", "strip"])
@pytest.mark.parametrize("name", NAMES[1:])
def test_in_the_middle_of_a_copy(tmp_path, name, call):
    path = write(tmp_path / name, 1)
    assert_notices(call, path, tmp_path, progress=lambda done, total: rewrite(path))


def test_training_may_write_the_state_file(tmp_path):
    run = copied("run", tmp_path)
    export(run, tmp_path / "x.npz", progress=lambda done, total: replace(run / "checkpoint"))


def test_a_change_of_folder_is_no_change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with scan(write(tmp_path / "m.npz", 1).name) as checkpoint:
        monkeypatch.chdir(tmp_path.parent)
        assert verify(checkpoint).ok


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setattr(retry, "PAUSES", (0,))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")


@pytest.mark.parametrize("ranges", [True, False], ids=["ranges", "no ranges"])
@pytest.mark.parametrize("sign", ["ETag", "Last-Modified", "longer", "shorter"])
@pytest.mark.parametrize("name", NAMES[:4])
def test_http(tmp_path, monkeypatch, name, sign, ranges):
    headers = {"ETag": '"1"', "Last-Modified": "Mon, 01 Jan 2024 00:00:01 GMT"}
    end_headers = servers._Handler.end_headers

    def with_version(handler):
        if sign in headers:
            handler.send_header(sign, headers[sign])
        end_headers(handler)

    monkeypatch.setattr(servers._Handler, "end_headers", with_version)
    write(tmp_path / name, 1)
    with servers.WebServer(tmp_path) as server:
        server.serves_ranges = ranges
        with scan(f"{server.url}/{name}") as checkpoint:
            assert verify(checkpoint).ok
            write(tmp_path / name, 2, {"longer": 300_001, "shorter": 1}.get(sign, 300_000))
            headers.update({"ETag": '"2"', "Last-Modified": "Mon, 01 Jan 2024 00:00:02 GMT"})
            for call in ("export", "verify", "show"):
                assert_notices(call, checkpoint, tmp_path)


def test_s3(tmp_path, monkeypatch):
    import boto3

    with servers.s3_bucket(tmp_path) as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        client = boto3.client("s3")

        def upload(name, *how):
            client.put_object(Bucket="models", Key=name, Body=write(tmp_path / name, *how).read_bytes())

        for name, length in [("m.safetensors", 300_000), ("m.safetensors", 1), ("m.npz", 300_000)]:
            upload(name, 1)
            with scan(f"s3://models/{name}") as checkpoint:
                assert verify(checkpoint).ok
                upload(name, 2, length)
                with pytest.raises(TransferError, match="changed while"):
                    checkpoint.source.get_tensor("layers/dense_2/vars/0")
                assert_notices("export", checkpoint, tmp_path)
            client.delete_object(Bucket="models", Key=name)  # moto keeps one store for the whole process
