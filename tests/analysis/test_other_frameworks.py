"""The general commands on the files of PyTorch, Orbax, TFLite and ONNX."""

import re
import sys
from subprocess import run

import pytest
from safetensors import safe_open

from ckptinspect import diff, du, estimate, export, scan, size
from ckptinspect.render.treemap import treemap
from tests.support import FIXTURES

TIED = FIXTURES / "torch/tied.pt"
TRAINING = FIXTURES / "torch/training.pt"
INT8 = FIXTURES / "tflite/int8.tflite"


@pytest.mark.parametrize("path", [TIED, FIXTURES / "torch/views.pt"])
def test_every_total_counts_shared_bytes_once(cli, path):
    checkpoint = scan(path)
    sets = size(path).sets
    whole = sets["global"]
    assert whole.bytes < sum(variable.bytes for variable in checkpoint.variables)
    for by in ("scope", "role", "dtype"):
        assert sum(group.bytes for group in size(path, by=by).groups) == whole.bytes
    assert treemap(checkpoint)["bytes"] == whole.bytes
    assert sum(role.bytes for role in diff(path, path).sizes) == whole.bytes
    assert du(path).checkpoints[0].weight_bytes == sets["inference"].bytes
    assert {row.inference_bytes for row in estimate(path).estimates} == {sets["inference"].bytes}
    for options in ([], ["--tree"], ["--top", "2"]):
        assert re.search(rf"\n{whole.variables} tensors +{whole.elements} ", cli("ls", path, *options).stdout)


def test_a_tied_weight_has_one_set_of_slots():
    [adam] = [row for row in estimate(TIED).estimates if row.in_use]
    assert adam.checkpoint_bytes == size(TIED).sets["global"].bytes
    assert size(TIED).resumable is True
    for name in ("embed.weight", "head.weight"):
        assert estimate(TIED, frozen=[name]).trainable_elements == estimate(TIED).trainable_elements - 44


def test_quantized_weights_train_as_floats():
    result = estimate(INT8, optimizers=["adam"])
    [adam] = result.estimates
    assert result.converted and not adam.exact
    assert adam.inference_bytes == size(INT8).sets["inference"].bytes
    assert adam.checkpoint_bytes >= 3 * 4 * result.trainable_elements > 0


def test_pytorch_gives_its_scales():
    source = scan(FIXTURES / "torch/kinds.pt").source
    whole, rows = source.quantization_of("per_tensor"), source.quantization_of("per_channel")
    assert (list(whole.read_scales()), list(whole.read_zero_points()), whole.axis) == ([0.1], [3], None)
    assert (rows.read_scales().shape, list(rows.read_zero_points()), rows.axis) == ((2,), [0, 0], 0)
    assert source.quantization_of("int8") is None


def test_a_training_dict_exports_its_state_dict(tmp_path):
    out = tmp_path / "out.safetensors"
    names = export(TRAINING, out).names
    assert names == {key: key.removeprefix("model/") for key in scan(TRAINING).by_name if key.startswith("model/")}
    assert len(diff(TRAINING, out, values=True).unchanged) == len(names)


@pytest.mark.parametrize(
    ("fixture", "metadata"),
    [("torch/training.pt", {"format": "pt"}), ("run", {"format": "tf"}), ("onnx/exported.onnx", None)],
)
def test_an_export_names_the_framework(fixture, metadata, tmp_path):
    export(FIXTURES / fixture, tmp_path / "out.safetensors")
    assert safe_open(tmp_path / "out.safetensors", "np").metadata() == metadata


@pytest.mark.parametrize("command", ["ls", "size", "du", "estimate"])
def test_pytorch_files_get_no_advice_for_tensorflow(cli, command):
    text = cli(command, TIED).stdout.replace(str(FIXTURES), "")
    assert text and not re.search(r"TensorFlow|Keras|tf\.|frozen graph", text)


def test_a_pipe_needs_neither_rich_nor_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "ckptinspect", "size", TRAINING]
    imports = run(command, capture_output=True, text=True, check=True).stderr
    assert not re.search(r"\| +(rich|numpy)$", imports, re.MULTILINE)
