"""Writes fixtures/onnx/, with the truth as the onnx package and the live modules give it."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

FOLDER = Path("fixtures/onnx")
# These are listed, and not decoded.
FLOAT6 = (TensorProto.FLOAT6E2M3, TensorProto.FLOAT6E3M2)


def tensors_in(graph):
    """Names and tensors, those of the outer graph first."""
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            yield node.output[0], node.attribute[0].t
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from tensors_in(attribute.g)


def write_truth(name, **facts):
    tensors = {}
    for key, tensor in tensors_in(onnx.load(FOLDER / f"{name}.onnx").graph):
        array = numpy_helper.to_array(tensor)
        row = {"dtype": str(array.dtype), "shape": list(array.shape)}
        if tensor.data_type == TensorProto.STRING:
            row |= {"dtype": "string", "strings": list(array.ravel())}
        else:
            row |= {"loaded": array.tobytes().hex(), "stored": numpy_helper.from_array(array).raw_data.hex()}
        tensors[f"{key}#2" if key in tensors else key] = row
    (FOLDER / f"{name}.json").write_text(json.dumps({"tensors": tensors, **facts}) + "\n")


def model_of(nodes, initializers, inputs=(), outputs=(), **options):
    graph = helper.make_graph(nodes, "main", inputs, outputs, initializers, **options)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def value(name, shape=None):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def every_type(random):
    """Each type twice: in raw_data, and in its typed field."""
    tensors = [helper.make_tensor("words", TensorProto.STRING, [3], [b"", b"cat", "\u00e9".encode()])]
    for name, number in TensorProto.DataType.items():
        if number in (TensorProto.UNDEFINED, TensorProto.STRING, *FLOAT6):
            continue
        dtype = helper.tensor_dtype_to_np_dtype(number)
        if "INT" in name:
            array = random.integers(-(2**62), 2**62, (3, 3)).astype(dtype)
        elif number == TensorProto.FLOAT8E8M0:
            array = (2.0 ** random.integers(-3, 3, (3, 3))).astype(dtype)
        else:
            array = random.normal(size=(3, 3)).astype(dtype)
        tensors.append(numpy_helper.from_array(array, f"raw.{name}"))
        tensors.append(helper.make_tensor(f"typed.{name}", number, [3, 3], array))
    tensors.append(numpy_helper.from_array(np.zeros((0, 2), np.float32), "zero_rows"))
    return model_of([], tensors)


def branches(random):
    """Both branches have a `bias`, and use a kernel of the outer graph."""

    def floats(*shape, name=""):
        return numpy_helper.from_array(random.normal(size=shape).astype(np.float32), name)

    def branch(name):
        nodes = [
            helper.make_node("Constant", [], ["bias"], value=floats(4)),
            helper.make_node("MatMul", ["centred", "kernel"], ["product"], name, doc_string=f"the {name} branch"),
            helper.make_node("Add", ["product", "bias"], ["sum"]),
        ]
        return helper.make_graph(nodes, name, [], [value("sum", [1, 4])])

    nodes = [
        helper.make_node("Sub", ["x", "mean"], ["centred"]),
        helper.make_node("If", ["flag"], ["y"], then_branch=branch("then"), else_branch=branch("else")),
    ]
    flag = numpy_helper.from_array(np.array(True), "flag")
    model = model_of(
        nodes, [floats(3, 4, name="kernel"), floats(3, name="mean"), flag], [value("x", [1, 3])], [value("y", [1, 4])]
    )
    helper.set_model_props(model, {"trained_in": "runs/first"})
    return model


def undecoded():
    values = numpy_helper.from_array(np.array([1, 2], np.float32), "pruned")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array([3, 70])), [10, 10])
    six_bits = TensorProto(name="six_bits", data_type=FLOAT6[0], dims=[4], raw_data=bytes(3))
    future = TensorProto(name="future", data_type=99, dims=[2], raw_data=bytes(10))
    return model_of([], [six_bits, future], sparse_initializer=[sparse])


def quantized(random):
    """The model, and the real values of each quantized weight as the reference runtime computes them."""
    tensors = []
    nodes = []

    def add(name, array):
        tensors.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def parts(name, dtype, scale_shape):
        return [
            add(name, random.integers(0, 8, (4, 6)).astype(dtype)),
            add(f"{name}_scale", random.uniform(0.1, 1, scale_shape).astype(np.float32)),
            add(f"{name}_zero", random.integers(0, 4, scale_shape).astype(dtype)),
        ]

    int4 = helper.tensor_dtype_to_np_dtype(TensorProto.INT4)
    for name, inputs, options in [
        ("whole", parts("whole", np.uint8, ()), {}),
        ("rows", parts("rows", np.int8, (4,)), {"axis": 0}),
        ("columns", parts("columns", np.int8, (6,)), {}),
        ("blocks", parts("blocks", int4, (4, 2)), {"axis": -1, "block_size": 4}),
    ]:
        nodes.append(helper.make_node("DequantizeLinear", inputs, [f"{name}_float"], **options))
        nodes.append(helper.make_node("MatMul", ["x", f"{name}_float"], [f"{name}_out"]))
    weight, scale, zero = parts("dynamic", np.int8, (6,))
    nodes += [
        helper.make_node("DynamicQuantizeLinear", ["x"], ["x_int", "x_scale", "x_zero"]),
        helper.make_node("MatMulInteger", ["x_int", weight, "x_zero", zero], ["sums"]),
        helper.make_node("Cast", ["sums"], ["float_sums"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["x_scale", scale], ["scales"]),
        helper.make_node("Mul", ["float_sums", "scales"], ["dynamic_out"]),
    ]
    names = ["whole", "rows", "columns", "blocks", "dynamic"]
    model = model_of(nodes, tensors, [value("x", [4, 4])], [value(f"{name}_out", [4, 6]) for name in names])
    # Multiplying by the identity gives the weights themselves.
    outputs = ReferenceEvaluator(model).run(None, {"x": np.eye(4, dtype=np.float32)})
    return model, {name: output.tolist() for name, output in zip(names, outputs, strict=True)}


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(30, 12)
        self.register_buffer("offsets", torch.randn(5, 12))
        self.gain = torch.nn.Parameter(torch.randn(12))
        self.mix = torch.nn.Linear(12, 24)

    def forward(self, tokens):
        return self.mix((self.embed(tokens) + self.offsets) * self.gain)


def write_exported():
    torch.manual_seed(0)
    module = Tagger().eval()
    model = torch.onnx.export(module, (torch.zeros(2, 5, dtype=torch.long),), dynamo=True, verbose=False).model_proto
    for node in model.graph.node:
        for pair in node.metadata_props:
            if pair.key.endswith("stack_trace"):
                pair.value = 'File "tagger.py", line 9, in forward'
    onnx.save(
        model, FOLDER / "exported.onnx", save_as_external_data=True, location="exported.onnx.data", size_threshold=200
    )
    parameters = sum(parameter.numel() for parameter in module.parameters())
    write_truth("exported", parameters=parameters, buffers=[name for name, _ in module.named_buffers()])


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    random = np.random.default_rng(0)
    for name, model in {"types": every_type(random), "branches": branches(random)}.items():
        onnx.save(model, FOLDER / f"{name}.onnx")
        write_truth(name)
    model, real_values = quantized(random)
    onnx.save(model, FOLDER / "quantized.onnx")
    write_truth("quantized", real_values=real_values)
    onnx.save(undecoded(), FOLDER / "undecoded.onnx")
    write_exported()


if __name__ == "__main__":
    main()
