"""`diff` on quantized PyTorch and ONNX models, against the libraries' own real values."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from ckptinspect import diff


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scheme", ["default_dynamic_qconfig", "per_channel_dynamic_qconfig"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_pytorch_dynamic_quantization(scheme, is_nested, tmp_path):
    torch.manual_seed(0)
    nn, tools = torch.nn, torch.ao.quantization
    model = nn.Sequential(nn.Embedding(10, 16), nn.Linear(16, 8), nn.Linear(8, 4, bias=False))
    schemes = {nn.Linear: getattr(tools, scheme), nn.Embedding: tools.float_qparams_weight_only_qconfig}
    small = tools.quantize_dynamic(model, schemes)
    for name, saved in (("a.pt", model), ("b.pt", small)):
        torch.save({"state_dict": saved.state_dict()} if is_nested else saved.state_dict(), tmp_path / name)
    gaps = torch.cat([(small[n].weight().dequantize() - model[n].weight).ravel() for n in range(3)])
    error = gaps.norm() / torch.cat([weight.ravel() for weight in model.parameters()]).norm()
    found = diff(tmp_path / "a.pt", tmp_path / "b.pt", ignore_dtype=True, atol=0.02)
    assert found.equal and len(found.unchanged) == 4
    assert found.relative_error == pytest.approx(error.item(), rel=1e-3)


def test_onnx_under_the_names_of_its_quantizer(tmp_path):
    def save(name, nodes, tensors):
        x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4, 4]) for name in "xy")
        stored = [numpy_helper.from_array(np.asarray(values), key) for key, values in tensors.items()]
        onnx.save(helper.make_model(helper.make_graph(nodes, "graph", [x], [y], stored)), tmp_path / name)
        return tmp_path / name

    def quantized(name, input_scale):
        nodes = [
            helper.make_node("QuantizeLinear", ["x", "x_scale"], ["codes"]),
            helper.make_node("DequantizeLinear", ["codes", "x_scale"], ["rounded"]),
            helper.make_node("DequantizeLinear", ["w_quantized", "w_scale", "w_zero_point"], ["real"]),
            helper.make_node("MatMul", ["rounded", "real"], ["y"]),
        ]
        tensors = {"w_quantized": np.uint8(np.round(weights / 0.01) + 9), "w_zero_point": np.uint8(9)}
        return save(name, nodes, tensors | {"w_scale": np.float32(0.01), "x_scale": np.float32(input_scale)})

    weights = np.random.default_rng(0).random((4, 4), "f4")
    a = save("a.onnx", [helper.make_node("MatMul", ["x", "w"], ["y"])], {"w": weights})
    b = quantized("b.onnx", 1)
    (real,) = ReferenceEvaluator(str(b)).run(None, {"x": np.eye(4, dtype="f4")})
    found = diff(a, b, ignore_dtype=True, atol=0.005)
    assert found.equal
    assert found.relative_error == pytest.approx(np.linalg.norm(real - weights) / np.linalg.norm(weights), rel=1e-4)
    assert [pair.name for pair in diff(b, quantized("c.onnx", 2), values=True).changed] == ["x_scale"]
