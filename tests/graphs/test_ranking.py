"""Each signal of the output ranking has a small model whose best output is found only with that signal."""

import pytest
import tensorflow as tf

from ckptinspect.graphs.nodes import Graph
from ckptinspect.graphs.outputs import rank_outputs
from ckptinspect.graphs.ranking import order
from ckptinspect.protos.tensorflow_pb2 import MetaGraphDef
from fixtures.make import dense, tf1_graph, v1


def placeholder():
    return v1.placeholder(tf.float32, [None, 3])


def train(loss, scope=None):
    v1.train.AdamOptimizer().minimize(loss, var_list=v1.trainable_variables(scope))


def built(build):
    """The graph that `build` makes from an input, and the name of the node that it returns."""
    with tf1_graph():
        output = build(placeholder())
        meta = MetaGraphDef.FromString(v1.train.export_meta_graph().SerializeToString())
    return Graph(meta, "model.meta"), output.op.name


# A tie goes to a node after the last layer, and then to the first by name. These models give ties to the wrong node.


def head_with_an_activation(x):
    tf.identity(dense(x, 3, "a"), "a/Identity")
    return tf.nn.softmax(dense(x, 3, "b"), name="b/Softmax")


def logits_that_feed_only_an_accuracy(x):
    logits = dense(x, 3, "a")
    tf.equal(tf.argmax(logits, 1), v1.placeholder(tf.int64, [None], "labels"))
    return logits


def head_named_logits(x):
    tf.identity(dense(x, 3, "a"), "a/hidden")
    return tf.identity(dense(x, 3, "b"), "b/logits")


def prediction_beside_a_score(x):
    tf.identity(dense(x, 3, "a"), "a/score")
    return tf.identity(dense(x, 3, "b"), "b/prediction")


def output_added_for_export(x):
    return tf.identity(tf.nn.softmax(dense(x, 3, "a"), name="a/probabilities"), "detection_scores")


def head_with_a_custom_name(x):
    tf.identity(dense(x, 3, "a"), "a/Identity")
    return tf.identity(dense(x, 3, "b"), "b/steering")


def head_in_an_output_scope(x):
    dense(x, 3, "a")
    return dense(x, 3, "logits")


def last_step_of_postprocessing(x):
    values = tf.nn.relu(dense(x, 3, "a"), name="a/Relu")
    return tf.reshape(values, [-1], name="a/Reshape")


def trained_head_beside_an_unused_one(x):
    tf.nn.softmax(dense(x, 3, "a"), name="predictions")
    output = dense(x, 3, "b")
    train(v1.losses.mean_squared_error(placeholder(), output))
    return output


def trained_copy_beside_an_unused_one(x):
    dense(x, 3, "a")
    output = dense(x, 3, "a", reuse=True)
    train(v1.losses.mean_squared_error(placeholder(), output))
    return output


def layer_that_is_cut_up_for_the_loss(x):
    labels = placeholder()
    grid = dense(x, 3, "a")
    errors = [tf.sigmoid(grid[:, n : n + 1]) - labels[:, n : n + 1] for n in range(3)]
    train(sum(tf.reduce_sum(tf.square(error)) for error in errors))
    return grid


def actor_with_a_critic(x):
    action = dense(x, 2, "actor") * 2
    train(-tf.reduce_mean(dense(action, 1, "critic")), scope="actor")
    return action


def deep_head_beside_a_shallow_one(x):
    dense(x, 3, "a")
    return dense(dense(x, 3, "b"), 3, "c")


MODEL_FOR_SIGNAL = {
    "activation": head_with_an_activation,
    "output name": head_named_logits,
    "prediction name": prediction_beside_a_score,
    "exported": output_added_for_export,
    "named end": head_with_a_custom_name,
    "output scope": head_in_an_output_scope,
    "end": last_step_of_postprocessing,
    "loss input": trained_copy_beside_an_unused_one,
    "shared layer": layer_that_is_cut_up_for_the_loss,
    "subnetwork output": actor_with_a_critic,
}


@pytest.mark.parametrize("name", [signal.name for signal in order.SIGNALS])
def test_each_signal_decides_a_case(monkeypatch, name):
    graph, output = built(MODEL_FOR_SIGNAL[name])
    assert rank_outputs(graph).candidates[0] == output

    monkeypatch.setattr(order, "SIGNALS", [signal for signal in order.SIGNALS if signal.name != name])
    assert rank_outputs(graph).candidates[0] != output


def head_after_a_named_inner_layer(x):
    hidden = dense(x, 3, "a")
    tf.identity(hidden, "output_of_the_encoder")
    return dense(hidden, 3, "b")


@pytest.mark.parametrize(
    "build",
    [
        logits_that_feed_only_an_accuracy,
        trained_head_beside_an_unused_one,
        deep_head_beside_a_shallow_one,
        head_after_a_named_inner_layer,
    ],
)
def test_structure_decides_with_or_without_signals(monkeypatch, build):
    graph, output = built(build)
    assert rank_outputs(graph).candidates[0] == output
    monkeypatch.setattr(order, "SIGNALS", [])
    assert rank_outputs(graph).candidates[0] == output


def test_a_branch_that_is_also_combined_is_still_a_head():
    def build(x):
        boxes, scores = dense(x, 3, "a"), dense(x, 3, "b")
        tf.identity(boxes * scores, "detections")
        return tf.identity(boxes, "raw_detections")

    graph, branch = built(build)
    assert rank_outputs(graph).candidates[:2] == ["detections", branch]


def two_scopes(first_scope):
    def build(x):
        hidden = tf.tanh(dense(x, 3, first_scope), name=f"{first_scope}/Tanh")
        output = dense(hidden, 3, "head")
        train(v1.losses.mean_squared_error(placeholder(), output))
        return output

    return built(build)


@pytest.mark.parametrize("scope", ["block", "gru", "GRU", "gate", "Gate", "gcn_1", "gender", "general"])
def test_an_ordinary_scope_leaves_the_output_clear(scope):
    graph, output = two_scopes(scope)
    assert rank_outputs(graph).clear == [output]


@pytest.mark.parametrize(
    "scope",
    ["generator", "Generator_1", "GENERATOR", "generatorA2B", "gen", "genA", "G", "G2", "g_net", "Gnet", "GNet"],
)
def test_a_generator_is_offered_and_nothing_is_guessed(scope):
    graph, _ = two_scopes(scope)
    ranking = rank_outputs(graph)
    assert f"{scope}/Tanh" in ranking.candidates
    assert ranking.clear == []
