"""Copies of safetensors and NumPy files keep their metadata, sharding and types."""

import json
import tracemalloc
import zipfile

import numpy as np
import pytest
import safetensors
from safetensors.numpy import load_file, save_file

from ckptinspect import CkptError, audit, export, scan, strip
from tests.support import FIXTURES, noise

INDEX = "model.safetensors.index.json"
SHARDS = {
    "model-00001-of-00003.safetensors": {"a": noise(2, 3)},
    "model-00002-of-00003.safetensors": {"a/Adam": noise(2, 3), "a/Adam_1": noise(2, 3)},
    "model-00003-of-00003.safetensors": {"b": noise(4)},
}


def metadata_of(path):
    with safetensors.safe_open(path, "np") as file:
        return file.metadata()


def write_raw(path, code, count, data):
    header = json.dumps({"w": {"dtype": code, "shape": [count], "data_offsets": [0, len(data)]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)
    return path


@pytest.fixture
def sharded(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for name, arrays in SHARDS.items():
        save_file(arrays, folder / name, {"format": "pt", "shard": name})
    weight_map = {key: name for name, arrays in SHARDS.items() for key in arrays}
    (folder / INDEX).write_text(json.dumps({"metadata": {"total_size": 88, "mine": 1}, "weight_map": weight_map}))
    (folder / "config.json").write_text("{}")
    return folder


@pytest.mark.parametrize("write", [strip, export])
@pytest.mark.parametrize("metadata", [None, {"format": "pt", "lora_alpha": "16"}])
def test_metadata_stays_as_it_was(tmp_path, write, metadata):
    save_file({"w": noise(2)}, tmp_path / "a.safetensors", metadata)
    assert metadata_of(write(tmp_path / "a.safetensors", tmp_path / "b.safetensors").out) == metadata


@pytest.mark.parametrize("out", ["small", "small/", "small-1.5", f"small/{INDEX}"])
def test_shards_stay_shards(sharded, tmp_path, out):
    result = strip(sharded, f"{tmp_path}/{out}")
    folder = tmp_path / out.partition("/")[0]
    weight_map = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}
    index = json.loads((folder / INDEX).read_text())
    assert index == {"metadata": {"total_size": 40, "mine": 1}, "weight_map": weight_map}
    np.testing.assert_array_equal(load_file(folder / weight_map["b"])["b"], noise(4))
    assert metadata_of(folder / weight_map["b"]) == {"format": "pt", "shard": "model-00003-of-00003.safetensors"}
    assert [entry.name for entry in result.left_out] == ["config.json"]


def test_no_shard_of_an_earlier_copy_remains(sharded, tmp_path):
    strip(sharded, tmp_path / "small", keep="*")
    assert {file.name for file in (tmp_path / "small").iterdir()} == {INDEX, *SHARDS}
    strip(sharded, tmp_path / "small", force=True)
    assert len(list((tmp_path / "small").iterdir())) == 3


def test_shards_are_joined_on_request_and_the_table_says_what_that_loses(sharded, tmp_path, cli):
    printed = cli("strip", sharded, "-o", tmp_path / "one.safetensors").stdout
    assert load_file(tmp_path / "one.safetensors").keys() == {"a", "b"}
    assert "config.json" in printed and "metadata 'shard'" in printed


@pytest.mark.parametrize("write", [strip, export])
@pytest.mark.parametrize(
    ("code", "count"), [("F8_E4M3FNUZ", 6), ("F8_E5M2FNUZ", 6), ("F8_E8M0", 6), ("F4", 12), ("F6_E2M3", 8)]
)
def test_any_type_is_copied_as_bytes(tmp_path, write, code, count):
    original = write_raw(tmp_path / "a.safetensors", code, count, b"\1\2\3\4\5\6")
    write(original, tmp_path / "b.safetensors")
    copy = (tmp_path / "b.safetensors").read_bytes()
    assert safetensors.deserialize(copy) == safetensors.deserialize(original.read_bytes())


@pytest.mark.parametrize(
    ("code", "data", "values"),
    [("F4", b"\x21\xf7", [0.5, 1, 6, -6]), ("F8_E8M0", b"\x7f\x81", [1, 4]), ("F8_E4M3FNUZ", b"\x40\xc8", [1, -2])],
)
def test_small_floats_are_decoded(tmp_path, code, data, values):
    original = write_raw(tmp_path / "a.safetensors", code, len(values), data)
    assert np.load(export(original, tmp_path / "a.npz", cast="float32").out)["w"].tolist() == values
    assert audit(original)


@pytest.mark.parametrize("code", ["F8_E8M0", "F8_E4M3FNUZ"])
def test_audit_finds_nan_in_small_floats(tmp_path, code):
    assert not audit(write_raw(tmp_path / "a.safetensors", code, 2, b"\xff\x80"))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_members_stay_as_they_were(tmp_path, save):
    arrays = {
        "names": np.array(["chat", "été"]),
        "big": noise(3).astype(">f4"),
        "columns": np.asfortranarray(noise(2, 3)),
        "dates": np.array(["2020-01-01"], "datetime64[D]"),
        "records": np.zeros(2, [("a", "i4"), ("b", "f4")]),
    }
    save(tmp_path / "a.npz", **arrays, unwanted=noise(2))
    strip(tmp_path / "a.npz", tmp_path / "b.npz", exclude="unwanted")
    with zipfile.ZipFile(tmp_path / "a.npz") as original, zipfile.ZipFile(tmp_path / "b.npz") as copy:
        assert copy.namelist() == original.namelist()[:-1]
        for member in copy.namelist():
            assert copy.read(member) == original.read(member)
            assert copy.getinfo(member).compress_type == original.getinfo(member).compress_type
    exported = export(tmp_path / "a.npz", tmp_path / "c.npz", sets="global", include="names")
    assert np.load(exported.out)["names"].tolist() == ["chat", "été"]


def save_strings(prefix, words):
    import tensorflow as tf

    tf.raw_ops.SaveV2(prefix=str(prefix), tensor_names=["keys"], shape_and_slices=[""], tensors=[tf.constant(words)])
    return scan(prefix)


def test_padded_strings_are_written_in_blocks_with_a_warning(tmp_path):
    words = [b"word%d" % number for number in range(2000)] + [b"x" * 20_000]
    checkpoint = save_strings(tmp_path / "c", words)
    tracemalloc.start()
    result = export(checkpoint, tmp_path / "a.npz", sets="global")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < result.disk_bytes / 4 and "pads every string" in result.warnings[0]
    assert np.load(result.out)["keys"].tolist() == words


def test_padding_to_gigabytes_is_refused(tmp_path):
    with pytest.raises(CkptError, match="padding would grow"):
        export(save_strings(tmp_path / "c", [b"a"] * 5000 + [b"x" * 1_000_000]), tmp_path / "a.npz", sets="global")


@pytest.mark.parametrize("name", ["out.npz", "out.safetensors", "OUT.NPZ", "out.pb", "out.onnx"])
@pytest.mark.parametrize("fixture", ["run", "v1_format", "lookup", "keras2/model.h5", "keras3/sharded.weights.json"])
def test_another_formats_suffix_is_refused(tmp_path, fixture, name):
    with pytest.raises(CkptError, match=r"another format|format from the file name"):
        strip(FIXTURES / fixture, tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["out.npz", "out.keras", "out.ckpt", "out.safetensors.index.json"])
def test_safetensors_get_no_misleading_name(tmp_path, name):
    save_file({"w": noise(2)}, tmp_path / "a.safetensors")
    with pytest.raises(CkptError, match=r"another format|for a shard index"):
        strip(tmp_path / "a.safetensors", tmp_path / name)
