"""Orbax checkpoints: what the libraries wrote, and what becomes of it when it is damaged."""

import hashlib
import json
import random
import shutil

import numpy as np
import pytest
import tensorstore

from ckptinspect import CkptError, du, export, scan, strip, verify
from ckptinspect.errors import DamagedError
from ckptinspect.formats.orbax import decoding, zarr
from tests.servers import WebServer
from tests.support import CORPUS, FIXTURES

ORBAX = FIXTURES / "orbax"
CASES = sorted(file.stem for file in ORBAX.glob("*.json"))
CORPUS_CASES = sorted(CORPUS.glob("other/orbax_*"))


def sha256_of(checkpoint, name):
    return hashlib.sha256(b"".join(checkpoint.source.chunks(name))).hexdigest()


def copy_of(case, tmp_path):
    return shutil.copytree(ORBAX / case, tmp_path / case)


def rules_of(path):
    (result,) = verify(path).results
    return {finding.rule for finding in result.findings}


def write_tree(folder, arrays, chunks=None, ocdbt=None):
    """`arrays` has a path for each key. `ocdbt` is that store's config."""
    folder.mkdir()
    store = f"file://{folder}/"
    if ocdbt:
        store = {"driver": "ocdbt", "base": store, "config": ocdbt}
    leaves = {}
    for path, array in arrays.items():
        metadata = {"shape": array.shape, "chunks": chunks or array.shape, "dtype": array.dtype.str}
        spec = {"driver": "zarr", "kvstore": store, "path": ".".join(path), "metadata": metadata}
        tensorstore.open(spec, create=True, open=True).result().write(array).result()
        keys = [{"key": key, "key_type": 2} for key in path]
        leaves[str(path)] = {"key_metadata": keys, "value_metadata": {"value_type": "jax.Array"}}
    (folder / "_METADATA").write_text(json.dumps({"tree_metadata": leaves}))
    return folder


def tree_of(tmp_path, *names):
    arrays = {tuple(name.split("/")): np.ones(() if name.endswith("count") else (2, 2), "f4") for name in names}
    return scan(write_tree(tmp_path / "tree", arrays))


@pytest.mark.parametrize("case", CASES)
def test_it_matches_the_live_tree(case):
    truth = json.loads((ORBAX / f"{case}.json").read_text())
    checkpoint = scan(ORBAX / case)
    found = {
        row.name: {
            "dtype": row.dtype,
            "shape": [*row.shape],
            "role": row.role,
            "sha256": sha256_of(checkpoint, row.name),
        }
        for row in checkpoint.variables
    }
    assert found == truth["tensors"]
    assert (checkpoint.optimizers, checkpoint.warnings) == ((truth["optimizer"],), [])
    assert all(row.slot_of for row in checkpoint.select(roles=["slot", "average"]))
    assert verify(checkpoint)


@pytest.mark.parametrize("case", CORPUS_CASES, ids=lambda case: case.name)
def test_the_corpus(case):
    truth = json.loads((case / "truth.json").read_text())
    checkpoint = scan(case / truth["path"])
    found = {row.name: (row.role, row.slot_of, sha256_of(checkpoint, row.name)) for row in checkpoint.variables}
    assert found == {row["name"]: (row["role"], row["slot_of"], row["sha256"]) for row in truth["variables"]}
    assert list(checkpoint.optimizers) == truth["optimizers"]


@pytest.mark.parametrize("seed", range(12))
def test_any_range_of_any_grid_of_chunks(seed, tmp_path, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(zarr, "SLAB_BYTES", chance.choice([1, 100, 10_000]))
    shape = [chance.randint(1, 5) for _ in range(chance.randint(1, 3))]
    array = np.arange(1, np.prod(shape) + 1).reshape(shape).astype(chance.choice(["<i2", ">f4", "<c8"]))
    # Small nodes make a tall tree.
    ocdbt = {"max_decoded_node_bytes": 200, "max_inline_value_bytes": 20} if seed % 2 else None
    chunks = [chance.randint(1, 4) for _ in shape]
    source = scan(write_tree(tmp_path / "tree", {("w",): array}, chunks, ocdbt)).source
    expected = array.astype(array.dtype.newbyteorder("<")).ravel()
    for start, stop in [(0, array.size), sorted(chance.choices(range(array.size + 1), k=2))]:
        assert b"".join(source.chunks("w", start, stop)) == expected[start:stop].tobytes()


def test_a_missing_chunk_is_damage_and_its_tensor_is_still_listed(tmp_path):
    folder = copy_of("plain_zarr2", tmp_path)
    (folder / "params.fc.in.kernel/0.0").unlink()
    checkpoint = scan(folder)
    assert "params.fc.in.kernel/0.0 is missing" in checkpoint.warnings[0]
    with pytest.raises(DamagedError, match="is missing"):
        checkpoint.get_tensor("params/fc.in/kernel")
    with pytest.raises(DamagedError):
        export(folder, tmp_path / "out.safetensors")
    assert rules_of(folder) == {"missing-shard"}


def test_a_missing_item_is_damage(tmp_path):
    run = copy_of("run", tmp_path)
    shutil.rmtree(run / "run_010/ema")
    with pytest.raises(DamagedError, match="_METADATA: is missing"):
        scan(run)


def test_two_paths_with_one_key_are_damage(tmp_path):
    folder = write_tree(tmp_path / "tree", {("a.b",): np.ones(2), ("a", "b"): np.zeros(2)})
    assert rules_of(folder) == {"bad-entry"}


@pytest.mark.parametrize("key", ["../plain_zarr2/step", "/step", "..\\step"])
def test_a_key_cannot_lead_outside(key, tmp_path):
    file = copy_of("plain_zarr2", tmp_path) / "_METADATA"
    file.write_text(file.read_text().replace('"key": "step"', f'"key": {json.dumps(key)}'))
    with pytest.raises(DamagedError, match="outside its folder"):
        scan(file.parent)


def test_a_run_means_its_latest_finished_step(tmp_path):
    run = copy_of("run", tmp_path)
    unfinished = shutil.copytree(run / "run_010", run / "run_011.orbax-checkpoint-tmp")
    assert scan(run).get_tensor("state/step") == 10
    assert scan(run, step=9).get_tensor("state/step") == 9
    assert "has not finished" in scan(run).warnings[0]
    assert scan(run / "run_009/state").get_tensor("step") == 9
    usage = du(run)
    assert len(usage.checkpoints) == 2
    assert [notice.kind for notice in usage.notices] == ["unfinished-save"]
    assert rules_of(unfinished) == {"unfinished-save"}


def test_a_step_with_items_is_read_from_a_server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with WebServer(ORBAX) as server:
        assert scan(f"{server.url}/run/run_010").variables == scan(ORBAX / "run").variables


@pytest.mark.parametrize(
    ("case", "names"),
    [
        ("run", {"params/fc/kernel"}),
        ("keras", {"net/frozen/kernel", "net/frozen/bias", "net/head/kernel", "net/head/bias"}),
        ("ocdbt_zarr3", {"params/fc.in/kernel", "params/fc.in/bias", "params/head/kernel", "batch_stats/norm/mean"}),
        ("nnx", {"fc/kernel", "fc/bias", "norm/scale", "norm/bias", "norm/mean", "norm/var"}),
    ],
)
def test_export_writes_the_names_that_the_model_uses(case, names, tmp_path):
    assert set(export(ORBAX / case, tmp_path / "out.safetensors").names.values()) == names


def test_a_folder_of_checkpoints_names_them():
    with pytest.raises(CkptError, match="There are checkpoints in nnx"):
        scan(ORBAX)


def test_strip_points_to_export(tmp_path):
    with pytest.raises(CkptError, match="ckptinspect export"):
        strip(ORBAX / "nnx", tmp_path / "out")


def test_each_optimizer_gets_the_weights_of_its_own_model(tmp_path):
    weights = ["actor_params/fc/w", "critic_params/fc/w", "target_critic_params/fc/w"]
    checkpoint = tree_of(tmp_path, *weights, "actor_opt/0/trace/fc/w", "critic_opt/0/trace/fc/w")
    assert [row.slot_of for row in checkpoint.with_role("slot")] == weights[:2]


def test_an_owner_that_could_be_either_of_two_is_left_open(tmp_path):
    checkpoint = tree_of(tmp_path, "a/fc/w", "b/fc/w", "opt_state/0/trace/fc/w")
    assert [row.slot_of for row in checkpoint.with_role("slot")] == [None]


def test_weights_that_are_named_like_other_things_stay_in_the_inference_set(tmp_path):
    names = ["params/encoder/mu/w", "params/w", "opt/attention/v/kernel", "ema/only/here"]
    assert [row.name for row in tree_of(tmp_path, *names).select(sets="inference")] == names


def test_the_early_layout_says_what_is_missing(tmp_path):
    (tmp_path / "checkpoint").write_bytes(b"\x81\xa1w\xafPLACEHOLDER://w")
    (tmp_path / "w").mkdir()
    with pytest.raises(DamagedError, match=r"Orbax.*\.zarray is missing from w"):
        scan(tmp_path)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(decoding, "find_spec", lambda name: None)
    with pytest.raises(CkptError, match="pip install tensorstore"):
        scan(ORBAX / "nnx")
