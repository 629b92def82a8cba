import warnings
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from ckptinspect import CkptError, audit, scan, strip, verify
from fixtures.make import keras_model, tf1_graph, v1
from tests.support import EVERY_FIXTURE, FIXTURES, RUN, copied, corpus_cases, noise, reference_values, save, save_graph

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
X = noise(4, 6)


def assert_strips_bit_for_bit(path, folder):
    original = scan(path)
    result = strip(original, f"{folder}/out/")
    before, after = reference_values(original.path), reference_values(result.out)
    kept = {v.name for v in original.variables if v.role not in ("slot", "optimizer")}
    assert scan(result.out).by_name.keys() == kept
    assert {n: v for n, v in after.items() if n != OBJECT_GRAPH} == {
        n: v for n, v in before.items() if n in kept - {OBJECT_GRAPH}
    }
    assert verify(result.out).ok and not [f for f in audit(result.out).results[0].findings if f.severity == "error"]
    return result.out


def restored_output(prefix, output, feeds, own_saver=False):
    with tf.Graph().as_default(), v1.Session() as session:
        saver = v1.train.import_meta_graph(f"{prefix}.meta", clear_devices=True)
        (v1.train.Saver() if own_saver else saver).restore(session, str(prefix))
        result = session.run(output, feeds)
        saver.save(session, f"{prefix}-again", write_state=False, write_meta_graph=False)
        return result


def served_output(folder, inputs):
    """Through the graph's own restore op, as TensorFlow Serving loads it."""
    with tf.Graph().as_default(), v1.Session() as session:
        signature = v1.saved_model.load(session, ["serve"], str(folder)).signature_def["serving_default"]
        (feed,), (fetch,) = signature.inputs.values(), signature.outputs.values()
        return session.run(fetch.name, {feed.name: inputs})


@pytest.mark.parametrize("fixture", EVERY_FIXTURE)
def test_fixtures(tmp_path, fixture):
    assert_strips_bit_for_bit(FIXTURES / fixture, tmp_path)


@pytest.mark.parametrize("case", corpus_cases("labelled"))
def test_the_corpus_strips_and_loads(tmp_path, case):
    out = assert_strips_bit_for_bit(case["path"], tmp_path)
    if case["has_meta"]:
        with tf.Graph().as_default(), v1.Session() as session:
            meta = v1.MetaGraphDef.FromString(Path(f"{out}.meta").read_bytes())
            for node in meta.graph_def.node:
                node.attr.pop("_output_shapes", None)  # TensorFlow 2 refuses the original too, over these
            v1.train.import_meta_graph(meta, clear_devices=True).restore(session, out)
            assert not session.run(v1.report_uninitialized_variables(v1.global_variables())).size
    elif case["format"] == "saved-model":
        assert tf.saved_model.load(out).signatures


@pytest.mark.parametrize("own_saver", [False, True])
@pytest.mark.parametrize(
    ("fixture", "output"), [("run", "probabilities:0"), ("averaged", "output:0"), ("v1_format", "output:0")]
)
def test_a_saver_restores_the_result(tmp_path, fixture, output, own_saver):
    out = strip(FIXTURES / fixture, tmp_path / "small").out
    feeds = {"x:0": np.load(FIXTURES / fixture / "input.npy")} | ({"is_training:0": False} if fixture == "run" else {})
    np.testing.assert_allclose(
        restored_output(out, output, feeds, own_saver), np.load(FIXTURES / fixture / "output.npy"), atol=1e-6
    )
    assert tf.train.latest_checkpoint(tmp_path) == out


def test_renamed_keys_still_restore_through_the_meta(tmp_path):
    out = strip(FIXTURES / "averaged", tmp_path / "small", rename=["fc1=first", r"^fc(\d)/w=layer\1/W"]).out
    assert {"first/weights", "layer2/Weights", "fc2/biases"} <= scan(out).by_name.keys()
    found = restored_output(out, "output:0", {"x:0": np.load(FIXTURES / "averaged/input.npy")})
    np.testing.assert_allclose(found, np.load(FIXTURES / "averaged/output.npy"), atol=1e-6)


@pytest.mark.parametrize("with_optimizer", [False, True])
def test_an_object_based_checkpoint_restores(tmp_path, with_optimizer):
    outputs = []
    for path in (FIXTURES / "keras2/objects", strip(FIXTURES / "keras2/objects", tmp_path / "small").out):
        model = keras_model(tf_keras, tf_keras.optimizers.legacy.Adam() if with_optimizer else None)
        model.set_weights([weight * 0 for weight in model.get_weights()])
        objects = {"model": model} | ({"optimizer": model.optimizer} if with_optimizer else {})
        tf.train.Checkpoint(**objects).restore(str(path)).expect_partial()
        outputs.append(model(X).numpy())
    assert outputs[0].any() and np.array_equal(*outputs)


def test_a_saved_model_loads_in_every_way(tmp_path):
    keras_model(tf_keras, "adam").save(tmp_path / "model")
    expected, out = served_output(tmp_path / "model", X), strip(tmp_path / "model", tmp_path / "small").out
    model = tf_keras.models.load_model(out)
    for found in (served_output(out, X), tf.saved_model.load(out)(X), model.predict(X, verbose=0)):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    assert np.isfinite(model.fit(X, noise(4, 3), verbose=0).history["loss"][0])


def test_a_stripped_saved_model_can_still_save(tmp_path):
    out = strip(FIXTURES / "keras2/saved_model", tmp_path / "small").out
    with tf.Graph().as_default(), v1.Session() as session:
        saver = v1.saved_model.load(session, ["serve"], out).saver_def
        session.run(saver.save_tensor_name, {saver.filename_tensor_name: str(tmp_path / "again")})
    assert scan(tmp_path / "again").by_name.keys() == scan(out).by_name.keys()


def test_what_a_saved_models_own_functions_read_is_kept(tmp_path):
    module, spec = tf.Module(), [tf.TensorSpec([], tf.float32)]
    module.w, module.optimizer = tf.Variable(1.0), tf_keras.optimizers.legacy.Adam()
    module.step = tf.function(lambda: module.optimizer.iterations + 0, [])
    module.optimizer.apply_gradients([(1.0, module.w)])
    module.train = tf.function(lambda g: [module.optimizer.apply_gradients([(g, module.w)]), g][1], spec)
    tf.saved_model.save(module, str(tmp_path / "model"))
    result = strip(tmp_path / "model", tmp_path / "small")
    assert tf.saved_model.load(result.out).step() == 1 and "function train" in " ".join(result.notes)


def test_an_average_that_the_graph_infers_with_is_kept(tmp_path):
    with tf1_graph():
        x, averages = v1.placeholder(tf.float32, [None, 6], "x"), tf.train.ExponentialMovingAverage(0.9)
        weights = v1.get_variable("w", [6, 2])
        averages.apply([weights])
        tf.matmul(x, averages.average(weights), name="y")
        prefix = save_graph(tmp_path)
    out = strip(prefix, tmp_path / "small/m", ema="use").out
    np.testing.assert_array_equal(restored_output(out, "y:0", {"x:0": X}), restored_output(prefix, "y:0", {"x:0": X}))


def test_restoring_notices_an_excluded_weight(tmp_path):
    def objects():
        return tf.train.Checkpoint(body=tf.Variable(1.0), head=tf.Variable(2.0))

    out = strip(objects().write(str(tmp_path / "a")), tmp_path / "b", exclude=["head"]).out
    with pytest.raises(AssertionError, match="not bound"):
        objects().restore(out).expect_partial().assert_existing_objects_matched()


@pytest.mark.parametrize(
    "case", corpus_cases("public", lambda case: case["folder"].name in ("v1-srcnn", "v1-stale-absolute-state"))
)
def test_old_restore_ops_read_the_v2_result(tmp_path, case):
    out = strip(case["path"], tmp_path / "small").out
    with tf.Graph().as_default(), v1.Session() as session:
        v1.train.import_meta_graph(f"{out}.meta").restore(session, out)
        restored = {v.op.name: session.run(v).tobytes() for v in v1.global_variables()}
    assert restored == reference_values(out)


def test_an_excluded_average_is_not_used(tmp_path):
    result = strip(FIXTURES / "averaged", tmp_path / "small", ema="use", exclude=["*/biases/Exp*"])
    assert result.averaged == ["fc2/weights"]


def test_assets_come_along(tmp_path):
    model = tf.saved_model.load(strip(FIXTURES / "lookup", tmp_path / "small").out)
    assert model(["pear", "plum"])["total"].numpy().tolist() == [16, 18]


@pytest.mark.parametrize(("library", "name"), [(keras, "m.keras"), (tf_keras, "m.keras"), (tf_keras, "m.h5")])
def test_keras_loads_the_result_and_expects_no_optimizer(tmp_path, library, name):
    original = keras_model(library, "adam")
    original.save(str(tmp_path / name))
    out = strip(tmp_path / name, f"{tmp_path}/small/").out
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        model = library.models.load_model(out)
    assert not [warning for warning in heard if "optimizer" in str(warning.message)]
    np.testing.assert_array_equal(model(X), original(X))


@pytest.mark.parametrize("compiled", [None, "adam"])
@pytest.mark.parametrize("name", ["model.weights.h5", "sharded.weights.json"])
def test_keras_loads_stripped_weights(tmp_path, name, compiled):
    model = keras_model(keras, compiled)
    model.load_weights(strip(FIXTURES / "keras3" / name, tmp_path / f"small.{name.partition('.')[2]}").out)
    np.testing.assert_array_equal(model(X), keras.models.load_model(FIXTURES / "keras3/model.keras")(X))


def test_averages_stay_or_take_their_owners_place(tmp_path):
    before, average = reference_values(FIXTURES / "averaged/model.ckpt"), "fc2/weights/ExponentialMovingAverage"
    kept, used, dropped = (
        reference_values(strip(FIXTURES / "averaged", tmp_path / str(ema), ema=ema).out)
        for ema in (None, "use", "drop")
    )
    assert average in kept and average not in used and average not in dropped
    assert used["fc2/weights"] == before[average] != dropped["fc2/weights"] == before["fc2/weights"]


def test_averages_in_a_keras_file_survive_one_strip_for_the_next(tmp_path):
    model = keras_model(keras, keras.optimizers.Adam(use_ema=True, ema_momentum=0.5))
    model.train_on_batch(X, noise(4, 3))
    model.save(tmp_path / "a.keras")
    used = strip(strip(tmp_path / "a.keras", tmp_path / "b.keras").out, tmp_path / "c.keras", ema="use").out
    model.optimizer.finalize_variable_values(model.trainable_variables)
    np.testing.assert_array_equal(keras.models.load_model(used)(X), model(X))


def test_exclude_keep_and_dry_run(cli, cli_json, tmp_path):
    result = cli_json("strip", RUN, "-o", tmp_path / "a", "--exclude", "head/*", "--keep", "beta1_power", "--dry-run")
    assert (
        "head/weights" in result["dropped"] and "beta1_power" not in result["dropped"] and not list(tmp_path.iterdir())
    )
    assert "cannot resume exactly" in cli("strip", RUN, "--dry-run").stdout


def test_unknown_stays_and_guesses_are_named(tmp_path):
    weights = {f"w{n}": noise(3) for n in range(4)}
    result = strip(
        save(tmp_path / "a", weights | {f"{n}/Momentum": noise(3) for n in weights} | {"w0/odd": noise(3)}),
        tmp_path / "b",
    )
    assert (
        "w0/odd" in scan(result.out).by_name and result.dropped_by_name == result.dropped and len(result.dropped) == 4
    )


def test_another_runs_state_file_is_left_alone(tmp_path):
    folder = copied("run", tmp_path)
    strip(folder, folder / "small")
    assert (folder / "checkpoint").read_bytes() == (RUN / "checkpoint").read_bytes()


@pytest.mark.parametrize(
    ("fixture", "options", "message"),
    [
        ("run", {"rename": ["fc1=fc2"]}, "the same name"),
        ("run", {"rename": ["fc9=x"]}, "does not match any name"),
        ("run", {"exclude": ["haed/*"]}, "no variable matches"),
        ("run", {"ema": "use"}, "no moving averages"),
        ("keras2/objects", {"rename": ["model=m"]}, "loaded by position"),
        ("keras2/saved_model", {"exclude": ["head/*"]}, "would not load"),
        ("keras3/model.keras", {"exclude": ["head/*"]}, "would not load"),
        ("keras3/model.keras", {"keep": ["head/*"]}, "all of them or none"),
    ],
)
def test_what_would_load_worse_is_refused(tmp_path, fixture, options, message):
    with pytest.raises(CkptError, match=message):
        strip(FIXTURES / fixture, f"{tmp_path}/", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("objects", [np.float32(1), np.array([b"", b""]), b"\xff"])
def test_an_object_graph_that_is_none_stops_the_copy(tmp_path, objects):
    prefix = save(tmp_path / "odd", {"w/.ATTRIBUTES/VARIABLE_VALUE": noise(2), "_CHECKPOINTABLE_OBJECT_GRAPH": objects})
    with pytest.raises(CkptError, match="object graph cannot be read"):
        strip(prefix, tmp_path / "out" / "small")
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("place, inputs", [(slice(2, 3), ["absent"]), (slice(2, None), []), (slice(5, None), [])])
def test_a_saver_with_broken_inputs_stops_the_copy(tmp_path, place, inputs):
    file = copied("run", tmp_path) / "model.ckpt-100.meta"
    meta = v1.MetaGraphDef.FromString(file.read_bytes())
    next(node for node in meta.graph_def.node if node.op == "SaveV2").input[place] = inputs
    file.write_bytes(meta.SerializeToString())
    with pytest.raises(CkptError, match=r"meta: the inputs of \S+ are not the usual inputs of a Saver"):
        strip(file.parent, tmp_path / "out" / "small")
    assert not list(tmp_path.glob("out/*"))


def test_a_keras_model_in_a_folder_stays_one(tmp_path):
    model = keras.models.load_model(FIXTURES / "keras3/model.keras")
    model.save(tmp_path / "big", zipped=False)
    assert strip(tmp_path / "big", f"{tmp_path}/small/").dropped
    small = keras.models.load_model(tmp_path / "small")
    assert not small.compiled and all(map(np.array_equal, small.get_weights(), model.get_weights()))


def test_averages_that_belong_to_other_weights_are_not_used(tmp_path):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4), keras.layers.Dense(4)])
    model.compile(keras.optimizers.Adam(use_ema=True), "mse")
    model.train_on_batch(noise(2, 4), noise(2, 4))
    model.save_weights(tmp_path / "m.weights.h5")
    assert len(strip(tmp_path / "m.weights.h5", ema="use", dry_run=True).averaged) == 4
    with h5py.File(tmp_path / "m.weights.h5", "r+") as store:
        one, other = store["layers/dense/vars/0"], store["layers/dense_1/vars/0"]
        one[...], other[...] = other[...], one[...]
    with pytest.raises(CkptError, match="the order and the values disagree"):
        strip(tmp_path / "m.weights.h5", ema="use", dry_run=True)
