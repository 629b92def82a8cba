import json
import random
import re

import h5py
import numpy as np
import pytest
import safetensors.numpy

from ckptinspect import CkptError, export, scan
from tests.support import FIXTURES, noise, reference_values


def suggested(error, argument):
    """The value that an error offers for an argument, other than a placeholder."""
    found = re.search(rf'`{argument}=(?!"[A-Z=]+"`)(.*?)`', str(error))
    return json.loads(found[1]) if found else []


def randomized(model, seed=0):
    rng = np.random.default_rng(seed)
    weights = [rng.uniform(-0.7, 0.7, w.shape) + ("variance" in w.name) for w in model.weights]
    model.set_weights(weights)
    return model


def assert_same_outputs(one, other):
    x = noise(2, *one.input_shape[1:])
    np.testing.assert_allclose(other(x), one(x), rtol=1e-4, atol=1e-5)


def mixed_model(keras):
    layers = keras.layers
    x = keras.Input((5, 4))
    h = layers.BatchNormalization()(layers.Dense(6)(x))
    h = layers.Dropout(0.5)(layers.MultiHeadAttention(2, 3)(h, h))
    h = keras.Sequential([keras.Input((5, 6)), layers.Dense(6, name="a"), layers.Dense(6, name="b")])(h)
    h = layers.Bidirectional(layers.LSTM(2, return_sequences=True))(layers.DepthwiseConv1D(1)(h))
    return keras.Model(x, layers.Dense(1)(h))


def test_keras_2_files_load_in_keras_3(tmp_path):
    import keras
    import tensorflow as tf
    import tf_keras

    old = randomized(mixed_model(tf_keras))
    old.save_weights(tmp_path / "object/cp")
    old.save(tmp_path / "legacy.h5")
    tf.compat.v1.train.Saver(old.weights).save(None, str(tmp_path / "named/cp"))
    mixed_model(keras)
    new = mixed_model(keras)
    new.compile("adam", "mse")
    new.optimizer.build(new.trainable_variables)
    new.save_weights(tmp_path / "fresh.weights.h5")
    new.save(tmp_path / "fresh.keras")
    for source in ("object/cp", "legacy.h5", "named/cp"):
        export(tmp_path / source, tmp_path / "out.weights.h5", like=tmp_path / "fresh.weights.h5", force=True)
        loaded = mixed_model(keras)
        loaded.load_weights(tmp_path / "out.weights.h5")
        assert_same_outputs(old, loaded)
    with h5py.File(tmp_path / "out.weights.h5") as file:
        assert not file.get("optimizer/vars")
    export(tmp_path / "object/cp", tmp_path / "out.keras", like=tmp_path / "fresh.keras")
    assert_same_outputs(old, keras.saving.load_model(tmp_path / "out.keras"))


def test_gru_to_cell(tmp_path):
    import keras

    layers = keras.layers
    x = keras.Input((1, 4))
    h = layers.GRU(4, name="rnn2")(layers.GRU(4, name="rnn1", return_sequences=True)(x))
    trained = randomized(keras.Model(x, layers.Dense(3)(h)))
    trained.save_weights(tmp_path / "trained.weights.h5")
    x, state = keras.Input((4,)), keras.Input((4,))
    h, _ = layers.GRUCell(4, name="rnn1")(x, [state])
    h, _ = layers.GRUCell(4, name="rnn2")(h, [state])
    streaming = keras.Model([x, state], layers.Dense(3)(h))
    streaming.save_weights(tmp_path / "fresh.weights.h5")
    for rules in ([], ["layers/gru/cell=layers/gru_cell"]):
        out = tmp_path / f"out{len(rules)}.weights.h5"
        result = export(tmp_path / "trained.weights.h5", out, like=tmp_path / "fresh.weights.h5", rename=rules)
        assert sum(pair.paired_by == "rename" for pair in result.pairs) == 3 * len(rules)
        randomized(streaming, 1).load_weights(out)
        x = noise(2, 1, 4)
        np.testing.assert_allclose(streaming([x[:, 0], np.zeros((2, 4), "f")]), trained(x), atol=1e-5)


def random_model(keras, seed, offset):
    """Layers are made in a random order, and `offset` of each kind were made before."""
    rng = random.Random(seed)
    keras.backend.clear_session()
    layers = keras.layers
    kinds = {
        "dense": lambda name: layers.Dense(rng.choice([3, 3, 4]), activation="tanh", name=name),
        "norm": lambda name: layers.BatchNormalization(name=name),
        "layer_norm": lambda name: layers.LayerNormalization(name=name),
    }
    for _ in range(offset):
        layers.Dense(1), layers.BatchNormalization(), layers.LayerNormalization()
    made = [
        kinds[rng.choice(["dense", *kinds])](f"own{index}" if rng.random() < 0.25 else None)
        for index in range(rng.randint(2, 6))
    ]
    rng.shuffle(made)
    if rng.random() < 0.4:
        made[:2] = [keras.Sequential(made[:2])]
    x = h = keras.Input((3,))
    for layer in made:
        h = layer(h)
    return keras.Model(x, h)


def test_random_models_give_equal_outputs_or_a_refusal(tmp_path):
    import keras
    import tf_keras

    outcomes = []
    for seed in range(16):
        rng = random.Random(-seed)
        old = randomized(random_model(tf_keras, seed, rng.randint(0, 2)), seed)
        source = tmp_path / str(seed) / rng.choice(["cp", "old.h5", "old.weights.h5"])
        source.parent.mkdir()
        old.save_weights(source)
        new = random_model(keras, seed, rng.randint(0, 1))
        template, out = source.parent / "fresh.weights.h5", source.parent / "out.weights.h5"
        new.save_weights(template)
        try:
            export(source, out, like=template)
        except CkptError as error:
            outcomes.append("refused")
            assert not out.exists()
            export(source, out, like=template, rename=suggested(error, "rename"))
            continue
        outcomes.append("equal")
        new.load_weights(out)
        assert_same_outputs(old, new)
    assert outcomes.count("equal") > outcomes.count("refused") > 0


@pytest.fixture
def files(tmp_path):
    """Writes a source and a template from shapes or arrays, and returns their paths and the output's."""

    def write(ours, theirs):
        for name, tensors in (("source", ours), ("template", theirs)):
            arrays = {
                key: noise(*value, seed=len(name) * 100 + index) if isinstance(value, tuple) else value
                for index, (key, value) in enumerate(tensors.items())
            }
            safetensors.numpy.save_file(arrays, tmp_path / f"{name}.safetensors")
        return [tmp_path / f"{name}.safetensors" for name in ("source", "template", "out")]

    return write


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["dense_1/kernel", "dense_2/kernel"], ["dense/kernel", "dense_1/kernel"]),
        (["net.0.weight", "net.2.weight"], ["net.2.weight", "net.4.weight"]),
        (["Variable_1", "Variable_2"], ["Variable", "Variable_1"]),
        (["first/kernel", "dense_3/kernel"], ["dense/kernel", "second/kernel"]),
        (["norm/gamma"], ["norm/beta"]),
        (["fc.weight"], ["fc/kernel"]),
    ],
)
def test_a_doubtful_pairing_is_refused_and_the_offered_rules_work(files, ours, theirs):
    source, template, out = files(dict.fromkeys(ours, (3, 3)), dict.fromkeys(theirs, (3, 3)))
    with pytest.raises(CkptError, match="are not enough to pair") as error:
        export(source, out, like=template)
    result = export(source, out, like=template, rename=suggested(error.value, "rename"))
    assert {pair.paired_by for pair in result.pairs} == {"rename"}
    before, after = safetensors.numpy.load_file(source), safetensors.numpy.load_file(out)
    assert sorted(result.names.values()) == sorted(theirs)
    assert all((before[old] == after[new]).all() for old, new in result.names.items())


def test_a_rule_that_moves_a_scope_does_not_vouch_for_numbers(files):
    source, template, out = files(
        {"m/dense_1/kernel": (3, 3), "m/dense_2/kernel": (3, 3)}, {"dense/kernel": (3, 3), "dense_1/kernel": (3, 3)}
    )
    with pytest.raises(CkptError, match="are not enough to pair"):
        export(source, out, like=template, rename="m/=")


def test_excluded_weights_keep_the_templates_values(files):
    body = {"net.0.weight": (3, 3), "net.1.weight": (3, 3)}
    source, template, out = files({**body, "head.weight": (3, 5)}, {**body, "head.weight": (5, 3), "new.bias": (7,)})
    with pytest.raises(CkptError, match=r"shapes differ: head.weight.*checkpoint: new.bias.*transposed") as error:
        export(source, out, like=template)
    result = export(source, out, like=template, exclude=suggested(error.value, "exclude"))
    assert sorted(result.from_template) == ["head.weight", "new.bias"] and result.skipped == ["head.weight"]
    assert "keep the template's values" in " ".join(result.warnings)
    for key, array in safetensors.numpy.load_file(out).items():
        assert (array == safetensors.numpy.load_file(source if key in body else template)[key]).all()


def test_only_floats_are_converted(files):
    half = {"fc/kernel": np.zeros((1, 2), "float16")}
    source, template, out = files({"fc/kernel": np.array([[1, 1e6]], "float32")}, half)
    with pytest.raises(CkptError, match="overflows float16"):
        export(source, out, like=template)
    files({"fc/kernel": np.array([[1, 2]], "int8")}, half)
    with pytest.raises(CkptError, match="int8 to float16"):
        export(source, out, like=template)
    assert not out.exists()
    files({"fc/kernel": np.array([[1, 2.5]], "float32")}, half)
    assert "float32 to float16" in export(source, out, like=template).warnings[-1]
    assert safetensors.numpy.load_file(out)["fc/kernel"].tolist() == [[1, 2.5]]


def test_seed_state_keeps_the_templates_values(files):
    seed = {"dropout/seed_generator/seed_generator_state": np.array([7, 0], "uint32")}
    source, template, out = files({"fc/kernel": (2, 3)}, {"fc/kernel": (2, 3), **seed})
    assert export(source, out, like=template).from_template == list(seed)
    assert safetensors.numpy.load_file(out)[next(iter(seed))].tolist() == [7, 0]


def test_averages_can_be_used(tmp_path):
    export(FIXTURES / "averaged", tmp_path / "raw.npz", ema="drop")
    export(FIXTURES / "averaged", tmp_path / "out.npz", like=tmp_path / "raw.npz", ema="use")
    stored = reference_values(FIXTURES / "averaged/model.ckpt")
    with np.load(tmp_path / "out.npz") as arrays, scan(FIXTURES / "averaged") as checkpoint:
        averages = checkpoint.select(roles="average")
        assert averages
        assert all(arrays[average.slot_of].tobytes() == stored[average.name] for average in averages)


def test_the_pairing_is_printed(cli, files):
    source, template, out = files({"dense_3/kernel": (2, 3)}, {"dense/kernel": (2, 3)})
    command = ["export", source, "--like", template, "-o", out, "--force"]
    assert re.search(r"dense_3/kernel +dense/kernel +shape", cli(*command).stdout)
    assert "dense_3/kernel,dense/kernel,shape,float32" in cli(*command, "--format", "csv").stdout
    assert json.loads(cli(*command, "--format", "json").stdout)["pairs"][0]["to"] == "dense/kernel"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "npz"}, "`to`"),
        ({"keys": True}, "`keys=True`"),
        ({"cast": "float16"}, "`cast`"),
        ({"ema": "keep"}, '`ema="keep"`'),
        ({"include": "fc/*"}, "`include`"),
        ({"exclude": "typo"}, "matches 'typo'"),
        ({"exclude": "*"}, "left"),
        ({"rename": "typo=fc"}, "does not match any name"),
    ],
)
def test_bad_options(files, options, message):
    source, template, out = files({"fc/kernel": (2, 3)}, {"fc/kernel": (2, 3)})
    with pytest.raises(CkptError, match=message):
        export(source, out, like=template, **options)
    assert not out.exists()


def test_inputs_are_never_replaced(files):
    source, template, out = files({"fc/kernel": (2, 3)}, {"fc/kernel": (2, 3)})
    for path in (source, template):
        before = path.read_bytes()
        with pytest.raises(CkptError):
            export(source, path, like=template, force=True)
        assert path.read_bytes() == before
    with pytest.raises(CkptError, match="has the template's"):
        export(source, out.with_suffix(".keras"), like=template)


def test_layers_that_only_their_order_tells_apart_are_warned_of(tmp_path):
    np.savez(tmp_path / "named.npz", **{f"{layer}/kernel": noise(3, 3) for layer in ("dense", "dense_1")})
    with h5py.File(tmp_path / "fresh.weights.h5", "w") as file:
        for layer in ("dense", "dense_1"):
            file[f"layers/{layer}/vars/0"] = noise(3, 3)
    result = export(tmp_path / "named.npz", tmp_path / "out.weights.h5", like=tmp_path / "fresh.weights.h5")
    assert any("paired by order: dense/kernel, dense_1/kernel" in warning for warning in result.warnings)
