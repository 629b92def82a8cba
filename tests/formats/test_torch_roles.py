"""Roles, owners and labels in PyTorch files. `interop/test_torch_roles.py` does the same with many more models."""

import json
import random
from collections import defaultdict
from itertools import permutations

import numpy as np
import pytest

from ckptinspect import estimate, export, scan
from ckptinspect.classify import alignment
from ckptinspect.classify.alignment import align
from tests.formats.samples_torch import INDEX, TORCH

FOLDER = TORCH.with_name("torch_roles")
TRUTH = json.loads((FOLDER / "truth.json").read_text())
WEIGHTS = ("trainable", "state")


@pytest.mark.parametrize("case", TRUTH)
def test_nothing_is_wrong_unless_it_is_marked_as_assumed(case):
    checkpoint = scan(FOLDER / f"{case}.pt")
    assert checkpoint.optimizers == (TRUTH[case]["optimizer"].partition("+")[0],)
    for name, (role, owner) in TRUTH[case]["tensors"].items():
        variable = checkpoint.by_name[name]
        assert variable.role == role or (variable.evidence == "assumed" and role in WEIGHTS), name
        assert variable.slot_of in (owner, None), name


@pytest.mark.parametrize("case", ["named", "gan", "tied", "teacher", "plain_dict"])
def test_owners_are_found_where_the_file_tells(case):
    found = {variable.name: variable.slot_of for variable in scan(FOLDER / f"{case}.pt").variables}
    assert found == {name: owner for name, (_, owner) in TRUTH[case]["tensors"].items()}


def test_each_average_has_its_weight():
    found = {average.name: average.slot_of for average in scan(FOLDER / "ema.pt").with_role("average")}
    assert found == {name: owner for name, (role, owner) in TRUTH["ema"]["tensors"].items() if role == "average"}


def test_models_that_cannot_be_told_apart_own_no_slots():
    slots = scan(FOLDER / "unnamed_twins.pt").with_role("slot")
    assert {(slot.slot_of, slot.evidence) for slot in slots} == {(None, "slot-record")}


@pytest.mark.parametrize("case", TRUTH)
def test_the_estimate_for_the_optimizer_in_use_is_exact(case):
    table = scan(FOLDER / f"{case}.pt").source.entries
    [row] = [row for row in estimate(FOLDER / f"{case}.pt").estimates if row.in_use]
    assert row.checkpoint_bytes == sum(size for at, size in enumerate(table.sizes) if at not in table.same_as)


@pytest.mark.parametrize("case", TRUTH)
def test_export_keeps_every_weight(case, tmp_path):
    export(FOLDER / f"{case}.pt", tmp_path / "out.npz", keys=True)
    with np.load(tmp_path / "out.npz") as written:
        names = {name for name in written if not name.endswith("num_batches_tracked")}
    assert names == {name for name, (role, _) in TRUTH[case]["tensors"].items() if role in WEIGHTS}


def test_labels_are_the_keys_of_the_state_dict():
    by_name = scan(FOLDER / "ema.pt").by_name
    assert by_name["model/_orig_mod.head.bias"].label == "_orig_mod.head.bias"
    assert scan(TORCH / "training.pt").by_name["optimizer/state/0/exp_avg"].label == "embed.weight.exp_avg"
    assert scan(FOLDER / "gan.pt").by_name["generator/head.bias"].label == "generator.head.bias"


def test_a_pickled_module_records_its_buffers():
    scale = scan(TORCH / "module.pt").by_name["scale"]
    assert (scale.role, scale.evidence) == ("state", "object-graph")


def test_shards_are_one_model():
    variables = scan(TORCH / INDEX).variables
    assert all(variable.label == variable.name for variable in variables)
    assert {v.name for v in variables if v.role == "state"} == {"body.1.running_mean", "body.1.running_var"}


def every_alignment(weights, groups):
    places = [(number, at) for number, group in enumerate(groups) for at in range(len(group))]
    for indexes in permutations(range(len(weights)), len(places)):
        way = dict(zip(places, indexes, strict=True))
        fits = all(groups[number][at] in (None, weights[index]) for (number, at), index in way.items())
        if fits and all(way[number, at - 1] < way[number, at] for number, at in places if at):
            yield way


def test_alignment_agrees_with_trying_every_way():
    rng = random.Random(0)
    for _ in range(400):
        weights = rng.choices([(1,), (2,), (3,)], k=rng.randint(1, 6))
        groups = [rng.choices([*weights, None], k=rng.randint(0, 3)) for _ in range(rng.randint(1, 3))]
        ways = list(every_alignment(weights, groups))
        found = align(weights, groups)
        if not ways:
            assert found is None
            continue
        choices = defaultdict(set)
        for way in ways:
            for place, index in way.items():
                choices[place].add(index)
        assert found.choices == choices
        assert found.example in ways


def test_a_long_search_leaves_more_choices(monkeypatch):
    weights, groups = [(1,), (2,), (1,)], [[(1,), (2,)], [(1,)]]
    assert align(weights, groups).choices[1, 0] == {2}
    monkeypatch.setattr(alignment, "_MOST_SEARCH_STEPS", 0)
    assert align(weights, groups).choices[1, 0] == {0, 2}
