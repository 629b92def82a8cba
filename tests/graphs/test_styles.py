"""Training graphs in the styles that people write, each with the outputs that its author would fetch."""

import numpy as np
import pytest
import tensorflow as tf

from ckptinspect import CkptError, freeze, inspect_graph
from fixtures.make import dense, tf1_graph, v1
from tests.support import save_graph


def data(name, shape=(None, 3), dtype=tf.float32):
    return v1.placeholder(dtype, shape, name)


def convolution(x):
    return tf.nn.conv2d(x, tf.Variable(tf.ones([1, 1, 3, 3])), 1, "SAME")


def flattened_softmax(logits):
    """As TensorFlow 1 built it for more than two dimensions."""
    return tf.reshape(tf.nn.softmax(tf.reshape(logits, [-1, 3])), tf.shape(logits))


def pixel_entropy(logits):
    return tf.nn.softmax_cross_entropy_with_logits(data("t", (None, 4, 4, 3)), logits)


def segmentation():
    logits = convolution(data("x", (None, 4, 4, 3)))
    return flattened_softmax(logits), pixel_entropy(logits)


def softmax_over_an_inner_axis():
    logits = convolution(data("x", (None, 4, 4, 3)))
    return tf.nn.softmax(logits, axis=1), pixel_entropy(logits)


def slim_predictions():
    logits = convolution(data("x", (None, 4, 4, 3)))
    with tf.name_scope("Predictions"):
        output = flattened_softmax(logits)
    return output, pixel_entropy(logits)


def softmax_that_feeds_the_loss():
    output = flattened_softmax(convolution(data("x", (None, 4, 4, 3))))
    return output, -data("t", (None, 4, 4, 3)) * tf.math.log(tf.clip_by_value(output, 1e-7, 1))


def masked_regression():
    output = tf.squeeze(dense(data("x"), 1, "a"), 1)
    mask = data("m", (None,), tf.bool)
    return output, tf.square(tf.boolean_mask(output, mask) - tf.boolean_mask(data("t", (None,)), mask))


def q_learning():
    values = dense(tf.nn.relu(dense(data("x"), 3, "a")), 3, "b")
    taken = tf.reduce_sum(values * tf.one_hot(data("a", (None,), tf.int32), 3), 1)
    return values, tf.square(data("t", (None,)) - taken)


def policy_gradient():
    policy = tf.nn.softmax(dense(data("x"), 3, "a"))
    taken = tf.reduce_sum(policy * data("a"), 1)
    return policy, -tf.math.log(taken) * data("r", (None,))


def variational_autoencoder():
    x = data("x")
    mean, log_variance = dense(x, 2, "a"), dense(x, 2, "b")
    output = tf.sigmoid(dense(mean + tf.exp(log_variance / 2) * tf.random.normal(tf.shape(mean)), 3, "c"))
    divergence = tf.reduce_sum(tf.exp(log_variance) + tf.square(mean) - 1 - log_variance, 1)
    return output, tf.reduce_sum(tf.square(output - x), 1) + divergence / 2


def sequence_loss():
    logits = tf.tensordot(data("x", (None, 4, 3)), tf.Variable(tf.ones([3, 5])), 1) + tf.Variable(tf.zeros([5]))
    labels = tf.reshape(data("t", (None, 4), tf.int32), [-1])
    entropy = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, tf.reshape(logits, [-1, 5]))
    return logits, entropy * tf.reshape(data("w", (None, 4)), [-1])


def weighted_huber():
    output = dense(data("x"), 3, "a")
    return output, v1.losses.huber_loss(data("t"), output, data("w"))


def class_turned_into_its_name():
    names = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(np.arange(2), ["no", "yes"]), "?")
    scores = tf.gather(tf.Variable(tf.ones([3, 2])), data("x", (None,), tf.int32))
    return tf.identity(names.lookup(tf.argmax(scores, 1)), "answer"), None


def dropout_before_the_head():
    hidden = tf.nn.dropout(dense(data("x"), 3, "a"), 0.5)
    output = dense(hidden, 3, "b")
    return output, tf.nn.sigmoid_cross_entropy_with_logits(data("t"), output)


def matrix_factorization():
    pairs = data("x", (None, 2), tf.int32)
    user, item = (tf.gather(tf.Variable(tf.ones([5, 3])), pairs[:, column]) for column in range(2))
    rating = tf.reduce_sum(user * item, 1)
    return rating, tf.square(rating - data("t", (None,))) + tf.nn.l2_loss(user) + tf.nn.l2_loss(item)


def q_learning_with_a_target_network():
    values = dense(data("x"), 3, "a")
    target = tf.stop_gradient(data("r", (None,)) + 0.9 * tf.reduce_max(dense(data("next"), 3, "b"), 1))
    return values, tf.square(target - tf.reduce_sum(values * tf.one_hot(data("a", (None,), tf.int32), 3), 1))


def distillation():
    x = data("x")
    teacher = tf.stop_gradient(tf.nn.softmax(dense(dense(x, 3, "a"), 3, "b")))
    student = dense(x, 3, "c")
    return student, tf.nn.softmax_cross_entropy_with_logits(teacher, student)


def focal_loss():
    output, labels = tf.sigmoid(dense(data("x"), 3, "a")), data("t")
    missed = labels * tf.pow(1 - output, 2.0) * tf.math.log(output)
    return output, -missed - (1 - labels) * tf.pow(output, 2.0) * tf.math.log(1 - output)


def image_losses():
    output = convolution(data("x", (None, 16, 16, 3)))
    return output, tf.image.total_variation(output) - tf.image.ssim(output, data("t", (None, 16, 16, 3)), 1.0)


def summary_of(build, folder):
    with tf1_graph():
        output, loss = build()
        if loss is not None:
            v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean(loss))
        return inspect_graph(save_graph(folder)), output.op.name


@pytest.mark.parametrize(
    "build",
    [
        segmentation,
        softmax_over_an_inner_axis,
        slim_predictions,
        softmax_that_feeds_the_loss,
        masked_regression,
        q_learning,
        policy_gradient,
        variational_autoencoder,
        sequence_loss,
        weighted_huber,
        class_turned_into_its_name,
        dropout_before_the_head,
        matrix_factorization,
        q_learning_with_a_target_network,
        distillation,
        focal_loss,
        image_losses,
    ],
)
def test_the_output_and_only_its_input_are_found(tmp_path, build):
    summary, output = summary_of(build, tmp_path)
    assert ([port.name for port in summary.outputs[:1]], summary.chosen) == ([output], [output])
    assert [port.name for port in summary.inputs] == ["x"]


def actor_and_critic():
    hidden = tf.tanh(dense(data("x"), 3, "a"))
    action = tf.identity(tf.nn.softmax(dense(hidden, 3, "b")), "action")
    value = tf.identity(dense(hidden, 1, "c"), "value")
    ratio = action / (data("old") + 1e-9)
    gain = tf.minimum(ratio * data("advantage"), tf.clip_by_value(ratio, 0.8, 1.2) * data("advantage"))
    return action, tf.square(tf.reduce_sum(value, 1) - data("returns", (None,))) - tf.reduce_sum(gain, 1)


def test_two_heads_are_listed_first_and_neither_is_chosen(tmp_path):
    summary, _ = summary_of(actor_and_critic, tmp_path)
    assert {port.name for port in summary.outputs[:2]} == {"action", "value"}
    assert ([port.name for port in summary.inputs], summary.chosen) == (["x"], [])


def test_a_node_that_may_need_the_labels_is_not_chosen(tmp_path):
    def build():
        joined = tf.concat([dense(data("x"), 3, "a"), data("t")], 1)
        return joined, tf.nn.softmax_cross_entropy_with_logits(tf.ones([1, 6]), tf.nn.elu(tf.tanh(joined)))

    assert summary_of(build, tmp_path)[0].chosen == []


def save_with_signatures(folder, keys):
    module = tf.Module()
    module.weight = tf.Variable(2.0)
    functions = {
        "count": tf.function(lambda: {"step": module.weight + 0}, input_signature=[]),
        "initial_state": tf.function(lambda x: {"state": tf.zeros_like(x)}, input_signature=[tf.TensorSpec([2])]),
    }
    model = tf.function(lambda x: {"y": x * module.weight}, input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(module, str(folder), {key: functions.get(key, model) for key in keys})


@pytest.mark.parametrize(
    ("keys", "expected"), [(["count", "initial_state", "predict"], "predict"), (["act", "default"], "default")]
)
def test_graph_and_freeze_take_the_same_signature(tmp_path, keys, expected):
    save_with_signatures(tmp_path / "model", keys)
    summary = inspect_graph(tmp_path / "model")
    assert (summary.signature, summary.chosen) == (expected, ["y"])
    assert f"Used the signature {expected}." in freeze(tmp_path / "model", tmp_path / "a.pb").notes


def test_no_command_chooses_between_equal_signatures(tmp_path, cli):
    save_with_signatures(tmp_path / "model", ["decode", "encode"])
    assert inspect_graph(tmp_path / "model").chosen == []
    assert "There is no default signature" in " ".join(cli("graph", tmp_path / "model").stdout.split())
    with pytest.raises(CkptError, match="several signatures"):
        freeze(tmp_path / "model", tmp_path / "a.pb")
