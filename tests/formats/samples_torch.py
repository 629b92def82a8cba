"""PyTorch's samples. `interop/write_torch.py` wrote the files and their truth."""

import json
import shutil

from tests.formats.sample import Sample, Written
from tests.support import FIXTURES

TORCH = FIXTURES / "torch"
TRUTH = json.loads((TORCH / "truth.json").read_text())
INDEX = "sharded/pytorch_model.bin.index.json"


def true_values(name):
    return {key: bytes.fromhex(row["hex"]) for key, row in TRUTH[name].items() if "hex" in row}


def _fixture(name):
    def write(folder):
        file = TORCH / name
        for source in file.parent.iterdir() if name == INDEX else [file]:
            shutil.copy(source, folder)
        return Written(folder / file.name, true_values(name))

    return write


SAMPLES = [
    Sample("pytorch", "pytorch training dict", _fixture("training.pt")),
    Sample("pytorch", "pytorch legacy", _fixture("legacy.pth")),
    Sample("pytorch", "pytorch module", _fixture("module.pt")),
    Sample("pytorch", "pytorch views", _fixture("views.pt")),
    Sample("pytorch", "pytorch shards", _fixture(INDEX)),
]
