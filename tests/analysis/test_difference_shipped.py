"""`diff` between a model and its cast or quantized copy, in the formats other than Keras's."""

import re

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

from ckptinspect import CkptError, diff, export, scan
from ckptinspect.model.dtypes import named
from ckptinspect.model.quantization import Quantization
from ckptinspect.values.scaling import scaled
from tests.formats import samples_gguf, samples_onnx
from tests.formats.test_tflite import stored_tensors
from tests.support import FIXTURES


def saved(path, tensors):
    save_file({name: np.array(values, order="C") for name, values in tensors.items()}, path)
    return path


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_cast_passes_with_each_tolerance_that_is_printed(dtype, cli, tmp_path):
    random = np.random.default_rng(0)
    weights = np.float32(random.normal(size=(50, 40)) * 10.0 ** random.integers(-9, 3, (50, 40)))
    original = saved(tmp_path / "a.safetensors", {"w": weights, "global_step": np.int64(10**9)})
    cast = tmp_path / "b.safetensors"
    export(original, cast, cast=dtype, sets="global")
    found = diff(original, cast, values=True)
    gap = weights.astype(named(dtype).numpy).astype(float) - weights
    assert found.relative_error == pytest.approx(np.linalg.norm(gap) / np.linalg.norm(weights))
    assert not diff(original, cast, ignore_dtype=True).equal and not diff(original, cast, atol=100).equal
    assert len(found.notes) == 2
    for note in found.notes:
        output = cli("diff", original, cast, *re.search(r"with (--.*)\.$", note)[1].split()).stdout
        assert "Equal within the tolerances" in output and f"{found.relative_error:.3g}" in output


def test_no_tolerance_covers_an_overflow(tmp_path):
    a = saved(tmp_path / "a.safetensors", {"w": np.float32([1e6, 1])})
    b = saved(tmp_path / "b.safetensors", {"w": np.float16([np.inf, 1])})
    found = diff(a, b, ignore_dtype=True, atol=1e9)
    assert not found.equal and "differ at any tolerance" in found.notes[0]


@pytest.mark.parametrize("kind", ["Q4_0", "Q5_1", "Q8_0"])
def test_gguf(kind, tmp_path):
    kind = gguf.GGMLQuantizationType[kind]
    weights = np.random.default_rng(1).normal(size=(700, 64)).astype("f4")
    codes = gguf.quantize(weights, kind)
    a = samples_gguf.write(tmp_path / "a.gguf", {"w": (weights, None)})
    b = samples_gguf.write(tmp_path / "b.gguf", {"w": (codes, kind)})
    error = np.linalg.norm(gguf.dequantize(codes, kind) - weights) / np.linalg.norm(weights)
    assert diff(a, b, values=True).relative_error == pytest.approx(error, rel=1e-4)


def test_onnx_and_its_unpaired_weights(tmp_path):
    real = {name: np.float32(values) for name, values in samples_onnx.truth_of("quantized")["real_values"].items()}
    model = samples_onnx.FOLDER / "quantized.onnx"
    assert diff(saved(tmp_path / "a.safetensors", real), model, ignore_dtype=True, rtol=1e-5).equal
    del real["rows"]
    found = diff(saved(tmp_path / "b.safetensors", real), model, ignore_dtype=True, rtol=1e-5)
    assert [row.name for row in found.added] == ["rows"]


def test_tflite(tmp_path):
    model = FIXTURES / "tflite/int8.tflite"
    real = {}
    for name, tensor in stored_tensors(model).items():
        found = tensor["quantization_parameters"]
        real[name] = tensor["values"]
        if len(found["scales"]):
            shape = [-1 if axis == found["quantized_dimension"] else 1 for axis in range(real[name].ndim)]
            real[name] = np.float32((real[name] - found["zero_points"].reshape(shape)) * found["scales"].reshape(shape))
    found = diff(saved(tmp_path / "a.safetensors", real), model, ignore_dtype=True, rtol=1e-6)
    assert found.equal and len(found.unchanged) == len(real)


@pytest.mark.parametrize("seed", range(6))
def test_scales_follow_their_blocks_across_reads(seed, tmp_path):
    random = np.random.default_rng(seed)
    codes = random.integers(-128, 128, random.integers(35, 50, 3), dtype="i1")
    axis, size = seed % 3, int(random.integers(2, 20))
    scales = random.random(codes.take(range(0, codes.shape[axis], size), axis).shape, "f4")
    source = scan(saved(tmp_path / "a.safetensors", {"w": codes})).source
    decoding = scaled(source.entries["w"], Quantization(scales.ravel, lambda: np.array([3]), axis, size))
    expected = (codes.astype("f4") - 3) * scales.repeat(size, axis).take(range(codes.shape[axis]), axis)
    assert b"".join(decoding.decode(source.chunks("w"))) == expected.tobytes()


@pytest.mark.parametrize(
    ("codes", "scale", "dtype"), [("fc.qweight", "fc.scales", "i4"), ("fc.weight", "fc.weight_scale", "i1")]
)
def test_codes_of_an_unknown_scheme_get_no_figure(codes, scale, dtype, tmp_path):
    def model(name, code, factor):
        return saved(
            tmp_path / f"{name}.safetensors", {codes: np.full((4, 4), code, dtype), scale: np.float32([factor])}
        )

    a = model("a", 1, 1)
    assert diff(a, model("same", 1, 1), values=True).equal
    for other in (model("b", 2, 1), model("c", 1, 2)):
        found = diff(a, other, atol=100)
        assert (found.equal, found.not_compared, found.relative_error) == (False, (codes,), None)


def test_integers_without_their_scales_are_not_compared(tmp_path):
    a = saved(tmp_path / "a.safetensors", {"w": np.full((4, 4), 0.5, "f4")})
    b = saved(tmp_path / "b.safetensors", {"w": np.full((4, 4), 127, "i1")})
    assert diff(a, b, values=True).changed[0].max_abs is None
    with pytest.raises(CkptError, match="not compared"):
        diff(a, b, ignore_dtype=True, atol=1000)
