"""Reading what `torch.distributed.checkpoint` writes."""

import hashlib
import json
import random
import shutil

import numpy as np
import pytest

from ckptinspect import CkptError, diff, du, export, scan, strip, verify
from ckptinspect.errors import DamagedError, ForeignError
from ckptinspect.formats.torch_distributed import chunks
from ckptinspect.formats.torch_distributed.metadata import Chunk, ShardedTensor
from ckptinspect.model.dtypes import FLOAT32
from tests.formats.samples_torch_distributed import DISTRIBUTED, true_values
from tests.support import CORPUS

TRAINING = DISTRIBUTED / "sharded_training"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(TRAINING, tmp_path / "step-2")


def replace_in(file, old, new):
    data = file.read_bytes()
    assert old in data
    file.write_bytes(data.replace(old, new, 1))


def test_slots_have_their_owners_by_name():
    checkpoint = scan(TRAINING)
    owners = {variable.name: variable.slot_of for variable in checkpoint.variables if variable.role == "slot"}
    trained = ["0.weight", "0.bias", "2.weight"]
    slots = ["exp_avg", "exp_avg_sq"]
    assert owners == {f"app.optim.state.{name}.{slot}": f"app.model.{name}" for name in trained for slot in slots}
    assert checkpoint.optimizers == ("adamw",)
    roles = {variable.name: variable.role for variable in checkpoint.variables}
    assert (roles["app.model.1.weight"], roles["rng"]) == ("state", "bookkeeping")


def test_numbered_slots_from_two_ranks_have_owners_only_where_the_shape_tells():
    variables = scan(DISTRIBUTED / "numbered_state").variables
    owners = [variable.slot_of for variable in variables if variable.role == "slot"]
    assert sorted(owners, key=str) == [None, None, None, "net.0.weight", "net.2.weight"]
    assert sum(variable.role == "trainable" for variable in variables) == 5


def test_export_writes_the_state_dict(tmp_path):
    with np.load(export(TRAINING, tmp_path / "out.npz").out) as arrays:
        written = {f"app.model.{name}": array.tobytes() for name, array in arrays.items()}
    assert written == {name: data for name, data in true_values(TRAINING.name).items() if ".model." in name}


def test_it_equals_its_export_when_read_in_small_blocks(tmp_path, monkeypatch):
    out = export(DISTRIBUTED / "weights_only", tmp_path / "out.safetensors").out
    monkeypatch.setattr(chunks, "BLOCK_BYTES", 16)
    assert diff(DISTRIBUTED / "weights_only", out, values=True).equal


def test_strip_points_to_export(tmp_path):
    with pytest.raises(CkptError, match="export"):
        strip(TRAINING, tmp_path / "out")


def test_the_corpus_has_its_hashes():
    files = sorted(CORPUS.glob("other/dcp_*/truth.json"))
    if not files:
        pytest.skip("the corpus is absent")
    for file in files:
        truth = json.loads(file.read_text())
        source = scan(file.parent / truth["path"]).source
        for row in truth["variables"]:
            assert hashlib.sha256(b"".join(source.chunks(row["name"]))).hexdigest() == row["sha256"]


def random_boxes(chance, offsets, shape):
    """Cuts that need not line up with one another."""
    axis = chance.randrange(len(shape))
    if shape[axis] == 1 or chance.random() < 0.2:
        return [Chunk(offsets, shape, None)]
    cut = chance.randrange(1, shape[axis])

    def with_axis(values, value):
        return (*values[:axis], value, *values[axis + 1 :])

    first = random_boxes(chance, offsets, with_axis(shape, cut))
    return first + random_boxes(chance, with_axis(offsets, offsets[axis] + cut), with_axis(shape, shape[axis] - cut))


def slices_of(chunk):
    return tuple(slice(first, first + length) for first, length in zip(chunk.offsets, chunk.shape, strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_random_chunks_join_as_numpy_does(seed, monkeypatch):
    chance = random.Random(seed)

    def read(chunk, first, last):
        yield array[slices_of(chunk)].ravel()[first:last].tobytes()

    for _ in range(100):
        monkeypatch.setattr(chunks, "BLOCK_BYTES", chance.choice([4, 12, 64, 4096]))
        shape = tuple(chance.randint(1, 5) for _ in range(chance.randint(1, 4)))
        array = np.arange(np.prod(shape), dtype="float32").reshape(shape)
        tensor = ShardedTensor(FLOAT32, shape, sorted(random_boxes(chance, (0,) * len(shape), shape)))
        assert chunks.is_tiled(tensor)
        for start, stop in [(0, array.size), sorted(chance.sample(range(array.size + 1), 2))]:
            assert b"".join(chunks.joined(tensor, read, start, stop)) == array.ravel()[start:stop].tobytes()
        # A chunk that is moved leaves the sum of the volumes as it was.
        first, *rest = tensor.chunks
        assert not chunks.is_tiled(tensor._replace(chunks=rest))
        assert not chunks.is_tiled(tensor._replace(chunks=[first._replace(offsets=(1,) * len(shape)), *rest]))


@pytest.mark.parametrize(("left", "rule"), [(None, "missing-shard"), (100, "short-shard")])
def test_a_lost_data_file_is_never_zeros(folder, left, rule):
    file = folder / "__1_0.distcp"
    file.unlink() if left is None else file.write_bytes(file.read_bytes()[:left])
    checkpoint = scan(folder)
    assert len(checkpoint.variables) == len(true_values(TRAINING.name))
    assert [problem.rule for problem in checkpoint.source.problems] == [rule]
    with pytest.raises(DamagedError, match=file.name):
        checkpoint.get_tensor("app.model.0.weight")


def test_a_gap_is_never_zeros(folder):
    # The second chunk of the [5, 3] weight starts at column 2.
    replace_in(folder / ".metadata", b"K\x00K\x02\x86", b"K\x00K\x01\x86")
    with pytest.raises(DamagedError, match="gap"):
        scan(folder).get_tensor("app.model.0.weight")
    assert not verify(folder).ok


@pytest.mark.parametrize("block_bytes", [8, 1 << 20])
def test_a_changed_value_in_a_column_fails_its_crc(folder, block_bytes, monkeypatch):
    monkeypatch.setattr(chunks, "BLOCK_BYTES", block_bytes)
    column = scan(folder).get_tensor("app.model.0.weight")[:, 2].tobytes()
    replace_in(folder / "__1_0.distcp", column, column[::-1])
    with pytest.raises(DamagedError, match=r"app\.model\.0\.weight is damaged.*CRC"):
        scan(folder).get_tensor("app.model.0.weight")
    assert not verify(folder).ok


def test_verify_checks_the_values_that_are_not_tensors(folder):
    place = scan(folder).source.metadata.others["epoch"]
    data = (folder / place.file).read_bytes()
    position = data.index(b"\x80\x02K\x02.", place.offset) + 3
    (folder / place.file).write_bytes(data[:position] + b"\x03" + data[position + 1 :])
    assert not verify(folder).ok


@pytest.mark.parametrize("name", [b"../_0.distcp", b"/tmp0.distcp", b"..\\_0.distcp", b"s3://a.distc"])
def test_a_path_outside_the_folder_is_refused(folder, name):
    replace_in(folder / ".metadata", b"__1_0.distcp", name)
    with pytest.raises(DamagedError, match="not in the same folder"):
        scan(folder)


@pytest.mark.parametrize(
    ("name", "error", "words"),
    [
        ("other", DamagedError, "hidden files"),
        (".metadata.tmp", DamagedError, "not finished"),
        ("__0.metadata", ForeignError, "each rank"),
    ],
)
def test_a_folder_without_metadata_says_why(folder, name, error, words):
    (folder / ".metadata").rename(folder / name)
    for path in (folder, folder / "__0_0.distcp"):
        with pytest.raises(error, match=words):
            scan(path)


def test_a_run_means_its_latest_step(folder):
    latest = shutil.copytree(folder, folder.parent / "step-10")
    assert scan(folder.parent).path == str(latest)
    assert len(du(folder.parent).checkpoints) == 2
    (latest / ".metadata").unlink()
    usage = du(folder.parent)
    assert len(usage.checkpoints) == 1
    assert [notice.kind for notice in usage.notices] == ["orphaned-shard"] * 2


def test_only_unusual_globals_are_reported(folder):
    assert scan(folder).source.pickled_globals() == []
    replace_in(folder / ".metadata", b"PosixPath", b"OtherPath")
    assert [item.name for item in scan(folder).source.pickled_globals()] == ["OtherPath"]
    texts = {(item.place, item.text) for item in scan(TRAINING).source.recorded_texts()}
    assert ("storage_meta.checkpoint_id", TRAINING.name) in texts
