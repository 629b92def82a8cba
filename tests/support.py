"""What the tests share: the fixtures, the corpora, and ways to write and read with TensorFlow."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "fixtures"
CORPUS = ROOT.parent / "shared" / "corpus"
RUN = FIXTURES / "run"
COMMAND = [sys.executable, "-m", "ckptinspect"]
EVERY_FIXTURE = [
    *("run", "averaged", "v1_format", "lookup", "keras2/objects", "keras2/saved_model", "keras2/model.h5"),
    *("keras3/model.keras", "keras3/model.weights.h5", "keras3/sharded.weights.json"),
]


def corpus_cases(kind, keep=lambda case: True):
    """Each case's known answers, with `folder` and the full `path`. One skipped case if the corpus is absent."""
    found = []
    for file in sorted((CORPUS / kind).glob("*/expected.json" if kind == "public" else "*/truth.json")):
        case = json.loads(file.read_text())
        case |= {"folder": file.parent, "path": file.parent / case["path"]}
        found += [pytest.param(case, id=file.parent.name)] if keep(case) else []
    return found or [pytest.param(None, marks=pytest.mark.skip("the corpus is absent"))]


def copied(fixture, folder):
    """A fixture's folder, to be damaged. Returns the path of the fixture within the copy."""
    top, _, rest = fixture.partition("/")
    return Path(shutil.copytree(FIXTURES / top, folder / top)) / rest


def process(*arguments, **options):
    options["env"] = os.environ | options.get("env", {})
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, timeout=120, **options)


def save(prefix, tensors, slices=None):
    """A bundle from names and arrays, written by TensorFlow. `slices` gives each name's slice spec."""
    import tensorflow as tf

    names, values = zip(*(tensors.items() if isinstance(tensors, dict) else tensors), strict=True)
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=names,
        shape_and_slices=slices or [""] * len(names),
        tensors=[value if tf.is_tensor(value) else tf.constant(value) for value in values],
    )
    return prefix


def noise(*shape, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape), np.float32)


def shard_of(prefix):
    return Path(f"{prefix}.data-00000-of-00001")


def flip(path, position, bit=0):
    data = bytearray(Path(path).read_bytes())
    data[position] ^= 1 << bit
    Path(path).write_bytes(data)


def reference_values(path):
    """Every tensor that TensorFlow or h5py can read, as its bytes or its strings."""
    import io
    import zipfile

    import h5py
    import tensorflow as tf

    path, values = Path(path), {}

    def take(name, item):
        if isinstance(item, h5py.Dataset):
            values[name] = item[...].tobytes()

    if path.suffix == ".json":
        files = sorted(path.parent.glob(path.name.replace(".weights.json", "_*.weights.h5")))
    elif path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            files = [io.BytesIO(archive.read("model.weights.h5"))]
    else:
        files = [path] if path.suffix in (".h5", ".hdf5") else []
    for file in files:
        with h5py.File(file) as store:
            store.visititems(take)
    if files:
        return values
    prefix = str(path / "variables" / "variables" if path.is_dir() else path)
    for name, dtype in tf.train.load_checkpoint(prefix).get_variable_to_dtype_map().items():
        if dtype != tf.variant:
            # The op reads sliced and V1 tensors that the reader does not.
            (value,) = tf.raw_ops.RestoreV2(prefix=prefix, tensor_names=[name], shape_and_slices=[""], dtypes=[dtype])
            values[name] = (
                np.ravel(np.array(value.numpy(), object)).tolist() if dtype == tf.string else value.numpy().tobytes()
            )
    return values


def run_frozen(path, fetches, feeds, init_op=None):
    """In plain TensorFlow."""
    import tensorflow as tf

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(Path(path).read_bytes()), name="")
        if init_op:
            session.run(init_op)
        return session.run(fetches, feeds)


def save_graph(folder, name="model.ckpt", saver=None):
    """Initialize the default graph's variables and save them, with the `.meta`."""
    import tensorflow as tf

    with tf.compat.v1.Session() as session:
        session.run(tf.compat.v1.global_variables_initializer())
        return (saver or tf.compat.v1.train.Saver()).save(session, str(folder / name))
