"""Reading what `torch.save` writes."""

import hashlib
import io
import json
import pickle
import random
import shutil
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest

from ckptinspect import scan, size, verify
from ckptinspect.errors import DamagedError, ForeignError, LimitError
from ckptinspect.formats.torch import views
from ckptinspect.formats.torch.objects import Global
from ckptinspect.formats.torch.pickles import read_pickle
from ckptinspect.formats.torch.records import Record
from ckptinspect.formats.torch.source import TorchSource
from ckptinspect.formats.torch.storages import Storage
from ckptinspect.formats.torch.tensors import View
from ckptinspect.formats.torch.walk import find_tensors
from ckptinspect.model.dtypes import FLOAT32
from ckptinspect.storage.byte_range import ByteRange
from ckptinspect.storage.location import LocalPath
from tests.formats.samples_torch import INDEX, TORCH, TRUTH, true_values
from tests.support import CORPUS, flip

# The opcodes of a meta tensor of two elements.
TENSOR = b"ctorch._utils\n_rebuild_meta_tensor_no_storage\n(ctorch\nfloat32\nK\x02\x85K\x01\x85\x89tR"


def parsed(data):
    return read_pickle(io.BytesIO(data), len(data))


def names_in(data):
    return [found.name for found in find_tensors(parsed(data))]


def values_in(source):
    return {name: b"".join(source.chunks(name)) for name, entry in source.entries.items() if entry.dtype.width}


def rezipped(name, out, changes, method=zipfile.ZIP_STORED):
    """`changes` has new contents by the member's name, or None to leave it out."""
    with zipfile.ZipFile(TORCH / name) as original, zipfile.ZipFile(out, "w", method) as copy:
        members = {member.partition("/")[2]: original.read(member) for member in original.namelist()}
        for member, data in (members | changes).items():
            if data is not None:
                copy.writestr(f"archive/{member}", data)
    return out


@pytest.mark.parametrize("name", TRUTH)
def test_it_reads_what_pytorch_held(name):
    checkpoint = scan(TORCH / name)
    listed = {variable.name: (variable.dtype, list(variable.shape)) for variable in checkpoint.variables}
    assert listed == {key: (row["dtype"], row["shape"]) for key, row in TRUTH[name].items()}
    assert values_in(checkpoint.source) == true_values(name)
    assert verify(checkpoint).ok


def test_the_corpus_has_its_hashes():
    files = sorted(CORPUS.glob("other/pt_*/truth.json"))
    if not files:
        pytest.skip("the corpus is absent")
    for file in files:
        case = json.loads(file.read_text())
        values = values_in(scan(file.parent / case["path"]).source)
        hashes = {name: hashlib.sha256(data).hexdigest() for name, data in values.items()}
        assert hashes == {row["name"]: row["sha256"] for row in case["variables"]}, file


def test_shared_bytes_count_once():
    shared = size(TORCH / "views.pt", include=["grid", "tied", "transposed", "columns", "scalar"], by="scope")
    assert shared.sets["global"].bytes == sum(group.bytes for group in shared.groups) == 6 * 8 * 4
    assert size(TORCH / "views.pt", include=["tied"]).sets["global"].bytes == 6 * 8 * 4
    # Ninety elements around the slice, and the real parts between the negated ones.
    assert dict(shared.disk)["unused storage"] == (90 + 12) * 4


def test_scopes_follow_the_dots():
    assert scan(TORCH / "training.pt").by_name["model/body.1.weight"].scope == "body.1"


@pytest.mark.parametrize("name", ["grid", "slice", "conjugated"])
def test_verify_names_the_tensor_whose_storage_changed(name, tmp_path):
    copy = shutil.copy(TORCH / "views.pt", tmp_path)
    container, found = scan(copy).source.held[name]
    flip(copy, container.records[found.tensor.view.storage.key].start)
    (result,) = verify(copy).results
    assert not result.ok and name in str(result.findings)


def test_a_file_without_crcs_says_so():
    assert [skip.rule for skip in verify(TORCH / "no_crc.pt").results[0].skipped] == ["damaged-tensor"]


def test_a_compressed_copy_reads_the_same(tmp_path):
    copy = rezipped("views.pt", tmp_path / "copy.pt", {}, zipfile.ZIP_DEFLATED)
    assert values_in(scan(copy).source) == true_values("views.pt")


@pytest.mark.parametrize("contents", [None, b"1234"])
def test_a_lost_storage_is_listed_and_never_read(contents, tmp_path):
    checkpoint = scan(rezipped("state_dict.pt", tmp_path / "copy.pt", {"data/0": contents}))
    assert len(checkpoint.variables) == len(TRUTH["state_dict.pt"]) and not verify(checkpoint).ok
    with pytest.raises(DamagedError, match="storage 0"):
        checkpoint.get_tensor("scale")


def test_torchscript_is_refused(tmp_path):
    with pytest.raises(ForeignError, match="TorchScript"):
        scan(rezipped("state_dict.pt", tmp_path / "copy.pt", {"constants.pkl": b"\x80\x02)."}))


def test_a_shard_outside_the_folder_is_refused(tmp_path):
    index = tmp_path / "pytorch_model.bin.index.json"
    index.write_text((TORCH / INDEX).read_text().replace('"pytorch_model', '"../pytorch_model'))
    with pytest.raises(DamagedError, match="not in the same folder"):
        scan(index)


@pytest.mark.parametrize("name", ["training.pt", "legacy.pth"])
def test_a_file_inside_another_is_read(name, tmp_path):
    data = (TORCH / name).read_bytes()
    (tmp_path / "outer").write_bytes(b"before" + data + b"after")
    source = TorchSource(ByteRange(LocalPath(str(tmp_path / "outer")), 6, len(data)))
    assert values_in(source) == true_values(name)


def test_random_views_read_as_numpy_does(tmp_path, monkeypatch):
    monkeypatch.setattr(views, "BLOCK_BYTES", 40)
    monkeypatch.setattr(views, "WINDOW_BYTES", 24)
    stored = np.arange(300, dtype=np.float32)
    stored.tofile(tmp_path / "data")
    record = Record(LocalPath(str(tmp_path / "data")), "0", stored.nbytes, 0)
    container = SimpleNamespace(records={"0": record}, is_big_endian=False)
    chance = random.Random(0)
    for _ in range(150):
        shape = tuple(chance.randint(1, 5) for _ in range(chance.randint(0, 4)))
        strides = tuple(chance.choice([0, 1, 2, 5, 15]) for _ in shape)
        expected = np.ndarray(shape, np.float32, stored, 12, [4 * stride for stride in strides]).flatten()
        start, stop = sorted(chance.sample(range(expected.size + 1), 2))
        view = View(Storage("0", FLOAT32, 300, "cpu"), FLOAT32, 3, shape, strides)
        assert b"".join(views.read_view(container, view, start, stop)) == expected[start:stop].tobytes()


@pytest.mark.parametrize("protocol", range(6))
def test_plain_data_is_kept(protocol):
    data = {"text": "né", 3: [1.5, None, True, -(2**70)], (1, "a"): ((), (1, 2, 3, 4), {})}
    assert parsed(pickle.dumps(data, protocol)).root == data


def test_a_call_is_recorded_and_not_made(tmp_path):
    found = parsed(b"cos\nmkdir\n(V" + str(tmp_path / "made").encode("raw_unicode_escape") + b"\ntR0N.")
    assert found.globals == [Global("os", "mkdir")] and not (tmp_path / "made").exists()


def test_cycles_unknown_classes_and_clashing_keys():
    assert names_in(b"]q\x00(h\x00" + TENSOR + b"e.") == ["1"]
    assert names_in(b"cmine\nBox\n)\x81q\x00}(Vme\nh\x00Vw\n" + TENSOR + b"ub.") == ["w"]
    assert names_in(b"}(K\x01" + TENSOR + b"V1\n" + TENSOR + b"u.") == ["1", "1#2"]


@pytest.mark.parametrize(
    "data",
    [
        TENSOR + b"\x85" * 500 + b".",
        TENSOR + b"2\x86" * 12 + b"(" + b"N" * 99 + b"t\x86" + b"2\x86" * 40 + b".",
        b"}N" + b"2\x86" * 60 + b"Ns.",
    ],
    ids=["deep", "repeated", "key"],
)
def test_a_small_pickle_cannot_stand_for_a_vast_one(data, monkeypatch):
    monkeypatch.setattr("ckptinspect.formats.torch.walk._SPARE_STEPS", 1000)
    with pytest.raises(LimitError):
        names_in(data)


@pytest.mark.parametrize("data", [b"", b".", b"N", b"\x8e" + b"\x7f" * 8, b"NNR.", b"}]Ns.", b"h\x05."])
def test_a_malformed_pickle_is_damage(data):
    with pytest.raises(DamagedError):
        parsed(data)


def test_several_zips_in_one_file_are_not_read_as_the_last(cli, tmp_path):
    (tmp_path / "both.pt").write_bytes((TORCH / "views.pt").read_bytes() + (TORCH / "training.pt").read_bytes())
    assert "other data before the start of the zip" in cli("ls", tmp_path / "both.pt", code=2).stderr
