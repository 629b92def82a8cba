"""A limit of ours is never damage, and an odd header is never a traceback."""

import json
import os
import zipfile

import numpy as np
import pytest
from numpy.lib import format as npy

from ckptinspect import CkptError, DamagedError, diff, export, scan, verify
from ckptinspect.errors import LimitError
from ckptinspect.formats.tensorflow.sorted_table import Table, write_table
from ckptinspect.model import limits
from tests.support import FIXTURES, copied


def safetensors_file(path, name, shape, size):
    header = json.dumps({name: {"dtype": "F32", "shape": shape, "data_offsets": [0, size]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(size))
    return path


@pytest.mark.parametrize(
    ("fixture", "limit"),
    [
        ("averaged/model.ckpt", "ENTRIES"),
        ("averaged/model.ckpt", "SHARDS"),
        ("averaged/model.ckpt", "MESSAGE_BYTES"),
        ("keras3/model.keras", "DECOMPRESSED_BYTES"),
        ("keras3/model.weights.h5", "NESTING"),
    ],
)
def test_a_sound_file_beyond_a_limit_is_not_called_damaged(cli, monkeypatch, fixture, limit):
    monkeypatch.setattr(limits, limit, 0)
    output = cli("verify", FIXTURES / fixture, code=2).output
    assert "limit" in output and fixture in output.replace(os.sep, "/") and "damaged" not in output


def test_a_long_name_is_a_limit(tmp_path):
    with (tmp_path / "table").open("wb") as file:
        write_table(file, [(b"w" * (limits.NAME_BYTES + 1), b"")])
    data = (tmp_path / "table").read_bytes()
    with pytest.raises(LimitError, match="names exceed"):
        list(Table(lambda start, size: data[start : start + size], len(data)).records())


def test_compressed_weights_are_not_held_whole(tmp_path, monkeypatch):
    original, path = FIXTURES / "keras3/model.keras", tmp_path / "m.keras"
    with zipfile.ZipFile(original) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
        monkeypatch.setattr(limits, "DECOMPRESSED_BYTES", old.getinfo("model.weights.h5").file_size - 1)
    assert verify(path).ok and diff(original, path, values=True).equal


@pytest.mark.parametrize(("limit", "cause"), [(2**31, "zeros where a field"), (2**20, "exceeds the 2 GB")])
def test_a_meta_that_ends_in_zeros_is_refused_at_once(cli, tmp_path, monkeypatch, limit, cause):
    prefix = copied("averaged/model.ckpt", tmp_path)
    os.truncate(f"{prefix}.meta", 9 << 20)
    monkeypatch.setattr(limits, "MESSAGE_BYTES", limit)
    assert cause in " ".join(cli("ls", prefix).output.split())


def test_half_a_surrogate_pair_in_a_name_is_percent_encoded(tmp_path):
    path = safetensors_file(tmp_path / "m.safetensors", "a\ud800", [1], 4)
    with np.load(export(path, tmp_path / "out.npz").out) as arrays:
        assert list(arrays) == ["a%ED%A0%80"]


def test_an_empty_tensor_with_a_huge_axis(cli, tmp_path):
    path = safetensors_file(tmp_path / "m.safetensors", "a", [0, 2**62], 0)
    assert "no elements" in cli("show", path, "a").output
    with pytest.raises(CkptError, match="shape"):
        export(path, tmp_path / "out.npz")


@pytest.mark.parametrize(
    ("descr", "shape", "data", "error"),
    [
        ("<U1", (1,), b"\xff" * 4, DamagedError),
        ("S1", (1,) * 70, b"a", DamagedError),
        (("<f4",), (1,), bytes(4), DamagedError),
        ("<U0", (2**40,), b"", LimitError),
    ],
)
def test_odd_numpy_headers(tmp_path, descr, shape, data, error):
    with (tmp_path / "a.npy").open("wb") as file:
        npy.write_array_header_1_0(file, {"descr": descr, "shape": shape, "fortran_order": False})
        file.write(data)
    with pytest.raises(error, match=r"a\.npy"):
        scan(tmp_path / "a.npy").source.strings("a")
