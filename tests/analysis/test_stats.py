"""`ls --stats`, and `diff --sort change`."""

import csv
import io

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from ckptinspect import diff, scan, show
from ckptinspect.api.looking import stats
from tests.support import EVERY_FIXTURE, FIXTURES, RUN, flip, noise, save, shard_of

DTYPES = ["float16", "float32", "float64", ml_dtypes.bfloat16, "int8", "int64", "uint16", "bool", "complex64"]


@pytest.fixture
def mixed(tmp_path):
    tensors = {
        "half": np.array([0, 0, -2, 4], "f4"),
        "wide": np.array([-100, 100, np.inf], "f4"),
        "lost": np.full(3, np.nan, "f4"),
        "empty": np.zeros(0, "f4"),
        "text": np.array([b"a"], object),
    }
    return save(tmp_path / "model", tensors)


@pytest.mark.parametrize("seed", range(5))
def test_statistics_agree_with_numpy(tmp_path, seed):
    random = np.random.default_rng(seed)
    tensors = {}
    for number, dtype in enumerate(DTYPES):
        size = random.choice([1, 7, 40_000, 300_000])
        values = (random.uniform(20, 60) + random.uniform(-20, 20, size)) * (random.random(size) < random.random())
        if np.dtype(dtype).kind not in "iub":
            values *= random.choice([-1, 1], size)
            values[1:][random.random(size - 1) < 0.1] = random.choice([np.nan, np.inf, -np.inf, 0])
        tensors[f"t{number}"] = values.astype(dtype)
    result = stats(save(tmp_path / "model", tensors))
    for name, array in tensors.items():
        values = np.abs(array.astype("c16")) if array.dtype.kind == "c" else array.astype("f8")
        finite = values[np.isfinite(values)]
        moments = [finite.min(), finite.max(), finite.mean(), finite.std()]
        counts = [(values == 0).sum(), (values == 0).mean(), np.isnan(values).sum(), np.isinf(values).sum()]
        assert list(result.tensors[name][:8]) == pytest.approx(moments + counts, rel=1e-9)
    assert result.sparsity == np.concatenate([array == 0 for array in tensors.values()]).mean()


@pytest.mark.parametrize("fixture", EVERY_FIXTURE)
def test_statistics_agree_with_show(fixture):
    found = stats(FIXTURES / fixture).tensors
    for tensor in show(FIXTURES / fixture, "*"):
        expected = tensor.statistics[:4] if tensor.statistics else (None,) * 4
        assert found[tensor.variable.name][:4] == pytest.approx(expected)


def test_unknown_is_null_and_left_out_of_the_total(cli, cli_json, mixed):
    document = cli_json("ls", mixed, "--stats")
    rows = {row["name"]: row for row in document["variables"]}
    assert [rows["text"][key] for key in ("min", "std", "zeros", "sparsity", "nan")] == [None] * 5
    assert (rows["lost"]["mean"], rows["lost"]["nan"], rows["empty"]["sparsity"]) == (None, 3, None)
    assert document["sparsity"] == 0.2 and cli_json("ls", mixed)["sparsity"] is None
    assert "Sparsity 20.0%: 2 of 10 elements" in cli("ls", mixed, "--stats", "--top", 1, "--tree").stdout
    cells = {
        row["name"]: row for row in csv.DictReader(io.StringIO(cli("ls", mixed, "--stats", "--format", "csv").stdout))
    }
    assert (cells["half"]["min"], cells["half"]["sparsity"], cells["text"]["nan"]) == ("-2.0", "0.5", "")


@pytest.mark.parametrize(
    ("order", "first"),
    [("std", ["lost", "wide", "half"]), ("min", ["lost", "wide", "half"]), ("zeros", ["half"]), ("nan", ["lost"])],
)
def test_sorting(cli, cli_json, mixed, order, first):
    rows = cli_json("ls", mixed, "--stats", "--sort", order, "--top", len(first))["variables"]
    assert [row["name"] for row in rows] == first
    assert "Add --stats" in cli("ls", mixed, "--sort", order, code=2).stderr


def test_only_the_chosen_tensors_are_read_and_damage_is_named(cli, tmp_path):
    prefix = save(tmp_path / "model", {"a": noise(10), "b": noise(100)})
    flip(shard_of(prefix), 100)
    calls = []
    assert not stats(prefix, include="a", progress=lambda *done: calls.append(done)).warnings
    assert calls == [(40, 40)]
    assert stats(prefix).tensors["b"].nan is None
    assert "damaged: b" in cli("ls", prefix, "--stats").stderr


@pytest.mark.parametrize("form", ["json", "csv"])
def test_saved_statistics_open_as_a_listing(cli, tmp_path, form):
    saved = tmp_path / f"listing.{form}"
    cli("ls", RUN, "--stats", "--format", form, "-o", saved)
    assert {v.name: (v.shape, v.role) for v in scan(saved).variables} == {
        v.name: (v.shape, v.role) for v in scan(RUN).variables
    }
    assert "does not contain tensor values" in cli("ls", saved, "--stats", code=2).stderr


def test_quantized_tensors_are_marked_and_a_shifted_zero_is_not_counted(cli):
    path = FIXTURES / "tflite/int8.tflite"
    found = stats(path).tensors
    assert found["conv"].unscaled and found["conv"].zeros == 1
    assert found["Const"].zeros is None and not found["arith.constant"].unscaled
    assert "stored integers" in cli("ls", path, "--stats").stdout


def test_diff_puts_nan_and_what_has_no_measure_before_the_largest_change(cli, cli_json, tmp_path):
    ones = np.ones(4, "f4")
    before = dict.fromkeys(["a_small", "b_large", "c_reshaped", "e_nan", "same"], ones) | {"d_from_zero": ones * 0}
    after = {"a_small": ones * 1.1, "b_large": ones * 9, "c_reshaped": ones[:2], "d_from_zero": ones, "same": ones}
    a, b = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
    save_file(before, a)
    save_file(after | {"e_nan": ones * np.nan}, b)
    expected = ["e_nan", "d_from_zero", "c_reshaped", "b_large", "a_small"]
    assert [pair.name for pair in diff(a, b, sort="change").changed] == expected
    assert [pair.name for pair in diff(a, b, values=True).changed] == sorted(expected)
    assert [
        row["name"] for row in cli_json("diff", a, b, "--values", "--sort", "change", code=1)["changed"]
    ] == expected
    table = cli("diff", a, b, "--sort", "change", code=1).stdout
    assert table.index("e_nan") < table.index("b_large") < table.index("a_small")
