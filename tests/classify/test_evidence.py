import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from ckptinspect import scan
from fixtures.make import dense, keras_model, tf1_graph, v1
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


def test_what_the_forward_pass_reads_is_a_weight_whatever_its_name(tmp_path):
    with tf1_graph():
        x = v1.placeholder(tf.float32, [1, 3])
        for number in range(4):
            weight, base = (
                v1.get_variable(f"w{number}", [3, 3]),
                v1.get_variable(f"w{number}/base", [3, 3], trainable=False),
            )
            x = x @ (weight + base)
        v1.train.AdamOptimizer().minimize(tf.nn.l2_loss(x))
        assert roles(save_graph(tmp_path))["w0/base"] == ("state", None)


def test_a_word_that_no_optimizer_uses_leaves_a_companion_unknown(tmp_path):
    found = by_names(tmp_path, {f"layer{n}/w{suffix}": (3,) for n in range(5) for suffix in ("", "_noise")})
    assert found["layer0/w_noise"][0] == "unknown"


def test_counters_beside_weights_make_no_optimizer_or_metric(tmp_path):
    norm = tf.train.Checkpoint(total=tf.Variable(noise(3)), count=tf.Variable(1.0))
    root = tf.train.Checkpoint(iter=tf.Variable(1), decay=tf.Variable(0.5), gain=tf.Variable(2.0), norm=norm)
    checkpoint = scan(root.write(str(tmp_path / "model")))
    assert not checkpoint.optimizers and len(checkpoint.select(["inference"])) == 4


def test_an_optimizer_that_keeps_plain_lists(tmp_path):
    shapes = [(2, 3), (3,)]
    optimizer = tf.Module()
    optimizer.m, optimizer.v = ([tf.Variable(noise(*shape)) for shape in shapes] for _ in range(2))
    model = tf.train.Checkpoint(w=tf.Variable(noise(2, 3)), b=tf.Variable(noise(3)))
    checkpoint = scan(tf.train.Checkpoint(model=model, optimizer=optimizer).write(str(tmp_path / "model")))
    assert [checkpoint.by_name[slot.slot_of].shape for slot in checkpoint.select(roles=["slot"])] == shapes * 2


def test_a_target_network_gets_no_slots(tmp_path):
    import tf_keras

    model = keras_model(tf_keras, "adam")
    objects = tf.train.Checkpoint(model=model, optimizer=model.optimizer, target=tf_keras.models.clone_model(model))
    slots = scan(objects.write(str(tmp_path / "model"))).select(roles=["slot"])
    assert len(slots) == 12 and all(slot.slot_of.startswith("model/") for slot in slots)


def test_a_custom_layer_trains_its_first_variables(tmp_path):
    import keras

    class ContrastiveLoss(keras.layers.Layer):
        def build(self, shape):
            self.fixed, self.scale = self.add_weight((), trainable=False), self.add_weight(())

        def call(self, x):
            return x * self.scale + self.fixed

    model = keras.Sequential([keras.Input((2,)), ContrastiveLoss(name="a"), ContrastiveLoss(name="b")])
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    model.save(tmp_path / "model.keras")
    assert [v.label for v in scan(tmp_path / "model.keras").select(roles=["trainable"])] == ["a/0", "b/0"]


@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5"])
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])
def test_many_layers_of_one_shape_keep_their_own_slots(tmp_path, library, name):
    kinds = [lambda: library.layers.Dense(4), library.layers.LayerNormalization, library.layers.BatchNormalization]
    model = library.Sequential([library.Input((4,)), *(kinds[max(n % 7 - 4, 0)]() for n in range(45))])
    model.compile(library.optimizers.SGD(momentum=0.9), "mse")
    model.optimizer.build(model.trainable_variables)
    slots = [slot for slot in model.optimizer.variables if len(slot.shape)]
    for number, (weight, slot) in enumerate(zip(model.trainable_variables, slots, strict=True), 2):
        weight.assign(np.full(weight.shape, number, np.float32))
        slot.assign(np.full(slot.shape, -number, np.float32))
    (model.save_weights if "weights" in name else model.save)(tmp_path / name)
    checkpoint = scan(tmp_path / name)
    pairs = [(checkpoint.get_tensor(v.name), checkpoint.get_tensor(v.slot_of)) for v in checkpoint.select(roles="slot")]
    assert len(pairs) == 90 and all(np.array_equal(-slot, weight) for slot, weight in pairs)


def test_a_hand_written_optimizer_with_its_own_list_of_weights(tmp_path):
    net, adam = tf.Module(), tf.Module()
    net.w, net.learning_rate, net.zoom = tf.Variable(noise(2, 2)), tf.Variable(0.2), tf.Variable(2.0, trainable=False)
    adam.params = [net.learning_rate, net.w]
    adam.m, adam.v = ([tf.Variable(tf.zeros_like(weight)) for weight in adam.params] for _ in range(2))
    checkpoint = scan(tf.train.Checkpoint(net=net, optimizer=adam).write(str(tmp_path / "model")))
    found = [checkpoint.find(f"net/{name}")[0].role for name in ("w", "learning_rate", "zoom")]
    assert found == ["trainable", "trainable", "state"]
