"""`estimate --quantize`, held to the real tools."""

import json
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import save_file

import ckptinspect
from ckptinspect.analysis.quantizing_schemes import SCHEMES
from ckptinspect.choices import QuantizeScheme, words_of
from ckptinspect.cli.main import cli
from ckptinspect.values import quantizers, quantizing_error
from tests.analysis import real_quantizers as real
from tests.support import FIXTURES, noise, save

ALL = list(SCHEMES)
pytestmark = pytest.mark.filterwarnings("ignore:`model.quantize")


def predict(path, *schemes):
    return ckptinspect.estimate(path, quantize=schemes).quantized


def assert_near(result, truth):
    size, error = truth
    assert result.tensor_bytes == pytest.approx(size, rel=0.005)
    assert result.relative_error == pytest.approx(error, rel=0.01)


def saved(model, folder):
    import tensorflow as tf

    model.save(folder / "m.keras")
    model.save_weights(folder / "m.weights.h5")
    return [folder / "m.keras", folder / "m.weights.h5", tf.train.Checkpoint(model=model).write(str(folder / "c"))]


def written(folder, tensors):
    save_file(tensors, folder / "m.safetensors")
    return folder / "m.safetensors"


def run(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("mode", ["int8", "int4"])
@pytest.mark.parametrize("kind", real.MODELS)
def test_keras(kind, mode, tmp_path):
    import keras

    if kind == "reversible" and not hasattr(keras.layers, "ReversibleEmbedding"):
        pytest.skip("this Keras has no ReversibleEmbedding")
    if mode == "int4" and not hasattr(keras.quantizers, "abs_max_quantize_grouped_with_zero_point"):
        pytest.skip("this Keras has no int4 in blocks")
    model = real.build(kind)
    paths = saved(model, tmp_path)
    truth = real.by_keras(model, mode)
    for path in paths:
        assert_near(*predict(path, f"keras-{mode}"), truth)


@pytest.mark.parametrize("kind", ["cnn", "transformer"])
def test_tflite(kind, tmp_path):
    model = real.build(kind)
    truth = real.by_tflite(model, tmp_path)
    for path in saved(model, tmp_path):
        assert_near(*predict(path, "tflite-int8"), truth)


@pytest.mark.parametrize("scheme", ["q8_0", "q4_0"])
def test_gguf_from_either_layout(scheme, tmp_path):
    table, up, down, bias = noise(501, 256), noise(1000, 256, seed=1) * noise(256), noise(256, 1000), noise(256)
    truth = real.by_gguf([table, up, down, bias], scheme)
    torch = {"embed_tokens.weight": table, "up.weight": up, "down.weight": down, "down.bias": bias}
    tensorflow = {"words/embeddings": table, "up/kernel": up.T, "down/kernel": down.T, "down/bias": bias}
    for path in (written(tmp_path, torch), save(tmp_path / "c", tensorflow)):
        [result] = predict(path, scheme)
        assert result.tensor_bytes == truth[0]
        assert_near(result, truth)
        assert any("guessed from the name and shape" in note for note in result.notes)


@pytest.mark.parametrize(("scheme", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)])
def test_casts(scheme, dtype, tmp_path):
    values = noise(300, 200)
    [result] = predict(written(tmp_path, {"w": values, "ids": np.arange(10)}), scheme)
    error = np.linalg.norm(values.astype(dtype).astype("f") - values) / np.linalg.norm(values)
    assert_near(result, (values.size * 2 + 80, error))


@pytest.mark.parametrize("seed", range(40))
def test_the_error_does_not_depend_on_how_values_arrive(seed, tmp_path, monkeypatch):
    random = np.random.default_rng(seed)
    shape = [int(random.integers(1, most)) for most in (4, 40, 6, 3)]
    grid = quantizers.Grid(*shape, block=[None, 4, 16][seed % 3])
    values = noise(*shape, seed=seed)
    expected = 0
    for first in range(0, grid.length, grid.run):
        part = values[:, first : first + grid.run]
        low, high = part.min((1, 3), keepdims=True), part.max((1, 3), keepdims=True)
        expected += real.squares(quantizers.keras_int4(part, low, high) - part)
    monkeypatch.setattr(quantizing_error, "BLOCK_ELEMENTS", int(random.choice([5, 50, 500])))
    monkeypatch.setattr(quantizing_error, "HELD_ELEMENTS", int(random.choice([10, 1000])))
    quantizer = quantizers.Quantizer(quantizers.keras_int4, grid)
    with ckptinspect.scan(written(tmp_path, {"w": values})) as checkpoint:
        reducer = quantizing_error.ErrorReducer(checkpoint.source, "w", [quantizer])
        for block in np.array_split(values.ravel(), random.integers(1, 9)):
            reducer.update(block)
    assert reducer.result().errors[quantizer] == pytest.approx(expected)


def test_a_large_tensor_is_never_held_whole(tmp_path):
    path = written(tmp_path, {"fc/kernel": np.tile(noise(64, 2048), (64, 1))})
    tracemalloc.start()
    results = predict(path, *ALL)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert all(result.relative_error for result in results)
    assert peak < path.stat().st_size / 2


def test_only_inference_counts_and_the_parts_add_up():
    checkpoint = ckptinspect.scan(FIXTURES / "run")
    for result in predict(checkpoint, *ALL, "float16"):
        assert {v.name for v in result.variables} == {v.name for v in checkpoint.select("inference")}
        assert sum(v.bytes for v in result.variables) == sum(s.bytes for s in result.scopes) == result.tensor_bytes


@pytest.mark.parametrize(("value", "warning"), [(1e6, "float16 overflows in a"), (np.nan, "NaN or Inf in a")])
def test_an_error_that_is_not_finite_is_null(value, warning, tmp_path):
    path = written(tmp_path, {"a": np.full((4, 32), value, "f"), "b": np.zeros((32, 32), "f")})
    result = ckptinspect.estimate(path, quantize=["float16", "q4_0"])
    assert result.quantized[0].relative_error is None
    assert [v.relative_error for v in result.quantized[0].variables] == [None, 0]
    assert result.quantized[1].variables[1].relative_error == 0
    assert any(warning in text for text in result.warnings)


def test_damage_leaves_the_error_unknown(tmp_path):
    path = save(tmp_path / "c", {"fc/kernel": noise(64, 64)})
    data = tmp_path / "c.data-00000-of-00001"
    data.write_bytes(bytes(8) + data.read_bytes()[8:])
    result = ckptinspect.estimate(path, quantize="q8_0")
    assert result.quantized[0].relative_error is None
    assert "missing or damaged in fc/kernel" in result.warnings[-1]


def test_a_quantized_layer_keeps_its_codes_and_scales(tmp_path):
    path = written(tmp_path, {"fc/kernel": np.ones((64, 64), "i1"), "fc/kernel_scale": noise(32, 64)})
    result = ckptinspect.estimate(path, quantize=ALL)
    assert {found.tensor_bytes for found in result.quantized} == {64 * 64 + 32 * 64 * 4}
    assert "are already quantized" in result.warnings[-1]


def test_a_listing_gives_the_same_bytes_and_no_error(tmp_path):
    path = FIXTURES / "keras3/model.keras"
    run("ls", path, "--format", "json", "-o", tmp_path / "listing.json")
    for listed, whole in zip(predict(tmp_path / "listing.json", *ALL), predict(path, *ALL), strict=True):
        assert listed.tensor_bytes == whole.tensor_bytes
        assert {listed.relative_error, *(v.relative_error for v in listed.variables)} == {None}


def test_a_count_gives_bytes():
    [result] = json.loads(run("estimate", "--params", "32M", "--quantize", "q4_0", "--format", "json").stdout)[
        "quantized"
    ]
    assert (result["tensor_bytes"], result["original_bytes"], result["relative_error"]) == (18e6, 128e6, None)


def test_the_table_says_that_error_is_not_accuracy():
    printed = run("estimate", FIXTURES / "run", "--quantize", "float16", "--quantize", "keras-int8").stdout
    assert printed.count("Weight error is not accuracy") == 1
    assert "keras-int8: the largest errors" in printed


def test_an_unknown_scheme_lists_the_known_ones():
    assert list(words_of(QuantizeScheme)) == ALL
    result = run("estimate", FIXTURES / "run", "--quantize", "int8")
    assert result.exit_code == 2
    assert all(scheme in result.stderr for scheme in ALL)
    with pytest.raises(ckptinspect.CkptError, match="keras-int4"):
        predict(FIXTURES / "run", "int3")


def test_keras_leaves_a_custom_layer_alone(tmp_path):
    import keras

    class Mixer(keras.layers.Layer):
        def build(self, shape):
            self.kernel = self.add_weight((64, 64), name="kernel")

        def call(self, x):
            return x @ self.kernel

    model = keras.Sequential([keras.Input((32,)), keras.layers.Dense(64), Mixer()])
    model.save_weights(tmp_path / "m.weights.h5")
    assert_near(*predict(tmp_path / "m.weights.h5", "keras-int8"), real.by_keras(model, "int8"))


def test_tied_weights_count_once():
    checkpoint = ckptinspect.scan(FIXTURES / "torch/tied.pt")
    [result] = predict(checkpoint, "float16")
    assert len(result.variables) < len(checkpoint.select("inference"))
    assert result.original_bytes == ckptinspect.size(checkpoint).sets["inference"].bytes


def test_a_cast_contradicts_a_scheme():
    result = run("estimate", FIXTURES / "run", "--quantize", "q8_0", "--cast", "float16")
    assert result.exit_code == 2
    assert "Give one of them" in result.stderr
