"""At least one small checkpoint of each format, written by its own library, alone in an empty folder."""

import json
import shutil

import numpy as np

from tests.formats import (
    samples_gguf,
    samples_huggingface,
    samples_onnx,
    samples_orbax,
    samples_tflite,
    samples_torch,
    samples_torch_distributed,
)
from tests.formats.sample import Sample, Written
from tests.support import FIXTURES, noise, reference_values

ARRAYS = {
    "dense/kernel": noise(40, 30),
    "dense/kernel/Adam": noise(40, 30, seed=1),
    "dense/kernel/Adam_1": noise(40, 30, seed=2),
    "dense/ids": np.arange(7),
}


def _fixture(pattern, name):
    def write(folder):
        for source in FIXTURES.glob(pattern):
            (shutil.copytree if source.is_dir() else shutil.copy)(source, folder / source.name)
        return Written(folder / name, reference_values(folder / name))

    return write


def _bytes_of(arrays):
    return {name: array.tobytes() for name, array in arrays.items()}


def _safetensors(folder):
    from safetensors.numpy import load_file, save_file

    save_file(ARRAYS, folder / "model.safetensors")
    return Written(folder / "model.safetensors", _bytes_of(load_file(folder / "model.safetensors")))


def _sharded_safetensors(folder):
    from safetensors.numpy import save_file

    shards = {name: f"model-0000{number % 2 + 1}-of-00002.safetensors" for number, name in enumerate(ARRAYS)}
    for shard in set(shards.values()):
        save_file({name: ARRAYS[name] for name in ARRAYS if shards[name] == shard}, folder / shard)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": shards}))
    return Written(index, _bytes_of(ARRAYS))


def _npz(save):
    def write(folder):
        save(folder / "model.npz", **ARRAYS)
        return Written(folder / "model.npz", _bytes_of(ARRAYS))

    return write


def _npy(folder):
    np.save(folder / "kernel.npy", ARRAYS["dense/kernel"])
    return Written(folder / "kernel.npy", _bytes_of({"kernel": ARRAYS["dense/kernel"]}))


def _frozen_graph(folder):
    import tensorflow as tf

    weights = {"dense/kernel": noise(40, 30), "dense/bias": noise(30)}
    with tf.Graph().as_default() as graph:
        kernel, bias = (tf.constant(value, name=name) for name, value in weights.items())
        tf.add(tf.compat.v1.placeholder(tf.float32, [None, 40]) @ kernel, bias, name="output")
    (folder / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return Written(folder / "model.pb", _bytes_of(weights))


def write_preset(folder, *, sharded=False):
    """The layout of KerasHub's `save_to_preset`. Returns the compiled task, whose first layer is the backbone."""
    import keras

    keras.utils.set_random_seed(0)
    layers = [keras.Input((40,)), keras.layers.Dense(30, name="stem"), keras.layers.Dense(30, name="block")]
    backbone = keras.Sequential(layers, name="backbone")
    task = keras.Sequential([keras.Input((40,)), backbone, keras.layers.Dense(3, name="head")], name="task")
    task.compile("adam", "mse")
    task.optimizer.build(task.trainable_variables)
    (folder / "assets/tokenizer").mkdir(parents=True)
    if sharded:
        backbone.save_weights(folder / "model.weights.json", max_shard_size=5000 / 1024**3)
    else:
        backbone.save_weights(folder / "model.weights.h5")
    keras.saving.save_weights(task, folder / "task.weights.h5", objects_to_skip=[backbone, *backbone.layers])
    configs = {
        "config.json": keras.saving.serialize_keras_object(backbone),
        "task.json": {"class_name": "Classifier", "config": {}},
        "tokenizer.json": {"class_name": "Tokenizer", "config": {"config_file": "tokenizer.json"}},
        "metadata.json": {"keras_version": keras.version(), "keras_hub_version": "0.32.0"},
    }
    for name, config in configs.items():
        (folder / name).write_text(json.dumps(config))
    (folder / "assets/tokenizer/vocabulary.txt").write_text("pear\nplum\n")
    return task


def _preset(sharded):
    def write(folder):
        preset = folder / "preset"
        write_preset(preset, sharded=sharded)
        values = reference_values(preset / ("model.weights.json" if sharded else "model.weights.h5"))
        head = reference_values(preset / "task.weights.h5")
        return Written(preset, values | {f"task.weights.h5/{key}": value for key, value in head.items()})

    return write


def _listing(folder):
    import tensorflow as tf

    reader = tf.train.load_checkpoint(str(FIXTURES / "run"))
    (folder / "variables.txt").write_bytes(reader.debug_string())
    return Written(folder / "variables.txt", dict.fromkeys(reader.get_variable_to_shape_map()))


SAMPLES = [
    Sample("tf-bundle", "name-based", _fixture("run/model.ckpt-100.*", "model.ckpt-100")),
    Sample("tf-bundle", "object-based", _fixture("keras2/objects.*", "objects")),
    Sample("tf-v1", "v1", _fixture("v1_format/model.ckpt*", "model.ckpt")),
    Sample("saved-model", "keras saved model", _fixture("keras2/saved_model", "saved_model")),
    Sample("saved-model", "saved model with assets", _fixture("lookup", "lookup")),
    Sample("frozen-graph", "frozen graph", _frozen_graph),
    Sample("keras-v3", "keras archive", _fixture("keras3/model.keras", "model.keras")),
    Sample("keras-weights-h5", "keras weights", _fixture("keras3/model.weights.h5", "model.weights.h5")),
    Sample("keras-weights-h5", "keras shards", _fixture("keras3/sharded*", "sharded.weights.json")),
    Sample("keras-weights-h5", "kerashub preset", _preset(sharded=False)),
    Sample("keras-weights-h5", "sharded kerashub preset", _preset(sharded=True)),
    Sample("keras-legacy-h5", "legacy h5", _fixture("keras2/model.h5", "model.h5")),
    Sample("safetensors", "safetensors", _safetensors),
    Sample("safetensors", "safetensors shards", _sharded_safetensors),
    Sample("npz", "npz", _npz(np.savez)),
    Sample("npz", "compressed npz", _npz(np.savez_compressed)),
    Sample("npy", "npy", _npy),
    *samples_torch.SAMPLES,
    *samples_huggingface.SAMPLES,
    *samples_torch_distributed.SAMPLES,
    *samples_orbax.SAMPLES,
    *samples_tflite.SAMPLES,
    *samples_gguf.SAMPLES,
    *samples_onnx.SAMPLES,
    Sample("listing", "listing", _listing, has_values=False),
]
