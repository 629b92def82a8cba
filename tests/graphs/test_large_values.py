"""The large constants of a binary graph stay in the file, and `freeze` does not copy its weights."""

import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

import ckptinspect
from ckptinspect.deploy import session
from ckptinspect.graphs import load
from ckptinspect.protos.wire import field_header
from ckptinspect.storage.paths import location_of
from fixtures.make import tf1_graph, v1
from tests.support import noise, run_frozen, save_graph


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(load, "_OUTLINE_FROM_BYTES", 0)


def constant(name, tensor):
    return v1.NodeDef(name=name, op="Const", attr={"dtype": {"type": tensor.dtype}, "value": {"tensor": tensor}})


def spelt_out(size, **values):
    return type(tf.make_tensor_proto(0))(dtype=1, tensor_shape={"dim": [{"size": size}]}, **values)


def write(path, nodes):
    path.write_bytes(v1.GraphDef(node=nodes).SerializeToString())
    return path


def peak_bytes(call, *arguments):
    tracemalloc.start()
    try:
        call(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_answers_are_those_of_reading_it_whole(tmp_path, monkeypatch):
    dtypes = ("float32", "float16", "int8", "int64", "bool", "complex64")
    tensors = {dtype: tf.make_tensor_proto((noise(60, 70) * 9).astype(dtype)) for dtype in dtypes}
    tensors["packed"] = spelt_out(900, float_val=noise(900))
    tensors["last_repeats"] = spelt_out(1000, float_val=noise(900))
    tensors["strings"] = tf.make_tensor_proto([b"a" * 3000])
    tensors["twice"] = tf.make_tensor_proto(noise(3))
    nodes = [constant("twice", tf.make_tensor_proto(noise(900))), *(constant(*item) for item in tensors.items())]
    path = write(tmp_path / "m.pb", nodes)
    left = load.read_graph(location_of(path), large_values=False).values_in_file
    assert {"float32", "int8", "int64", "packed"} <= left.keys()

    def answers():
        checkpoint = ckptinspect.scan(path)
        for name, tensor in tensors.items():
            np.testing.assert_array_equal(checkpoint.source.get_tensor(name), tf.make_ndarray(tensor))
        part = b"".join(checkpoint.source.chunks("int64", 7, 99))
        return dict(checkpoint.source.entries), checkpoint.source.disk(), part, ckptinspect.inspect_graph(path, by="op")

    streamed = answers()
    monkeypatch.setattr(load, "_OUTLINE_FROM_BYTES", 1 << 30)
    assert streamed == answers()


def test_the_last_of_two_values_counts(tmp_path):
    first, last = (constant("w", tf.make_tensor_proto(noise(900, seed=seed))) for seed in (1, 2))
    node = first.SerializeToString() + last.SerializeToString()
    (tmp_path / "m.pb").write_bytes(field_header(1, len(node)) + node)
    np.testing.assert_array_equal(ckptinspect.scan(tmp_path / "m.pb").source.get_tensor("w"), noise(900, seed=2))


def test_damage_is_still_found(tmp_path):
    path = write(tmp_path / "m.pb", [constant("w", spelt_out(1000, tensor_content=bytes(3600)))])
    with pytest.raises(ckptinspect.CkptError, match="do not match its shape"):
        ckptinspect.scan(path).source.get_tensor("w")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ckptinspect.CkptError, match="truncated"):
        ckptinspect.scan(path)


@pytest.mark.parametrize("count", [1, 32])
def test_memory_does_not_follow_the_constants(tmp_path, count):
    def graph_file(mebibytes):
        tensor = tf.make_tensor_proto(np.arange((mebibytes << 18) // count, dtype="float32"))
        return write(tmp_path / f"{mebibytes}.pb", [constant(f"w{n}", tensor) for n in range(count)])

    small, large = graph_file(4), graph_file(24)
    for command in (ckptinspect.scan, ckptinspect.inspect_graph, ckptinspect.audit):
        command(small)  # imports what it needs
        assert peak_bytes(command, large) < peak_bytes(command, small) + (12 << 20), command


def test_freeze_and_merge_keep_large_constants(tmp_path):
    with tf1_graph():
        x = v1.placeholder(tf.float32, [None, 40], "x")
        tf.matmul(x, noise(40, 50), name="y")
        path = write(tmp_path / "m.pb", v1.get_default_graph().as_graph_def().node)
    ckptinspect.freeze(path, tmp_path / "again.pb")
    ckptinspect.merge({"a": path, "b": path}, tmp_path / "both.pb")
    for file, prefix in (("again.pb", ""), ("both.pb", "b/")):
        (y,) = run_frozen(tmp_path / file, [f"{prefix}y:0"], {f"{prefix}x:0": np.eye(40)})
        np.testing.assert_array_equal(y, noise(40, 50))


def test_freeze_copies_no_weights(tmp_path, monkeypatch):
    with tf1_graph():
        x = v1.placeholder(tf.float32, [None, 1024], "x")
        tf.matmul(x, v1.get_variable("w", [1024, 2048]), name="y")
        save_graph(tmp_path)
    imported = []
    loaded_graph = session.LoadedGraph

    def record(graph_def, path):
        imported.append(graph_def.ByteSize())
        return loaded_graph(graph_def, path)

    monkeypatch.setattr(session, "LoadedGraph", record)
    results = []

    def freeze():
        results.append(ckptinspect.freeze(tmp_path, tmp_path / "m.pb", output_nodes=["y"], force=True))

    freeze()  # imports what it needs
    assert peak_bytes(freeze) < 1.6 * results[0].disk_bytes
    assert max(imported) < 1000
    assert results[0].outputs[0].shape == [None, 2048]


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.int64, tf.bool, tf.complex64, tf.string], ids=str)
def test_large_weights_of_any_type_are_frozen_exactly(tmp_path, dtype):
    with tf1_graph():
        numbers = tf.reshape(tf.range(300 * 300) % 97, [300, 300])
        value = tf.as_string(numbers) if dtype == tf.string else tf.cast(numbers, dtype)
        tf.gather(v1.Variable(value, name="w"), v1.placeholder(tf.int32, [None], "x"), name="y")
        save_graph(tmp_path)
    ckptinspect.freeze(tmp_path, tmp_path / "m.pb", output_nodes=["y"])
    (y,) = run_frozen(tmp_path / "m.pb", ["y:0"], {"x:0": np.arange(300)})
    np.testing.assert_array_equal(y, tf.train.load_variable(str(tmp_path), "w"))
