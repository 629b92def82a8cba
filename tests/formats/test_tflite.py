"""TFLite files from the converter, and from its schema for what the converter seldom writes."""

import hashlib
import json
import tracemalloc

import flatbuffers
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema

from ckptinspect import CkptError, diff, export, scan, show, size, strip, verify
from tests.formats.samples_tflite import stored_tensors
from tests.support import CORPUS, FIXTURES

FOLDER = FIXTURES / "tflite"
Type = schema.TensorType


def record(kind, **fields):
    made = kind()
    vars(made).update(fields)
    return made


def tensor(name, shape, kind=Type.FLOAT32, buffer=0, **fields):
    return record(schema.TensorT, name=name, shape=shape, type=kind, buffer=buffer, **fields)


def scaled(scales, zero_points, axis=0):
    return record(schema.QuantizationParametersT, scale=scales, zeroPoint=zero_points, quantizedDimension=axis)


def write(path, subgraphs, buffers, op=None):
    """With `op`, the first tensors are its inputs and the last is its output."""
    graphs = [record(schema.SubGraphT, tensors=tensors, inputs=[], outputs=[], operators=[]) for tensors in subgraphs]
    codes = []
    if op:
        code, inputs = op
        codes = [record(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code)]
        graphs[0].outputs = [len(subgraphs[0]) - 1]
        graphs[0].operators = [record(schema.OperatorT, inputs=inputs, outputs=graphs[0].outputs)]
    stored = [record(schema.BufferT, data=np.frombuffer(data, np.uint8)) for data in (b"", *buffers)]
    builder = flatbuffers.Builder()
    model = record(schema.ModelT, version=3, subgraphs=graphs, buffers=stored, operatorCodes=codes)
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def output_of(path):
    interpreter = tf.lite.Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


@pytest.mark.parametrize("name", ["float32", "float16", "int8", "sparse", "offsets"])
def test_roles_follow_the_ops_in_every_precision(name):
    rows = scan(FOLDER / f"{name}.tflite").variables
    assert sorted((row.shape, row.role, row.evidence) for row in rows) == [
        ((), "state", "graph"),
        ((2,), "state", "dtype"),
        ((4,), "trainable", "graph"),
        ((4, 3, 3, 2), "trainable", "graph"),
        ((17,), "state", "graph"),
        ((17,), "trainable", "assumed"),
        ((17, 64), "trainable", "graph"),
    ]


def test_scales_are_those_of_the_interpreter():
    expected = stored_tensors(FOLDER / "int8.tflite")
    for shown in show(FOLDER / "int8.tflite", "*"):
        truth = expected[shown.variable.name]["quantization_parameters"]
        if not len(truth["scales"]):
            assert shown.quantization is None
            continue
        np.testing.assert_array_equal(shown.quantization.scales, truth["scales"])
        np.testing.assert_array_equal(shown.quantization.zero_points, truth["zero_points"])
        assert shown.quantization.axis == (truth["quantized_dimension"] if len(truth["scales"]) > 1 else None)


def test_show_prints_the_scales(cli, cli_json):
    assert "one for each index along axis 0" in cli("show", FOLDER / "int8.tflite", "conv").output
    (row,) = cli_json("show", FOLDER / "int8.tflite", "conv")["variables"]
    assert (len(row["quantization"]["scales"]), row["quantization"]["zero_points"]) == (4, [0] * 4)


@pytest.mark.parametrize("shape", [[3, 5], [2, 8]])
def test_packed_int4_stands_for_what_the_interpreter_computes(tmp_path, shape):
    data = np.random.default_rng(shape).bytes(8)
    tensors = [tensor("w", shape, Type.INT4, 1, quantization=scaled([0.25], [0])), tensor("out", shape)]
    path = write(tmp_path / "m.tflite", [tensors], [data], (schema.BuiltinOperator.DEQUANTIZE, [0]))
    (shown,) = show(path, "w")
    assert (shown.variable.dtype, shown.variable.bytes) == ("int4", 8)
    np.testing.assert_array_equal(shown.values.astype(np.float32) * shown.quantization.scales, output_of(path))
    np.testing.assert_array_equal(show(path, "w[1, 1:4]")[0].values, shown.values[1, 1:4])


def test_blocks_stand_for_what_the_interpreter_computes(tmp_path):
    details = record(schema.BlockwiseQuantizationT, scales=2, zeroPoints=-1, blockSize=32)
    blockwise = record(schema.QuantizationParametersT, detailsType=2, details=details)
    tensors = [
        tensor("ids", [2], Type.INT32, 1),
        tensor("w", [2, 64], Type.INT4, 2, quantization=blockwise),
        tensor("w_scales", [2, 2], Type.FLOAT16, 3),
        tensor("out", [2, 64]),
    ]
    buffers = [np.int32([0, 1]).tobytes(), np.random.default_rng(0).bytes(64), np.float16([1, 2, 4, 8]).tobytes()]
    path = write(tmp_path / "m.tflite", [tensors], buffers, (schema.BuiltinOperator.EMBEDDING_LOOKUP, [0, 1]))
    (shown,) = show(path, "w")
    scales, zero_points, axis, block_size = shown.quantization
    assert (list(zero_points), axis, block_size) == ([0], 1, 32)
    real = shown.values.astype(np.float32) * scales.repeat(block_size).reshape(2, 64)
    np.testing.assert_array_equal(real, output_of(path))
    assert [row.role for row in scan(path).variables] == ["state", "trainable", "state"]


def test_repeated_names_are_told_apart_and_a_shared_buffer_counts_once(tmp_path):
    first = [tensor("w", [2], buffer=1), tensor("w#2", [2], buffer=1), tensor("activation", [2])]
    second = [tensor("w", [2], buffer=2), tensor("", [2], buffer=1)]
    path = write(tmp_path / "m.tflite", [first, second], [np.float32([1, 2]).tobytes(), np.float32([3, 4]).tobytes()])
    checkpoint = scan(path)
    values = {row.name: checkpoint.get_tensor(row.name).tolist() for row in checkpoint.variables}
    assert values == {"w": [1, 2], "w#2": [1, 2], "w#3": [3, 4], "subgraph_1/tensor_1": [1, 2]}
    assert dict(size(path).disk)["tensor data"] == 16
    assert verify(path)


def test_what_we_cannot_decode_is_listed_and_never_misread(tmp_path):
    custom = record(schema.QuantizationParametersT, detailsType=1, details=schema.CustomQuantizationT())
    tensors = [
        tensor("custom", [4], Type.INT8, 1, quantization=custom),
        tensor("elsewhere", [4], externalBuffer=1),
        tensor("new", [4], 99, 1),
        tensor("sparse", [4], buffer=1, sparsity=schema.SparsityParametersT()),
    ]
    shown = show(write(tmp_path / "m.tflite", [tensors], [bytes(4)]), "*")
    assert [(row.variable.dtype, row.variable.bytes, row.values) for row in shown] == [
        ("quantized(int8)", 4, None),
        ("external(float32)", 16, None),
        ("unknown(99)", 4, None),
        ("sparse(float32)", 4, None),
    ]


@pytest.mark.parametrize(
    ("misfit", "message"),
    [
        (tensor("w", [3], buffer=1), "4 bytes, but its shape needs 12"),
        (tensor("w", [4], Type.INT8, 1, quantization=scaled([1, 2], [0, 0])), "scales or zero points"),
        (tensor("w", [1], Type.STRING, 1), "strings of w are malformed"),
    ],
)
def test_a_tensor_that_contradicts_itself_is_damage(tmp_path, misfit, message):
    path = write(tmp_path / "m.tflite", [[misfit]], [bytes(4)])
    assert not verify(path)
    assert message in show(path, "w")[0].error


def test_equal_integers_under_other_scales_differ(tmp_path):
    def model(name, scale):
        return write(tmp_path / name, [[tensor("w", [2], Type.INT8, 1, quantization=scaled([scale], [0]))]], [b"\1\2"])

    assert diff(model("a.tflite", 1), model("b.tflite", 1), values=True).equal
    difference = diff(model("c.tflite", 1), model("d.tflite", 2), values=True)
    assert [(pair.changes, pair.max_abs, pair.relative_norm) for pair in difference.changed] == [(("values",), 2, 1)]


def test_export_warns_of_the_scales(tmp_path):
    (warning,) = export(FOLDER / "int8.tflite", tmp_path / "int8.npz").warnings
    assert "stored integers" in warning
    assert not export(FOLDER / "float16.tflite", tmp_path / "float16.npz").warnings


def test_listing_does_not_read_the_values(tmp_path):
    path = write(tmp_path / "m.tflite", [[tensor("w", [4 << 20], buffer=1)]], [bytes(16 << 20)])
    scan(path)
    tracemalloc.start()
    (row,) = scan(path).variables
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert row.bytes == 16 << 20 and peak < 1 << 20


def test_strip_says_that_there_is_nothing_to_drop(cli, tmp_path):
    path = FOLDER / "float32.tflite"
    assert "nothing to drop" in cli("strip", path, "--dry-run").output
    with pytest.raises(CkptError, match="nothing to drop"):
        strip(path, tmp_path / "copy.tflite")
    with pytest.raises(CkptError, match="would not load without conv"):
        strip(path, dry_run=True, exclude=["conv"])
    with pytest.raises(CkptError, match="cannot rename"):
        strip(path, dry_run=True, rename=["conv=stem"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("file", sorted(CORPUS.glob("other/tflite_*/truth.json")), ids=lambda file: file.parent.name)
def test_the_corpus(file):
    checkpoint = scan(file.with_name("model.tflite"))
    rows = {row.name: row for row in checkpoint.variables}
    for truth in json.loads(file.read_text())["variables"]:
        row = rows.pop(truth["name"])
        assert (row.dtype, list(row.shape)) == (truth["dtype"], truth["shape"])
        assert row.role == truth["role"] or not truth["decidable"]
        assert hashlib.sha256(checkpoint.get_tensor(row.name).tobytes()).hexdigest() == truth["sha256"]
        quantization = checkpoint.source.quantization_of(row.name)
        found = quantization and {"scales": len(quantization.read_scales()), "axis": quantization.axis}
        assert found == truth.get("quantization")
    assert not rows
