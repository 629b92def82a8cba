"""The value that we give a switch turns training off in TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

import ckptinspect
from tests.support import noise, run_frozen, save_graph

v1 = tf.compat.v1


def by_keep_probability(x):
    return v1.nn.dropout(x, keep_prob=v1.placeholder(tf.float32, [], "switch"))


def by_rate(x):
    return v1.nn.dropout(x, rate=v1.placeholder(tf.float32, [], "switch"))


def when_true(x):
    return v1.cond(v1.placeholder(tf.bool, [], "switch"), lambda: v1.nn.dropout(x, rate=0.5), lambda: x)


def when_false(x):
    return v1.cond(v1.placeholder(tf.bool, [], "switch"), lambda: x, lambda: v1.nn.dropout(x, rate=0.5))


@pytest.mark.parametrize(
    ("dropout", "value"), [(by_keep_probability, "1.0"), (by_rate, "0.0"), (when_true, "false"), (when_false, "true")]
)
def test_the_fix_pins_the_switch_for_inference(dropout, value, tmp_path, request):
    v1.disable_control_flow_v2()
    request.addfinalizer(v1.enable_control_flow_v2)
    kernel = noise(8, 8)
    with tf.Graph().as_default():
        hidden = tf.matmul(v1.placeholder(tf.float32, [None, 8], "x"), v1.get_variable("kernel", initializer=kernel))
        tf.identity(dropout(hidden), name="output")
        prefix = save_graph(tmp_path)
    (finding,) = [found for found in ckptinspect.audit(prefix).results[0].findings if found.rule == "training-switch"]
    assert f"--const switch={value} " in finding.fix
    ckptinspect.freeze(prefix, tmp_path / "frozen.pb", const={"switch": value})
    x = noise(4, 8, seed=1)
    np.testing.assert_allclose(run_frozen(tmp_path / "frozen.pb", "output:0", {"x:0": x}), x @ kernel, atol=1e-5)
