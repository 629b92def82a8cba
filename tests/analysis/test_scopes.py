"""Names divide into scopes at their own format's separator."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from ckptinspect import audit, diff, estimate, report, scan, size
from tests.support import noise


def transformer(separator, layers=4):
    shapes = {"embeddings.word.weight": (300, 8), "embeddings.norm.bias": (8,), "pooler.dense.weight": (8, 8)}
    for layer in range(layers):
        shapes[f"encoder.layer.{layer}.attention.query.weight"] = (8, 8)
        shapes[f"encoder.layer.{layer}.output.dense.weight"] = (8, 16)
    shapes |= {f"{name}.{slot}": shape for name, shape in shapes.items() for slot in ("exp_avg", "exp_avg_sq")}
    shapes |= {"pooler.bn.running_mean": (8,), "pooler.bn.running_var": (8,)}
    return {name.replace(".", separator): np.abs(noise(*shape)) for name, shape in shapes.items()}


@pytest.fixture
def dotted(tmp_path):
    save_file(transformer("."), tmp_path / "dotted.safetensors")
    return tmp_path / "dotted.safetensors"


def facts(path):
    """With every name spelt with slashes."""
    rows = [(v.name, v.role, v.sets, v.scope, v.slot_of, v.evidence) for v in scan(path).variables]
    groups = [size(path, by="scope", depth=depth).groups for depth in (None, 1, 2, 3)]
    return str((sorted(rows), groups, scan(path).optimizers)).replace(".", "/")


WORDS = [
    "model",
    "layers",
    "0",
    "1",
    "bn",
    "weight",
    "running_mean",
    "exp_avg",
    "exp_avg_sq",
    "ema",
    "velocity",
    "step",
]


@given(st.sets(st.lists(st.sampled_from(WORDS), min_size=1, max_size=4).map(tuple), min_size=1, max_size=12))
def test_dots_and_slashes_give_the_same_roles_and_groups(tmp_path_factory, names):
    folder = tmp_path_factory.mktemp("names")
    for file, separator in (("dots.safetensors", "."), ("slashes.safetensors", "/")):
        save_file({separator.join(name): noise(2, 3) for name in names}, folder / file)
    assert facts(folder / "dots.safetensors") == facts(folder / "slashes.safetensors")


def test_a_dotted_model_shows_its_layers(dotted):
    sizes = size(dotted, by="scope")
    layers = [f"encoder.layer.{number}" for number in range(4)]
    assert [group.key for group in sizes.groups] == [
        *("embeddings.word", *layers, "pooler.dense", "embeddings.norm", "pooler.bn")
    ]
    assert (sizes.optimizers, round(sizes.overhead, 1)) == (["adam"], 3.0)


def test_a_deep_stack_gets_a_row_for_each_layer(tmp_path):
    names = [f"model.layers.{layer}.experts.{expert}.weight" for layer in range(61) for expert in range(3)]
    save_file({name: noise(2, 2) for name in [*names, "lm_head.weight"]}, tmp_path / "model.safetensors")
    keys = [group.key for group in size(tmp_path / "model.safetensors", by="scope").groups]
    assert keys == [*(f"model.layers.{layer}" for layer in range(61)), "lm_head"]


def test_the_tree_nests_at_dots(dotted, cli):
    lines = cli("ls", dotted, "--tree", "--no-fold", "--set", "inference").stdout.splitlines()
    names = [re.split(r"(?<=\w)  |(?<=\.)  ", line)[0] for line in lines]
    start = names.index("encoder.layer.")
    assert names[start + 1 : start + 4] == ["├ 0.", "│ ├ attention.query.weight", "│ └ output.dense.weight"]


@pytest.mark.parametrize(("scope", "size"), [("embeddings", 28_896), ("encoder.layer.1", 2304), ("encoder.*.1", 2304)])
def test_a_budget_finds_a_dotted_scope(dotted, scope, size):
    assert audit(dotted, policy={"scopes": {scope: {"max-bytes": size}}})
    assert not audit(dotted, policy={"scopes": {scope: {"max-bytes": size - 1}}})


def test_a_policy_takes_a_dotted_scope_for_all_that_is_in_it(dotted):
    (result,) = audit(dotted, policy={"require": "encoder.layer", "forbid": "pooler.bn"}).results
    errors = {finding.rule: finding.variables for finding in result.findings if finding.severity == "error"}
    assert errors == {"forbidden-name": ("pooler.bn.running_mean", "pooler.bn.running_var")}


def test_the_treemap_has_the_layers(dotted, tmp_path):
    page = report(dotted, tmp_path / "report.html").read_text("utf-8")
    tree, _ = json.JSONDecoder().raw_decode(page, page.index('"tree":') + len('"tree":'))
    tiles = {tile["name"]: tile for tile in tree["children"]}
    assert list(tiles) == ["embeddings", "encoder.layer", "pooler"]
    assert [tile["name"] for tile in tiles["encoder.layer"]["children"]] == ["0", "1", "2", "3"]


def test_diff_finds_a_dotted_prefix(dotted, tmp_path):
    save_file({f"bert.{name}": value for name, value in transformer(".").items()}, tmp_path / "other.safetensors")
    assert diff(dotted, tmp_path / "other.safetensors").rename == "=bert."


def test_a_dot_inside_a_word_is_no_separator(tmp_path):
    save_file({"block_1.5/kernel": noise(2, 2), "block_1.5/bias": noise(2)}, tmp_path / "model.safetensors")
    assert {variable.scope for variable in scan(tmp_path / "model.safetensors").variables} == {"block_1.5"}


def test_no_framework_is_claimed_for_plain_arrays(dotted):
    estimates = estimate(dotted, optimizers="adam")
    assert estimates.style == "unknown"
    assert "does not say which framework" in " ".join(estimates.notes) and "TensorFlow 1" not in str(estimates.notes)
