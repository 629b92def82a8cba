import json
import random
import re
import shutil

import pytest

from ckptinspect import scan
from ckptinspect.analysis.folded_groups import folded_groups
from ckptinspect.analysis.groups import combined, group
from tests.support import FIXTURES, RUN

WIDTHS = {"F32": 4, "I32": 4, "F16": 2}


def write(path, tensors):
    """A safetensors file of zeros. Each tensor is a shape, or a dtype and a shape."""
    header, end = {}, 0
    for name, tensor in tensors.items():
        dtype, shape = tensor if isinstance(tensor, tuple) else ("F32", tensor)
        size = WIDTHS[dtype] * shape[0] * shape[1]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + size]}
        end += size
    text = json.dumps(header).encode()
    file = path / "model.safetensors"
    file.write_bytes(len(text).to_bytes(8, "little") + text + bytes(end))
    return file


def expand(name):
    """The names that a folded name stands for."""
    match = re.search(r"\{(.*?)\}", name)
    if not match:
        return [name]
    words = []
    for item in match[1].split(","):
        lead, *numbers = re.fullmatch(r"(_?)(\d*)(?:\.\.(\d+))?(?:\.\.(\d+))?", item).groups()
        first, last, step = numbers
        run = range(int(first), int(last) + 1, int(step or 1)) if last else [first]
        words += [lead + str(number).zfill(len(first)) for number in run]
    return [full for word in words for full in expand(name[: match.start()] + word + name[match.end() :])]


@pytest.mark.parametrize("command", [["ls", "--tree"], ["size", "--by-scope"]])
@pytest.mark.parametrize("odd", [None, [2, 8], ("I32", [4, 4])])
def test_a_missing_or_different_layer_stays_visible(cli, tmp_path, command, odd):
    tensors = {f"layer_{n}/kernel": [4, 4] for n in range(12) if n != 5} | ({"layer_5/kernel": odd} if odd else {})
    file = write(tmp_path, tensors)
    text = cli(*command, file).stdout
    assert re.search(r"layer_\{0\.\.4,6\.\.11\}\S*  x11 .* 64 B +704 B", text)
    assert ("layer_5" in text) == bool(odd)
    for flags in (["--no-fold"], ["--format", "csv"], ["--format", "json"]):
        assert "layer_7" in cli(*command, file, *flags).stdout


def test_a_layer_without_its_slots_stays_visible(cli, tmp_path):
    names = [f"dense{n}/kernel{slot}" for n in ("", "_1", "_2", "_3") for slot in ("", "/Adam", "/Adam_1")]
    file = write(tmp_path, {name: [4, 4] for name in [*names, "dense_4/kernel"]})
    for command in (["ls", "--tree"], ["size", "--by-scope"], ["size", "--by-scope", "--set", "inference"]):
        text = cli(*command, file).stdout
        assert re.search(r"dense\{,_1\.\.3\}\S*  x4", text) and "dense_4" in text and "Adam{" not in text


def test_nested_repeats_and_depth(cli, tmp_path):
    names = [f"layers.{a}.{b}" for a in range(6) for b in ("norm.weight", *(f"experts.{n}.weight" for n in range(9)))]
    file = write(tmp_path, {name: [1, 1] for name in names})
    tree = cli("ls", file, "--tree").stdout
    assert re.search(r"\{0\.\.5\}\.  x6 +60 +40 B +240 B", tree)
    assert re.search(r"\{0\.\.8\}\.weight  x9 .* 4 B +36 B", tree)
    shallow = cli("ls", file, "--depth", 2).stdout
    assert "x6" in shallow and "experts" not in shallow
    assert "layers.{0..5}.experts.{0..8}  x54" in cli("size", file, "--depth", 4).stdout


@pytest.mark.parametrize("seed", range(40))
def test_folded_rows_stand_for_exactly_the_unfolded_ones(tmp_path, seed):
    rng = random.Random(seed)
    patterns = rng.sample(["a_{}", "b{}_conv2", "b1_conv{}", "{}", "c{:02}", "a"], 3)
    tensors = {}
    for pattern in patterns:
        for number in range(0, 24, rng.choice([1, 2, 3])):
            for inner in range(3):
                if rng.random() < 0.95:
                    tensors[f"{pattern.format(number)}/e_{inner}/w"] = [1, 1 + (rng.random() < 0.05)]
    checkpoint = scan(write(tmp_path, tensors))
    rows, depth = checkpoint.rows_in_set("global"), rng.choice([None, 1, 2])
    plain = group(checkpoint, rows, "scope", depth)
    folded = folded_groups(checkpoint, rows, depth)
    assert len(folded) < len(plain)
    unfolded = [(key, found.bytes // copies) for found, copies in folded for key in expand(found.key)]
    assert sorted(unfolded) == sorted((found.key, found.bytes) for found in plain)
    assert combined("", [found for found, _ in folded_groups(checkpoint, rows, depth, 2)]) == combined("", plain)


def test_keys_are_shown_only_with_long(cli):
    for fixture, key in [("keras2/objects", ".ATTRIBUTES"), ("keras3/model.keras", "vars/0")]:
        assert key not in cli("ls", FIXTURES / fixture).stdout + cli("ls", "--tree", FIXTURES / fixture).stdout
        assert key in cli("ls", "--long", FIXTURES / fixture).stdout


def test_size_leads_with_the_answer(cli):
    lines = cli("size", RUN).stdout.splitlines()
    assert re.match(r"The variables take 152\.3 KiB: .* of weights, .* of optimizer state.*\. Adam keeps", lines[3])
    assert lines[5].startswith("set ")
    assert "The filters select 2 variables" in cli("size", RUN, "--include", "norm/moving*").stdout


def test_a_path_alone_means_size_by_scope(cli, tmp_path, monkeypatch):
    assert cli(RUN, "--top", 2).stdout == cli("size", "--by-scope", RUN, "--top", 2).stdout
    assert cli(RUN, "--by", "dtype").stdout == cli("size", RUN, "--by", "dtype").stdout
    monkeypatch.chdir(shutil.copytree(RUN, tmp_path / "run"))
    assert cli("model.ckpt-100").stdout == cli("size", "--by-scope", "model.ckpt-100").stdout
    assert "Did you mean size" in cli("szie", code=2).stderr
    assert "file or folder 'qqq'" in cli("qqq", code=2).stderr
    assert cli("absent/model", code=2).stderr == cli("size", "absent/model", code=2).stderr
