import numpy as np
import pytest
import tensorflow as tf

from ckptinspect import scan
from fixtures.make import dense, tf1_graph, v1
from tests.support import FIXTURES, RUN, noise, save, save_graph


def roles(path):
    return {variable.label: (variable.role, variable.slot_of) for variable in scan(path).variables}


def by_names(tmp_path, shapes):
    return roles(save(tmp_path / "model", {name: noise(*shape) for name, shape in shapes.items()}))


def test_a_training_graph():
    found = roles(RUN)
    assert found["fc1/weights/Adam_1"] == ("slot", "fc1/weights")
    assert [found[name][0] for name in ("fc1/weights", "norm/moving_mean", "beta1_power", "global_step")] == [
        *("trainable", "state", "optimizer", "bookkeeping")
    ]
    assert scan(RUN).set_sources["trainable"] == "recorded"


@pytest.mark.parametrize(
    "fixture",
    [
        "keras3/model.keras",
        "keras3/model.weights.h5",
        "keras3/sharded.weights.json",
        "keras2/model.h5",
        "keras2/objects",
        "keras2/saved_model",
    ],
)
def test_keras_labels_and_owners_are_the_same_in_every_container(fixture):
    checkpoint = scan(FIXTURES / fixture)
    weights = {v.label: v.role for v in checkpoint.select(["inference"])}
    trained = ("fc1/kernel", "fc1/bias", "norm/gamma", "norm/beta", "head/kernel", "head/bias")
    assert weights == dict.fromkeys(trained, "trainable") | dict.fromkeys(
        ("norm/moving_mean", "norm/moving_variance"), "state"
    )
    assert sorted(checkpoint.by_name[slot.slot_of].label for slot in checkpoint.select(["optimizer-slot"])) == sorted(
        trained * 2
    )
    assert checkpoint.optimizers == ("adam",)


def test_update_ops_tie_slots_to_owners_whatever_their_names(tmp_path):
    with tf1_graph():
        loss = tf.nn.l2_loss(dense(dense(v1.placeholder(tf.float32, [1, 3]), 3, "base"), 3, "top"))
        v1.train.AdamOptimizer().minimize(loss, var_list=v1.trainable_variables("top"))
        keys = {variable.op.name: f"k{number}" for number, variable in enumerate(v1.global_variables())}
        found = roles(save_graph(tmp_path, saver=v1.train.Saver({keys[v.op.name]: v for v in v1.global_variables()})))
    assert found[keys["top/weights/Adam"]] == ("slot", keys["top/weights"])
    assert found[keys["base/weights"]] == ("state", None)


def test_a_hand_written_optimizer(tmp_path):
    with tf1_graph():
        loss = tf.nn.l2_loss(dense(v1.placeholder(tf.float32, [1, 3]), 3, "fc"))
        for number, weight in enumerate(v1.trainable_variables()):
            speed = v1.get_variable(f"speed{number}", weight.shape, trainable=False)
            new_speed = 0.9 * speed + tf.gradients(loss, weight)[0]
            tf.group(speed.assign(new_speed), weight.assign_sub(new_speed))
        assert roles(save_graph(tmp_path))["speed1"] == ("slot", "fc/biases")


def test_a_tensor_with_slots_of_its_own_is_a_weight(tmp_path):
    found = by_names(tmp_path, dict.fromkeys(["g", "g/Adagrad", "g/Momentum", "g/Momentum/Adagrad"], (3,)))
    assert (found["g/Momentum"], found["g/Momentum/Adagrad"]) == (("trainable", None), ("slot", "g/Momentum"))


def test_a_slot_needs_an_owner_that_it_fits(tmp_path):
    found = by_names(tmp_path, {"a": (3,), "a/Adam": (4,), "b/Adam": (3,)})
    assert {role for role, _ in found.values()} == {"trainable"}


def test_an_unfamiliar_suffix_is_a_slot_only_if_it_repeats(tmp_path):
    weights = {f"layer{n}/w": (n + 2,) for n in range(5)}
    assert by_names(tmp_path, weights | {f"{n}/Zeta": s for n, s in weights.items()})["layer0/w/Zeta"][0] == "slot"
    assert by_names(tmp_path, weights | {"layer0/w/Zeta": (2,)})["layer0/w/Zeta"][0] == "unknown"


def test_integers_do_not_train_and_the_rest_is_assumed_to(tmp_path):
    variables = scan(save(tmp_path / "model", {"ids": np.arange(3), "w": noise(3)})).variables
    assert [(v.role, v.evidence) for v in variables] == [("state", "dtype"), ("trainable", "assumed")]
