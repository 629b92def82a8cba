import shutil

import pytest

from ckptinspect import CkptError, scan
from tests.support import corpus_cases


def assert_roles(case, path):
    checkpoint = scan(path)
    assert {(v.name, v.dtype, v.shape) for v in checkpoint.variables} == {
        (row["name"], row["dtype"], tuple(row["shape"])) for row in case["variables"]
    }
    for row in case["variables"]:
        variable = checkpoint.by_name[row["name"]]
        if row["decidable"]:
            assert (variable.name, variable.role, variable.slot_of) == (row["name"], row["role"], row["slot_of"])
    return checkpoint


@pytest.mark.parametrize("case", corpus_cases("labelled"))
def test_roles_owners_and_recorded_sets(case):
    checkpoint = assert_roles(case, case["path"])
    assert checkpoint.format == case["format"]
    for name in ("trainable", "model"):
        members = {row["name"] for row in case["variables"] if f"{name}_variables" in row.get("collections", ())}
        assert not members or {variable.name for variable in checkpoint.select([name])} == members


@pytest.mark.parametrize("case", corpus_cases("labelled", lambda case: case["has_meta"]))
def test_roles_from_names_alone(case, tmp_path):
    folder = shutil.copytree(case["folder"], tmp_path / "case", ignore=shutil.ignore_patterns("*.meta", "graph.pbtxt"))
    assert_roles(case, folder / case["path"].relative_to(case["folder"]))


@pytest.mark.parametrize("case", corpus_cases("public"))
def test_published_checkpoints_list_as_tensorflow_lists_them(case):
    if word := case.get("refusal_names"):
        with pytest.raises(CkptError, match=word):
            scan(case["path"])
        return
    expected = {
        (row["name"], row["dtype"], tuple(row["shape"])) for row in case["variables"] or case.get("constants", [])
    }
    assert {(v.name, v.dtype, v.shape) for v in scan(case["path"]).variables} == expected
