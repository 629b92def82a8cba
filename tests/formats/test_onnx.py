"""ONNX models: values, roles, scales, external data and damage."""

import hashlib
import json

import numpy as np
import pytest

from ckptinspect import CkptError, du, scan, size, strip, verify
from ckptinspect.errors import DamagedError, LimitError
from ckptinspect.protos.varints import varint
from ckptinspect.rules import Rule
from tests.formats.samples_onnx import FOLDER, copy_model, truth_of
from tests.support import CORPUS

FLOAT, INT64 = 1, 7


def field(number, contents):
    """For layouts that other writers use, and for bad ones."""
    if isinstance(contents, int):
        return varint(number << 3) + varint(contents % 2**64)
    data = contents.encode() if isinstance(contents, str) else contents
    return varint(number << 3 | 2) + varint(len(data)) + data


def write_model(path, graph):
    path.write_bytes(field(1, 8) + field(7, graph) + field(8, field(2, 17)))
    return path


def initializer(data_type, length, values):
    return field(5, field(1, length) + field(2, data_type) + field(8, "w") + values)


def external(location):
    return initializer(FLOAT, 2, field(13, field(1, "location") + field(2, location)) + field(14, 1))


def roles_in(name):
    return {variable.name: variable.role for variable in scan(FOLDER / f"{name}.onnx").variables}


def rules_in(path):
    return [problem.rule for problem in scan(path).source.problems]


def test_every_type_loads_as_onnx_loads_it():
    checkpoint = scan(FOLDER / "types.onnx")
    for name, row in truth_of("types")["tensors"].items():
        entry = checkpoint.source.entries[name]
        assert (entry.dtype.name, list(entry.shape)) == (row["dtype"], row["shape"])
        if "loaded" in row:
            assert checkpoint.get_tensor(name).tobytes().hex() == row["loaded"], name
            assert entry.bytes == len(row["stored"]) // 2


def test_tensors_that_are_not_decoded_are_listed():
    path = FOLDER / "undecoded.onnx"
    assert {v.name: (v.dtype, v.shape, v.bytes) for v in scan(path).variables} == {
        "pruned": ("sparse(float32)", (10, 10), 24),
        "six_bits": ("float6_e2m3fn", (4,), 3),
        "future": ("unknown(99)", (2,), 10),
    }
    assert verify(path).ok
    with pytest.raises(CkptError):
        scan(path).get_tensor("pruned")


@pytest.mark.parametrize("is_packed", [True, False])
def test_any_range_of_a_typed_field_can_be_read(is_packed, tmp_path):
    random = np.random.default_rng(0)
    count = 30_000 if is_packed else 500
    values = random.integers(-(2**63), 2**63 - 1, count) >> random.integers(0, 64, count)
    if is_packed:
        data = field(7, b"".join(varint(value % 2**64) for value in values.tolist()))
    else:
        data = b"".join(field(7, value) for value in values.tolist())
    source = scan(write_model(tmp_path / "m.onnx", initializer(INT64, count, data))).source
    for start, stop in [(0, count), *np.sort(random.integers(0, count, (5, 2))).tolist()]:
        assert b"".join(source.chunks("w", start, stop)) == values[start:stop].tobytes()


@pytest.mark.parametrize("values", [field(9, bytes(15)), b"", field(7, b"\x80\x01"), field(7, b"\x01\x02\x03")])
def test_values_that_do_not_fit_the_shape_are_damage(values, tmp_path):
    path = write_model(tmp_path / "m.onnx", initializer(INT64, 2, values))
    assert not verify(path).ok
    with pytest.raises(DamagedError):
        scan(path).get_tensor("w")


def test_roles_follow_the_uses_in_subgraphs():
    trainable = dict.fromkeys(["kernel", "bias", "bias#2"], "trainable")
    assert roles_in("branches") == {**trainable, "mean": "state", "flag": "state"}


def test_the_exporters_marks_tell_buffers_from_parameters():
    truth = truth_of("exported")
    variables = scan(FOLDER / "exported.onnx").variables
    assert sum(v.elements for v in variables if v.role == "trainable") == truth["parameters"]
    assert [v.name for v in variables if v.role == "state"] == truth["buffers"]
    assert [v.scope for v in variables if v.shape == (12, 24)] == ["mix"]


def test_scales_give_the_values_that_the_runtime_computes():
    source = scan(FOLDER / "quantized.onnx").source
    real_values = truth_of("quantized")["real_values"]
    assert {name for name, role in roles_in("quantized").items() if role == "trainable"} == real_values.keys()
    assert {name for name in source.entries if source.quantization_of(name)} == real_values.keys()
    for name, expected in real_values.items():
        found = source.quantization_of(name)
        real = (source.get_tensor(name).astype(float) - spread(found.read_zero_points(), found)) * spread(
            found.read_scales(), found
        )
        np.testing.assert_allclose(real, expected, rtol=1e-5)


def spread(values, quantization):
    """Over a weight of shape [4, 6]."""
    if quantization.block_size:
        return np.repeat(values.reshape(4, -1), quantization.block_size, quantization.axis)[:, :6]
    return values[:, None] if quantization.axis == 0 else values


def test_recorded_texts_say_where_they_are():
    texts = {place: text for _, place, text in scan(FOLDER / "branches.onnx").source.recorded_texts()}
    assert texts["model: trained_in"] == "runs/first"
    assert texts["node else: doc string"] == "the else branch"
    exported = scan(FOLDER / "exported.onnx").source.recorded_texts()
    assert any(place.endswith("stack_trace") and "tagger.py" in text for _, place, text in exported)


def test_strip_has_nothing_to_drop(tmp_path):
    with pytest.raises(CkptError, match="nothing to drop"):
        strip(FOLDER / "branches.onnx", tmp_path / "out.onnx")


def test_a_cut_or_missing_data_file_is_a_lost_shard(tmp_path):
    path = copy_model("exported", tmp_path)
    data = tmp_path / "exported.onnx.data"
    data.write_bytes(data.read_bytes()[:-1])
    assert rules_in(path) == [Rule.SHORT_SHARD]
    assert len(scan(path).source.unreadable) == 1
    data.unlink()
    assert rules_in(path) == [Rule.MISSING_SHARD]
    assert scan(path).get_tensor("gain").shape == (12,)


@pytest.mark.parametrize("location", ["../outside", "{root}/outside", "link", "up/outside", "..\\outside", ""])
def test_data_outside_the_folder_is_not_read(location, tmp_path):
    (tmp_path / "outside").write_bytes(bytes(8))
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "up").symlink_to(tmp_path)
    path = write_model(folder / "m.onnx", external(location.format(root=tmp_path)))
    assert size(path).disk_bytes == path.stat().st_size
    assert not verify(path).ok
    with pytest.raises(DamagedError, match="outside the model's folder"):
        scan(path).get_tensor("w")


@pytest.mark.parametrize("location", ["./weights.npy", "parts/w"])
def test_data_of_any_name_belongs_to_its_model(location, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / location).write_bytes(np.float32([1, 2]).tobytes())
    path = write_model(tmp_path / "m.onnx", external(location))
    assert scan(tmp_path).get_tensor("w").tolist() == [1, 2]
    assert [row.disk_bytes for row in du(tmp_path).checkpoints] == [path.stat().st_size + 8]


def test_a_model_and_its_data_may_both_be_links_into_a_cache(tmp_path):
    for name in ("blobs", "snapshot"):
        (tmp_path / name).mkdir()
    (tmp_path / "blobs/data").write_bytes(np.float32([1, 2]).tobytes())
    (tmp_path / "snapshot/m.onnx").symlink_to(write_model(tmp_path / "blobs/graph", external("m.onnx_data")))
    (tmp_path / "snapshot/m.onnx_data").symlink_to(tmp_path / "blobs/data")
    assert scan(tmp_path / "snapshot").get_tensor("w").tolist() == [1, 2]


def test_deep_nesting_is_beyond_our_limit(tmp_path):
    graph = b""
    for _ in range(200):
        graph = field(1, field(4, "If") + field(5, field(6, graph)))
    with pytest.raises(LimitError, match="nested"):
        scan(write_model(tmp_path / "m.onnx", graph))


@pytest.mark.parametrize("case", sorted(CORPUS.glob("other/onnx_*")), ids=lambda case: case.name)
def test_the_corpus(case):
    truth = json.loads((case / "truth.json").read_text())
    checkpoint = scan(case / truth["path"])
    roles = {variable.name: variable.role for variable in checkpoint.variables}
    assert roles == {row["name"]: row["role"] for row in truth["variables"]}
    for row in truth["variables"]:
        assert hashlib.sha256(b"".join(checkpoint.source.chunks(row["name"]))).hexdigest() == row["sha256"]
