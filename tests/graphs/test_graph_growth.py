"""The work on a graph grows in step with its size, whatever its form. Calls are counted, so no test is timed."""

import cProfile
from collections import Counter

import pytest
import tensorflow as tf

import ckptinspect
from ckptinspect.formats.tensorflow.object_tree import Objects
from ckptinspect.protos.tensorflow_pb2 import MetaGraphDef
from tests.graphs.large_graphs import KINDS, Builder

SMALL = 10
FACTOR = 4


def checkpoint_of(kind, size, folder):
    graph = Builder()
    kind(graph, size)
    folder.mkdir()
    meta = MetaGraphDef(meta_info_def={"tags": ["train"]}, graph_def=graph.graph_def)
    (folder / "m.meta").write_bytes(meta.SerializeToString())
    names = [node.name for node in graph.graph_def.node if node.op == "VariableV2"]
    values = [tf.ones((4, 4))] * len(names)
    tf.raw_ops.SaveV2(prefix=str(folder / "m"), tensor_names=names, shape_and_slices=[""] * len(names), tensors=values)
    return folder / "m", graph.outputs


def calls_by_function(kind, size, folder):
    """How many calls each of the package's functions makes to audit and freeze. An audit ranks the outputs."""
    path, outputs = checkpoint_of(kind, size, folder)
    with cProfile.Profile() as profile:
        ckptinspect.audit(path)
        ckptinspect.freeze(path, folder / "frozen.pb", output_nodes=outputs)
    calls = Counter()
    for entry in profile.getstats():
        if "ckptinspect" in getattr(entry.code, "co_filename", ""):
            for callee in entry.calls or ():
                calls[entry.code.co_qualname] += callee.callcount
    return calls


@pytest.mark.parametrize("kind", KINDS)
def test_no_function_makes_quadratically_many_calls(tmp_path, monkeypatch, kind):
    # Each ranked output costs a walk, so both sizes must be above the limit on their number.
    monkeypatch.setattr("ckptinspect.graphs.ranking.order._MAX_RANKED", 5)
    small = calls_by_function(kind, SMALL, tmp_path / "small")
    large = calls_by_function(kind, SMALL * FACTOR, tmp_path / "large")
    too_many = {name for name, calls in large.items() if calls > 1.5 * FACTOR * small[name] + SMALL}
    assert not too_many


def object_checkpoint(prefix, size, lists_its_weights):
    """The Adam of Keras 2.11 keeps its slots in lists. That of Keras 3 has a list of the weights too."""
    model, adam = tf.train.Checkpoint(), tf.train.Checkpoint()
    model.kernels = [tf.Variable([1.0, 2.0], name=f"dense_{n}/kernel") for n in range(size)]
    adam._iterations = tf.Variable(3, dtype=tf.int64, name="iteration")
    adam._momentums = [tf.Variable([1.0, 2.0], name=f"Adam/m/dense_{n}/kernel") for n in range(size)]
    adam._variables = [adam._iterations, *adam._momentums]
    if lists_its_weights:
        adam._trainable_variables = list(model.kernels)
    return tf.train.Checkpoint(model=model, optimizer=adam).write(str(prefix))


@pytest.mark.parametrize("lists_its_weights", [False, True])
def test_an_optimizers_lists_are_not_searched_for_each_key(tmp_path, monkeypatch, lists_its_weights):
    """Searching a list makes no calls, so the keys count how often they are compared."""
    comparisons = Counter()

    class CountingKey(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            comparisons[size] += 1
            return str.__eq__(self, other)

    items_of = Objects.items_of
    monkeypatch.setattr(Objects, "items_of", lambda *arguments: list(map(CountingKey, items_of(*arguments))))
    for size in (SMALL, SMALL * FACTOR):
        checkpoint = ckptinspect.scan(object_checkpoint(tmp_path / str(size), size, lists_its_weights))
        assert sum(variable.role == "slot" for variable in checkpoint.variables) == size
    assert 0 < comparisons[SMALL * FACTOR] <= 1.1 * FACTOR * comparisons[SMALL]
