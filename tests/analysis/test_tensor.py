import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from ckptinspect import CkptError, scan, show
from ckptinspect.storage.location import LocalPath
from ckptinspect.values import blocks
from tests.support import EVERY_FIXTURE, FIXTURES, RUN, flip, noise, save, shard_of

CUBE = noise(9, 8, 7)


@pytest.fixture(scope="module")
def cube(tmp_path_factory):
    return scan(save(tmp_path_factory.mktemp("cube") / "model", {"w": CUBE}))


def spelt(index):
    if isinstance(index, slice):
        return ":".join("" if part is None else str(part) for part in (index.start, index.stop, index.step))
    return ", ".join(map(spelt, index)) if isinstance(index, tuple) else "..." if index is ... else str(index)


@given(basic_indices(CUBE.shape), st.sampled_from([16, 256, 1 << 20]))
def test_slices_equal_numpys(cube, index, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "CHUNK_BYTES", chunk)
        (tensor,) = show(cube, f"w[{spelt(index)}]", all_values=True)
    assert tensor.values.shape == CUBE[index].shape
    np.testing.assert_array_equal(tensor.values, CUBE[index])


def test_the_abridged_values_are_numpys(cli, cube):
    with np.printoptions(threshold=10, linewidth=120):
        assert str(CUBE) in cli("show", cube.path, "w:0").stdout


def test_statistics_stream_without_losing_precision(tmp_path):
    array = noise(400_000) + 1000
    array[[5, 6, 7, 300_000]] = np.nan, np.inf, 0, -np.inf
    (tensor,) = show(save(tmp_path / "model", {"w": array}), "w")
    finite = array[np.isfinite(array)].astype(float)
    assert tensor.statistics == pytest.approx((0, finite.max(), finite.mean(), finite.std(), 1, 1, 2), rel=1e-9)
    assert sum(row.elements for row in tensor.histogram) == finite.size


def test_a_slice_reads_only_what_it_needs(tmp_path, monkeypatch):
    checkpoint, sizes, stream = scan(save(tmp_path / "model", {"table": noise(40_000, 64)})), [], LocalPath.stream
    monkeypatch.setattr(
        LocalPath, "stream", lambda self, at, size, *rest: sizes.append(size) or stream(self, at, size, *rest)
    )
    show(checkpoint, "table[20000:20002, :4]")
    assert 0 < sum(sizes) < 4096


@pytest.mark.parametrize("fixture", EVERY_FIXTURE)
def test_every_tensor_can_be_shown(cli, cli_json, fixture):
    assert len(cli_json("show", FIXTURES / fixture, "*")["variables"]) == len(scan(FIXTURES / fixture).variables)
    assert "role" in cli("show", FIXTURES / fixture, "*", "--all").stdout


def test_a_weight_shows_its_slots(cli_json):
    (row,) = cli_json("show", FIXTURES / "keras3/model.keras", "head/bias")["variables"]
    assert len(row["slots"]) == 2 and len(row["values"]) == 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fc1/wieghts", "Did you mean fc1/weights"),
        ("head/biases[10]", "out of range for the shape"),
        ("head/biases[0, 0]", "more axes"),
        ("head/biases[a]", "not an index"),
    ],
)
def test_bad_names(name, message):
    with pytest.raises(CkptError, match=message):
        show(RUN, name)


def test_damaged_values_are_not_shown(cli, tmp_path):
    flip(shard_of(save(tmp_path / "model", {"w": noise(9)})), 3)
    result = cli("show", tmp_path / "model", "w", code=2)
    assert "fails its checksum" in result.stderr and "mean" not in result.stdout
