"""`diff --values` on quantized Keras files, against Keras's own real values."""

import shutil

import h5py
import numpy as np
import pytest

from ckptinspect import CkptError, diff, scan
from tests.classify.test_keras_layers import quantized_model

pytestmark = pytest.mark.filterwarnings("ignore")
SUFFIXES = (".keras", ".weights.h5")


@pytest.fixture(scope="module")
def keras():
    import keras

    if not hasattr(keras.layers.Dense, "_quantized_weight"):
        pytest.skip("this Keras does not dequantize its weights")
    return keras


def build(keras):
    keras.utils.set_random_seed(3)
    layers = keras.layers
    tokens = keras.Input((4,), dtype="int32")
    table = layers.ReversibleEmbedding(21, 7, tie_weights=False)
    x = table(tokens) + layers.Embedding(21, 7)(tokens)
    x = layers.Dense(16, use_bias=False)(layers.Dense(9, bias_initializer="ones")(x))
    x = layers.EinsumDense("abc,cd->abd", (None, 16))(x)
    x = layers.EinsumDense("abc,dc->abd", (None, 16))(x)
    x = layers.EinsumDense("abc,cde->abed", (None, 3, 5))(x)
    x = layers.EinsumDense("abde,dec->abc", (None, 7), bias_axes="c")(x)
    return keras.Model(tokens, [table(x, reverse=True), layers.Dense(1)(x)])


def save(model, stem):
    model.save(f"{stem}.keras")
    model.save(f"{stem}.h5")
    model.save_weights(f"{stem}.weights.h5")


def real_weights(keras, model, mode):
    """The weights of the float model that computes what this one does."""
    for layer in model.layers:
        if mode == "float8" and hasattr(layer, "kernel"):
            scale = keras.ops.convert_to_tensor(layer.kernel_scale)
            yield keras.quantizers.quantize_and_dequantize(layer.kernel, scale, "float8_e4m3fn", "float32")
        elif mode == "float8":
            yield from layer.weights
        elif layer.weights:
            yield layer._quantized_weight().dequantize("float32")
            if hasattr(layer, "reverse_embeddings"):
                # The reverse projection of each unit vector is a row of the table.
                yield layer(keras.ops.eye(7), reverse=True)
        if getattr(layer, "bias", None) is not None:
            yield layer.bias


@pytest.mark.parametrize(("mode", "block"), [("int8", None), ("int4", None), ("int4", 4), ("float8", None)])
def test_real_values_are_those_of_keras(keras, mode, block, tmp_path):
    model = build(keras)
    save(model, tmp_path / "float")
    before = model.get_weights()
    config = keras.quantizers.Int4QuantizationConfig(block_size=block) if mode == "int4" else None
    model.quantize(mode, config=config, verbose=False)
    for layer in model.layers:
        if mode == "float8" and hasattr(layer, "kernel"):
            layer.kernel_scale.assign(0.003)
    save(model, tmp_path / "small")
    after = [np.array(weight) for weight in real_weights(keras, model, mode)]
    twin = build(keras)
    twin.set_weights(after)
    save(twin, tmp_path / "real")
    gap = sum(((one - other) ** 2).sum() for one, other in zip(before, after, strict=True))
    error = np.sqrt(gap / sum((one**2).sum() for one in before))
    for suffix in SUFFIXES:
        original, small, real = (tmp_path / f"{name}{suffix}" for name in ("float", "small", "real"))
        found = diff(original, small, values=True)
        assert not (found.equal or found.added or found.removed or found.renamed or found.not_compared)
        assert found.relative_error == pytest.approx(error, rel=1e-3)
        assert sum(row.other_bytes for row in found.sizes) == sum(row.bytes for row in scan(small).variables)
        assert diff(real, small, ignore_dtype=True, atol=1e-6).changed == []
        assert diff(small, real, ignore_dtype=True, atol=1e-6).equal
    legacy = diff(tmp_path / "float.h5", tmp_path / "small.h5", values=True)
    assert legacy.relative_error == pytest.approx(error, rel=1e-3) and not legacy.added
    assert diff(tmp_path / "small.weights.h5", tmp_path / "small.keras", values=True).equal
    assert_a_scale_matters(tmp_path / "small.weights.h5")


def assert_a_scale_matters(path):
    scale = next(row for row in scan(path).variables if row.label.endswith("kernel_scale"))
    edited = shutil.copy(path, path.with_name("edited.weights.h5"))
    with h5py.File(edited, "r+") as file:
        file[scale.name][...] = file[scale.name][...] * 2
    (pair,) = diff(path, edited, values=True).changed
    assert (pair.scope, pair.changes) == (scale.scope, ("values",))
    return pair


@pytest.mark.parametrize("mode", ["gptq", "ternary"])
def test_other_schemes_are_not_compared(keras, mode, tmp_path, monkeypatch):
    quantize = keras.Model.quantize

    def save_and_quantize(model, *arguments, **options):
        save(model, tmp_path / "float")
        quantize(model, *arguments, **options)

    monkeypatch.setattr(keras.Model, "quantize", save_and_quantize)
    save(quantized_model(mode)[0], tmp_path / "small")
    for suffix in SUFFIXES:
        original, small = tmp_path / f"float{suffix}", tmp_path / f"small{suffix}"
        found = diff(original, small, values=True)
        assert found.not_compared and not (found.added or found.removed or found.renamed)
        assert all(pair.max_abs is None for pair in found.changed)
        with pytest.raises(CkptError, match="not compared"):
            diff(original, small, ignore_dtype=True, atol=1000)
        assert diff(small, small, values=True).equal
    assert assert_a_scale_matters(tmp_path / "small.weights.h5").max_abs is None
