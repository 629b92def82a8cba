from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import ckptinspect
from ckptinspect import CkptError
from ckptinspect.model import dtypes
from tests.support import EVERY_FIXTURE, FIXTURES, copied, corpus_cases, flip, noise, reference_values, save, shard_of


def our_values(source):
    return {
        name: source.strings(name) if entry.dtype.name == "string" else b"".join(source.chunks(name))
        for name, entry in source.entries.items()
        if entry.dtype.name != "variant"
    }


@pytest.fixture(scope="module")
def every_dtype(tmp_path_factory):
    tensors = {"strings": [[b"", b"a\0"], [b"\xff" * 300, b"d"]], "no strings": tf.constant([], tf.string)}
    tensors |= {"scalar": 1.5, "empty": np.zeros((3, 0), np.float32)}
    for name in dtypes.BY_NAME:
        dtype = getattr(tf.dtypes, name, None) or getattr(tf.dtypes.experimental, name, None)
        if dtypes.named(name).width and dtype is not None:
            values = np.arange(6).reshape(2, 3) % 2
            plain = tf.constant(values.astype(dtypes.named(name).numpy))
            tensors[name] = tf.bitcast(plain, dtype) if dtype.is_quantized else plain
    return save(tmp_path_factory.mktemp("dtypes") / "model", tensors)


def test_it_stands_in_for_tensorflows_reader(every_dtype):
    ours, theirs = ckptinspect.load_checkpoint(every_dtype), tf.train.load_checkpoint(str(every_dtype))
    assert ours.get_variable_to_shape_map() == theirs.get_variable_to_shape_map()
    assert ours.get_variable_to_dtype_map() == theirs.get_variable_to_dtype_map()
    assert ours.debug_string() == theirs.debug_string()
    assert (ours.has_tensor("scalar"), ours.has_tensor("absent")) == (True, False)
    for name in theirs.get_variable_to_shape_map():
        assert type(ours.get_tensor(name)) is type(theirs.get_tensor(name))
        assert ours.get_tensor(name).dtype == theirs.get_tensor(name).dtype
        np.testing.assert_array_equal(ours.get_tensor(name), theirs.get_tensor(name))


@pytest.mark.parametrize("fixture", [None, "averaged", "v1_format", "keras2/saved_model"])
def test_the_engines_agree(fixture, every_dtype):
    path = FIXTURES / fixture if fixture else every_dtype
    native, reference = (ckptinspect.scan(path, engine=engine) for engine in ("native", "tensorflow"))
    facts = [[(v.name, v.dtype, v.shape, v.bytes, v.role) for v in side.variables] for side in (native, reference)]
    assert facts[0] == facts[1]
    assert our_values(native.source) == our_values(reference.source)


def test_the_tensorflow_engine_refuses_what_its_reader_cannot_open(cli):
    assert "without --engine" in cli("ls", FIXTURES / "keras3/model.keras", "--engine", "tensorflow", code=2).stderr


@pytest.mark.parametrize("fixture", EVERY_FIXTURE)
def test_values_equal_the_reference(fixture):
    source = ckptinspect.scan(FIXTURES / fixture).source
    assert our_values(source) == reference_values(source.location.path)


@pytest.mark.parametrize(
    "case",
    corpus_cases("labelled") + corpus_cases("public", lambda case: case["complete"] and case["variables"]),
)
def test_corpus_values_equal_the_reference(case):
    source = ckptinspect.scan(case["path"]).source
    assert our_values(source) == reference_values(source.location.path)


@given(st.data())
def test_slices_along_any_axes_are_joined(tmp_path_factory, data):
    shape = data.draw(st.lists(st.integers(2, 6), min_size=2, max_size=3))
    whole, (row, column) = noise(*shape), (data.draw(st.integers(1, length - 1)) for length in shape[:2])
    boxes = [(r, c) for r in ((0, row), (row, shape[0] - row)) for c in ((0, column), (column, shape[1] - column))]
    specs = [f"{' '.join(map(str, shape))} {r[0]},{r[1]}:{c[0]},{c[1]}" + ":-" * len(shape[2:]) for r, c in boxes]
    parts = [("w", whole[r[0] : sum(r), c[0] : sum(c)]) for r, c in boxes]
    source = ckptinspect.scan(save(tmp_path_factory.mktemp("sliced") / "model", parts, specs)).source
    start, stop = sorted(data.draw(st.integers(0, whole.size)) for _ in range(2))
    np.testing.assert_array_equal(source.get_tensor("w"), whole)
    assert b"".join(source.chunks("w", start, stop)) == whole.ravel()[start:stop].tobytes()


def test_a_later_damaged_block_is_an_error_where_tensorflow_is_silent(tmp_path):
    prefix = save(tmp_path / "model", {f"{n:05d}/{'x' * 200}": np.float32(n) for n in range(3000)})
    index = Path(f"{prefix}.index")
    assert len(ckptinspect.scan(prefix).variables) == 3000
    flip(index, index.stat().st_size * 3 // 4)
    with pytest.raises(CkptError, match="fails its checksum"):
        ckptinspect.scan(prefix)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:-20], "truncated"),
        (lambda data: data[:30] + b"\xff" + data[31:], "fails its checksum"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
    ],
)
def test_a_bad_index_names_the_file_and_the_cause(cli, tmp_path, content, cause):
    index = copied("run", tmp_path) / "model.ckpt-100.index"
    index.write_bytes(content(index.read_bytes()))
    error = cli("ls", index.parent, code=2).stderr
    assert str(index) in error and cause in error


@pytest.mark.parametrize(
    ("suffix", "kept", "warning"),
    [
        (".data-00000-of-00001", None, "is missing"),
        (".data-00000-of-00001", 100, "truncated"),
        (".meta", 100, "roles come from names"),
    ],
)
def test_lost_files_still_list(cli_json, tmp_path, suffix, kept, warning):
    file = copied("run", tmp_path) / f"model.ckpt-100{suffix}"
    file.unlink() if kept is None else file.write_bytes(file.read_bytes()[:kept])
    listing = cli_json("ls", file.parent)
    assert len(listing["variables"]) == 26 and warning in listing["warnings"][0]


def test_a_shard_that_is_rewritten_during_the_read_is_no_damage(tmp_path):
    prefix = save(tmp_path / "model", {"w": noise(600_000)})
    chunks = ckptinspect.scan(prefix).source.chunks("w")
    next(chunks)
    shard_of(prefix).write_bytes(b"")
    with pytest.raises(CkptError, match="changed while it was being read"):
        list(chunks)


def test_a_shard_that_is_deleted_after_the_listing_is_named(tmp_path):
    source = ckptinspect.scan(save(tmp_path / "model", {"w": noise(4)})).source
    shard_of(tmp_path / "model").unlink()
    with pytest.raises(CkptError, match="no such file"):
        source.get_tensor("w")
