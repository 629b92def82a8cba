"""What `audit` says of pickled names, tokens and home folders. No pickle here is ever loaded."""

import argparse
import json
import pathlib
import pickle
import random
import shlex
import string
import struct
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file

from ckptinspect import audit, verify
from ckptinspect.checks.private_text import home_folder_in, token_in
from tests.checks.pickles import naming, with_pickle
from tests.support import FIXTURES, copied

SECRET = "".join(random.Random(0).choices(string.ascii_letters, k=34))
TOKEN = f"hf_{SECRET}"


def findings(path):
    (result,) = audit(path).results
    return {finding.rule: finding for finding in result.findings}


def holding(folder, value, protocol=2):
    return with_pickle(folder, pickle.dumps(value, protocol))


def stack_global(module, name):
    texts = b"".join(b"\x8c" + bytes([len(text)]) + text.encode() for text in (module, name))
    return b"\x80\x04" + texts + b"\x93."


DANGEROUS = """
    os:system posix:system nt:popen subprocess:Popen __builtin__:eval builtins:exec builtins:open builtins:getattr
    builtins:__import__ importlib:import_module runpy:_run_code pickle:loads _pickle:loads shutil:rmtree socket:socket
    operator:attrgetter _io:FileIO codecs:open torch:load torch.storage:_load_from_bytes torch.hub:load numpy:load
    pip._internal:main urllib.request:urlopen logging:FileHandler types:FunctionType some_package:Popen
"""


@pytest.mark.parametrize("name", DANGEROUS.split())
def test_a_dangerous_name_is_an_error_however_it_is_written(name, tmp_path):
    module, attribute = name.split(":")
    by_inst = f"(i{module}\n{attribute}\n.".encode()
    dropped_again = naming(module, attribute)[:-1] + b"0}."
    for data in (naming(module, attribute), stack_global(module, attribute), by_inst, dropped_again):
        (result,) = audit(with_pickle(tmp_path, data)).results
        assert not result.ok and result.findings[0].rule == "unsafe-pickle"


@pytest.mark.parametrize(
    "data",
    [
        stack_global("torch.nn.modules.module", "torch.os.remove"),
        stack_global("collections", "_sys.modules"),
        stack_global("collections", "OrderedDict.__init__.__globals__"),
        stack_global("pathlib", "Path.write_text"),
        stack_global("torch.nn.modules.linear", "torch.load"),
        b"\x80\x02\x82\x01.",
    ],
)
def test_a_name_that_leads_elsewhere_is_an_error(data, tmp_path):
    assert "unsafe-pickle" in findings(with_pickle(tmp_path, data))


def test_a_computed_name_fails_as_damage(tmp_path):
    data = b"\x80\x04\x8c\x02osc_codecs\nencode\n\x8c\x01x\x85R\x93."
    assert not audit(with_pickle(tmp_path, data)).ok


@pytest.mark.parametrize("protocol", [2, 4])
def test_ordinary_objects_are_only_a_note(protocol, tmp_path):
    saved = [argparse.Namespace(out=pathlib.PurePosixPath("runs/a")), np.arange(3), np.float32(1), range(3), b"x", {1}]
    assert list(findings(holding(tmp_path, saved, protocol))) == ["pickled-objects"]


def test_a_late_protocol_is_noted():
    assert "protocol 4" in findings(FIXTURES / "torch/protocol4.pt")["pickled-objects"].message


@pytest.mark.parametrize("name", ["state_dict.pt", "views.pt", "no_crc.pt", "sharded"])
def test_plain_weights_are_clean(name):
    assert not findings(FIXTURES / "torch" / name)


@pytest.mark.parametrize("format", ["table", "json", "csv", "junit", "sarif"])
def test_a_token_is_never_printed(cli, format, tmp_path):
    saved = {"args": {"hub_token": TOKEN}, TOKEN: {"out": f"/home/{TOKEN}"}, "x" * 190 + f" {TOKEN}": [TOKEN]}
    output = cli("audit", holding(tmp_path, saved), "--format", format).output
    assert "access-token" in output and "args.hub_token" in output
    assert not any(SECRET[start : start + 6] in output for start in range(len(SECRET) - 5))


@pytest.mark.parametrize(
    "saved",
    [
        {"note": f"login with {TOKEN}."},
        {"hub_token": SECRET[:12]},
        argparse.Namespace(wandb_api_key=SECRET),
        [json.dumps({"hub_token": SECRET})],
        [f"ghp_{SECRET}12".encode()],
        {"remote": f"https://ann:{SECRET}@example.com/data"},
    ],
)
def test_tokens_are_found(saved, tmp_path):
    assert SECRET[:12] not in str(findings(holding(tmp_path, saved))["access-token"])


@pytest.mark.parametrize(
    "saved",
    [
        *({"hub_token": value} for value in ("<HUB_TOKEN>", None, "", True, "${HF_TOKEN}", "HF_TOKEN", "your_token")),
        {"hub_token": "hf_" + "x" * 34},
        {"eos_token": "endoftext123", "token": "something", "api_key": {"provider_name": 1}},
        {"name": f"task-{SECRET}"},
    ],
)
def test_placeholders_are_not_tokens(saved, tmp_path):
    assert "access-token" not in findings(holding(tmp_path, saved))


@pytest.mark.parametrize(
    ("value", "home"),
    [
        ("/home/ann/runs", "/home/ann"),
        ('File "/Users/ann/net.py", line 3', "/Users/ann"),
        ("C:\\Users\\ann\\runs", "C:\\Users\\ann"),
        ("file:///home/ann/mlruns", "/home/ann"),
        ("/mnt/c/Users/ann", "/mnt/c/Users/ann"),
        (pathlib.PurePosixPath("/home/ann/runs"), "/home/ann"),
        (pathlib.PureWindowsPath("C:/Users/ann/runs"), "ann"),
        *((text, None) for text in ("data/home/ann", "https://example.com/home/ann", "~/runs", "/Users/Shared/x")),
    ],
)
def test_home_folders(value, home, tmp_path):
    found = findings(holding(tmp_path, {"args": {"out": value}})).get("home-path")
    assert found is None if home is None else home in found.message and found.variables == ("args.out",)


def test_a_cycle_and_a_text_used_many_times_are_read_once(tmp_path):
    saved = ["a" * 200_000] * 20_000
    saved += [saved, TOKEN]
    assert "access-token" in findings(holding(tmp_path, saved))


def test_a_token_and_a_path_are_found_anywhere_in_a_long_text():
    for start in range(0, 2000, 7):
        assert token_in(f"{' ' * start}{TOKEN}{' ' * 2000}") == "Hugging Face token"
        assert home_folder_in(f"{' ' * start}/home/annabel/x{' ' * 2000}") == "/home/annabel"


def test_a_second_pickle_cannot_hide_behind_the_first(tmp_path):
    with zipfile.ZipFile(holding(tmp_path, {}), "a") as archive:
        archive.writestr("archive/DATA.pkl", naming("os", "system"))
    assert not audit(tmp_path / "model.pt").ok


def test_safetensors_metadata(tmp_path):
    save_file({"w": np.ones(2)}, tmp_path / "m.safetensors", {"dir": "/home/ann/x", "hub_token": SECRET})
    assert {"home-path", "access-token"} <= findings(tmp_path / "m.safetensors").keys()


def test_gguf_metadata(tmp_path):
    def text(value):
        return struct.pack("<Q", len(value)) + value

    pair = text(b"quantize.imatrix.file") + struct.pack("<I", 8) + text(b"/home/ann/imatrix.dat")
    (tmp_path / "m.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + pair)
    assert findings(tmp_path / "m.gguf")["home-path"].variables == ("quantize.imatrix.file",)


def test_onnx_metadata(tmp_path):
    data = (FIXTURES / "onnx/branches.onnx").read_bytes()
    (tmp_path / "m.onnx").write_bytes(data.replace(b"runs/first", b"/home/ann/"))
    assert findings(tmp_path / "m.onnx")["home-path"].variables == ("model: trained_in",)


def test_the_commit_mark_of_orbax(tmp_path):
    folder = copied("orbax/plain_zarr2", tmp_path)
    (folder / "commit_success.txt").write_text("Checkpoint commit was successful to /home/ann/ckpt")
    assert findings(folder)["home-path"].variables == ("commit_success.txt",)


@pytest.mark.parametrize("rule", ["optimizer-state", "averaged-weights"])
def test_the_advice_works_where_strip_does_not(cli, rule, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli(*shlex.split(findings(FIXTURES / "orbax/run")[rule].fix)[1:])
    assert (tmp_path / "OUT.safetensors").is_file()


@pytest.mark.parametrize(
    ("name", "values", "is_sound"),
    [
        ("attention.future", np.triu(np.full((4, 4), -np.inf), 1), True),
        ("observer.min_val", np.array(np.inf), True),
        ("best_score", np.array(np.inf), True),
        ("attention.mask", np.array([0, np.nan, -np.inf]), False),
        ("fc.weight", np.triu(np.full((4, 4), -np.inf), 1), False),
        ("mask_head.table", np.array([[0, 0.5, -np.inf]]), False),
        ("loss", np.array(np.inf), False),
        ("bn.running_var", np.array([1.0, -1.0]), False),
        ("batch_stats/BatchNorm_0/var", np.array([1.0, -1.0]), False),
    ],
)
def test_values_that_are_meant(name, values, is_sound, tmp_path):
    save_file({name: values}, tmp_path / "m.safetensors")
    assert audit(tmp_path / "m.safetensors").ok is is_sound


@pytest.mark.parametrize("name", ["no_crc.pt", "legacy.pth"])
def test_verify_says_when_a_file_has_no_checksums(name):
    (result,) = verify(FIXTURES / "torch" / name).results
    assert result.ok and "saved without a checksum" in result.skipped[0].reason
