"""What every format must do. A new one gets a row in `samples.py`, and must then pass all of this."""

import os
import pickle
import shutil
from pathlib import Path

import pytest

from ckptinspect import CkptError, audit, diff, du, export, scan, size, strip, verify
from ckptinspect.formats.registry import FORMATS, format_named
from ckptinspect.model.dtypes import Kind
from ckptinspect.values.reading import read_tensors
from tests.formats.samples import SAMPLES
from tests.servers import WebServer

WITH_VALUES = [sample for sample in SAMPLES if sample.has_values]
every_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
with_values = pytest.mark.parametrize("sample", WITH_VALUES, ids=lambda sample: sample.name)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "sample").mkdir()
    return tmp_path / "sample"


@pytest.fixture
def written(sample, folder):
    return sample.write(folder)


def files_in(folder):
    """The largest first."""
    return sorted((file for file in folder.rglob("*") if file.is_file()), key=lambda file: -file.stat().st_size)


def bytes_in(folder):
    return sum(file.stat().st_size for file in files_in(folder))


def values_of(checkpoint):
    """Through the batched pass, which is how every command reads."""
    source = checkpoint.source
    names = source.entries.storage_order()
    values = {}
    for name, chunks in zip(names, read_tensors(source, names), strict=True):
        kind = source.entries.dtype(name).kind
        if kind is not Kind.OPAQUE:
            values[name] = source.strings(name) if kind is Kind.STRING else b"".join(chunks)
    return values


def test_every_format_has_a_sample():
    assert {sample.format for sample in SAMPLES} == {format.name for format in FORMATS}


@every_sample
def test_it_is_listed(sample, written, cli_json):
    document = cli_json("ls", written.path)
    assert (document["format"], document["warnings"]) == (sample.format, [])
    # TensorFlow cannot read the values of variants.
    assert {row["name"] for row in document["variables"] if row["dtype"] != "variant"} == written.values.keys()


@every_sample
def test_each_of_its_files_leads_to_it(sample, written, folder):
    own_files = [file for file in files_in(folder) if "assets" not in file.parts]
    if sample.files_open_alone:
        own_files = [file for file in own_files if file.suffixes == [".json"]]
    assert {scan(file).path for file in own_files} == {str(written.path)}


@with_values
def test_its_values_are_those_that_its_library_reads(written):
    checkpoint = scan(written.path)
    assert values_of(checkpoint) == written.values
    for entry in checkpoint.source.entries.values():
        if entry.dtype.width and entry.elements > 3:
            middle = b"".join(checkpoint.source.chunks(entry.name, 1, 3))
            assert middle == written.values[entry.name][entry.dtype.width : 3 * entry.dtype.width]


@with_values
def test_its_parts_on_disk_sum_to_what_the_folder_holds(written, folder):
    sizes = size(written.path)
    assert sum(part.bytes for part in sizes.disk) == sizes.disk_bytes == bytes_in(folder)


@with_values
def test_du_and_a_recursive_check_find_it_once(sample, written, folder):
    root = folder if format_named(sample.format).is_searched else written.path
    (row,) = du(root).checkpoints
    assert (row.checkpoint, row.format, row.disk_bytes) == (str(written.path), sample.format, bytes_in(folder))
    (result,) = verify(root, recursive=True).results
    assert result.ok and result.checkpoint == str(written.path)


@with_values
@pytest.mark.parametrize("share_left", [0, 0.5, 0.99])
def test_no_file_can_be_cut_unnoticed(written, folder, share_left):
    # Nothing records the length of a model's side files.
    unguarded = ("words.txt", "vocabulary.txt", "fingerprint.pb", "keras_metadata.pb")
    for file in files_in(folder):
        if file.name in unguarded:
            continue
        whole = file.read_bytes()
        file.write_bytes(whole[: int(len(whole) * share_left)])
        assert not passes_verify(written.path), file.name
        file.write_bytes(whole)


def passes_verify(path):
    try:
        return verify(path).ok
    except CkptError:
        return False


@with_values
def test_a_changed_value_is_caught_or_the_verdict_says_that_it_could_not_be(written, folder):
    largest = max((value for value in written.values.values() if isinstance(value, bytes)), key=len)
    holders = [file for file in files_in(folder) if largest in file.read_bytes()]
    # In a compressed file, any byte in the middle belongs to some value.
    file = holders[0] if holders else files_in(folder)[0]
    data = bytearray(file.read_bytes())
    data[data.index(largest) if holders else len(data) // 2] ^= 1
    file.write_bytes(data)
    (result,) = verify(written.path).results
    assert not result.ok or "damaged-tensor" in [skip.rule for skip in result.skipped]


@every_sample
def test_it_reads_the_same_from_a_server(sample, written, folder, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with WebServer(folder) as server:
        remote = scan(f"{server.url}/{written.path.name}")
        assert remote.variables == scan(written.path).variables
        if sample.has_values:
            assert values_of(remote) == written.values
            assert remote.source.disk_bytes == bytes_in(folder)


@every_sample
def test_strip_keeps_the_weights_or_refuses_clearly(written, tmp_path):
    out = tmp_path / "copy" / written.path.name
    original = scan(written.path)
    try:
        stripped = strip(original, out)
    except CkptError as error:
        assert error.where == original.path and not out.parent.exists()
        return
    copy = scan(stripped.out)
    assert verify(copy) and not copy.select(sets="optimizer-slot")
    assert diff(original, copy, values=True, sets="inference").equal


@with_values
def test_export_writes_its_values(written, tmp_path):
    exported = export(written.path, tmp_path / "out.safetensors", keys=True, skip_unsupported=True)
    assert exported.names
    assert values_of(scan(exported.out)) == {name: written.values[name] for name in exported.names}


@every_sample
def test_audit_finds_no_error(written):
    assert audit(written.path)


@every_sample
def test_it_pickles_and_can_be_sent_to_a_worker(sample, written):
    checkpoint = scan(written.path)
    assert pickle.loads(pickle.dumps(checkpoint)).variables == checkpoint.variables
    assert pickle.loads(pickle.dumps(format_named(sample.format))).open == format_named(sample.format).open


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="open files are listed on Linux only")
@every_sample
def test_closing_it_releases_its_files(written, folder):
    with scan(written.path) as checkpoint:
        name = checkpoint.variables[0].name
    open_files = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert not [file for file in open_files if file.startswith(str(folder))]
    with pytest.raises(CkptError, match=r"closed|does not contain tensor values"):
        checkpoint.get_tensor(name)
    shutil.rmtree(folder)
    assert checkpoint.variables[0].name == name
