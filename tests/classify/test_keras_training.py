"""What a Keras file shows of its training: averages, adapters and optimizers, held to the live model."""

from math import prod

import h5py
import keras
import numpy as np
import pytest
from keras import layers

import ckptinspect
from ckptinspect import CkptError
from tests.support import noise

SUFFIXES = (".keras", ".weights.h5")


@keras.saving.register_keras_serializable("tests")
class TwoNorms(layers.Layer):
    """Keras saves its attributes in alphabetical order, and trains them in the order of their making."""

    def build(self, shape):
        self.norm_in = layers.LayerNormalization(name="norm_in")
        self.final_norm = layers.LayerNormalization(name="final_norm")
        self.norm_in.build(shape)
        self.final_norm.build(shape)

    def call(self, x):
        return self.final_norm(self.norm_in(x))


def stack(*parts, width=64):
    return keras.Sequential([keras.Input((width,)), *parts])


def train(optimizer, variables, steps=3):
    for step in range(steps):
        gradients = [noise(*variable.shape, seed=100 * step + n) for n, variable in enumerate(variables)]
        optimizer.apply(gradients, variables)


def trained(model, optimizer):
    for number, weight in enumerate(model.weights):
        weight.assign(noise(*weight.shape, seed=1000 + number))
    model.compile(optimizer, "mse")
    train(model.optimizer, model.trainable_weights)
    return model


def saved(model, folder, suffix):
    path = folder / f"model{suffix}"
    (model.save_weights if suffix == ".weights.h5" else model.save)(path)
    return path


def count(variables):
    return sum(prod(variable.shape) for variable in variables)


def two_norms():
    return stack(layers.Dense(64), TwoNorms())


def frozen_norm():
    return stack(layers.Dense(64), layers.LayerNormalization(), layers.LayerNormalization(trainable=False))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("make", [two_norms, frozen_norm])
def test_norms_get_their_own_averages(make, suffix, tmp_path):
    model = trained(make(), keras.optimizers.Adam(0.05, use_ema=True))
    out = ckptinspect.strip(saved(model, tmp_path, suffix), tmp_path / f"served{suffix}", ema="use").out
    model.optimizer.finalize_variable_values(model.trainable_weights)
    served = make()
    served.load_weights(out)
    for ours, right in zip(served.weights, model.weights, strict=True):
        np.testing.assert_array_equal(ours, right)


def test_an_average_is_not_used_where_a_copy_may_be_tied(tmp_path):
    model = trained(stack(layers.Dense(64), layers.Dense(64, trainable=False)), keras.optimizers.Adam(use_ema=True))
    model.layers[1].set_weights(model.layers[0].get_weights())
    with pytest.raises(CkptError, match="does not say whether they are tied"):
        ckptinspect.strip(saved(model, tmp_path, ".keras"), tmp_path / "served.keras", ema="use")


def with_adapters(**options):
    model = stack(layers.Dense(32, name="wide"), layers.Dense(4, name="head"))
    model.layers[0].enable_lora(4)
    model.layers[0].bias.trainable = False
    return trained(model, keras.optimizers.Adam(**options))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_lora_counts_what_keras_trains(suffix, tmp_path):
    model = with_adapters()
    path = saved(model, tmp_path, suffix)
    size = ckptinspect.size(path)
    assert size.trained_parameters == count(model.trainable_weights) == 516
    assert "LoRA adapters of rank 4" in " ".join(size.summary)
    assert "The adapters are not in the file" in " ".join(size.summary)
    with ckptinspect.scan(path) as checkpoint:
        roles = {variable.label: variable.role for variable in checkpoint.variables}
        owners = {checkpoint.by_name[v.slot_of].label for v in checkpoint.variables if v.slot_of}
    assert roles["wide/kernel"] == roles["wide/bias"] == "state"
    assert owners == {"head/kernel", "head/bias"}


def test_estimate_gives_slots_to_the_adapters(tmp_path):
    model = with_adapters()
    (row,) = ckptinspect.estimate(saved(model, tmp_path, ".keras"), optimizers=["adam"]).estimates
    stored = 4 * (64 * 32 + 32 + 32 * 4 + 4)
    assert row.checkpoint_bytes == stored + sum(variable.numpy().nbytes for variable in model.optimizer.variables)


def test_averages_of_adapters_are_refused(tmp_path):
    path = saved(with_adapters(use_ema=True), tmp_path, ".keras")
    with pytest.raises(CkptError, match="the adapters are not in the file"):
        ckptinspect.strip(path, tmp_path / "served.keras", ema="use")


def test_a_file_of_adapters_names_its_loader(cli, tmp_path):
    path = tmp_path / "bert.lora.h5"
    with h5py.File(path, "w") as file:
        file["lora/vars/rank"] = 2
        file["lora/11/vars/lora_kernel_a"] = noise(8, 2)
        file["lora/11/vars/lora_kernel_b"] = noise(2, 4)
    assert "load_lora_weights" in cli("ls", path).stdout
    assert ckptinspect.size(path).trained_parameters == 24


@pytest.mark.parametrize("kind", ["muon", "float8"])
def test_odd_lists_of_slots_stay_out_of_inference(kind, tmp_path):
    model = stack(layers.Dense(5, name="body"), layers.Dense(8, name="head"), width=8)
    if kind == "float8":
        model.quantize("float8")
        model.compile(keras.optimizers.Adam(use_ema=True, gradient_accumulation_steps=2), "mse")
    else:
        model.compile(keras.optimizers.Muon(exclude_layers=["head"], use_ema=True), "mse")
    model.optimizer.build(model.trainable_weights)
    path = saved(model, tmp_path, ".keras")
    assert ckptinspect.size(path).sets["inference"].elements == count(model.weights)
    with ckptinspect.scan(path) as checkpoint:
        averaged = {checkpoint.by_name[average.slot_of].label for average in checkpoint.select(roles="average")}
    assert averaged == {"body/kernel", "body/bias", "head/kernel", "head/bias"}


def test_a_second_optimizer_keeps_its_averages(tmp_path):
    model = stack(layers.Dense(32), layers.Dense(4))
    model.compile(keras.optimizers.Adam(), "mse")
    model.head_optimizer = keras.optimizers.Adam(use_ema=True)
    train(model.optimizer, model.layers[0].weights)
    train(model.head_optimizer, model.layers[1].weights)
    out = ckptinspect.strip(saved(model, tmp_path, ".keras"), tmp_path / "small.keras").out
    with ckptinspect.scan(out) as checkpoint:
        kept = [checkpoint.get_tensor(average.name) for average in checkpoint.select(roles="average")]
    live = model.head_optimizer._model_variables_moving_average
    assert sorted(values.tobytes() for values in kept) == sorted(average.numpy().tobytes() for average in live)


def test_trained_parameters_are_unknown_without_a_config_or_slots(tmp_path):
    assert ckptinspect.size(saved(frozen_norm(), tmp_path, ".weights.h5")).trained_parameters is None
    assert ckptinspect.size(saved(frozen_norm(), tmp_path, ".keras")).trained_parameters == 64 * 64 + 3 * 64
