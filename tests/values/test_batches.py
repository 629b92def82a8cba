"""Tiny tensors that are handled together get the same answers as they do one by one."""

import numpy as np
import pytest

import ckptinspect
from ckptinspect.checks.audit import reducer_for
from ckptinspect.progress import Meter
from ckptinspect.values import batches
from ckptinspect.values.batch_extremes import batch_extremes
from ckptinspect.values.sweep import readable_names, sweep
from tests.support import flip, reference_values, save, shard_of


def mixed_tensors():
    import ml_dtypes

    random = np.random.default_rng(0)
    types = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.complex64, np.complex128, np.int32, bool]
    tensors = {"large": np.ones(5000, np.float32), "empty": np.ones(0, np.float32)}
    for number in range(200):
        values = random.normal(size=random.integers(1, 6)) * 100
        dtype = np.dtype(types[number % len(types)])
        if dtype.kind == "c":
            values = values + 1j * random.normal(size=len(values)) * 100
        if dtype.kind not in "ib" and number < 60:
            values[random.integers(len(values))] = random.choice([np.nan, np.inf, -np.inf])
        tensors[f"layer_{number:03}/kernel"] = values.astype(dtype)
    return tensors


@pytest.fixture
def prefix(tmp_path, monkeypatch):
    # Several batches, with a short one at the end.
    monkeypatch.setattr(batches, "BATCH_TENSORS", 49)
    monkeypatch.setattr("ckptinspect.formats.tensorflow.bundle_writer.BATCH_TENSORS", 49)
    save(tmp_path / "model", mixed_tensors())
    return tmp_path / "model"


def damage(prefix, name):
    with ckptinspect.scan(prefix) as checkpoint:
        table = checkpoint.source.entries
    flip(shard_of(prefix), table.plain_extent(table.row_of[name]).offset)


def test_extremes_damage_and_progress_are_those_of_the_usual_pass(prefix):
    damage(prefix, "layer_100/kernel")
    source = ckptinspect.scan(prefix).source
    names = readable_names(source)
    assert sum(len(batch.names) for batch in batches.read_batches(source, names)) > 190
    done, usually_done = [], []
    meter = Meter(lambda amount, _: done.append(amount), 0)
    swept = batches.sweep_in_batches(source, names, reducer_for, batch_extremes, meter)
    assert swept == sweep(source, names, reducer_for, Meter(lambda amount, _: usually_done.append(amount), 0))
    assert list(swept.damage) == ["layer_100/kernel"]
    assert done[-1] == usually_done[-1]


def test_a_copy_has_the_same_values_its_true_size_and_the_nan_warning(prefix, tmp_path):
    result = ckptinspect.strip(prefix, tmp_path / "copy")
    copied = reference_values(tmp_path / "copy")
    assert copied == {name: values.tobytes() for name, values in mixed_tensors().items()}
    assert result.out_bytes == ckptinspect.scan(tmp_path / "copy").source.disk_bytes
    assert any("NaN in layer_" in warning for warning in result.warnings)


def test_a_damaged_tiny_tensor_is_not_copied(prefix, tmp_path):
    damage(prefix, "layer_100/kernel")
    with pytest.raises(ckptinspect.CkptError, match="layer_100/kernel fails its checksum"):
        ckptinspect.strip(prefix, tmp_path / "copy")
    assert not list(tmp_path.glob("copy*"))
