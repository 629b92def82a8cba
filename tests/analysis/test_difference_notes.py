"""What `diff` says of checkpoints that do not restore each other, of averages, and of folded batch norm."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.tools.optimize_for_inference_lib import optimize_for_inference

import ckptinspect
from tests.support import noise


def dense_layers(library, *names):
    return library.Sequential([library.Input((4,)), *(library.layers.Dense(4, name=name) for name in names)])


def test_another_root_is_a_difference(cli, tmp_path):
    model = dense_layers(tf_keras, "body", "head")
    published = tf.train.Checkpoint(model=model).write(tmp_path / "published" / "ckpt")
    model.save_weights(tmp_path / "mine" / "ckpt")
    with pytest.raises(AssertionError, match="Nothing except the root"):
        model.load_weights(published)

    difference = ckptinspect.diff(published, tmp_path / "mine", values=True)
    assert not difference.equal and not difference.changed
    assert difference.rename == "model/="
    assert [f"model/{row.to}" for row in difference.renamed] == [row.name for row in difference.renamed]
    assert len(difference.renamed) == 4
    assert "tf.train.Checkpoint(model=...)" in cli("diff", published, tmp_path / "mine", code=1).stdout
    assert ckptinspect.diff(published, tmp_path / "mine", rename=difference.rename).equal
    back = ckptinspect.diff(tmp_path / "mine", published)
    assert ckptinspect.diff(tmp_path / "mine", published, rename=back.rename).equal


def test_layers_held_by_other_attributes_are_a_difference(cli, tmp_path):
    dense_layers(keras, "left", "right", "top").save_weights(tmp_path / "a.weights.h5")

    class Holder(keras.Model):
        def __init__(self):
            super().__init__()
            self.first, self.body, self.head = dense_layers(keras, "left", "right", "top").layers

    holder = Holder()
    holder.built = True
    holder.save_weights(tmp_path / "b.weights.h5")
    printed = cli("diff", tmp_path / "a.weights.h5", tmp_path / "b.weights.h5", code=1).stdout
    assert "cannot be restored in place of the other" in printed
    assert "layers/dense/vars/0" in printed


def test_legacy_files_restore_by_order(tmp_path):
    model = dense_layers(tf_keras, "body", "head")
    model.save(tmp_path / "whole.h5")
    model.save_weights(tmp_path / "weights.h5")
    assert ckptinspect.diff(tmp_path / "whole.h5", tmp_path / "weights.h5", values=True).equal


def test_a_graph_of_averages_and_a_folded_graph(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        kernel = v1.get_variable("conv/weights", initializer=noise(3, 3, 2, 2))
        names = ("gamma", "beta", "moving_mean", "moving_variance")
        norm = [v1.get_variable(f"conv/bn/{name}", initializer=np.float32([1, 2])) for name in names]
        x = tf.nn.conv2d(v1.placeholder(tf.float32, [1, 4, 4, 2], name="x"), kernel, 1, "SAME")
        tf.identity(v1.nn.fused_batch_norm(x, *norm, is_training=False)[0], name="y")
        averages = v1.train.ExponentialMovingAverage(0.5)
        update = averages.apply([kernel])
        session.run(v1.global_variables_initializer())
        session.run(kernel.assign_add(noise(3, 3, 2, 2, seed=1)))
        session.run(update)
        prefix = v1.train.Saver().save(session, str(tmp_path / "run"))
        session.run(kernel.assign(averages.average(kernel)))
        frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
    (tmp_path / "served.pb").write_bytes(frozen.SerializeToString())
    folded = optimize_for_inference(frozen, ["x"], ["y"], tf.float32.as_datatype_enum)
    (tmp_path / "folded.pb").write_bytes(folded.SerializeToString())

    (note,) = ckptinspect.diff(prefix, tmp_path / "served.pb", values=True).notes
    assert note.startswith("B holds A's moving averages")
    assert ckptinspect.diff(prefix, tmp_path / "served.pb", values=True, ema="use").equal
    (note,) = ckptinspect.diff(prefix, tmp_path / "folded.pb").notes
    assert "folded into B's kernels" in note
