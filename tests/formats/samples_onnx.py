"""ONNX models for the contract suite."""

import json
import shutil

from tests.formats.sample import Sample, Written
from tests.support import FIXTURES

FOLDER = FIXTURES / "onnx"


def truth_of(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def copy_model(name, folder):
    for file in FOLDER.glob(f"{name}.onnx*"):
        shutil.copy(file, folder)
    return folder / f"{name}.onnx"


def _sample(name):
    def write(folder):
        values = {
            key: [text.encode() for text in row["strings"]] if "strings" in row else bytes.fromhex(row["stored"])
            for key, row in truth_of(name)["tensors"].items()
        }
        return Written(copy_model(name, folder), values)

    return Sample("onnx", f"onnx {name}", write)


SAMPLES = [_sample("types"), _sample("branches"), _sample("exported")]
