"""Each fixture is damaged in many ways, and our verdict must be that of the real loader.

Every difference is listed in `STRICTER` or `BLIND`, with its reason.
"""

import json
import random
import shutil
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from safetensors.numpy import load_file, save_file

from ckptinspect import CkptError, audit
from fixtures.make import keras_model
from tests.support import FIXTURES, noise


def restore_with_graph(prefix):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.compat.v1.train.import_meta_graph(f"{prefix}.meta", clear_devices=True).restore(session, str(prefix))


def read_every_tensor(prefix):
    names, dtypes = zip(*tf.train.load_checkpoint(str(prefix)).get_variable_to_dtype_map().items(), strict=True)
    tf.raw_ops.RestoreV2(prefix=str(prefix), tensor_names=names, shape_and_slices=[""] * len(names), dtypes=dtypes)


def load_keras_2(path):
    tf_keras.models.load_model(str(path), compile=False)


def load_weights(path):
    keras_model(keras).load_weights(path)


def load_shards(index):
    """As Transformers does: each tensor from the shard that the index names."""
    for name, shard in json.loads(index.read_text())["weight_map"].items():
        assert name in load_file(index.with_name(shard))


def write_safetensors(folder):
    folder.mkdir()
    places = {name: f"model-0000{number}-of-00002.safetensors" for number, name in enumerate("ab", 1)}
    for name, shard in places.items():
        save_file({name: noise(8, 8)}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    np.savez(folder / "arrays.npz", a=noise(8, 8))


class Subject(NamedTuple):
    """`files` is a glob for those that are damaged in turn."""

    folder: str
    path: str
    files: str
    load: Callable[[Path], object]


SUBJECTS = {
    "run": Subject("run", "model.ckpt-100", "model.ckpt-100.[id]*", read_every_tensor),
    "averaged": Subject("averaged", "model.ckpt", "model.ckpt.[dm]*", restore_with_graph),
    "v1": Subject("v1_format", "model.ckpt", "model.ckpt", restore_with_graph),
    "objects": Subject("keras2", "objects", "objects.*", read_every_tensor),
    "lookup": Subject("lookup", ".", "**/*.*", lambda path: tf.saved_model.load(str(path))),
    "keras-saved-model": Subject("keras2", "saved_model", "saved_model/keras_metadata.pb", load_keras_2),
    "legacy": Subject("keras2", "model.h5", "model.h5", load_keras_2),
    "archive": Subject("keras3", "model.keras", "model.keras", keras.models.load_model),
    "weights": Subject("keras3", "model.weights.h5", "model.weights.h5", load_weights),
    "sharded": Subject("keras3", "sharded.weights.json", "sharded*", load_weights),
    "safetensors": Subject("arrays", "model.safetensors.index.json", "model*", load_shards),
    "npz": Subject("arrays", "arrays.npz", "arrays.npz", lambda path: dict(np.load(path))),
}


def cut(data, chance):
    return data[: chance.randrange(1, len(data))]


def flip(data, chance):
    position = chance.randrange(len(data))
    return data[:position] + bytes([data[position] ^ 1 << chance.randrange(8)]) + data[position + 1 :]


def lfs_pointer(data, chance):
    return b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n" % (b"0" * 64, len(data))


# Each gives the file's new bytes, or None to remove it.
DAMAGES = {
    "remove": lambda data, chance: None,
    "empty": lambda data, chance: b"",
    "cut": cut,
    "append": lambda data, chance: data + b"\xff" * 7,
    "flip": flip,
    "pointer": lfs_pointer,
}
# The keys are globs for "subject file damage". We fail these, though the loader takes them.
STRICTER = {
    "*.data-* append": "TensorFlow reads only the ranges in the index. A longer shard is not the one that was saved.",
    "keras-saved-model * empty": "Keras then returns a plain TensorFlow object, and no Keras model.",
    "sharded sharded_0000[12].*": "They hold only optimizer state, which a model that is not compiled never opens.",
}
# We pass these, though the loader refuses them.
BLIND = {
    "averaged *.meta remove": "A checkpoint is whole without its graph, and code can still restore it.",
    "keras-saved-model * remove": "It is then what tf.saved_model.save writes, and we name tf.saved_model.load for it.",
    "lookup words.txt empty": "Nothing records an asset's size, and some models have empty assets on purpose.",
}


def loads(subject, path):
    try:
        subject.load(path)
    except Exception:
        return False
    return True


def passes(path):
    try:
        return audit(path).ok
    except CkptError:
        return False


def damaged_copies(subject, original, scratch):
    """Each in a folder of its own, as TensorFlow and HDF5 remember files by their paths."""
    for file in sorted(original.glob(subject.files)):
        for damage, apply in DAMAGES.items():
            # The HDF5 library can hang or crash on a flipped bit, and take the tests with it.
            if damage == "flip" and file.suffix == ".h5":
                continue
            data = apply(file.read_bytes(), random.Random(f"{file.name} {damage}"))
            folder = shutil.copytree(original, scratch / f"{file.name}-{damage}")
            target = folder / file.relative_to(original)
            if data is None:
                target.unlink()
            else:
                target.write_bytes(data)
            yield f"{file.name} {damage}", folder / subject.path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SUBJECTS)
def test_our_verdict_is_the_loaders(tmp_path, name):
    subject = SUBJECTS[name]
    original = FIXTURES / subject.folder
    if subject.folder == "arrays":
        original = tmp_path / "arrays"
        write_safetensors(original)
    assert loads(subject, original / subject.path) and passes(original / subject.path)

    unexplained = []
    for case, path in damaged_copies(subject, original, tmp_path):
        is_ok = passes(path)
        reasons = BLIND if is_ok else STRICTER
        is_explained = any(fnmatchcase(f"{name} {case}", glob) for glob in reasons)
        if is_ok != loads(subject, path) and not is_explained:
            unexplained.append(f"{case}: we say {'ok' if is_ok else 'failed'}")
    assert not unexplained, "\n".join(unexplained)
