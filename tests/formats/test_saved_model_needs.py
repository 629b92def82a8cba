"""What a SavedModel needs for inference, and what its variables are called. TensorFlow writes every input."""

import json

import numpy as np
import pytest
import tensorflow as tf

import ckptinspect
from ckptinspect.classify.inventory import classify
from ckptinspect.formats.tensorflow.bundle_writer import write_bundle
from ckptinspect.model.plan import Item
from ckptinspect.progress import Meter
from ckptinspect.values.output import OutputValues

SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
RNG = np.random.default_rng(0)
WEIGHTS = {"a/kernel": RNG.normal(size=(4, 6)).astype("f"), "b/kernel": RNG.normal(size=(6, 6)).astype("f")}
X = RNG.normal(size=(2, 4)).astype("f")
EXPECTED = X @ WEIGHTS["a/kernel"] @ WEIGHTS["b/kernel"]
SPEC = [tf.TensorSpec([None, 4], name="x")]


def weights(offset=0):
    return [tf.Variable(value + offset, name=name) for name, value in WEIGHTS.items()]


def trackable():
    return tf.__internal__.tracking.AutoTrackable()


def save_twice(path, *, offset=0, reads_both=False):
    root = trackable()
    root.variables = weights(offset)
    root.trainable_variables = list(root.variables)
    a, b = root._all_variables = weights()
    root.serve = tf.function(lambda x: x @ a @ b, input_signature=SPEC)
    if reads_both:
        c, d = root.variables
        root.other = tf.function(lambda x: x @ c @ d, input_signature=SPEC)
    tf.saved_model.save(root, str(path), signatures=root.serve)
    return path


def served_by_session(path):
    """As TensorFlow Serving loads it."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def["serving_default"]
        (given,) = signature.inputs.values()
        (output,) = signature.outputs.values()
        return session.run(output.name, {given.name: X})


def labels_in(path, set_name):
    return sorted(variable.label for variable in ckptinspect.scan(path).select(set_name))


def test_second_copies_leave_the_inference_set(tmp_path, cli_json):
    path = save_twice(tmp_path / "sm")
    sizes = cli_json("size", path)
    assert sizes["overhead"] == 2
    assert sizes["sets"]["inference"]["elements"] == sizes["sets"]["trainable"]["elements"] == 60
    assert sizes["duplicate_bytes"] == 240
    assert any("stored twice" in sentence for sentence in sizes["summary"])
    ckptinspect.export(path, tmp_path / "w.npz")
    assert sorted(np.load(tmp_path / "w.npz")) == list(WEIGHTS)

    ckptinspect.strip(path, tmp_path / "out")
    assert ckptinspect.size(tmp_path / "out").overhead == 1
    assert ckptinspect.verify(tmp_path / "out").ok
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    np.testing.assert_allclose(loaded.serve(X), EXPECTED, atol=1e-5)
    np.testing.assert_array_equal(loaded.variables[1], WEIGHTS["b/kernel"])
    np.testing.assert_allclose(served_by_session(tmp_path / "out"), EXPECTED, atol=1e-5)


def test_a_copy_that_only_the_serving_graph_reads_is_restored_from_the_other(tmp_path):
    """The layout of Keras 3.12: a Keras variable wraps TensorFlow's, and both are saved."""
    import keras

    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    root = trackable()
    root.variables = list(model.variables)
    root._all_variables = [variable.value for variable in model.variables]
    root.serve = tf.function(lambda x: model(x), input_signature=SPEC)
    tf.saved_model.save(root, str(tmp_path / "sm"), signatures=root.serve)
    assert len(ckptinspect.strip(tmp_path / "sm", tmp_path / "out").dropped) == 2
    np.testing.assert_allclose(served_by_session(tmp_path / "out"), model(X), atol=1e-5)
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    np.testing.assert_allclose(loaded.serve(X), model(X), atol=1e-5)


def test_namesakes_with_other_values_stay(tmp_path):
    assert ckptinspect.size(save_twice(tmp_path / "sm", offset=1)).overhead == 1


def test_strip_says_why_copies_that_are_both_read_stay(tmp_path):
    result = ckptinspect.strip(save_twice(tmp_path / "sm", reads_both=True), dry_run=True)
    assert not result.dropped
    assert any("Both copies" in note for note in result.notes)


def agent():
    root = tf.Module()
    root.policy = tf.Module()
    root.policy.layers = weights()
    root.policy.step = tf.Variable(3)
    root.policy.scale = tf.Variable([1.0], trainable=False)
    root._pruning_step = tf.Variable(7, dtype=tf.int64)
    root.replay_buffer = tf.Module()
    root.replay_buffer.storage = [tf.Variable(tf.zeros([100, 4]), trainable=False, name="observation")]
    return root


def test_a_name_alone_only_suggests_an_exclusion(tmp_path):
    path = tf.train.Checkpoint(agent=agent()).write(str(tmp_path / "ckpt"))
    assert {"observation", "agent/_pruning_step", "agent/policy/step"} <= set(labels_in(path, "inference"))
    summary = " ".join(ckptinspect.size(path).summary)
    assert "--exclude 'agent/replay_buffer/*'" in summary
    assert "--exclude agent/_pruning_step" in summary
    assert ckptinspect.scan(path).find("observation")[0].scope == "agent/replay_buffer/storage"


def test_functions_show_which_buffers_and_counters_inference_needs(tmp_path):
    root = agent()
    a, b = root.policy.layers
    root.serve = tf.function(lambda x: x @ a @ b * tf.cast(root.policy.step, tf.float32), input_signature=SPEC)
    tf.saved_model.save(root, str(tmp_path), signatures=root.serve)
    assert labels_in(tmp_path, "inference") == ["a/kernel", "b/kernel", "policy/scale", "policy/step"]


def test_constants_and_assets_are_counted_and_read(tmp_path, cli_json):
    words = [f"word{number:04d}" for number in range(500)]
    (tmp_path / "notes.txt").write_bytes(b"x" * 3000)
    root = tf.Module()
    root.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(words, tf.range(500) % 5), 0)
    root.notes = tf.saved_model.Asset(str(tmp_path / "notes.txt"))
    root.e = tf.Variable(np.ones((5, 2), "f"))
    root.global_step = tf.Variable(0, dtype=tf.int64)
    offsets = RNG.normal(size=(300, 1, 2)).astype("f")
    text = [tf.TensorSpec([None], tf.string)]
    root.serve = tf.function(lambda t: tf.gather(root.e, root.table.lookup(t)) + offsets, input_signature=text)
    path = tmp_path / "sm"
    tf.saved_model.save(root, str(path), signatures=root.serve)

    sizes = cli_json("size", path)
    assert (sizes["asset_bytes"], sizes["constant_bytes"]) == (3000, 4000 + 2400 + 2000)
    assert sizes["overhead"] == pytest.approx(1, abs=0.001)
    assert sum(sizes["overhead_by_role"].values()) == pytest.approx(sizes["overhead"])
    listing = cli_json("ls", path)
    assert len(listing["variables"]) == 3
    vocabulary, inner, _ = (constant["name"] for constant in listing["constants"])
    assert list(ckptinspect.show(path, f"{vocabulary}[:2]")[0].values) == [b"word0000", b"word0001"]
    ckptinspect.export(path, tmp_path / "w.npz", include=[inner, "e"])
    exported = np.load(tmp_path / "w.npz")
    np.testing.assert_array_equal(exported[inner], offsets)
    np.testing.assert_array_equal(exported["e"], root.e)
    assert list(ckptinspect.export(path, tmp_path / "all.npz", include="*").names.values()) == ["e"]


def test_names_come_from_saved_model_pb_where_the_checkpoint_has_none(tmp_path, cli_json):
    root = tf.Module()
    a, b = root.layers = weights()
    root.serve = tf.function(lambda x: x @ a @ b, input_signature=SPEC)
    path = tmp_path / "sm"
    tf.saved_model.save(root, str(path), signatures=root.serve)
    with ckptinspect.scan(path) as checkpoint:
        objects = checkpoint.source.object_graph
        for node in objects.nodes:
            for attribute in node.attributes:
                attribute.full_name = ""
        items = [Item(v.name, v.name, v, v.label) for v in checkpoint.variables]
        strings = {"_CHECKPOINTABLE_OBJECT_GRAPH": objects.SerializeToString()}
        write_bundle(
            tmp_path / "variables",
            checkpoint.source.store,
            items,
            strings,
            OutputValues(checkpoint.source, Meter(None, 0)),
        )
    for file in tmp_path.glob("variables.*"):
        file.replace(path / "variables" / file.name)

    assert labels_in(path, "inference") == list(WEIGHTS)
    np.savez(tmp_path / "released.npz", **{f"layers/{n}": value for n, value in enumerate(WEIGHTS.values())})
    assert ckptinspect.diff(path, tmp_path / "released.npz", values=True).equal
    listing = cli_json("ls", path)
    for row in listing["variables"]:
        row["label"] = row["name"]
    (tmp_path / "released.json").write_text(json.dumps(listing))
    difference = ckptinspect.diff(tmp_path / "released.json", path)
    assert difference.equal
    assert not difference.warnings


def test_a_label_is_the_same_everywhere(tmp_path, cli_json):
    path = tf.train.Checkpoint(net=tf.train.Checkpoint(w=tf.Variable([1.0]))).write(str(tmp_path / "ckpt"))
    (row,) = cli_json("ls", path, "--include", f"net/w{SUFFIX}")["variables"]
    assert row["label"] == "net/w"
    assert ckptinspect.export(path, tmp_path / "w.npz").names == {row["name"]: "net/w"}


def test_former_labels_match_unless_they_are_now_another_tensors(tmp_path):
    np.savez(tmp_path / "now.npz", **{"0": np.ones(1), "1": np.ones(2), "2": np.ones(3)})
    np.savez(tmp_path / "released.npz", bias=np.ones(1), scale=np.ones(2), last=np.ones(3))

    def relabel(ledger):
        ledger.labels.update({"0": "kernel", "1": "bias", "2": "scale"})
        ledger.former_labels.update({"0": "bias", "1": "scale", "2": "last"})

    checkpoint = classify(ckptinspect.scan(tmp_path / "now.npz").source, relabel)
    assert checkpoint.rows_matching(["la*"]) == [2]
    assert checkpoint.rows_matching(["bias"]) == [1]
    assert ckptinspect.diff(checkpoint, tmp_path / "released.npz").equal
    assert ckptinspect.diff(tmp_path / "released.npz", checkpoint).equal


def test_size_does_not_vouch_for_values_that_it_did_not_read(tmp_path):
    weight = tf.Variable([np.nan])
    optimizer = tf.compat.v1.train.MomentumOptimizer(0.1, 0.9)
    optimizer.apply_gradients([(tf.ones(1), weight)])
    path = tf.train.Checkpoint(w=weight, optimizer=optimizer).write(str(tmp_path / "ckpt"))
    assert any("No values were read" in sentence for sentence in ckptinspect.size(path).summary)
