import json
import pickle
import zipfile

import h5py
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from ckptinspect import CkptError, scan
from ckptinspect.storage.location import LocalPath
from tests.support import FIXTURES, copied, noise

ARRAYS = {"a/w": noise(3, 4), "step": np.array(7), "half": noise(5).astype(np.float16)}


def assert_holds(checkpoint, arrays):
    assert checkpoint.by_name.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(checkpoint.get_tensor(name), array)


def test_safetensors_whole_and_sharded(tmp_path):
    safetensors.numpy.save_file(ARRAYS, tmp_path / "any.name")
    assert_holds(scan(tmp_path / "any.name"), ARRAYS)
    shards = {name: f"m-{number + 1:05d}-of-00003.safetensors" for number, name in enumerate(ARRAYS)}
    for name, shard in shards.items():
        safetensors.numpy.save_file({name: ARRAYS[name]}, tmp_path / shard)
    (tmp_path / "m.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_holds(scan(tmp_path / shards["step"]), ARRAYS)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz_in_any_order_and_endianness(tmp_path, write):
    arrays = ARRAYS | {"fortran": np.asfortranarray(noise(3, 4)), "big": noise(4).astype(">f4")}
    write(tmp_path / "a.npz", **arrays)
    assert_holds(scan(tmp_path / "a.npz"), arrays)


def test_a_pickled_array_is_listed_and_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}], object))
    checkpoint = scan(tmp_path / "a.npy")
    assert checkpoint.variables[0].dtype == "unknown(pickle)"
    with pytest.raises(CkptError, match="cannot decode"):
        checkpoint.get_tensor("a")


@pytest.mark.parametrize("as_text", [False, True])
def test_every_constant_of_a_graph_is_a_row(tmp_path, as_text):
    arrays = {
        "w": noise(3, 4),
        "filled": np.full((2, 5), 0.5, np.float32),
        "half": np.float16(2),
        "words": np.array([b"a", b"b"], object),
    }
    with tf.Graph().as_default() as graph:
        for name, array in arrays.items():
            tf.constant(0.5, shape=(2, 5), name=name) if name == "filled" else tf.constant(array, name=name)
    tf.io.write_graph(graph, str(tmp_path), "graph.bin", as_text)
    assert_holds(scan(tmp_path / "graph.bin"), arrays)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"GGUF\0\0\0\x03" + bytes(40), "big-endian GGUF"),
        (b"\x1f\x8b\x08" + bytes(40), "compressed archive"),
        (pickle.dumps({"w": 1}), "pickle"),
        (b"\x07\x03\x01\x02" * 20, "not a checkpoint"),
    ],
)
def test_foreign_files_are_named(cli, tmp_path, content, named):
    (tmp_path / "model.ckpt").write_bytes(content)
    assert named in cli("ls", tmp_path / "model.ckpt", code=2).stderr


@pytest.mark.parametrize(
    "fixture",
    [
        "keras3/model.keras",
        "keras3/model.weights.h5",
        "keras2/model.h5",
        "lookup/saved_model.pb",
        "v1_format/model.ckpt",
    ],
)
def test_a_cut_file_is_refused(cli, tmp_path, fixture):
    file = copied(fixture, tmp_path)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert "again" in cli("ls", file, code=2).stderr


@pytest.mark.parametrize("config", ["{not json", "[1, 2]", '{"class_name": "Sequential", "config": {"layers": 5}}'])
def test_a_bad_config_never_costs_the_listing(tmp_path, config):
    with zipfile.ZipFile(FIXTURES / "keras3/model.keras") as old, zipfile.ZipFile(tmp_path / "m.keras", "w") as new:
        for name in old.namelist():
            new.writestr(name, config if name == "config.json" else old.read(name))
    assert len(scan(tmp_path / "m.keras").select(["optimizer-slot"])) == 12


def test_hdf5_links_to_other_files_are_not_followed(tmp_path):
    file = copied("keras3/model.weights.h5", tmp_path)
    (tmp_path / "secret").write_bytes(bytes(16))
    with h5py.File(file, "r+") as store:
        store["layers/other"] = h5py.ExternalLink(str(FIXTURES / "keras2/model.h5"), "/")
        store.create_dataset("layers/dense/vars/9", (4,), "f4", external=[(str(tmp_path / "secret"), 0, 16)])
    checkpoint = scan(file)
    assert len(checkpoint.variables) == 23 and "link to other files" in checkpoint.warnings[0]
    with pytest.raises(CkptError, match="another file"):
        checkpoint.get_tensor("layers/dense/vars/9")


@pytest.mark.parametrize("name", ["big.keras", "big.weights.h5", "big.h5"])
def test_listing_a_keras_file_reads_metadata_only(tmp_path, monkeypatch, name):
    import io

    import keras

    keras.Sequential([keras.Input((2000,)), keras.layers.Dense(2000)]).save(
        tmp_path / name
    ) if "weights" not in name else keras.Sequential([keras.Input((2000,)), keras.layers.Dense(2000)]).save_weights(
        tmp_path / name
    )
    read = []

    class Counting(io.FileIO):
        def readinto(self, buffer):
            read.append(super().readinto(buffer))
            return read[-1]

    monkeypatch.setattr(LocalPath, "open", lambda self: io.BufferedReader(Counting(self.path)))
    assert scan(tmp_path / name).select(["inference"]) and 0 < sum(read) < 1 << 20


@pytest.mark.parametrize("length", [0, 3, 200, 2**32 - 1])
def test_an_npy_header_that_lies_about_its_length_is_damage(cli, tmp_path, length):
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (2,), }\n"
    (tmp_path / "w.npy").write_bytes(b"\x93NUMPY\2\0" + length.to_bytes(4, "little") + header + bytes(8))
    assert "header of w.npy is truncated or malformed" in cli("ls", tmp_path / "w.npy", code=2).stderr
