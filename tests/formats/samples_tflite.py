"""TFLite files for the contract suite."""

import shutil

import numpy as np

from tests.formats.sample import Sample, Written
from tests.support import FIXTURES


def stored_tensors(path):
    """The interpreter's details and values of each tensor that has stored data, by name."""
    import tensorflow as tf
    from tensorflow.lite.python.schema_py_generated import Model

    model = Model.GetRootAs(path.read_bytes())
    interpreter = tf.lite.Interpreter(str(path))
    found = {}
    for number in range(model.SubgraphsLength()):
        for details in interpreter.get_tensor_details(number):
            buffer = model.Buffers(model.Subgraphs(number).Tensors(details["index"]).Buffer())
            if buffer.DataLength() or buffer.Size():
                assert details["name"] not in found
                found[details["name"]] = details | {"values": interpreter.get_tensor(details["index"], number)}
    return found


def _sample(name):
    def write(folder):
        path = shutil.copy(FIXTURES / "tflite" / f"{name}.tflite", folder / "model.tflite")
        arrays = {key: np.asarray(details["values"]) for key, details in stored_tensors(path).items()}
        return Written(path, {key: a.tolist() if a.dtype.kind in "SO" else a.tobytes() for key, a in arrays.items()})

    return Sample("tflite", f"tflite {name}", write)


SAMPLES = [_sample(name) for name in ("float16", "int8", "offsets", "signatures")]
