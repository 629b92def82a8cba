import json
import struct
import sys
from hashlib import sha256

import gguf
import numpy as np
import pytest

from ckptinspect import CkptError, diff, export, scan, show, strip, verify
from ckptinspect.formats.gguf.tensor_types import BY_NUMBER
from ckptinspect.rules import Rule
from tests.formats.samples_gguf import Type, tensors, write
from tests.servers import WebServer
from tests.support import CORPUS


@pytest.fixture
def model(tmp_path):
    return write(tmp_path / "model.gguf")


@pytest.fixture
def parts(tmp_path):
    write(tmp_path / "model.gguf", split_max_tensors=2)
    return sorted(tmp_path.iterdir())


def rules_of(path):
    return [problem.rule for problem in scan(path).source.problems]


def test_the_sizes_are_those_of_the_gguf_package():
    ours = {number: (dtype.block_elements, dtype.block_bytes) for number, dtype in BY_NUMBER.items()}
    assert ours == gguf.GGML_QUANT_SIZES
    assert all(dtype.width or dtype.name == Type(number).name.lower() for number, dtype in BY_NUMBER.items())


def test_every_block_type_is_decoded_as_the_package_does(tmp_path):
    chance = np.random.default_rng(0)
    stored = {
        dtype.name: (chance.integers(0, 60, (3, 2 * dtype.block_bytes), np.uint8), Type(number))
        for number, dtype in BY_NUMBER.items()
        if dtype.decode
    }
    path = write(tmp_path / "all.gguf", stored)
    exported = np.load(export(path, tmp_path / "out.npz", cast="float32").out)
    for name, (array, block_type) in stored.items():
        expected = gguf.dequantize(array, block_type)
        np.testing.assert_array_equal(exported[name], expected, strict=True)
        np.testing.assert_array_equal(show(path, f"{name}[1, 5:40]")[0].values, expected[1, 5:40])
    assert diff(path, path, values=True).equal


@pytest.mark.parametrize("out", ["out.npz", "out.safetensors", "out/"])
def test_blocks_are_exported_only_with_a_cast(model, out):
    with pytest.raises(CkptError, match=r'q4_0.*`cast="float32"`'):
        export(model, f"{model.parent}/{out}")


def test_only_values_need_the_extra(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    assert verify(model).ok
    assert scan(model).get_tensor("output.weight").shape == (6, 64)
    with pytest.raises(CkptError, match="pip install gguf"):
        show(model, "token_embd.weight")


def test_a_large_vocabulary_is_passed_over(tmp_path, model, monkeypatch):
    def prepare(writer):
        writer.add_token_list(["é" * (number % 23 + 1) for number in range(150_000)])
        writer.add_array("nested", [[1, 2], [3]])
        writer.add_custom_alignment(128)

    (tmp_path / "large").mkdir()
    path = write(tmp_path / "large/model.gguf", prepare=prepare)
    assert diff(path, model, values=True).equal
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with WebServer(path.parent) as server:
        assert scan(f"{server.url}/model.gguf").variables == scan(model).variables


def test_an_unknown_type_is_listed(model):
    entry = struct.pack("<QQI", 64, 6, Type.Q4_0)
    model.write_bytes(model.read_bytes().replace(entry, struct.pack("<QQI", 64, 6, 200)))
    variable = scan(model).by_name["token_embd.weight"]
    assert (variable.dtype, variable.shape, variable.bytes) == ("unknown(200)", (6, 64), 224)
    assert "inference" in variable.sets


def test_versions(model):
    data = model.read_bytes()
    model.write_bytes(b"GGUF\2\0\0\0" + data[8:])
    assert set(scan(model).by_name) == set(tensors())
    for field, message in {b"\1\0\0\0": "version 1", b"\4\0\0\0": "version 4", b"\0\0\0\3": "big-endian"}.items():
        model.write_bytes(b"GGUF" + field + data[8:])
        with pytest.raises(CkptError, match=message):
            scan(model)


@pytest.mark.parametrize("lost", [0, 1])
def test_a_missing_part_is_a_missing_shard(parts, tmp_path, lost):
    parts[lost].unlink()
    assert rules_of(tmp_path) == [Rule.MISSING_SHARD]
    with pytest.raises(CkptError, match=f"{parts[lost].name} is missing"):
        export(tmp_path, tmp_path / "out.npz", cast="float32")


def test_a_renamed_part_is_not_taken_for_the_model(parts, tmp_path):
    assert rules_of(parts[0].rename(tmp_path / "model.gguf")) == [Rule.MISSING_SHARD]


def test_a_part_in_the_wrong_place_is_refused(parts):
    parts[1].write_bytes(parts[0].read_bytes())
    with pytest.raises(CkptError, match="is part 1 of 2"):
        scan(parts[0])


def test_there_is_nothing_to_strip(model, tmp_path):
    with pytest.raises(CkptError, match="nothing to drop"):
        strip(model, tmp_path / "copy.gguf")


@pytest.mark.skipif(not (CORPUS / "other").is_dir(), reason="the corpus is absent")
@pytest.mark.parametrize("case", ["gguf_f16", "gguf_q4_0", "gguf_q8_0"])
def test_the_corpus(case):
    truth = json.loads((CORPUS / "other" / case / "truth.json").read_text())
    checkpoint = scan(CORPUS / "other" / case / truth["path"])
    assert len(checkpoint.variables) == len(truth["variables"])
    for row in truth["variables"]:
        variable = checkpoint.by_name[row["name"]]
        assert (variable.dtype, list(variable.shape), variable.role) == (row["dtype"], row["shape"], row["role"])
        assert sha256(b"".join(checkpoint.source.chunks(variable.name))).hexdigest() == row["sha256"]
        if "float32_sha256" in row:
            assert sha256(checkpoint.get_tensor(variable.name).tobytes()).hexdigest() == row["float32_sha256"]
