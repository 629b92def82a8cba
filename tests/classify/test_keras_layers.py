"""What the layers of a Keras file show, held to the live model."""

from math import prod

import numpy as np
import pytest

import ckptinspect
from tests.support import CORPUS, noise

SUFFIXES = (".keras", ".weights.h5")


def saved(model, folder, suffix):
    path = folder / f"model{suffix}"
    (model.save_weights if suffix == ".weights.h5" else model.save)(path)
    return path


def holder(keras, **attributes):
    """A model with one block, which keeps each layer in the attribute given."""

    class Block(keras.layers.Layer):
        def __init__(self):
            super().__init__(name="block")
            for attribute, layer in attributes.items():
                setattr(self, attribute, layer)

        def call(self, x):
            for attribute in attributes:
                x = getattr(self, attribute)(x)
            return x

        def get_config(self):
            return {}

    return keras.Sequential([keras.Input((4,)), Block()])


def custom(keras, *values):
    class Custom(keras.layers.Layer):
        def build(self, shape):
            for number, value in enumerate(map(np.asarray, values)):
                is_float = value.dtype.kind == "f"
                dtype = "float32" if is_float else "int32"
                weight = self.add_weight(
                    name=f"w{number}", shape=value.shape, dtype=dtype, initializer="zeros", trainable=False
                )
                weight.assign(value)

        def call(self, x):
            return x

    return Custom()


def by_label(path):
    with ckptinspect.scan(path) as checkpoint:
        return {variable.label: variable for variable in checkpoint.variables}


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_no_attribute_name_loses_a_weight(library, tmp_path):
    keras = pytest.importorskip(library)
    model = holder(
        keras,
        geometric_scale=custom(keras, 2.0, 3.0),
        accuracy_gate=custom(keras, 2.0, 3.0),
        loss_tracker=custom(keras, 1.0, 0.0),
        optimizer_net=custom(keras, 7, noise(5, 3)),
        metrics_head=keras.layers.Dense(4),
        compiled_head=keras.layers.Dense(4),
        optimizer=keras.layers.Dense(4),
    )
    for suffix in SUFFIXES:
        with ckptinspect.scan(saved(model, tmp_path, suffix)) as checkpoint:
            assert len(checkpoint.select("inference")) == len(model.weights)
            assert not checkpoint.optimizers


def test_layers_in_a_module_attribute_called_metrics(tmp_path):
    import tensorflow as tf

    root = tf.Module()
    root.metrics = [tf.Module()]
    root.metrics[0].w = tf.Variable(noise(3, 2))
    with ckptinspect.scan(tf.train.Checkpoint(model=root).write(tmp_path / "ckpt")) as checkpoint:
        assert [variable.shape for variable in checkpoint.select("inference")] == [(3, 2)]


def test_a_metric_in_an_attribute(tmp_path):
    """Keras 2 saves the variables of its metrics."""
    import tf_keras as keras

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.head = keras.layers.Dense(4)
            self.loss_tracker = keras.metrics.Mean(name="loss")

        def call(self, x):
            return self.head(x)

    model = Net()
    model(noise(1, 4))
    model.loss_tracker.update_state([0.3, 0.4])
    roles = [variable.role for variable in by_label(saved(model, tmp_path, ".weights.h5")).values()]
    assert roles.count("bookkeeping") == 2


def test_labels_follow_what_is_stored(tmp_path):
    import keras

    model = holder(
        keras,
        cell=keras.layers.Dense(4, name="a"),
        embedding=keras.layers.Dense(4, use_bias=False, name="proj"),
        first=keras.layers.BatchNormalization(name="stem"),
        second=keras.layers.BatchNormalization(name="bn2", renorm=True),
    )
    path = saved(model, tmp_path, ".weights.h5")
    found = by_label(path)
    assert {"block/a/kernel", "block/a/bias", "block/proj/0"} <= found.keys()
    for layer in (model.layers[0].first, model.layers[0].second):
        for weight in layer.weights:
            assert found[f"block/{layer.name}/{weight.name}"].role == ("trainable" if weight.trainable else "state")
    with ckptinspect.scan(path) as checkpoint:
        assert checkpoint.find("block/a/recurrent_kernel")[0].label == "block/a/bias"
        assert checkpoint.find("block/stem/3")[0].label == "block/stem/moving_variance"


@pytest.mark.parametrize(("name", "outcome"), [("bn1", "findings"), ("stem", "skipped")])
def test_a_negative_variance_never_passes(name, outcome, tmp_path, cli_json):
    import keras

    model = holder(keras, first=keras.layers.BatchNormalization(name=name))
    model.layers[0].first.moving_variance.assign(-np.ones(4))
    [result] = cli_json("audit", saved(model, tmp_path, ".weights.h5"), "--strict", code=1)["results"]
    assert "negative-variance" in [item["rule"] for item in result[outcome]]


def quantized_model(mode):
    """The model, and the parameters that each layer's main weight had."""
    import keras

    embedding = keras.layers.Embedding(20, 7, name="tokens")
    layers = [
        keras.layers.Dense(10, name="a"),
        keras.layers.Dense(6, use_bias=False, name="b"),
        keras.layers.EinsumDense("abc,cde->abde", (None, 3, 4), name="c"),
        keras.layers.EinsumDense("abde,dec->abc", (None, 10), bias_axes="c", name="d"),
    ]
    block = keras.Sequential(layers, name="block")
    model = keras.Sequential([keras.Input((4,), dtype="int32"), embedding, block])
    counts = {layer: prod(layer.weights[0].shape) for layer in (embedding, *layers)}
    config = None
    if mode in ("gptq", "awq"):
        config = getattr(keras.quantizers, f"{mode.upper()}Config")(
            [np.arange(20).reshape(1, 20)],
            lambda tokens: tokens,
            num_samples=1,
            sequence_length=4,
            group_size=4,
            quantization_layer_structure={"pre_block_layers": [embedding], "sequential_blocks": [block]},
        )
    model.quantize(mode, config=config, verbose=False)
    return model, counts


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mode", ["int8", "int4", "float8", "ternary", "gptq", "awq"])
def test_quantized_layers(mode, tmp_path):
    import keras

    if not hasattr(keras.layers, "TernaryDense"):
        pytest.skip("this Keras lacks some of the modes")
    model, counts = quantized_model(mode)
    for suffix in SUFFIXES:
        variables = by_label(saved(model, tmp_path, suffix)).values()
        for layer, count in counts.items():
            found = {v.label.rpartition("/")[2]: v for v in variables if v.scope.rpartition("/")[2] == layer.name}
            spec = layer.variable_serialization_spec[layer.quantization_mode]
            names = [name for name in spec if name != "bias" or layer.bias is not None]
            assert sorted(found, key=lambda name: found[name].name) == names
            trained = {name for name, variable in found.items() if variable.role == "trainable"}
            assert trained == {weight.name for weight in layer.trainable_weights}
            main = next(name for name in names if name != "bias")
            is_untold = (mode, suffix, layer.name) == ("ternary", ".weights.h5", "b")
            assert found[main].parameters == (None if is_untold else count)


@pytest.mark.parametrize("form", ["json", "csv"])
def test_a_listing_keeps_the_real_count(form, tmp_path, cli, cli_json):
    import keras

    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(6, use_bias=False)])
    model.quantize("int4")
    path = saved(model, tmp_path, ".keras")
    listing = tmp_path / f"listing.{form}"
    cli("ls", path, "--format", form, "-o", listing)
    for source in (path, listing):
        totals = cli_json("size", source)["sets"]["inference"]
        assert totals["parameters"] - totals["elements"] == 24
        assert "parameters" in cli("ls", source).stdout


@pytest.mark.parametrize("suffix", [".h5", *SUFFIXES])
def test_pruning_masks_do_not_train(suffix, tmp_path, cli_json):
    import tf_keras

    class PruneLowMagnitude(tf_keras.layers.Wrapper):
        def build(self, shape):
            super().build(shape)
            self.mask = self.add_weight("mask", self.layer.kernel.shape, initializer="ones", trainable=False)
            self.threshold = self.add_weight("threshold", [], initializer="zeros", trainable=False)
            self.pruning_step = self.add_weight("pruning_step", [], "int64", "zeros", trainable=False)

        def call(self, x):
            return self.layer(x)

    model = tf_keras.Sequential([tf_keras.Input((8,)), PruneLowMagnitude(tf_keras.layers.Dense(4))])
    sizes = cli_json("size", saved(model, tmp_path, suffix))
    assert sizes["sets"]["trainable"]["elements"] == 36
    assert sizes["sets"]["inference"]["variables"] == 5
    assert "Pruning masks and thresholds take 140 B" in " ".join(sizes["summary"])


def test_placeholders_are_not_counted_as_slots(cli_json):
    path = CORPUS / "wild" / "megnet"
    if not path.exists():
        pytest.skip("the corpus is absent")
    assert "Adam keeps 2 slots per weight" in cli_json("size", path)["summary"][0]
    assert [row["optimizer"] for row in cli_json("estimate", path)["estimates"] if row["in_use"]] == ["adam"]
