"""A copy keeps the other files of a model's folder and the links of an HDF5 file, or says that it does not."""

import shutil

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

from ckptinspect import CkptError, du, scan, size, strip, verify
from tests.formats.samples import write_preset
from tests.servers import WebServer
from tests.support import FIXTURES, copied, noise

OTHERS = {"tfhub_module.pb": b"\x08\x03", "notes/deep/card.md": b"card", "variables/extra.txt": b"extra"}


def add_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def files_of(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def names_left_out(result):
    return [entry.name for entry in result.left_out]


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with WebServer(tmp_path) as server:
        yield server


def test_a_saved_models_other_files_are_counted_and_copied(tmp_path):
    model = copied("lookup", tmp_path)
    add_files(model, OTHERS | {"variables/variables.data-00001-of-00002": b"stale"})
    assert size(model).disk_bytes == sum(map(len, files_of(model).values()))
    result = strip(model, tmp_path / "small")
    assert OTHERS.items() <= files_of(tmp_path / "small").items()
    assert names_left_out(result) == ["fingerprint.pb", "variables/variables.data-00001-of-00002"]
    assert strip(model, dry_run=True).left_out == result.left_out
    assert tf.saved_model.load(result.out)(["pear", "plum"])["total"].numpy().tolist() == [16, 18]


def test_checkpoints_in_a_models_folder_are_copied_and_counted_once(tmp_path):
    model = copied("lookup", tmp_path)
    shutil.copytree(FIXTURES / "run", model / "run", ignore=shutil.ignore_patterns("*.npy", "checkpoint"))
    np.savez(model / "table.npz", table=noise(3))
    assert du(model).disk_bytes == sum(map(len, files_of(model).values()))
    assert "copied unchanged" in strip(model, tmp_path / "small").notes[-1]
    assert files_of(tmp_path / "small/run") == files_of(model / "run")


def test_what_cannot_be_copied_is_listed(tmp_path):
    model = copied("lookup", tmp_path)
    add_files(model, {".git/HEAD": b"main"})
    (model / "broken").symlink_to("nowhere")
    (model / "up").symlink_to(tmp_path)
    strip(model, model / "small")
    result = strip(model, model / "small", force=True)
    assert set(names_left_out(result)) == {".git", "broken", "up", "small", "fingerprint.pb"}


def test_a_saved_model_on_a_web_server_is_copied_by_name(tmp_path, server):
    add_files(copied("lookup", tmp_path), OTHERS)
    result = strip(f"{server.url}/lookup", tmp_path / "small")
    assert {"tfhub_module.pb", "assets/words.txt"} <= files_of(tmp_path / "small").keys()
    assert "any other files" in names_left_out(result)


def save_text_model(folder, last_layer):
    text = keras.layers.TextVectorization(output_mode="count", name="words")
    text.adapt(["a b c", "b c d"])
    keras.Sequential([keras.Input((1,), dtype="string"), text, last_layer]).save(folder, zipped=False)
    return text.get_vocabulary()


def test_an_unzipped_model_keeps_its_files(tmp_path, server):
    vocabulary = save_text_model(tmp_path / "model", keras.layers.Dense(2))
    add_files(tmp_path / "model", OTHERS)
    strip(tmp_path / "model", tmp_path / "small")
    assert strip(tmp_path / "model", tmp_path / "small", force=True).left_out == []
    assert files_of(tmp_path / "small").keys() == files_of(tmp_path / "model").keys()
    assert "assets" in names_left_out(strip(tmp_path / "model", tmp_path / "alone.weights.h5"))
    strip(f"{server.url}/model/model.weights.h5", tmp_path / "fetched")
    assert keras.models.load_model(tmp_path / "fetched").layers[0].get_vocabulary() == vocabulary
    add_files(tmp_path / "small", {"notes/mine.txt": b"mine"})
    with pytest.raises(CkptError, match="contains other files"):
        strip(tmp_path / "model", tmp_path / "small", force=True)


def test_assets_with_unknown_names_are_not_lost_over_http(tmp_path, server):
    class Custom(keras.layers.Dense):
        pass

    save_text_model(tmp_path / "model", Custom(2))
    with pytest.raises(CkptError, match="does not list"):
        strip(f"{server.url}/model/model.weights.h5", tmp_path / "small")


def test_keras_shards_go_into_a_folder(tmp_path):
    result = strip(FIXTURES / "keras3/sharded.weights.json", tmp_path / "small")
    assert result.out == str(tmp_path / "small/sharded.weights.json")
    assert names_left_out(result) == ["model.keras", "model.weights.h5"]


@pytest.mark.parametrize("sharded", [False, True])
def test_a_preset_is_one_checkpoint_and_is_copied_whole(tmp_path, server, sharded):
    task = write_preset(tmp_path / "preset", sharded=sharded)
    checkpoint = scan(tmp_path / "preset")
    assert sum(variable.elements for variable in checkpoint.select(sets="inference")) == task.count_params()
    assert "from_preset" in checkpoint.source.loader
    weights = task.get_weights()
    for path, out in ((tmp_path / "preset", tmp_path / "small"), (f"{server.url}/preset", tmp_path / "fetched")):
        assert strip(path, out).dropped and verify(out)
        assert files_of(out).keys() == files_of(tmp_path / "preset").keys()
        loaded = keras.models.clone_model(task, recursive=True)
        backbone = loaded.layers[0]
        backbone.load_weights(out / ("model.weights.json" if sharded else "model.weights.h5"))
        keras.saving.load_weights(loaded, out / "task.weights.h5", objects_to_skip=[backbone, *backbone.layers])
        np.testing.assert_equal(loaded.get_weights(), weights)
    (tmp_path / "preset/task.weights.h5").unlink()
    strip(tmp_path / "preset", tmp_path / "small", force=True)
    assert not (tmp_path / "small/task.weights.h5").exists()


def test_hdf5_links_stay_links(tmp_path):
    with h5py.File(tmp_path / "a.weights.h5", "w") as file:
        file["layers/dense/vars/0"] = noise(2, 2)
        file["layers/dense_1/vars/0"] = h5py.SoftLink("/layers/dense/vars/0")
        file["layers/dense_2"] = file["layers/dense"]
        file["layers/dense_3/vars/0"] = file["layers/dense/vars/0"]
        file["layers/dense_4"] = h5py.SoftLink("dense_2")
        file["optimizer/vars/0"] = 3
        file["step"] = h5py.SoftLink("/optimizer/vars/0")
    result = strip(tmp_path / "a.weights.h5", tmp_path / "b.weights.h5")
    assert names_left_out(result) == ["step"]
    with h5py.File(result.out) as copy:
        assert list(copy) == ["layers"] and len(copy["layers"]) == 5
        assert all(layer["vars/0"] == copy["layers/dense/vars/0"] for layer in copy["layers"].values())
        assert copy["layers"].get("dense_4", getlink=True).path == "dense_2"


def test_names_outside_ascii_are_copied(tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, name="entrée")])
    model.save(tmp_path / "a.h5")
    loaded = keras.models.load_model(strip(tmp_path / "a.h5", tmp_path / "b.h5").out)
    np.testing.assert_equal(loaded.get_layer("entrée").get_weights(), model.get_weights())
