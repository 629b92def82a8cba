"""How many requests and bytes each command takes over HTTP, and how many of the requests wait for one another."""

import json
import random
import zipfile
import zlib

import h5py
import numpy as np
import pytest
import safetensors.numpy

from ckptinspect import audit, diff, export, scan, strip, verify
from ckptinspect.storage import range_cache, remote
from ckptinspect.storage.crc_recorder import CrcRecorder
from ckptinspect.storage.paths import location_of
from tests.formats.samples import SAMPLES
from tests.servers import WebServer
from tests.support import FIXTURES, noise, save

# At 50 ms each, this many requests in a row take 2 seconds.
LONGEST_CHAIN = 40


@pytest.fixture
def web(tmp_path, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")
    with WebServer(tmp_path) as server:
        yield server


def assert_no_byte_twice(web):
    """Apart from the single byte that shows a file's size and version."""
    web.ranges = [(path, start, stop) for path, start, stop in web.ranges if (start, stop) != (0, 1)]
    assert web.ranges and web.bytes_sent_again() == 0


def write_layers(path, layers, elements):
    with h5py.File(path, "w") as file:
        for number in range(layers):
            file[f"layers/dense_{number}/vars/0"] = np.full(elements, number, "f4")
            file[f"layers/dense_{number}/vars/1"] = np.ones(16, "f4")
    return path


def zip_as_keras(weights, compression=zipfile.ZIP_STORED):
    path = weights.with_name("m.keras")
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("config.json", json.dumps({"class_name": "Model", "config": {}}))
        archive.write(weights, "model.weights.h5")
    return path


@pytest.mark.parametrize("name", ["m", "m.safetensors", "m.npz", "m.weights.h5"])
def test_small_tensors_share_requests(web, tmp_path, name):
    arrays = {f"w{n}{slot}": noise(256, seed=n) for n in range(334) for slot in ("", "/Adam", "/Adam_1")}
    writers = {
        "m": lambda path: save(path, arrays),
        "m.safetensors": lambda path: safetensors.numpy.save_file(arrays, path),
        "m.npz": lambda path: np.savez(path, **arrays),
        "m.weights.h5": lambda path: write_layers(path, 120, 256),
    }
    writers[name](tmp_path / name)
    for call in (
        lambda url: strip(url, tmp_path / "out" / name),
        lambda url: export(url, tmp_path / "out.safetensors", keys=True),
        lambda url: diff(url, tmp_path / name, values=True).equal or pytest.fail("the values differ"),
        audit,
    ):
        web.reset_counts()
        call(f"{web.url}/{name}")
        assert len(web.requests) <= 20


@pytest.mark.parametrize("is_zipped", [False, True])
def test_the_structure_of_a_keras_file_is_fetched_side_by_side(web, tmp_path, is_zipped):
    path = write_layers(tmp_path / "m.weights.h5", 100, 1 << 16)
    path = zip_as_keras(path) if is_zipped else path
    web.latency = 0.05
    assert scan(f"{web.url}/{path.name}").variables == scan(path).variables
    assert web.longest_chain <= LONGEST_CHAIN and web.bytes_sent < path.stat().st_size / 5


def test_the_headers_of_shards_are_fetched_side_by_side(web, tmp_path):
    shard_of = {}
    for number in range(20):
        # The header is longer than one block.
        arrays = {f"{'layer.' * 60}{number}.{n}": np.ones(1, "f4") for n in range(100)}
        safetensors.numpy.save_file(arrays, tmp_path / f"{number}.safetensors")
        shard_of |= dict.fromkeys(arrays, f"{number}.safetensors")
    (tmp_path / "m.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    web.latency = 0.05
    assert len(scan(f"{web.url}/m.safetensors.index.json").variables) == 2000
    assert web.longest_chain <= 24


def test_the_shards_of_a_bundle_are_looked_up_side_by_side(web, tmp_path):
    import tensorflow as tf

    prefixes = [str(save(tmp_path / f"part{n}", {f"w{n}": noise(300)})) for n in range(100)]
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=prefixes, destination_prefix=str(tmp_path / "m"))
    web.latency = 0.05
    assert len(scan(f"{web.url}/m").variables) == 100
    assert web.longest_chain <= LONGEST_CHAIN


@pytest.mark.parametrize("sample", [s for s in SAMPLES if s.has_values], ids=lambda sample: sample.name)
def test_verify_fetches_no_byte_twice(web, tmp_path, sample):
    assert verify(f"{web.url}/{sample.write(tmp_path).path.name}").ok
    assert_no_byte_twice(web)


def test_tied_tensors_are_fetched_once_and_both_are_reported(web, tmp_path, monkeypatch):
    # Values are not kept, as for large tensors.
    monkeypatch.setattr(remote, "_SMALL_BYTES", 0)
    monkeypatch.setattr(range_cache, "BLOCK_BYTES", 1)
    monkeypatch.setattr(range_cache, "_MOST_AHEAD_BYTES", 0)
    path = tmp_path / "tied.pt"
    path.write_bytes((FIXTURES / "torch/tied.pt").read_bytes())
    source = scan(FIXTURES / "torch/tied.pt").source
    tied = [source.entries.names[row] for row in next(iter(source.entries.same_as.items()))]
    streamed = []
    stream = remote.RemotePath.stream
    monkeypatch.setattr(remote.RemotePath, "stream", lambda *call: streamed.append(call[1:]) or stream(*call))
    assert verify(f"{web.url}/tied.pt").ok and len(streamed) == len(set(streamed))

    values = source.get_tensor(tied[0]).tobytes()
    path.write_bytes(path.read_bytes().replace(values, values[::-1]))
    (result,) = verify(f"{web.url}/tied.pt").results
    assert set(tied) <= {name for finding in result.findings for name in finding.variables}


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_the_crc_of_a_large_keras_file_takes_no_second_download(web, tmp_path, compression):
    zip_as_keras(write_layers(tmp_path / "m.weights.h5", 4, 400_001), compression)
    assert verify(f"{web.url}/m.keras").ok
    assert_no_byte_twice(web)


def test_a_changed_value_fails_the_crc_as_it_does_locally(web, tmp_path):
    path = zip_as_keras(write_layers(tmp_path / "m.weights.h5", 4, 400_001))
    data = bytearray(path.read_bytes())
    data[len(data) * 5 // 8] ^= 1
    path.write_bytes(data)
    (there,), (here,) = (verify(place).results[0].findings for place in (f"{web.url}/m.keras", path))
    assert there.message.replace(f"{web.url}/m.keras", str(path)) == here.message and "CRC-32" in here.message
    assert_no_byte_twice(web)


@pytest.mark.parametrize("seed", range(10))
def test_a_crc_from_parts_is_that_of_the_whole(tmp_path, seed):
    rng = random.Random(seed)
    data = rng.randbytes(5000)
    (tmp_path / "data").write_bytes(data)
    recorder = CrcRecorder(location_of(tmp_path / "data"))
    for _ in range(2 * seed):
        recorder.read(rng.randrange(5000), rng.randrange(900))
    start, stop = sorted(rng.sample(range(5001), 2))
    assert recorder.crc_of(start, stop - start) == zlib.crc32(data[start:stop])


@pytest.mark.parametrize("seed", range(5))
def test_the_cache_gives_the_right_bytes_in_bounded_memory(monkeypatch, seed):
    monkeypatch.setattr(range_cache, "_ROOM_BYTES", 300_000)
    rng = random.Random(seed)
    data = rng.randbytes(3_000_000)
    cache = range_cache.RangeCache()
    for _ in range(300):
        start = rng.randrange(len(data))
        stop = min(start + rng.choice([0, 1, 5000, 200_000, 400_000]), len(data))
        read = cache.read("file", len(data), start, stop, lambda a, b: data[a:b], keep=rng.random() < 0.7)
        assert read == data[start:stop]
        assert sum(len(piece.data) for piece in cache._files["file"].pieces) <= 2 * 300_000
