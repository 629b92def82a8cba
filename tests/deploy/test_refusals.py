"""What `freeze`, `run` and `merge` say of a graph that they cannot take as it is."""

import pickle
import shlex

import numpy as np
import pytest
import tensorflow as tf

from ckptinspect import CkptError, freeze, run
from fixtures.make import tf1_graph, v1
from tests.support import CORPUS, copied, noise, run_frozen, save_graph

X = noise(2, 3)


def placeholder():
    return v1.placeholder(tf.float32, [None, 3], "x")


def with_custom_op(graph_def):
    """Every Relu becomes an op of TensorFlow Addons."""
    for body in [graph_def.node, *(function.node_def for function in graph_def.library.function)]:
        for node in body:
            if node.op == "Relu":
                node.op = "Addons>Gelu"
    return graph_def


def add_custom_op_to(meta_file):
    meta = v1.MetaGraphDef.FromString(meta_file.read_bytes())
    with_custom_op(meta.graph_def)
    meta_file.write_bytes(meta.SerializeToString())


def activation(x):
    return tf.nn.relu(x, "activation")


def in_a_loop(x):
    return tf.while_loop(lambda x: True, lambda x: [activation(x)], [x], maximum_iterations=2)[0]


@pytest.mark.parametrize("layer", [activation, tf.function(activation), tf.function(in_a_loop)])
def test_a_custom_op_is_named_with_its_node(cli, tmp_path, layer):
    with tf.Graph().as_default() as graph:
        tf.identity(layer(tf.tanh(placeholder(), "before")), "y")
    file = tmp_path / "a.pb"
    file.write_bytes(with_custom_op(graph.as_graph_def()).SerializeToString())
    out = tmp_path / "out.pb"
    for arguments in (["run", "--random"], ["freeze", "-o", out], ["merge", f"b={file}", "-o", out]):
        message = cli(*arguments, file, code=2).stderr
        assert "Addons>Gelu (node " in message
        assert "activation)" in message
    assert not out.exists()

    freeze(file, out, output_nodes=["before"])
    np.testing.assert_allclose(run_frozen(out, "before:0", {"x:0": X}), np.tanh(X), atol=1e-6)


def follow_advice(cli, message):
    program, *arguments = shlex.split(message.partition("Run: ")[2])
    assert program == "ckptinspect"
    cli(*arguments)


def test_one_command_settles_every_objection(cli, tmp_path):
    words = tmp_path / "words.txt"
    words.write_text("red\ngreen\n")
    with tf1_graph():
        table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(str(words), tf.string, -2, tf.int64, -1), 0)
        word = tf.queue.FIFOQueue(1, [tf.string], [[1]]).dequeue(name="word")
        tf.gather(v1.get_variable("w", initializer=X), table.lookup(word), name="y")
        checkpoint = save_graph(tmp_path, "my model")
    out = tmp_path / "it's here.pb"
    out.write_text("old")

    message = cli("freeze", checkpoint, "-o", out, "--output-node", "y", code=2).stderr
    for reason in ("3 reasons", "a queue or iterator", "access files", "already exists"):
        assert reason in message
    assert out.read_text() == "old"
    follow_advice(cli, message)
    assert run_frozen(out, "y:0", {"word:0": ["green"]}, "init_all_tables").tolist() == [X[1].tolist()]

    assert "Run: " not in cli("freeze", checkpoint, "-o", f"{checkpoint}.meta", code=2).stderr


def test_objections_that_no_option_settles_come_together(tmp_path):
    with tf1_graph():
        weight = v1.get_variable("w", initializer=[np.nan, 1.0, 2.0], use_resource=True)
        with tf.control_dependencies([weight.assign_add([1.0, 1.0, 1.0])]):
            x = tf.queue.FIFOQueue(1, [tf.float32], [[3]]).dequeue()
            activation(x * weight.read_value())
        checkpoint = save_graph(tmp_path)
    add_custom_op_to(tmp_path / "model.ckpt.meta")
    with pytest.raises(CkptError, match=r"4 reasons.*queue.*Addons>Gelu.*changes them.*w contains NaN") as caught:
        freeze(checkpoint, tmp_path / "a.pb", output_nodes=["activation"])
    assert "Run: " not in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


class Accumulator(tf.Module):
    def __init__(self):
        self.total = tf.Variable(tf.ones([2, 3]), trainable=False, name="total")

    @tf.function(input_signature=[tf.TensorSpec([2, 3], name="x")])
    def __call__(self, x):
        total = self.total + x
        self.total.assign(total)
        return {"y": 2 * total}


def test_a_stateful_model_restarts_unless_its_state_is_fed(cli, cli_json, tmp_path):
    model = Accumulator()
    tf.saved_model.save(model, tmp_path / "model", model.__call__)
    (warning,) = freeze(tmp_path / "model", tmp_path / "a.pb").warnings
    assert "restarts at every call from the saved value of total" in warning

    options = shlex.split(warning.partition("add: ")[2])
    frozen = cli_json("freeze", tmp_path / "model", "-o", tmp_path / "b.pb", *options)
    assert frozen["warnings"] == []
    (state_input,) = [port["tensor"] for port in frozen["inputs"] if port["name"] != "x"]
    state = np.ones((2, 3))
    for _ in range(2):
        fetches = [port["tensor"] for port in frozen["outputs"]]
        y, state = run_frozen(frozen["out"], fetches, {"x:0": X, state_input: state})
        np.testing.assert_allclose(y, model(X)["y"], atol=1e-6)


def test_run_warns_of_a_frozen_graph_that_tensorflow_rejects(tmp_path):
    with tf1_graph(), v1.Session() as session:
        mean = v1.get_variable("mean", initializer=X, use_resource=False)
        x = placeholder()
        with tf.control_dependencies([v1.assign_sub(mean, X)]):
            tf.tanh(x, "y")
        session.run(mean.initializer)
        broken = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
    (tmp_path / "a.pb").write_bytes(broken.SerializeToString())
    with pytest.raises(ValueError, match="float_ref"):
        run_frozen(tmp_path / "a.pb", "y:0", {"x:0": X})
    assert "tf.import_graph_def rejects" in run(tmp_path / "a.pb", {"x": X}).warnings[0]
    assert run(freeze(tmp_path / "a.pb", tmp_path / "b.pb").out, {"x": X}).warnings == []


def test_a_constant_that_would_abort_tensorflow(cli, tmp_path):
    with tf1_graph() as graph:
        tf.concat([placeholder()] * 2, 0, name="y")
    graph_def = graph.as_graph_def()
    graph_def.node[1].attr["value"].tensor.dtype = tf.string.as_datatype_enum
    (tmp_path / "a.pb").write_bytes(graph_def.SerializeToString())
    assert "y/axis is declared as int32" in cli("run", tmp_path / "a.pb", "--random", code=2).stderr


def test_a_dangling_reference_in_a_function(tmp_path):
    file = copied("lookup", tmp_path) / "saved_model.pb"
    file.write_bytes(file.read_bytes().replace(b"while/add:z:0", b"wjile/add:z:0"))
    with pytest.raises(CkptError, match=r"the graph is damaged.*wjile/add"):
        freeze(file.parent, tmp_path / "a.pb")


@pytest.mark.parametrize(("shape", "size"), [([None, None], 1), ([None, 4], 4), ([2, 3], 6)])
def test_random_sparse_indices_lie_inside_their_shape(tmp_path, shape, size):
    with tf1_graph() as graph:
        tf.identity(tf.sparse.to_dense(v1.sparse_placeholder(tf.float32, shape)), "y")
    (tmp_path / "a.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert run(tmp_path / "a.pb", random=True).values["y"].size == size


@pytest.mark.skipif(not (CORPUS / "wild").is_dir(), reason="the corpus is absent")
def test_published_models(cli, tmp_path):
    wild, out = CORPUS / "wild", tmp_path / "a.pb"
    assert "SimpleMLInferenceOpWithHandle (node " in cli("freeze", wild / "tfdf-gbt", "-o", out, code=2).stderr
    assert run(wild / "tfx-transform", random=True).warnings == []
    refused = cli("freeze", wild / "glassy-graphnet", "-o", out, "--output-node", "Graph_1/Squeeze", code=2)
    follow_advice(cli, refused.stderr)
    assert out.is_file()
