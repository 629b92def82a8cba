"""Damaged and hostile PyTorch files: the only outcomes are an answer and our own error."""

import contextlib
import io
import pickle
import pickletools
import random
import shutil
import tracemalloc
import zipfile

import pytest

from ckptinspect import CkptError, audit, scan
from ckptinspect.errors import LimitError
from ckptinspect.formats.torch import walk
from ckptinspect.formats.torch.pickles import read_pickle
from tests import fuzzing
from tests.formats.samples_torch import TORCH
from tests.formats.samples_torch_distributed import DISTRIBUTED
from tests.support import FIXTURES

ZIPS = ["training.pt", "module.pt", "kinds.pt", "views.pt", "tied.pt", "protocol4.pt"]
CASES = ["sharded_training", "weights_only", "numbered_state"]

NUMBERS = [0, 1, 2, 3, 7, -1, 255, 2**16, 2**31, 2**40, 2**63 - 1, 2**63, 10**5000]
ODD_VALUES = [*NUMBERS, None, True, 1.5, float("nan"), "", "a.b", "../x", "\0", "\ud800", "params", b"x", (), [], {}]
LITERALS = {"BININT", "BININT1", "BININT2", "BINFLOAT", "NONE", "NEWTRUE", "NEWFALSE", "BINUNICODE", "SHORT_BINUNICODE"}
# A meta tensor of two elements.
TENSOR = b"ctorch._utils\n_rebuild_meta_tensor_no_storage\n(ctorch\nfloat32\nK\x02\x85K\x01\x85\x89tR"


def pushing(value):
    """The opcodes that push a value, without touching the memo."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file, 3)
    pickler.fast = True
    pickler.dump(value)
    return file.getvalue()[2:-1]


def mutated_pickle(chance, data):
    """Whole opcodes are changed, so that most of these still parse and reach the code behind the parser."""
    opcodes = list(pickletools.genops(data))
    starts = [start for _, _, start in opcodes]
    pieces = [data[start:end] for start, end in zip(starts, [*starts[1:], len(data)], strict=True)]
    for _ in range(chance.randint(1, 2)):
        kinds = chance.choice([LITERALS, LITERALS, {"BINGET", "GLOBAL", "EMPTY_DICT", "EMPTY_TUPLE"}])
        places = [place for place, (opcode, _, _) in enumerate(opcodes) if opcode.name in kinds]
        place = chance.choice(places)
        odd = pushing(chance.choice(ODD_VALUES))
        number = pushing(chance.choice(NUMBERS))
        # The last two are a deep tuple, and one that holds 2**60 copies.
        others = [pieces[chance.choice(places)], TENSOR, odd + b"\x85" * 3000, odd + b"2\x86" * 60]
        pieces[place] = chance.choice([odd, number, others[0], chance.choice(others)])
    return b"".join(pieces)


def rezipped(data, change):
    """With sound CRCs, and `change` applied to the pickle."""
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as original, zipfile.ZipFile(out, "w") as copy:
        for name in original.namelist():
            copy.writestr(name, change(original.read(name)) if name.endswith("/data.pkl") else original.read(name))
    return out.getvalue()


def damaged_bytes(chance, data):
    return chance.choice([fuzzing.damaged_in_place, fuzzing.mutated_bytes])(chance, data)


def zip_container(chance, folder):
    data = (TORCH / chance.choice(ZIPS)).read_bytes()
    is_in_pickle = chance.random() < 0.7
    data = rezipped(data, lambda saved: mutated_pickle(chance, saved)) if is_in_pickle else damaged_bytes(chance, data)
    (folder / "m.pt").write_bytes(data)
    return folder / "m.pt"


def legacy_container(chance, folder):
    data = (TORCH / "legacy.pth").read_bytes()
    file = io.BytesIO(data)
    for _ in range(3):
        list(pickletools.genops(file))
    head, rest = data[: file.tell()], data[file.tell() :]
    data = head + mutated_pickle(chance, rest) if chance.random() < 0.7 else damaged_bytes(chance, data)
    (folder / "m.pth").write_bytes(data)
    return folder / "m.pth"


def distributed(chance, folder):
    copy = shutil.copytree(DISTRIBUTED / chance.choice(CASES), folder / "ckpt")
    if chance.random() < 0.6:
        (copy / ".metadata").write_bytes(mutated_pickle(chance, (copy / ".metadata").read_bytes()))
    else:
        file = chance.choice(sorted(copy.iterdir()))
        file.write_bytes(damaged_bytes(chance, file.read_bytes()))
    return copy


def training_state(chance, folder):
    """For the code that finds roles, and for the rewriter, whose copy is read again."""
    data = chance.choice(sorted((FIXTURES / "torch_roles").glob("*.pt"))).read_bytes()
    (folder / "m.pt").write_bytes(rezipped(data, lambda saved: mutated_pickle(chance, saved)))
    options = chance.choice([[], ["--keep", "optimizer"], ["--exclude", "*bias"], ["--ema", "use"]])
    return [["strip", "m.pt", "-o", "out.pt", *options], ["diff", "m.pt", "out.pt", "--values"], ["estimate", "m.pt"]]


@pytest.mark.parametrize("target", [zip_container, legacy_container, distributed, training_state])
def test_no_command_crashes(target):
    assert fuzzing.search(target, 15) == ""


def test_random_opcodes_parse_or_are_refused():
    # Each has the number of values that it takes, and leaves one.
    steps = [(0, pushing(value)) for value in ODD_VALUES] + [(0, TENSOR), (0, b"ccollections\nOrderedDict\n")] * 4
    steps += [(1, b"\x85"), (1, b"2\x86"), (1, b"Q"), (1, b"\x94"), (1, b"\x85R"), (0, b"h\x00"), (0, b"\x8f")] * 3
    steps += [(2, b"\x86"), (2, b"a"), (2, b"b"), (2, b"\x85R"), (2, b"\x93"), (3, b"s"), (3, b"\x87")] * 3
    parsed = 0
    for seed in fuzzing.seeds(15):
        chance = random.Random(seed)
        for _ in range(100):
            data, depth = b"", 0
            for taken, opcodes in chance.choices(steps, k=chance.randint(1, 25)):
                if taken <= depth:
                    data += opcodes
                    depth += 1 - taken
            with contextlib.suppress(CkptError):
                names = [found.name for found in walk.find_tensors(read_pickle(io.BytesIO(data + b"."), len(data) + 1))]
                assert len(set(names)) == len(names), seed
                parsed += 1
    assert parsed


def saved_with(opcodes, folder):
    (folder / "m.pt").write_bytes(rezipped((TORCH / "tied.pt").read_bytes(), lambda _: b"\x80\x02" + opcodes + b"."))
    return folder / "m.pt"


@pytest.mark.parametrize(
    "opcodes",
    [
        pytest.param(TENSOR + b"2\x86" * 60, id="a tree that doubles at each level"),
        pytest.param(TENSOR + b"\x85" * 5000, id="deep nesting"),
        pytest.param(b"}N" + b"2\x86" * 60 + TENSOR + b"s", id="a vast key"),
        pytest.param(b"}N" + b"\x85" * 5000 + TENSOR + b"s", id="a deep key"),
        pytest.param(b"}" + pushing(10**5000) + TENSOR + b"s", id="a vast number as a key"),
        pytest.param(b"}" + pushing("k" * 20_000) + TENSOR + b"s", id="a long name"),
    ],
)
def test_what_would_blow_up_is_over_a_limit(opcodes, tmp_path, monkeypatch):
    monkeypatch.setattr(walk, "_SPARE_STEPS", 1000)
    with pytest.raises(LimitError):
        scan(saved_with(opcodes, tmp_path))


@pytest.mark.parametrize(
    "opcodes",
    [
        pytest.param(b"N" + b"2\x86" * 60, id="a vast tree without tensors"),
        pytest.param(b"N" + b"\x85" * 5000, id="a deep tree without tensors"),
        pytest.param(b"]2a", id="a list that holds itself"),
    ],
)
def test_odd_values_beside_a_tensor_do_no_harm(opcodes, tmp_path):
    file = saved_with(b"}(" + pushing("w") + TENSOR + pushing("other") + opcodes + b"u", tmp_path)
    assert [variable.name for variable in scan(file).variables] == ["w"]
    assert audit(file).results


@pytest.mark.parametrize("opcode", [b"X", b"B", b"T", b"\x8b", b"\x8d", b"\x8e", b"\x96", b"Nr"])
def test_a_claimed_length_sets_no_memory_aside(opcode):
    data = opcode + (2**31 - 1).to_bytes(8, "little") + b"."
    tracemalloc.start()
    try:
        with pytest.raises(CkptError):
            read_pickle(io.BytesIO(data), len(data))
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
