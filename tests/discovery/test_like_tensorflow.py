"""Which checkpoint a folder means, and how `load_checkpoint` fails, held to TensorFlow."""

import pickle
import shutil

import pytest
import tensorflow as tf

import ckptinspect
from tests.support import CORPUS, flip, noise, save, shard_of

KEY = "v/.ATTRIBUTES/VARIABLE_VALUE"


@pytest.fixture
def run(tmp_path):
    """Its checkpoint `c-N` holds the number N."""
    module = tf.Module()
    module.v = tf.Variable(0.0)
    checkpoint = tf.train.Checkpoint(module)
    for number in (1, 2, 3):
        module.v.assign(number)
        checkpoint.save(tmp_path / "run" / "c")
    return tmp_path / "run"


@pytest.mark.parametrize(
    "added",
    [
        'model_checkpoint_path: "c-1"\n',
        "model_checkpoint_path:'c-1'",
        'model_checkpoint_path: "c-2"\n  model_checkpoint_path : "c-1"  # rolled back\n',
        'model_checkpoint_path: "c-1"\n# model_checkpoint_path: "c-2"\n',
        'model_checkpoint_path: "c-2" model_checkpoint_path: "c-1"\n',
    ],
)
def test_the_last_line_of_a_state_file_wins(run, added):
    with open(run / "checkpoint", "a") as file:
        file.write(added)
    assert ckptinspect.scan(run).path == tf.train.latest_checkpoint(run) == str(run / "c-1")


def test_load_checkpoint_follows_the_state_file_beside_a_saved_model(run):
    module = tf.Module()
    module.v = tf.Variable(9.0)
    tf.saved_model.save(module, run)
    assert ckptinspect.load_checkpoint(run).get_tensor(KEY) == tf.train.load_checkpoint(run).get_tensor(KEY) == 3


def test_load_checkpoint_follows_a_state_file_out_of_a_copied_folder(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    save(copy / "c-1", {KEY: 7.0})
    (copy / "checkpoint").write_text(f'model_checkpoint_path: "{run}/c-1"\n')
    assert ckptinspect.load_checkpoint(copy).get_tensor(KEY) == tf.train.load_checkpoint(copy).get_tensor(KEY) == 1
    shutil.rmtree(run)
    with pytest.warns(UserWarning, match="TensorFlow would fail"):
        assert ckptinspect.load_checkpoint(copy).get_tensor(KEY) == 7


@pytest.mark.parametrize("fault", ["key", "folder", "prefix", "shard", "checksum"])
def test_its_errors_are_of_tensorflows_classes(fault, tmp_path):
    prefix = save(tmp_path / "c", {"w": noise(8)})
    (tmp_path / "empty").mkdir()
    if fault == "shard":
        shard_of(prefix).unlink()
    if fault == "checksum":
        flip(shard_of(prefix), 3)
    path = {"folder": tmp_path / "empty", "prefix": tmp_path / "absent"}.get(fault, prefix)
    key = "absent" if fault == "key" else "w"
    with pytest.raises((ValueError, tf.errors.OpError)) as theirs:
        tf.train.load_checkpoint(str(path)).get_tensor(key)
    # TensorFlow's reader turns some of its errors into the base class, or into a ValueError.
    expected = tf.errors.NotFoundError if fault == "shard" else type(theirs.value)
    with pytest.raises(expected) as ours:
        ckptinspect.load_checkpoint(path).get_tensor(key)
    assert isinstance(ours.value, ckptinspect.CkptError)
    assert str(tmp_path) in str(ours.value)
    assert str(pickle.loads(pickle.dumps(ours.value))) == str(ours.value)


def test_a_checkpoint_with_an_empty_prefix(cli, tmp_path):
    folder = tmp_path / "run"
    with tf.Graph().as_default():
        tf.compat.v1.get_variable("w", initializer=noise(3))
        with tf.compat.v1.Session() as session:
            session.run(tf.compat.v1.global_variables_initializer())
            folder.mkdir()
            prefix = tf.compat.v1.train.Saver().save(session, f"{folder}/")
    for path in (folder, prefix, folder / ".index", folder / ".meta", folder / "checkpoint"):
        with ckptinspect.scan(path) as checkpoint:
            assert (checkpoint.path, checkpoint.warnings) == (prefix, [])
            assert checkpoint.get_tensor("w").tolist() == noise(3).tolist()
    assert ckptinspect.verify(tmp_path, recursive=True).results[0].checkpoint == prefix
    assert [row.checkpoint for row in ckptinspect.du(tmp_path).checkpoints] == [prefix]
    copy = ckptinspect.strip(folder, f"{tmp_path}/small/").out
    assert tf.train.load_variable(copy, "w").tolist() == noise(3).tolist()


@pytest.mark.skipif(not CORPUS.exists(), reason="the corpus is absent")
def test_a_published_checkpoint_with_an_empty_prefix():
    folder = CORPUS / "wild" / "musicnn-empty-prefix"
    reader = tf.compat.v1.train.NewCheckpointReader(f"{folder}/")
    assert ckptinspect.scan(folder).by_name.keys() == reader.get_variable_to_shape_map().keys()


def test_a_frozen_graph_named_like_a_saved_model(cli, tmp_path):
    with tf.Graph().as_default() as graph:
        tf.matmul(tf.compat.v1.placeholder(tf.float32, [1, 2]), tf.constant(noise(2, 2), name="w"))
    (tmp_path / "saved_model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    for path in (tmp_path, tmp_path / "saved_model.pb"):
        assert ckptinspect.scan(path).format == "frozen-graph"
    assert "not a SavedModel" in cli("ls", tmp_path).stdout
    (tmp_path / "fingerprint.pb").write_bytes(b"\x08\x01")
    assert "is part of a SavedModel" in cli("ls", tmp_path / "fingerprint.pb", code=2).stderr
