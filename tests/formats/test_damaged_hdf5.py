"""HDF5 files on which the library itself would hang or raise, and sound ones that only look odd."""

import faulthandler
import sys
import zipfile

import h5py
import numpy as np
import pytest

from ckptinspect import CkptError, scan, strip, verify
from tests.support import FIXTURES, flip


@pytest.fixture(autouse=True)
def end_a_hang():
    """A loop inside HDF5 ignores signals, so only this would end the test run."""
    faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def legacy(tmp_path):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.attrs.update(keras_version="2.15.0", backend="tensorflow", layer_names=["dense"])
        file["dense/kernel"] = np.eye(2, dtype="f4")
        file["dense"].attrs["weight_names"] = ["kernel"]
    return tmp_path / "m.h5"


def rules_broken_by(path):
    return [finding.rule for finding in verify(path).results[0].findings]


def test_a_flipped_bit_in_the_size_or_number_of_any_string(legacy):
    sound = legacy.read_bytes()
    for text in (b"2.15.0", b"tensorflow"):
        header = sound.index(text) - 16
        for offset in (0, 1, 8, 9, 15):
            for bit in range(8):
                legacy.write_bytes(sound)
                flip(legacy, header + offset, bit)
                assert rules_broken_by(legacy) == ["damaged-file"], (text, offset, bit)


@pytest.mark.parametrize("filler", [b"\0", b"\xff"])
def test_a_lost_sector_in_a_heap(legacy, filler):
    data = bytearray(legacy.read_bytes())
    start = data.index(b"GCOL") + 16
    data[start : start + 512] = filler * 512
    legacy.write_bytes(data)
    assert rules_broken_by(legacy) == ["damaged-file"]
    with pytest.raises(CkptError, match=r"m\.h5.*heap"):
        scan(legacy)


def test_a_heap_that_grew_inside_a_zip(tmp_path):
    data = bytearray((FIXTURES / "keras3/model.keras").read_bytes())
    data[data.index(b"GCOL") + 9] ^= 0x40
    (tmp_path / "m.keras").write_bytes(data)
    assert rules_broken_by(tmp_path / "m.keras") == ["damaged-file"]


def test_a_stored_size_that_does_not_fit_the_shape(legacy):
    with h5py.File(legacy) as file:
        address = file["dense/kernel"].id.get_offset()
    layout = address.to_bytes(8, "little") + (16).to_bytes(8, "little")
    flip(legacy, legacy.read_bytes().index(layout) + 8, 1)
    assert rules_broken_by(legacy) == ["damaged-file"]


def test_a_dataset_that_lost_its_shape_is_no_named_type(legacy):
    with h5py.File(legacy, "a") as file:
        file["type"] = np.dtype("f4")
        file["type"].attrs["note"] = [1, 2]
        first_message = h5py.h5o.get_info(file["dense/kernel"].id).addr + 16
    assert rules_broken_by(legacy) == []
    flip(legacy, first_message)
    assert rules_broken_by(legacy) == ["damaged-file"]


def test_a_zip_member_without_a_name(tmp_path):
    data = bytearray((FIXTURES / "keras3/model.keras").read_bytes())
    data[data.rindex(b"config.json")] = 0
    (tmp_path / "m.keras").write_bytes(data)
    assert rules_broken_by(tmp_path / "m.keras") == ["damaged-file"]


def test_large_heaps_and_values_that_look_like_a_heap_are_sound(legacy):
    lookalike = b"GCOL\1\0\0\0" + (64).to_bytes(8, "little") + bytes(48)
    with h5py.File(legacy, "a") as file:
        file.attrs["notes"] = ["x" * length for length in range(0, 9000, 77)]
        file["dense/bytes"] = np.frombuffer(lookalike, ">u2")
    assert rules_broken_by(legacy) == []
    assert scan(legacy).get_tensor("dense/bytes").astype(">u2").tobytes() == lookalike


def test_a_name_that_is_not_utf8_is_copied(tmp_path):
    with h5py.File(tmp_path / "m.weights.h5", "w") as file:
        file.create_group(b"laye\xf2s").create_group("dense/vars")["0"] = np.eye(2, dtype="f4")
    with h5py.File(strip(tmp_path / "m.weights.h5", tmp_path / "out.weights.h5").out) as file:
        assert file[b"laye\xf2s/dense/vars/0"][...].tolist() == [[1, 0], [0, 1]]


def test_a_null_dataspace_and_references_are_no_damage(tmp_path):
    with h5py.File(tmp_path / "m.weights.h5", "w") as file:
        group = file.create_group("layers/dense/vars")
        group["0"] = h5py.Empty("f4")
        group.create_dataset("1", data=[group.ref], dtype=h5py.ref_dtype)
    assert rules_broken_by(tmp_path / "m.weights.h5") == []
    assert scan(tmp_path / "m.weights.h5").get_tensor("layers/dense/vars/0").size == 0


def test_a_deep_config_is_rewritten(tmp_path):
    config = '{"class_name":"Sequential","config":{"name":"s","layers":[' * 200 + "]}}" * 200
    with zipfile.ZipFile(FIXTURES / "keras3/model.keras") as old, zipfile.ZipFile(tmp_path / "m.keras", "w") as new:
        for name in old.namelist():
            new.writestr(name, config if name == "config.json" else old.read(name))
    with zipfile.ZipFile(strip(tmp_path / "m.keras", tmp_path / "out.keras").out) as copy:
        assert copy.read("config.json").decode().replace(" ", "") == config
