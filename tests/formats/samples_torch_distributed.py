"""Distributed checkpoints for the contract suite. `interop/write_torch_distributed.py` wrote them and their truth."""

import json
import shutil

from tests.formats.sample import Sample, Written
from tests.support import FIXTURES

DISTRIBUTED = FIXTURES / "torch_distributed"


def true_values(case):
    truth = json.loads((DISTRIBUTED / "truth.json").read_text())
    return {name: bytes.fromhex(digits) for name, digits in truth[case].items()}


def _sample(case):
    def write(folder):
        return Written(shutil.copytree(DISTRIBUTED / case, folder / "ckpt"), true_values(case))

    return Sample("torch-distributed", f"distributed {case}", write)


SAMPLES = [_sample("numbered_state"), _sample("weights_only")]
