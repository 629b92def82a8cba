"""Estimates for PyTorch and Optax, against what the live optimizers kept."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import ckptinspect
from ckptinspect.classify.state_table import name_optimizer
from ckptinspect.model.style import Style

CASES = json.loads((Path(__file__).parents[2] / "fixtures/estimates/state_bytes.json").read_text())


@pytest.mark.parametrize("case", CASES)
def test_estimates_match_the_live_optimizers(case, tmp_path):
    dtype = getattr(ml_dtypes, case["dtype"], np.float32)
    path = tmp_path / "model.safetensors"
    save_file({f"layer{i}.weight": np.ones(shape, dtype) for i, shape in enumerate(case["shapes"])}, path)
    rows = ckptinspect.estimate(path, optimizers=list(case["bytes"]), style=case["style"]).estimates
    assert {row.optimizer: row.checkpoint_bytes - row.inference_bytes for row in rows} == case["bytes"]
    assert all(row.exact for row in rows)


def test_optimizers_are_named_from_their_slots():
    adam = ["step", "exp_avg", "exp_avg_sq"]
    assert name_optimizer(Style.PYTORCH, adam, {"amsgrad": False, "decoupled_weight_decay": True}) == "adamw"
    assert name_optimizer(Style.PYTORCH, adam) == "adam"
    assert name_optimizer(Style.OPTAX, ["count", "mu"]) == "lion"
    assert name_optimizer(Style.OPTAX, ["other"]) is None
