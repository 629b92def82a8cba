import shutil
import signal
import subprocess
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckptinspect import load_checkpoint, verify
from ckptinspect.formats.tensorflow.sorted_table import Table, write_table
from ckptinspect.protos.messages import shape_message
from ckptinspect.protos.tensorflow_pb2 import BundleEntryProto, BundleHeaderProto
from tests.support import COMMAND, EVERY_FIXTURE, FIXTURES, RUN, copied, corpus_cases, flip, noise, save, shard_of

WEIGHTS = {f"w{number}": noise(40, 40, seed=number) for number in range(8)}
# Between them: slices, two shards, strings and a variant.
BUNDLES = st.sampled_from(["averaged/model.ckpt", "keras2/objects"])


def findings(path, **options):
    return [(finding.rule, finding.variables) for finding in verify(path, **options).results[0].findings]


def with_entries(prefix, edit):
    """Rewrite an index with sound checksums around unsound entries."""
    data = Path(f"{prefix}.index").read_bytes()
    stored = Table(lambda at, size: data[at : at + size], len(data)).records()
    records = {key.decode(): BundleEntryProto.FromString(raw) for key, raw in stored if key}
    edit(records)
    header = BundleHeaderProto(num_shards=1).SerializeToString()
    with open(f"{prefix}.index", "wb") as file:
        write_table(file, [(b"", header), *((name.encode(), r.SerializeToString()) for name, r in records.items())])


@pytest.mark.parametrize("fixture", EVERY_FIXTURE)
def test_fixtures_are_intact(cli_json, fixture):
    assert cli_json("verify", FIXTURES / fixture)["results"][0]["findings"] == []


@pytest.mark.parametrize(
    "case", corpus_cases("labelled") + corpus_cases("public", lambda c: c["complete"] and not c.get("refusal_names"))
)
def test_the_corpus_is_intact(case):
    assert findings(case["path"]) == []


@given(BUNDLES, st.sampled_from([".index", ".data-*"]), st.sampled_from(["flip", "flip", "cut", "remove"]), st.data())
def test_any_damage_fails(cli, tmp_path_factory, fixture, files, damage, data):
    prefix = copied(fixture, tmp_path_factory.mktemp("damage"))
    file = data.draw(st.sampled_from(sorted(prefix.parent.glob(prefix.name + files))))
    position = data.draw(st.integers(0, file.stat().st_size - 1))
    if damage == "flip":
        flip(file, position, data.draw(st.integers(0, 7)))
    else:
        file.unlink() if damage == "remove" else file.write_bytes(file.read_bytes()[:position])
    assert "FAILED" in cli("verify", prefix, code=1).stdout


def test_every_byte_of_a_small_checkpoint_is_guarded(tmp_path):
    prefix = save(tmp_path / "model", {"s": [b"ab", b""], "w": noise(2)})
    for file in (shard_of(prefix), Path(f"{prefix}.index")):
        for position in range(file.stat().st_size):
            flip(file, position, position % 8)
            assert not verify(prefix).ok, (file, position)
            flip(file, position, position % 8)


def test_every_damaged_tensor_is_reported(tmp_path):
    prefix = save(tmp_path / "model", WEIGHTS)
    for position in (5, 6400 * 3, 6400 * 7):
        flip(shard_of(prefix), position)
    assert findings(prefix) == [("damaged-tensor", ("w0", "w3", "w7"))]
    assert findings(prefix, quick=True) == [] and verify(prefix, quick=True).results[0].skipped


def test_a_download_that_stopped(tmp_path):
    shard = shard_of(save(tmp_path / "model", WEIGHTS))
    data = shard.read_bytes()
    shard.write_bytes(data[:-7000])
    assert findings(tmp_path, quick=True) == [("short-shard", ("w6", "w7"))]
    assert "7,000 of 51,200 bytes are missing" in verify(tmp_path).results[0].findings[0].message
    shard.write_bytes(data[:-7000] + bytes(7000))
    assert findings(tmp_path) == [("short-shard", ("w6", "w7"))]


def test_a_shard_from_another_save(tmp_path):
    folder = copied("run", tmp_path)
    shutil.copy(shard_of(folder / "model.ckpt-50"), shard_of(folder / "model.ckpt-100"))
    assert [rule for rule, _ in findings(folder)] == ["mismatched-shard"]


@pytest.mark.parametrize(
    ("field", "value"), [("offset", 100), ("size", 6396)], ids=["overlapping", "not as its shape demands"]
)
def test_bad_entries(tmp_path, field, value):
    prefix = save(tmp_path / "model", WEIGHTS)
    with_entries(prefix, lambda records: setattr(records["w1"], field, value))
    assert findings(prefix, quick=True)[0][0] == "bad-entry"


def test_incomplete_slices(tmp_path):
    assert findings(save(tmp_path / "model", [("w", noise(2))], ["4 0,2"])) == [("bad-entry", ("w",))]


@pytest.mark.parametrize(
    ("suffix", "content", "rule"),
    [
        (".index", b"", "damaged-index"),
        (".index", None, "unfinished-save"),
        (".meta", b"\x12\xff", "damaged-graph"),
        (".data-00000-of-00001", None, "missing-shard"),
        (".data-00000-of-00001", b"version https://git-lfs.github.com/spec/v1\n", "lfs-pointer"),
        (".data-00000-of-00001", shard_of(RUN / "model.ckpt-100").read_bytes() + b"x", "extra-bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_cause_has_its_rule(tmp_path, suffix, content, rule):
    prefix = copied("run/model.ckpt-100", tmp_path)
    Path(f"{prefix}{suffix}").unlink() if content is None else Path(f"{prefix}{suffix}").write_bytes(content)
    assert [found for found, _ in findings(prefix)] == [rule]


def test_a_missing_asset(tmp_path):
    (copied("lookup", tmp_path) / "assets/words.txt").unlink()
    assert findings(tmp_path / "lookup") == [("missing-asset", ())]


def test_a_zips_checksums(tmp_path):
    file = copied("keras3/model.keras", tmp_path)
    with zipfile.ZipFile(file) as archive:
        assert archive.testzip() is None
    flip(file, file.read_bytes().index(load_checkpoint(file).get_tensor("layers/dense/vars/0").tobytes()))
    assert findings(file) == [("damaged-file", ())]
    np.savez(tmp_path / "a.npz", **WEIGHTS)
    flip(tmp_path / "a.npz", 5000)
    assert not verify(tmp_path / "a.npz").ok


def test_a_format_without_checksums_says_so(cli):
    assert "no checksum" in cli("verify", FIXTURES / "keras2/model.h5").stdout


def test_nothing_to_check_is_exit_2(cli, tmp_path):
    assert "no checkpoint found" in cli("verify", tmp_path, code=2).stderr
    assert "unreadable" in cli("verify", RUN, tmp_path / "absent", code=2).stdout


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="watches the process through /proc")
def test_ctrl_c_stops_a_scan(tmp_path):
    prefix = save(tmp_path / "model", {"w": noise(2)})
    huge = shape_message([1 << 38]).SerializeToString()
    with_entries(prefix, lambda records: records["w"].MergeFrom(BundleEntryProto(shape=huge, size=1 << 40)))
    with shard_of(prefix).open("r+b") as file:
        file.truncate(1 << 40)  # sparse, and far too long to finish
    with subprocess.Popen([*COMMAND, "verify", prefix], stderr=subprocess.PIPE, text=True) as scan:
        while scan.poll() is None and len(list(Path(f"/proc/{scan.pid}/task").iterdir())) < 2:
            time.sleep(0.02)
        scan.send_signal(signal.SIGINT)
        try:
            assert (scan.communicate(timeout=30)[1].strip(), scan.returncode) == ("Interrupted.", 130)
        finally:
            scan.kill()
