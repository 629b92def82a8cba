"""Two toy formats, added by the steps in `docs/architecture.md`: one is a file, and one a folder."""

import json

import numpy as np
import pytest

from ckptinspect import CkptError, audit, diff, du, scan, show, size, strip, verify
from ckptinspect.errors import DamagedError
from ckptinspect.formats import registry
from ckptinspect.formats.base import Format
from ckptinspect.formats.finder import Claim, Finder
from ckptinspect.formats.shards import shard_problem
from ckptinspect.model import dtypes
from ckptinspect.model.disk import Part
from ckptinspect.model.dtypes import DType, Kind
from ckptinspect.model.source import Source
from tests.support import noise

MAGIC = b"TOY\x01"
MEMBER = "weights.dat"


def decode_blocks(data):
    """Each block is a float32 scale and then four int8 values."""
    blocks = np.frombuffer(data, [("scale", "<f4"), ("values", "i1", 4)])
    return (blocks["scale"][:, None] * blocks["values"]).ravel()


TYPES = {"float32": dtypes.FLOAT32, "toy_q8": DType("toy_q8", Kind.QUANTIZED, 8, 4, decode_blocks)}


class ToySource(Source):
    """The magic, a line of JSON with each tensor's dtype, shape and offset, and then the values."""

    format = "toy"
    description = "toy model"
    shares_storage = True

    def __init__(self, location, file=None):
        super().__init__(location)
        file = file or location
        self.add_file(file, Part.DATA)
        header = file.read(0, 4096).partition(b"\n")[0]
        try:
            rows = json.loads(header.removeprefix(MAGIC))
        except ValueError:
            raise DamagedError("its header does not parse", where=file) from None
        number = self.entries.add_file(file)
        for name, (dtype, shape, offset) in rows.items():
            tensor_type = self.entries.type_of(TYPES[dtype], tuple(shape))
            start = len(header) + 1 + offset
            self.entries.add(name, tensor_type, stored_bytes=tensor_type.bytes, file=number, offset=start, plain=True)
            if start + tensor_type.bytes > file.size:
                self.add_loss(shard_problem(file, start + tensor_type.bytes, [name]))


class ToyFolderSource(ToySource):
    format = "toy-folder"

    def __init__(self, folder):
        super().__init__(folder, folder.child(MEMBER))


class ToyFolderFinder(Finder):
    def find(self, path):
        if path.name == MEMBER:
            return path.parent
        return path if path.child(MEMBER).is_file() else None

    def claim(self, folder, members):
        return Claim([folder], [MEMBER]) if MEMBER in members else Claim()


def is_toy(probe):
    return probe.head.startswith(MAGIC)


TOY = Format(name="toy", open=ToySource, recognises=is_toy, suffixes=(".toy",))
TOY_FOLDER = Format(name="toy-folder", open=ToyFolderSource, finder=ToyFolderFinder())


@pytest.fixture(autouse=True)
def registered():
    registry.FORMATS[:0] = [TOY, TOY_FOLDER]
    yield
    del registry.FORMATS[:2]


def write_toy(path, rows, data):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(MAGIC + json.dumps(rows).encode() + b"\n" + data)
    return path


def write_step(path, step):
    names = ["layers.0.weight", "layers.0.weight.exp_avg", "layers.0.weight.exp_avg_sq"]
    rows = {name: ["float32", [4, 5], 80 * place] for place, name in enumerate(names)}
    return write_toy(path, rows, noise(3, 4, 5, seed=step).tobytes())


@pytest.fixture(params=["toy", "toy-folder"])
def run(request, tmp_path):
    """The format's name, and the path and the data file of each step."""
    pattern = "model-{}.toy" if request.param == "toy" else f"checkpoint-{{}}/{MEMBER}"
    files = {step: write_step(tmp_path / pattern.format(step), step) for step in (100, 200)}
    paths = {step: file if request.param == "toy" else file.parent for step, file in files.items()}
    return request.param, paths, files


def test_ls_takes_the_latest_step_or_the_one_asked_for(run, tmp_path, cli_json):
    name, paths, _ = run
    document = cli_json("ls", tmp_path)
    assert (document["checkpoint"], document["format"], document["style"]) == (str(paths[200]), name, "unknown")
    assert [(row["role"], row["scope"]) for row in document["variables"]] == [
        ("trainable", "layers.0"),
        ("slot", "layers.0"),
        ("slot", "layers.0"),
    ]
    for path in (tmp_path, paths[200]):
        assert cli_json("ls", path, "--step", 100)["checkpoint"] == str(paths[100])
    np.testing.assert_array_equal(scan(tmp_path, step=100).get_tensor("layers.0.weight"), noise(3, 4, 5, seed=100)[0])


def test_du_sees_one_run(run, tmp_path):
    _, _, files = run
    (totals,) = du(tmp_path).runs
    assert totals.disk_bytes == sum(file.stat().st_size for file in files.values())
    assert (totals.checkpoints, totals.weight_bytes, totals.optimizer_bytes) == (2, 160, 320)


@pytest.mark.parametrize("bytes_left", [0, -8])
def test_a_recursive_check_fails_the_step_that_is_cut(run, tmp_path, cli_json, bytes_left):
    _, paths, files = run
    files[100].write_bytes(files[100].read_bytes()[:bytes_left])
    results = cli_json("verify", "-r", "-j1", tmp_path, code=1)["results"]
    assert {result["checkpoint"]: result["ok"] for result in results} == {str(paths[100]): False, str(paths[200]): True}


def test_strip_refuses_without_denying_that_there_is_state(run, tmp_path):
    assert len(strip(tmp_path, dry_run=True).dropped) == 2
    with pytest.raises(CkptError, match=r"cannot write a copy of a toy model.*export"):
        strip(tmp_path, tmp_path / "copy")


def test_a_block_type_is_measured_and_read(tmp_path):
    blocks = np.array([(0.5, [1, 2, 3, 4]), (2.0, [-1, 0, 1, 2])], [("scale", "<f4"), ("values", "i1", 4)])
    quantized = write_toy(tmp_path / "q.toy", {"w": ["toy_q8", [2, 4], 0]}, blocks.tobytes())
    values = np.array([[0.5, 1, 1.5, 2], [-2, 0, 2, 4]], np.float32)
    (variable,) = scan(quantized).variables
    assert (variable.elements, variable.bytes, variable.role) == (8, 16, "trainable")
    (tensor,) = show(quantized, "w[:, 1:3]")
    np.testing.assert_array_equal(tensor.values, values[:, 1:3])
    assert (tensor.statistics.min, tensor.statistics.max) == (0, 2)
    plain = write_toy(tmp_path / "f.toy", {"w": ["float32", [2, 4], 0]}, values.tobytes())
    (pair,) = diff(quantized, plain, values=True).changed
    assert (pair.changes, pair.max_abs) == (("dtype",), 0)
    assert audit(quantized, strict=True)


def test_shared_storage_is_counted_once_on_disk(tmp_path):
    rows = {"embedding": ["float32", [4, 5], 0], "head": ["float32", [4, 5], 0], "row": ["float32", [5], 20]}
    tied = write_toy(tmp_path / "tied.toy", rows, noise(4, 5).tobytes())
    assert dict(size(tied).disk) == {"tensor data": 80, "headers": tied.stat().st_size - 80}
    assert verify(tied)
