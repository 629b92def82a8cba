"""The batched pass gives what reading each tensor alone gives, with far fewer reads."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ckptinspect import audit, diff, export, scan, strip, verify
from ckptinspect.storage.location import LocalPath
from ckptinspect.values import reading
from ckptinspect.values.statistics import ExtremesReducer, MomentsReducer
from tests.support import noise, save

COUNT = 600
TENSORS = {f"layer_{number}/w": noise(number % 40, seed=number) for number in range(COUNT)}


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    return save(tmp_path_factory.mktemp("many") / "model", TENSORS)


@given(st.lists(st.sampled_from(list(TENSORS)), max_size=60), st.sampled_from([1, 300, 1 << 20]))
def test_any_order_and_any_batch_size_give_the_same_bytes(many, names, batch_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "_BATCH_BYTES", batch_bytes)
        patch.setattr(reading, "_GAP_BYTES", batch_bytes)
        read = [b"".join(chunks) for chunks in reading.read_tensors(scan(many).source, names)]
    assert read == [TENSORS[name].tobytes() for name in names]


@pytest.mark.parametrize(
    "command",
    [
        lambda path, out: verify(path),
        lambda path, out: audit(path),
        lambda path, out: diff(path, path, values=True),
        lambda path, out: strip(path, out / "copy"),
        lambda path, out: export(path, out / "copy.safetensors"),
    ],
    ids=["verify", "audit", "diff", "strip", "export"],
)
def test_small_tensors_do_not_cost_a_read_each(many, tmp_path, monkeypatch, command):
    reads = []
    stream = LocalPath.stream

    def counted(self, *extent, **options):
        reads.append(self.name)
        return stream(self, *extent, **options)

    monkeypatch.setattr(LocalPath, "stream", counted)
    command(many, tmp_path)
    assert 0 < reads.count("model.data-00000-of-00001") <= 4


@given(st.lists(st.floats(-1e6, 1e6, width=32) | st.sampled_from([np.nan, np.inf]), min_size=1), st.integers(1, 9))
def test_reducers_agree_with_numpy_however_the_values_are_cut(numbers, block_length):
    values = np.array(numbers, np.float32)
    extremes, moments = ExtremesReducer(), MomentsReducer()
    for start in range(0, len(values), block_length):
        extremes.update(values[start : start + block_length])
        moments.update(values[start : start + block_length])
    finite = values[np.isfinite(values)].astype(float)
    assert (extremes.result().nan, extremes.result().inf) == (np.isnan(values).sum(), np.isinf(values).sum())
    assert extremes.result()[:2] == ((finite.min(), finite.max()) if finite.size else (None, None))
    if finite.size:
        assert moments.result()[:2] == pytest.approx((finite.mean(), finite.std()), abs=1e-6)
