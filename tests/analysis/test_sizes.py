import pytest
import tensorflow as tf

from ckptinspect import scan, size
from fixtures.make import dense, tf1_graph, v1
from tests.support import EVERY_FIXTURE, FIXTURES, RUN, corpus_cases, noise, save, save_graph


def assert_every_byte_is_accounted_for(path):
    checkpoint = scan(path)
    for options in (
        {"by": "scope"},
        {"by": "scope", "depth": 1, "top": 1},
        {"by": "role"},
        {"by": "dtype"},
        {"by": "shard"},
    ):
        sizes = size(checkpoint, **options)
        assert [sum(group[field] for group in sizes.groups) for field in (1, 2, 3)] == list(sizes.sets["global"][:3])
        assert all(sum(group.bytes_by_role.values()) == group.bytes for group in sizes.groups)
    # The contract suite compares the total with the folder itself.
    assert sum(part.bytes for part in sizes.disk) == sizes.disk_bytes


@pytest.mark.parametrize("fixture", EVERY_FIXTURE)
def test_fixtures_add_up(fixture):
    assert_every_byte_is_accounted_for(FIXTURES / fixture)


@pytest.mark.parametrize(
    "case", corpus_cases("labelled") + corpus_cases("public", lambda c: not c.get("refusal_names"))
)
def test_the_corpus_adds_up(case):
    assert_every_byte_is_accounted_for(case["path"])


@pytest.mark.parametrize(
    ("optimizer", "total", "slots", "sentence"),
    [
        (v1.train.GradientDescentOptimizer, 1_050_624, 0, "SGD keeps no slots"),
        (
            v1.train.AdamOptimizer,
            3_151_880,
            2_101_248,
            "Adam keeps 2 slots per weight: 3.0x the 1.0 MiB that inference needs",
        ),
    ],
)
def test_a_layer_of_512_by_512(cli, cli_json, tmp_path, monkeypatch, optimizer, total, slots, sentence):
    with tf1_graph():
        optimizer(0.1).minimize(tf.nn.l2_loss(dense(v1.placeholder(tf.float32, [1, 512]), 512, "fc1")))
        save_graph(tmp_path)
    monkeypatch.chdir(tmp_path)
    sizes = cli_json("size", "--by-scope")
    assert (sizes["sets"]["global"]["bytes"], sizes["sets"]["optimizer-slot"]["bytes"]) == (total, slots)
    assert round(sizes["overhead"], 2) == (3 if slots else 1) and sizes["resumable"]
    table = cli("size", "--by-scope").stdout
    assert sentence in table and f"{total:,}" in table


def test_the_default_depth_is_where_the_model_branches(tmp_path):
    tensors = {f"net/encoder/layer_{n}/dense/w": noise(50) for n in range(12)} | {"net/head/w": noise(10)}
    keys = [group.key for group in size(save(tmp_path / "model", tensors), by="scope").groups]
    assert keys == [*(f"net/encoder/layer_{n}" for n in range(12)), "net/head"]


def test_slots_sit_with_their_owner_and_the_rest_says_what_it_is():
    groups = {group.key: group.bytes_by_role for group in size(RUN, by="scope").groups}
    assert groups["head"] == {"trainable": 1320, "slot": 2640}
    assert (groups["(optimizer)"], groups["(no scope)"]) == ({"optimizer": 8}, {"bookkeeping": 8})


def test_a_partial_model_collection_is_pointed_out(tmp_path):
    with tf1_graph():
        v1.add_to_collection("model_variables", v1.get_variable("a", [2]))
        v1.get_variable("b", [2])
        sizes = size(save_graph(tmp_path))
    assert (sizes.sets["model"].variables, sizes.sets["inference"].variables) == (1, 2)
    assert "only 1 of 2 weights" in " ".join(sizes.summary)


def test_without_weights_the_overhead_is_null(tmp_path):
    assert size(save(tmp_path / "model", {"global_step": tf.constant(1, tf.int64)})).overhead is None
