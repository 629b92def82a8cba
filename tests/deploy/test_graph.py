import json

import pytest
import tensorflow as tf

from ckptinspect import CkptError, inspect_graph, merge
from fixtures.make import dense, tf1_graph, v1
from tests.support import FIXTURES, RUN, corpus_cases, save_graph


def classifier(x, labels):
    logits = dense(tf.nn.relu(dense(x, 4, "a")), 3, "b")
    v1.summary.scalar(
        "accuracy", tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), tf.argmax(labels, 1)), tf.float32))
    )
    return logits, tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(labels, logits))


def hand_written_entropy(x, labels):
    y = tf.nn.softmax(dense(x, 3, "a"))
    return y, -tf.reduce_sum(labels * tf.math.log(y + 1e-9))


def autoencoder(x, labels):
    y = tf.sigmoid(dense(tf.tanh(dense(x, 2, "a")), 3, "b"))
    return y, tf.reduce_mean(tf.square(y - x))


def residual_with_weight_decay(x, labels):
    y = x + dense(x, 3, "a")
    return y, tf.reduce_mean(tf.abs(y - labels)) + 0.1 * tf.add_n([tf.nn.l2_loss(w) for w in v1.trainable_variables()])


def last_activation(x, labels):
    y = tf.nn.softplus(dense(x, 3, "a"))
    return y, tf.reduce_mean(tf.square(y - labels))


def recurrent(x, labels):
    weights = v1.get_variable("w", [3, 3])
    state = tf.while_loop(lambda n, _: n < 4, lambda n, h: (n + 1, tf.tanh(h @ weights + x)), (0, x))[1]
    y = dense(state, 3, "b")
    return y, v1.losses.mean_squared_error(labels, y)


def dice(x, labels):
    y = tf.sigmoid(dense(x, 3, "a"))
    flat, mask = tf.reshape(y, [-1]), tf.reshape(labels, [-1])
    return y, 1 - 2 * tf.reduce_sum(flat * mask) / (tf.reduce_sum(flat) + tf.reduce_sum(mask))


def next_step(x, labels):
    logits = dense(x, 3, "a")
    return logits, tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(labels[1:], logits[:-1]))


def entropy_bonus(x, labels):
    y = tf.nn.softmax(dense(x, 3, "a"))
    return y, tf.reduce_mean(tf.square(y - labels)) - 0.01 * tf.reduce_mean(y * tf.math.log(y))


def triplets(x, labels):
    y = tf.tanh(dense(x, 3, "a"))
    anchor, near, far = tf.unstack(tf.reshape(y, [-1, 3, 3]), axis=1)
    gap = tf.reduce_sum(tf.square(anchor - near), 1) - tf.reduce_sum(tf.square(anchor - far), 1)
    return y, tf.reduce_mean(tf.maximum(gap + 0.2, 0))


def perceptual(x, labels):
    def features(image):
        return tf.nn.relu(tf.nn.conv2d(image - 120, tf.ones([1, 1, 3, 2]), 1, "SAME"))

    y = tf.tanh(dense(x, 3, "a"))[:, None, None] * 150 + 127
    return y, tf.nn.l2_loss(features(y) - features(x[:, None, None]))


@pytest.mark.parametrize(
    "build",
    [
        *(classifier, hand_written_entropy, autoencoder, residual_with_weight_decay, last_activation, recurrent),
        *(dice, next_step, entropy_bonus, triplets, perceptual),
    ],
)
def test_the_output_is_found_without_a_telling_name(tmp_path, build):
    with tf1_graph():
        x, labels = (v1.placeholder(tf.float32, [None, 3]) for _ in range(2))
        output, loss = build(x, labels)
        v1.train.AdamOptimizer().minimize(loss, v1.train.create_global_step())
        summary = inspect_graph(save_graph(tmp_path))
    assert summary.chosen == [output.op.name] == [summary.outputs[0].name]
    assert [(port.name, port.dtype, port.shape) for port in summary.inputs] == [(x.op.name, "float32", [None, 3])]


@pytest.mark.parametrize("case", corpus_cases("labelled", lambda case: (case["folder"] / "io.json").exists()))
def test_the_real_output_is_among_the_first_three(case):
    outputs = json.loads((case["folder"] / "io.json").read_text())["outputs"]
    for path in filter(
        lambda path: "pbtxt" not in path.name or path.exists(), (case["path"], case["folder"] / "graph.pbtxt")
    ):
        assert {name.removesuffix(":0") for name in outputs} <= {port.name for port in inspect_graph(path).outputs[:3]}


def test_a_mask_is_no_label(tmp_path):
    with tf1_graph():
        x, mask, answers = (v1.placeholder(tf.float32, [None, 3]) for _ in range(3))
        logits = dense(x, 3, "a") + (mask - 1) * 1e9
        output = tf.nn.softmax(logits)
        v1.train.AdamOptimizer().minimize(tf.nn.softmax_cross_entropy_with_logits(answers, logits))
        assert inspect_graph(save_graph(tmp_path)).chosen == [output.op.name]


def test_a_network_that_feeds_another_is_offered_and_nothing_is_guessed(tmp_path):
    with tf1_graph():
        action = dense(v1.placeholder(tf.float32, [None, 3]), 2, "a") * 2
        v1.train.AdamOptimizer().minimize(-tf.reduce_mean(dense(action, 1, "b")), var_list=v1.trainable_variables("a"))
        summary = inspect_graph(save_graph(tmp_path))
    assert (summary.outputs[0].name, summary.chosen) == (action.op.name, [])


def test_a_layer_that_is_cut_up_for_the_loss_is_offered(tmp_path):
    with tf1_graph():
        x, labels = (v1.placeholder(tf.float32, [None, 3]) for _ in range(2))
        grid = dense(x, 3, "a")
        parts = [tf.sigmoid(grid[:, n : n + 1]) - labels[:, n : n + 1] for n in range(3)]
        v1.train.AdamOptimizer().minimize(sum(tf.reduce_sum(tf.square(part)) for part in parts))
        summary = inspect_graph(save_graph(tmp_path))
    assert (summary.outputs[0].name, summary.chosen) == (grid.op.name, [])


def test_every_tensor_of_a_last_op_is_an_output(tmp_path):
    with tf1_graph() as graph:
        tf.math.top_k(v1.placeholder(tf.float32, [None, 3]), 2, name="top")
    (tmp_path / "a.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert inspect_graph(tmp_path / "a.pb").chosen == ["top", "top:1"]
    merged = merge({"a": tmp_path / "a.pb", "b": tmp_path / "a.pb"}, tmp_path / "both.pb")
    assert [port.name for port in merged.outputs] == ["a/top", "a/top:1", "b/top", "b/top:1"]


@pytest.mark.parametrize("name", [":x", "x:0", "^x"])
def test_a_node_that_tensorflow_refuses_by_name_is_refused(tmp_path, name):
    with tf1_graph() as graph:
        v1.placeholder(tf.float32, [None, 3])
    graph_def = graph.as_graph_def()
    graph_def.node[0].name = name
    (tmp_path / "a.pb").write_bytes(graph_def.SerializeToString())
    with tf1_graph(), pytest.raises(ValueError, match="invalid characters"):
        tf.import_graph_def(graph_def, name="")
    with pytest.raises(CkptError, match="TensorFlow does not allow"):
        inspect_graph(tmp_path / "a.pb")


def test_nodes_inside_functions_are_found():
    matches = inspect_graph(FIXTURES / "keras2/saved_model", find="MatMul").matches
    assert {(port.op, port.tensor) for port in matches} >= {("MatMul", "")}


def test_a_signature_is_the_answer(cli_json):
    summary = cli_json("graph", FIXTURES / "lookup")
    assert [(port["name"], port["dtype"]) for port in summary["inputs"] + summary["outputs"]] == [
        ("words", "string"),
        ("total", "float32"),
    ]


def test_finding_nodes_and_bytes(cli, cli_json):
    assert [port["name"] for port in cli_json("graph", RUN, "--find", "fc?/MatMul")["matches"]] == [
        "fc1/MatMul",
        "fc2/MatMul",
    ]
    summary = cli_json("graph", RUN, "--by", "op", "--top", 3)
    assert sum(group["nodes"] for group in summary["groups"]) == summary["nodes"] and summary["constants"]
    assert "gradients" in cli("graph", RUN, "--by", "scope").stdout


@pytest.mark.parametrize(
    ("fixture", "advice"), [("keras2/objects", "tf.saved_model.save"), ("keras3/model.keras", "model.export")]
)
def test_without_a_graph_it_says_what_to_export(fixture, advice):
    with pytest.raises(CkptError, match=advice):
        inspect_graph(FIXTURES / fixture)
