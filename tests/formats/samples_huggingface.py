"""Hugging Face's samples. `interop/write_huggingface.py` wrote the folders and their truth."""

import hashlib
import json
import shutil

from safetensors.numpy import load_file

from ckptinspect import scan
from tests.formats.sample import Sample, Written
from tests.support import FIXTURES

FOLDERS = FIXTURES / "huggingface"
TRUTH = json.loads((FOLDERS / "truth.json").read_text())


def _trainer(case):
    def write(folder):
        copy = shutil.copytree(FOLDERS / case, folder / "checkpoint-2")
        values = {}
        for name, digest in TRUTH[case]["values"].items():
            file, _, key = name.partition("/")
            values[name] = scan(copy / file).get_tensor(key).tobytes()
            assert hashlib.sha256(values[name]).hexdigest().startswith(digest)
        return Written(copy, values)

    return Sample("hf-trainer", f"hugging face trainer {case}", write, files_open_alone=True)


def _model(folder):
    copy = shutil.copytree(FOLDERS / "sharded", folder / "model")
    shards = map(load_file, copy.glob("*.safetensors"))
    return Written(copy, {name: array.tobytes() for shard in shards for name, array in shard.items()})


SAMPLES = [
    _trainer("llama"),
    _trainer("lora"),
    Sample("safetensors", "hugging face model", _model, files_open_alone=True),
]
