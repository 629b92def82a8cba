"""Stripped copies of PyTorch checkpoints. `interop/test_torch.py` opens such copies with PyTorch."""

import collections
import io
import json
import pickle
import random
import shutil
import zipfile
from argparse import Namespace
from fractions import Fraction

import numpy as np
import pytest

from ckptinspect import CkptError, scan, strip, verify
from ckptinspect.formats.torch.pickles import read_pickle
from ckptinspect.formats.torch.pickling import pickled
from ckptinspect.formats.torch.rewriter import TorchRewriter
from ckptinspect.model.plan import Item
from ckptinspect.progress import Meter
from ckptinspect.values.output import OutputValues
from tests.formats.samples_torch import INDEX, TORCH, TRUTH, true_values


def values_in(path, names):
    source = scan(path).source
    return {name: b"".join(source.chunks(name)) for name in names}


def root_of(path):
    return scan(path).source.containers[0].pickle.root


def written_again(data, protocol):
    read = read_pickle(io.BytesIO(data), len(data))
    assert read.is_fully_recorded
    return pickled(read.root, protocol, {})


@pytest.mark.parametrize("name", TRUTH)
def test_a_copy_has_the_same_values_in_the_same_places(name, tmp_path):
    result = strip(TORCH / name, f"{tmp_path}/")
    original, copy = scan(TORCH / name).source, scan(result.out).source
    assert verify(result.out).ok and copy.description == original.description
    assert list(copy.held) == [key for key in original.held if not key.startswith("optimizer/")]
    assert all(held.found.tensor.views == original.held[key].found.tensor.views for key, held in copy.held.items())
    expected = {key: value for key, value in true_values(name).items() if key in copy.held}
    assert values_in(result.out, expected) == expected


@pytest.mark.parametrize("name", ["training.pt", "legacy.pth"])
def test_the_optimizer_goes_whole_and_the_rest_stays(name, tmp_path):
    result = strip(TORCH / name, tmp_path / name)
    root = root_of(result.out)
    assert list(root) == ["epoch", "model", "loss"] and root["epoch"] == 2
    assert "body.1" in root["model"].state["_metadata"].items
    assert [part.name for part in result.left_out] == ["optimizer"]


def test_the_zip_is_aligned_and_has_only_the_storages_in_use(tmp_path):
    out = strip(TORCH / "training.pt", tmp_path / "out.pt").out
    (container,) = scan(out).source.containers
    assert all(record.start % 64 == 0 for record in container.records.values())
    with zipfile.ZipFile(out) as archive:
        assert archive.testzip() is None
        assert sum("/data/" in name for name in archive.namelist()) == len(container.tensors)


def test_a_part_of_an_optimizer_loses_its_groups(tmp_path):
    result = strip(TORCH / "training.pt", tmp_path / "out.pt", keep="optimizer/state/0/*")
    assert {key: list(value) for key, value in root_of(result.out)["optimizer"].items()} == {"state": [0]}
    assert [part.name for part in result.left_out] == ["optimizer/param_groups"]


def test_bytes_that_stay_in_a_shared_storage_are_told(tmp_path):
    result = strip(TORCH / "views.pt", tmp_path / "out.pt", exclude="columns")
    assert any("columns" in note for note in result.notes)
    dry = strip(TORCH / "views.pt", exclude="grid", dry_run=True)
    assert dry.out_bytes == dry.disk_bytes


def test_rename_moves_the_versions_of_modules(tmp_path):
    out = strip(TORCH / "training.pt", tmp_path / "out.pt", rename="model/body.=model/trunk.").out
    model = root_of(out)["model"]
    assert "trunk.1.running_mean" in model.items and model.state["_metadata"].items["trunk.1"] == {"version": 2}


def test_the_views_of_a_tensor_follow_its_new_values(tmp_path):
    original = scan(TORCH / "views.pt")
    items = [Item(v.name, "transposed" if v.name == "tied" else v.name, v, v.label) for v in original.variables]
    TorchRewriter(original).write(tmp_path / "out.pt", items, OutputValues(original.source, Meter(None, 0)), False)
    copy = scan(tmp_path / "out.pt")
    grid = original.get_tensor("transposed").reshape(6, 8)
    for name, expected in {"grid": grid, "tied": grid, "transposed": grid.T, "columns": grid[:, 2:7:2]}.items():
        np.testing.assert_array_equal(copy.get_tensor(name), expected)


def test_an_averaged_copy_goes_with_its_counters():
    original = scan(TORCH / "training.pt")
    rewriter = TorchRewriter(original)
    weights = {v.name for v in original.variables if v.name.startswith("model/") and v.dtype == "float32"}
    assert rewriter.keys_that_go_with(weights) == {"model/body.1.num_batches_tracked"}
    assert not rewriter.keys_that_go_with({"model/head.weight"})


def test_an_emptied_shard_goes(tmp_path):
    files = json.loads((TORCH / INDEX).read_text())["weight_map"]
    kept = [name for name, file in files.items() if "00002-of" in file]
    strip(TORCH / INDEX, tmp_path / "out")
    strip(TORCH / INDEX, tmp_path / "out", exclude=sorted(files.keys() - kept), force=True)
    index, shard = sorted((tmp_path / "out").iterdir(), reverse=True)
    assert json.loads(index.read_text()) == {
        "metadata": {"total_size": sum(len(true_values(INDEX)[name]) for name in kept)},
        "weight_map": dict.fromkeys(kept, shard.name),
    }


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("module.pt", {"exclude": "body.0.bias"}, "module in it would not work"),
        ("module.pt", {"rename": "body=trunk"}, "not a key of a state dict"),
        ("training.pt", {"rename": "model/="}, "move it out of model/"),
        ("training.pt", {"rename": "loss=epoch"}, "already the key"),
        ("kinds.pt", {"exclude": "pair/0"}, "cannot be built without it"),
    ],
)
def test_what_cannot_be_right_is_refused(name, options, cause, tmp_path):
    with pytest.raises(CkptError, match=cause):
        strip(TORCH / name, tmp_path / "out.pt", **options)
    assert not list(tmp_path.iterdir())


def test_damage_is_not_given_a_new_checksum(tmp_path):
    damaged = shutil.copy(TORCH / "views.pt", tmp_path)
    container, found = scan(damaged).source.held["slice"]
    with open(damaged, "r+b") as file:
        file.seek(container.records[found.tensor.view.storage.key].start)
        file.write(b"oops")
    with pytest.raises(CkptError, match="CRC-32"):
        strip(damaged, tmp_path / "out.pt")
    assert not (tmp_path / "out.pt").exists()


def random_value(rng, made, depth):
    if made and rng.random() < 0.2:
        return rng.choice(made)
    if not depth:
        leaves = [None, True, -1, 300, 2**80, 0.1, "", "é\ud800", b"\xff" * 300, bytearray(b"a"), Fraction(1, 3), len]
        return rng.choice([*leaves, {1}, frozenset([2]), ()])
    parts = [random_value(rng, made, rng.randrange(depth)) for _ in range(rng.randrange(6))]
    named = {f"k{place}": part for place, part in enumerate(parts)}
    kinds = [parts, tuple(parts), named, collections.OrderedDict(named), collections.deque(parts), Namespace(**named)]
    made.append(rng.choice(kinds))
    return made[-1]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_random_pickles_load_as_they_did(protocol):
    for seed in range(100):
        value = random_value(random.Random(seed), [], 5)
        assert pickle.loads(written_again(pickle.dumps(value, protocol), protocol)) == value, seed


def test_cycles_and_sharing_survive():
    inner = Namespace()
    inner.outer = (inner, [], 1, 2)
    loaded = pickle.loads(written_again(pickle.dumps([inner.outer, inner], 2), 2))
    assert loaded[0][0] is loaded[1] and loaded[1].outer is loaded[0]


def test_python_2_strings_stay_bytes():
    assert pickle.loads(written_again(b"\x80\x02U\x02\xff\xfe.", 2), encoding="bytes") == b"\xff\xfe"
