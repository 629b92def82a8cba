"""What healthy models have in common with faulty ones, and where the rules draw the line."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from ckptinspect import audit
from fixtures.make import dense, tf1_graph, v1
from tests.support import CORPUS, noise, save, save_graph

FRESH = {"bn/moving_mean": [0.0, 0.0], "bn/moving_variance": [1.0, 1.0]}


def rules(path):
    return {finding.rule for finding in audit(path).results[0].findings}


@pytest.mark.parametrize(("value", "fires"), [(-4e-17, False), (-1e-8, False), (-1e-5, True)])
def test_epsilon_covers_a_variance_that_rounding_made_negative(tmp_path, value, fires):
    assert ("negative-variance" in rules(save(tmp_path / "m", {"bn/moving_variance": [1.0, value]}))) is fires


@pytest.mark.parametrize(
    ("name", "others", "fires"),
    [
        ("model-500", {}, True),
        ("model-500", {"global_step": np.int64(0)}, True),
        ("model-0", {}, False),
        ("model", {}, False),
        ("ckpt-1", {"save_counter": np.int64(1)}, False),
    ],
)
def test_a_step_in_the_name_is_a_sign_of_training(tmp_path, name, others, fires):
    assert ("stale-batch-norm" in rules(save(tmp_path / name, FRESH | others))) is fires


@pytest.mark.parametrize("updates", ["ignored", "before", "grouped", "ignored at step 0"])
def test_updates_that_training_ignores_make_batch_norm_stale(tmp_path, updates):
    with tf1_graph():
        y = dense(v1.placeholder(tf.float32, [None, 3]), 2, "fc")
        statistics = [tf.Variable(value, name=name, trainable=False) for name, value in FRESH.items()]
        assignments = [v1.assign_sub(variable, y[0]) for variable in statistics]
        step = v1.train.create_global_step() if updates == "ignored at step 0" else None
        with tf.control_dependencies(assignments if updates == "before" else []):
            train = v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(y), step)
        if updates == "grouped":
            tf.group(train, assignments)
        assert ("stale-batch-norm" in rules(save_graph(tmp_path))) is (updates == "ignored")


@pytest.mark.parametrize(("count", "fires"), [(20, False), (150, True)])
def test_small_constants_add_up(tmp_path, count, fires):
    with tf1_graph():
        dense(v1.placeholder(tf.float32, [None, 3]), 2, "fc")
        for seed in range(count):
            tf.constant(noise(2048, seed=seed))
        assert ("swollen-meta" in rules(save_graph(tmp_path))) is fires


def test_a_library_may_have_a_few_savers_and_one_for_each_network(tmp_path):
    with tf1_graph():
        for variable in [tf.Variable(1.0) for _ in range(4)]:
            v1.train.Saver([variable])
        for _ in range(4):
            v1.train.Saver()
        assert "swollen-meta" not in rules(save_graph(tmp_path))


@pytest.mark.parametrize(("signature", "fires"), [("eval", False), ("retrieval", True)])
def test_an_eval_signature_may_update_its_metrics(tmp_path, signature, fires):
    module = tf.Module()
    module.total = tf.Variable(0.0)
    count = tf.function(lambda x: module.total.assign_add(x) + 0, [tf.TensorSpec([])], autograph=False)
    tf.saved_model.save(module, str(tmp_path), {signature: count})
    assert ("training-ops" in rules(tmp_path)) is fires


@pytest.mark.parametrize("samples", [False, True])
def test_a_seed_counts_as_state_only_if_the_outputs_are_random(tmp_path, samples):
    generator = keras.random.SeedGenerator(1)

    def serve(x):
        drawn = keras.random.normal([], seed=generator)
        return x + drawn if samples else x * 2

    module = tf.Module()
    module.state = generator.state.value
    tf.saved_model.save(module, str(tmp_path), tf.function(serve, [tf.TensorSpec([])], autograph=False))
    assert ("training-ops" in rules(tmp_path)) is samples


@pytest.mark.skipif(not (CORPUS / "wild").exists(), reason="the corpus is absent")
@pytest.mark.parametrize("case", ["dronet/model_weights.h5", "tfx-serving", "tfx-transform"])
def test_published_models_are_quiet(case):
    assert rules(CORPUS / "wild" / case) <= {"optimizer-state"}
