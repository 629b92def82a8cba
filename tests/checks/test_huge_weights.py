import keras
import numpy as np
import pytest
from safetensors.numpy import save_file

from ckptinspect import audit
from tests.support import corpus_cases, noise


def huge(path):
    findings = audit(path).results[0].findings
    return [name for finding in findings if finding.rule == "huge-weights" for name in finding.variables]


@pytest.mark.parametrize(("rate", "diverges"), [(1.0, True), (0.01, False)])
def test_a_real_run_is_caught_before_it_reaches_nan(tmp_path, rate, diverges):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(16), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(rate), "mse")
    x = noise(64, 8)
    for _ in range(4):
        model.train_on_batch(x, x.sum(axis=1))
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
    for name in ("m.keras", "m.weights.h5"):
        (model.save if name == "m.keras" else model.save_weights)(tmp_path / name)
        assert bool(huge(tmp_path / name)) == diverges


def test_only_learned_weights_count_and_the_largest_is_first(tmp_path):
    future = np.triu(np.ones((4, 4), "f4"), 1)
    large = np.abs(noise(4)) * 1e12
    tensors = {
        "h.0.attn.bias": future * np.finfo("f4").min,
        "h.0.attn.masked_bias": np.array(-1e9, "f4"),
        "h.0.causal": np.where(future, -1e9, 1).astype("f4"),
        "bn.running_var": large,
        "obs_rms.var": large.reshape(2, 2),
        "fc.weight_scale": large.reshape(4, 1),
        "codebook.cluster_size": large,
        "price.bias": np.array([3e5], "f4"),
        "shared.weight": noise(4, 4) * 400,
        "fc.weight": future * 1e6,
        "mask_head.weight": noise(4, 4) * 1e9,
        "norm.bias": noise(4) * 1e20,
    }
    save_file(tensors, tmp_path / "m.safetensors")
    assert huge(tmp_path / "m.safetensors") == ["norm.bias", "mask_head.weight", "fc.weight"]


@pytest.mark.parametrize("case", corpus_cases("other"))
def test_healthy_models_are_quiet(case):
    assert not huge(case["path"])
