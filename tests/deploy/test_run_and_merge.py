import numpy as np
import pytest
import tensorflow as tf

from ckptinspect import CkptError, freeze, merge, run
from fixtures.make import tf1_graph, v1
from tests.support import FIXTURES, RUN, noise, run_frozen

AVERAGED, X = FIXTURES / "averaged", noise(2, 3)


def test_running_a_checkpoint(cli_json, tmp_path):
    result = cli_json("run", AVERAGED, "--feed", f"x:0={AVERAGED / 'input.npy'}", "-o", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as saved:
        for found in (saved["output"], result["values"]["output"]):
            np.testing.assert_allclose(found, np.load(AVERAGED / "output.npy"), atol=1e-6)


def test_random_inputs_and_inner_tensors(cli):
    assert "float32 [5, 10]" in cli("run", RUN, "--random", "--shape", "x=5,64").stdout
    assert run(RUN, {"fc2/BiasAdd": noise(1, 32)}, fetch=["head/BiasAdd:0"]).values["head/BiasAdd"].shape == (1, 10)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({}, r"needs a value for x \(float32 \[\?, 6\]\)"),
        ({"x": noise(6)}, "Add a batch axis"),
        ({"x": noise(2, 5)}, r"expects float32 \[\?, 6\], not float32 \[2, 5\]"),
        ({"x": np.ones((2, 6), np.uint8)}, "dtype is wrong"),
        ({"x": np.full((2, 6), 1e300)}, "out of range"),
        ({"y": noise(2, 6)}, "no node is named 'y'"),
        ({"x": "absent.npy"}, "does not exist"),
    ],
)
def test_bad_feeds_are_said_in_our_words(feed, message):
    with pytest.raises(CkptError, match=message):
        run(AVERAGED, feed)


def part(path, weights, dtype=tf.float32):
    """`tanh(x @ weights)` through a function whose name every part shares."""

    @tf.function
    def layer(x):
        return tf.tanh(x @ tf.constant(weights, dtype))

    with tf.Graph().as_default() as graph:
        tf.identity(layer(v1.placeholder(dtype, [None, len(weights)], "x")), "y")
    definition = graph.as_graph_def()
    definition.library.function[0].signature.name = definition.node[1].attr["f"].func.name = "layer"
    path.write_bytes(definition.SerializeToString())
    return path


def test_merged_models_give_their_own_outputs(cli_json, tmp_path):
    weights = {"a": noise(3, 2, seed=1), "b": noise(3, 4, seed=2)}
    files = [part(tmp_path / f"{name}.pb", w) for name, w in weights.items()]
    merged = cli_json("merge", files[0], f"other={files[1]}", "--share-input", "x", "-o", tmp_path / "both.pb")
    assert [port["name"] for port in merged["inputs"] + merged["outputs"]] == ["x", "a/y", "other/y"]
    for found, w in zip(run_frozen(merged["out"], ["a/y:0", "other/y:0"], {"x:0": X}), weights.values(), strict=True):
        np.testing.assert_allclose(found, np.tanh(X @ w), atol=1e-6)


def test_a_chain_gives_the_composition(tmp_path):
    first, second = noise(3, 2, seed=1), noise(2, 4, seed=2)
    merged = merge(
        [part(tmp_path / "a.pb", first), part(tmp_path / "b.pb", second)], tmp_path / "c.pb", connect=[("a/y:0", "b/x")]
    )
    np.testing.assert_allclose(
        run(merged.out, {"a/x": X}).values["b/y"], np.tanh(np.tanh(X @ first) @ second), atol=1e-6
    )


def test_tables_and_loops_stay_apart(tmp_path):
    file = freeze(FIXTURES / "lookup", tmp_path / "a.pb").out
    merged = merge({"a": file, "b": file}, tmp_path / "c.pb")
    values = run(merged.out, {"a/words": ["pear"], "b/words": ["plum"]}).values
    assert (values["a/total"].tolist(), values["b/total"].tolist()) == ([2, 3], [14, 15])


@pytest.mark.parametrize(
    ("rows", "dtype", "options", "message"),
    [
        (5, tf.float32, {"connect": [("a/y", "b/x")]}, r"a/y is float32 \[\?, 2\], and b/x is float32 \[\?, 5\]"),
        (2, tf.float64, {"connect": [("a/y", "b/x")]}, "not compatible"),
        (5, tf.float32, {"share_inputs": ["x"]}, "not compatible"),
        (2, tf.float32, {"connect": [("a/y", "a/x")]}, "cycle"),
        (2, tf.float32, {"connect": [("a/y", "b/y")]}, "is not an input"),
        (2, tf.float32, {"share_inputs": ["image"]}, "Their inputs are x"),
    ],
)
def test_what_does_not_fit(tmp_path, rows, dtype, options, message):
    with pytest.raises(CkptError, match=message):
        merge(
            [part(tmp_path / "a.pb", noise(3, 2)), part(tmp_path / "b.pb", noise(rows, 2), dtype)],
            tmp_path / "c.pb",
            **options,
        )


def test_a_file_that_is_not_an_array_feeds_a_string_and_nothing_else(cli, tmp_path):
    with tf1_graph() as graph:
        tf.io.decode_png(v1.placeholder(tf.string, [], "png"), name="image")
    (tmp_path / "a.pb").write_bytes(graph.as_graph_def().SerializeToString())
    (tmp_path / "cat.png").write_bytes(tf.io.encode_png(np.full((2, 2, 1), 7, np.uint8)).numpy())
    assert run(tmp_path / "a.pb", {"png": tmp_path / "cat.png"}).values["image"].ravel().tolist() == [7] * 4
    assert "is not a .npy file" in cli("run", RUN, "--feed", f"x={tmp_path}/cat.png", "--random", code=2).stderr


def test_the_training_step_is_not_an_output(cli):
    assert "is the training step" in cli("run", RUN, "--fetch", "Adam", "--random", code=2).stderr


def test_a_graph_that_asks_for_too_much_memory(monkeypatch):
    def refuse(*_):
        raise MemoryError("std::bad_alloc")

    monkeypatch.setattr(v1.Session, "run", refuse)
    with pytest.raises(CkptError, match="needs more memory than there is"):
        run(RUN, random=True)
