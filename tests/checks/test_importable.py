"""`invalid-graph` and `unknown-op` agree with `tf.import_graph_def`."""

import random

import pytest
import tensorflow as tf

from ckptinspect import audit
from ckptinspect.graphs.nodes import Graph
from ckptinspect.graphs.validity import import_flaws
from ckptinspect.protos.tensorflow_pb2 import GraphDef
from fixtures.make import tf1_graph, v1


@pytest.fixture(scope="module")
def sound():
    """It has variables, a condition, a loop and lists of tensors. All are scalars, since we infer no shapes."""
    with tf1_graph():
        x = v1.placeholder(tf.float32, [], "x")
        mean = v1.get_variable("mean", [], use_resource=False)
        y = tf.cond(x > 0, lambda: tf.identity(v1.assign_sub(mean, x)), lambda: x * 2)
        _, y = tf.while_loop(lambda step, _: step < 3, lambda step, y: (step + 1, y + mean), [0, y])
        tf.add_n(tf.identity_n([y, x]), "y")
        return v1.get_default_graph().as_graph_def().SerializeToString()


def refusal(data):
    try:
        with tf.Graph().as_default():
            tf.import_graph_def(v1.GraphDef.FromString(data), name="")
    except (ValueError, tf.errors.OpError) as error:
        return str(error)
    return None


def damage(graph, rng):
    node, other = rng.choice(graph.node), rng.choice(graph.node)
    position = rng.randrange(len(node.input) or 1)
    match rng.randrange(9):
        case 0:
            graph.node.remove(node)
        case 1:
            graph.node.append(node)
        case 2:
            node.input[position : position + 1] = [other.name]
        case 3:
            node.input[position : position + 1] = [f"{other.name}:{rng.randrange(3)}"]
        case 4:
            node.input.insert(rng.randrange(len(node.input) + 1), f"^{other.name}")
        case 5:
            del node.input[position : position + 1]
        case 6 if node.attr:
            del node.attr[rng.choice(sorted(node.attr))]
        case 7:
            node.attr["_class"].list.s.append(rng.choice([b"loc:@gone", b"loc:@x"]))
        case 8:
            graph.node.add(name=rng.choice(["_a", "a b", "a-b", ".a", "a>b", "é", "/a"]), op="NoOp")


def test_random_damage_is_judged_as_tensorflow_judges_it(sound):
    verdicts = []
    for seed in range(400):
        graph = GraphDef.FromString(sound)
        damage(graph, random.Random(seed))
        flaws, refused = import_flaws(Graph.bare(graph, "")), refusal(graph.SerializeToString())
        assert bool(flaws) == bool(refused), (seed, flaws, refused)
        verdicts.append(bool(flaws))
    assert 50 < sum(verdicts) < 350


def findings(folder, graph):
    (folder / "graph.pb").write_bytes(graph.SerializeToString())
    (result,) = audit(folder / "graph.pb").results
    return result.ok, {finding.rule: finding.message for finding in result.findings}


def test_an_update_of_a_frozen_variable_is_an_error(tmp_path, sound):
    graph = v1.GraphDef.FromString(sound)
    assert findings(tmp_path, graph)[0]
    (mean,) = (node for node in graph.node if node.name == "mean")
    with tf.Graph().as_default():
        mean.CopyFrom(tf.constant(1.0, name="mean").op.node_def)
    ok, found = findings(tmp_path, graph)
    assert refusal(graph.SerializeToString())
    assert not ok and "needs a variable, but mean is not one" in found["invalid-graph"]


def test_a_custom_op_is_only_a_warning_that_names_its_node(tmp_path, sound):
    graph = v1.GraphDef.FromString(sound)
    graph.node.add(name="tokens", op="SentencepieceOp", input=["y"])
    graph.node.add(name="out", op="Identity", input=["tokens:2"]).attr["T"].type = 1
    ok, found = findings(tmp_path, graph)
    assert ok and "SentencepieceOp (in tokens)" in found["unknown-op"]
