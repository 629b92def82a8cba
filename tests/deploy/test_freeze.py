import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from ckptinspect import CkptError, audit, freeze, run, strip
from ckptinspect.model import limits
from fixtures.make import dense, tf1_graph, v1
from tests.support import FIXTURES, RUN, corpus_cases, noise, process, run_frozen, save, save_graph

X = noise(2, 3)
# What the published checkpoints need beyond their path, and the shapes that their graphs do not record.
PUBLISHED = {
    "estimator-2017-adagrad": {
        "output_nodes": ["dnn/head/predictions/probabilities"],
        "input_nodes": ["random_shuffle_queue_DequeueMany:1"],
    },
    "fsrcnn-adam": {"output_nodes": ["NHWC_output"], "input_nodes": ["IteratorGetNext"]},
    "rl-pensieve": {"output_nodes": ["actor/FullyConnected_4/Softmax"]},
    "savedmodel-rl-policy": {"signature": "action"},
}
SHAPES = {"IteratorGetNext": [1, 8, 8, 1], "X": [2], "Placeholder": [2]}


def nodes_of(path):
    return {node.name: node for node in v1.GraphDef.FromString(path.read_bytes()).node}


@pytest.mark.parametrize("case", corpus_cases("labelled", lambda case: (case["folder"] / "io.json").exists()))
def test_the_corpus_gives_its_recorded_outputs(tmp_path, case):
    io, text = json.loads((case["folder"] / "io.json").read_text()), case["folder"] / "graph.pbtxt"
    with np.load(case["folder"] / "io.npz") as arrays:
        feeds, expected = (
            {name.removesuffix(":0") + ":0": arrays[key] for name, key in io[side].items()}
            for side in ("inputs", "outputs")
        )
    for graph in (None, text) if text.exists() else (None,):
        freeze(
            case["path"],
            tmp_path / "a.pb",
            graph=graph,
            output_nodes=() if "signature" in io else list(expected),
            force=True,
        )
        for found, wanted in zip(run_frozen(tmp_path / "a.pb", list(expected), feeds), expected.values(), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize(
    "case",
    corpus_cases("public", lambda c: c["complete"] and any([*c["folder"].glob("*.meta"), *c["folder"].glob("*.pb")])),
)
def test_published_checkpoints_freeze_and_run(tmp_path, case):
    frozen = freeze(case["path"], tmp_path / "a.pb", **PUBLISHED.get(case["folder"].name, {}))
    feed = {}
    if frozen.inputs[0].name == "tf_example":
        features = tf.train.Features(feature={"x": tf.train.Feature(float_list=tf.train.FloatList(value=[4]))})
        feed = {"tf_example": [tf.train.Example(features=features).SerializeToString()]}
    shapes = {port.name: SHAPES[port.name] for port in frozen.inputs if port.shape is None and not feed}
    values = run(frozen.out, feed, random=True, shapes=shapes).values
    assert values.keys() == {port.name for port in frozen.outputs} and all(value.size for value in values.values())


@pytest.mark.parametrize("fixture", ["run", "averaged", "v1_format"])
def test_the_printed_python_runs_the_file(cli, tmp_path, fixture):
    text = cli("freeze", FIXTURES / fixture, "-o", tmp_path / "a.pb").stdout
    program = text[text.index("import tensorflow") :].replace("'x:0': ...", "'x:0': x").replace("...", "False")
    names = {"x": np.load(FIXTURES / fixture / "input.npy")}
    exec(program, names)
    np.testing.assert_allclose(names["outputs"][0], np.load(FIXTURES / fixture / "output.npy"), atol=1e-6)


def test_a_pinned_switch_removes_the_training_branch(cli_json, tmp_path):
    frozen = cli_json("freeze", RUN, "-o", tmp_path / "a.pb", "--const", "is_training=False")
    nodes = nodes_of(tmp_path / "a.pb")
    assert [port["name"] for port in frozen["inputs"]] == ["x"] and not frozen["warnings"]
    assert not {"Switch", "Merge", "RandomUniform"} & {node.op for node in nodes.values()}
    assert not any(
        node.device or "_output_shapes" in node.attr or "transpose_a" in node.attr for node in nodes.values()
    )
    found = run_frozen(tmp_path / "a.pb", "probabilities:0", {"x:0": np.load(RUN / "input.npy")})
    np.testing.assert_allclose(found, np.load(RUN / "output.npy"), atol=1e-6)
    assert audit(tmp_path / "a.pb").results[0].findings == []


def test_the_command_line_of_freeze_graph(tmp_path):
    with tf.Graph().as_default() as graph:
        v1.train.import_meta_graph(str(RUN / "model.ckpt-100.meta"))
    text = tf.io.write_graph(graph, str(tmp_path), "model.pbtxt")
    flags = [f"--input_graph={text}", "--input_checkpoint", RUN / "model.ckpt-100", "--input_binary=false"]
    done = process(
        "freeze", *flags, "--output_node_names=probabilities:0, fc2/BiasAdd", "--output_graph", tmp_path / "a.pb"
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert run(tmp_path / "a.pb", random=True).values.keys() == {"probabilities", "fc2/BiasAdd"}


@pytest.mark.parametrize("flow", ["tf1", "tf2"])
@pytest.mark.parametrize("resource", [False, True])
def test_variables_in_loops_and_branches_under_renamed_keys(tmp_path, flow, resource):
    with tf1_graph() if flow == "tf1" else tf.Graph().as_default():
        x, weights = v1.placeholder(tf.float32, [None, 3], "x"), v1.get_variable("w", [3, 3], use_resource=resource)

        def step(n, h):
            return n + 1, tf.cond(n > 0, lambda: h @ weights, lambda: h + tf.gather(weights, n))

        with tf.control_dependencies([v1.assign_add(v1.train.create_global_step(), 1)]):
            y = tf.identity(tf.while_loop(lambda n, _: n < 3, step, (0, x))[1] * 2.0, "y")
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            expected = session.run(y, {x: X})
            v1.train.Saver({"other/name": weights}).save(session, str(tmp_path / "model"))
    freeze(tmp_path / "model", tmp_path / "a.pb", output_nodes=["y"])
    np.testing.assert_allclose(run_frozen(tmp_path / "a.pb", "y:0", {"x:0": X}), expected, rtol=1e-5)
    assert "global_step" not in nodes_of(tmp_path / "a.pb")


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_recurrent_keras_model_keeps_its_signatures_names(tmp_path, library):
    layers, tokens = library.layers, np.array([[1, 2, 0]], np.int32)
    stack = [layers.Embedding(5, 4, mask_zero=True), layers.SimpleRNN(3), layers.Dropout(0.5)]
    model = library.Sequential([library.Input((3,), dtype="int32", name="tokens"), *stack, layers.BatchNormalization()])
    model.export(str(tmp_path / "model"), verbose=False) if library is keras else model.save(tmp_path / "model")
    frozen = freeze(tmp_path / "model", tmp_path / "a.pb")
    (name,) = tf.saved_model.load(tmp_path / "model").signatures["serving_default"].structured_outputs
    np.testing.assert_allclose(run_frozen(frozen.out, f"{name}:0", {"tokens:0": tokens}), model(tokens), atol=1e-6)
    assert not frozen.warnings


def test_tables_are_filled_and_need_no_files(tmp_path):
    frozen = freeze(FIXTURES / "lookup", tmp_path / "a.pb")
    assert not [node for node in nodes_of(tmp_path / "a.pb").values() if "File" in node.op]
    assert run_frozen(frozen.out, "total:0", {"words:0": ["pear", "plum"]}, frozen.init_op).tolist() == [16, 18]
    for model in (frozen.out, FIXTURES / "lookup"):
        assert run(model, {"words": ["pear", "plum"]}).values["total"].tolist() == [16, 18]


def test_the_averages(tmp_path):
    feed = {"x": np.load(FIXTURES / "averaged/input.npy")}
    raw, used = (freeze(FIXTURES / "averaged", tmp_path / f"{ema}.pb", ema=ema) for ema in (None, "use"))
    expected = run(strip(FIXTURES / "averaged", tmp_path / "small", ema="use").out, feed).values["output"]
    assert [np.array_equal(run(frozen.out, feed).values["output"], expected) for frozen in (raw, used)] == [False, True]
    assert "--ema use" in raw.warnings[0] and not used.warnings


def test_a_placeholder_takes_a_queues_place(tmp_path):
    with tf1_graph():
        _, images = v1.FIFOQueue(9, [tf.int32, tf.float32], [[], [3]]).dequeue_many(64, name="batch")
        tf.identity(dense(images, 2, "fc"), "y")
        save_graph(tmp_path)
    with pytest.raises(CkptError, match="--input-node batch:1"):
        freeze(tmp_path, tmp_path / "a.pb")
    (port,) = freeze(tmp_path, tmp_path / "a.pb", input_nodes=["batch:1"]).inputs
    assert (port.shape, run_frozen(tmp_path / "a.pb", "y:0", {port.tensor: X}).shape) == ([None, 3], (2, 2))


def test_every_output_of_an_iterator_can_be_replaced_in_any_order(tmp_path):
    with tf1_graph():
        a, b = v1.data.make_one_shot_iterator(tf.data.Dataset.from_tensors((X, X))).get_next()
        tf.identity(dense(a - b, 2, "fc"), "y")
        save_graph(tmp_path)
    for number, names in enumerate([(a.name, b.name), (b.name, a.name)]):
        assert len(freeze(tmp_path, tmp_path / f"{number}.pb", input_nodes=names).inputs) == 2


def saved_module(folder, call, **attributes):
    module = tf.Module()
    for name, value in attributes.items():
        setattr(module, name, value)
    module.call = tf.function(lambda image: call(module, image), [tf.TensorSpec([2], tf.float32, "image")])
    tf.saved_model.save(module, str(folder / "model"), module.call)
    return folder / "model"


def test_an_output_named_like_an_input_and_one_that_needs_no_input(tmp_path):
    model = saved_module(tmp_path, lambda m, x: {"image": x * m.w, "weights": m.w + 0}, w=tf.Variable([2.0, 3.0]))
    values = run(freeze(model, tmp_path / "a.pb").out, {"image": [1, 2]}).values
    assert {name: value.tolist() for name, value in values.items()} == {"image_output": [2, 6], "weights": [2, 3]}


@pytest.mark.parametrize("in_a_branch", [False, True])
def test_a_model_that_reads_its_own_updates_runs_and_is_not_frozen(tmp_path, in_a_branch):
    def call(module, x):
        tf.cond(x[0] > 0, lambda: module.total.assign_add(x), lambda: x) if in_a_branch else module.total.assign_add(x)
        return {"y": module.total * 2}

    model = saved_module(tmp_path, call, total=tf.Variable([1.0, 1.0]))
    assert run(model, {"image": [1, 2]}).values["y"].tolist() == [4, 6]
    with pytest.raises(CkptError, match="a frozen graph cannot"):
        freeze(model, tmp_path / "a.pb")


def test_a_dense_hash_table(tmp_path):
    table = tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, 0.0, -1, -2, initial_num_buckets=4)
    table.insert(np.int64([1]), [5.0])
    model = saved_module(tmp_path, lambda m, x: {"y": m.table.lookup(tf.cast(x, tf.int64))}, table=table)
    assert run(freeze(model, tmp_path / "a.pb").out, {"image": [1, 2]}).values["y"].tolist() == [5, 0]


def test_a_default_that_trains_is_pointed_out_until_it_is_pinned(tmp_path):
    with tf1_graph():
        keep = v1.placeholder_with_default(0.5, [], "keep_prob")
        dense(tf.nn.dropout(v1.placeholder(tf.float32, [None, 3]), 1 - keep), 2, "fc")
        prefix = save_graph(tmp_path)
    assert "Unless keep_prob is fed" in freeze(prefix, tmp_path / "a.pb").warnings[0]
    assert not freeze(prefix, tmp_path / "b.pb", const={"keep_prob": "1"}).warnings
    assert not audit(tmp_path / "b.pb").results[0].findings


def test_unsafe_ops_are_judged_on_the_pruned_graph(tmp_path):
    (tmp_path / "number").write_text("2")
    with tf1_graph():
        y = tf.identity(dense(v1.placeholder(tf.float32, [None, 3], "x"), 2, "fc"), "y")
        tf.multiply(y, tf.function(lambda: tf.strings.to_number(tf.io.read_file(str(tmp_path / "number"))))(), "z")
        prefix = save_graph(tmp_path)
    freeze(prefix, tmp_path / "y.pb", output_nodes=["y"])
    for call in (
        lambda: freeze(prefix, tmp_path / "z.pb", output_nodes=["z"]),
        lambda: run(prefix, {"x": X}, fetch=["z"]),
    ):
        with pytest.raises(CkptError, match=r"ReadFile.*`allow_unsafe_ops=True`"):
            call()
    values = run(prefix, {"x": X}, fetch=["y", "z"], allow_unsafe_ops=True).values
    np.testing.assert_array_equal(values["y"] * 2, values["z"])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"fc/biases": np.float32([np.nan, 0, 0])}, "fc/biases contains NaN"),
        ({"fc/biases": noise(4)}, "expects fc/biases as"),
        ({}, "is missing fc/biases"),
    ],
)
def test_bad_weights_are_refused(tmp_path, values, message):
    with pytest.raises(CkptError, match=message):
        freeze(
            save(tmp_path / "model", {"fc/weights": noise(6, 3)} | values),
            tmp_path / "a.pb",
            graph=FIXTURES / "v1_format/model.ckpt.meta",
        )
    assert not (tmp_path / "a.pb").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_nodes": ["probabilites"]}, "Did you mean probabilities"),
        ({"output_nodes": ["probabilities:1"]}, "has 1 output"),
        ({"const": {"is_training": "maybe"}}, "is not a valid bool"),
        ({"signature": "serve"}, "has no signatures"),
    ],
)
def test_bad_requests(tmp_path, options, message):
    with pytest.raises(CkptError, match=message):
        freeze(RUN, tmp_path / "a.pb", **options)


def test_two_heads_are_listed_and_not_guessed_at(tmp_path):
    with tf1_graph():
        x = v1.placeholder(tf.float32, [None, 3])
        tf.nn.softmax(dense(x, 2, "a"), name="policy"), tf.identity(dense(x, 1, "b"), "value")
        with pytest.raises(CkptError, match="The most likely outputs are policy, value"):
            freeze(save_graph(tmp_path), tmp_path / "a.pb")


def test_a_result_that_exceeds_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MESSAGE_BYTES", (1 << 20) + 40_000)
    with pytest.raises(CkptError, match="2 GB limit"):
        freeze(RUN, tmp_path / "a.pb")
