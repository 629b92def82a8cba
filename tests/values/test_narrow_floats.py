"""Extremes from bit patterns, against NumPy and ml_dtypes on the decoded values."""

import subprocess
import sys

import numpy as np
import pytest

import ckptinspect
from ckptinspect.formats.arrays.safetensors import CODES, HeaderRow, encode_header
from ckptinspect.model.dtypes import named
from ckptinspect.storage.location import LocalPath
from ckptinspect.values.narrow_floats import narrow_extremes
from ckptinspect.values.norms import for_arithmetic, type_to_read
from ckptinspect.values.statistics import ExtremesReducer

NARROW = ["float16", "bfloat16", "float8_e5m2", "float8_e4m3fn"]


def all_patterns(dtype):
    return np.arange(256**dtype.width, dtype=f"u{dtype.width}")


def decoded(patterns, dtype):
    with np.errstate(invalid="ignore"):
        return patterns.view(dtype.numpy).astype(np.float32)


def write_safetensors(path, dtype, tensors):
    size = next(iter(tensors.values())).nbytes
    code = CODES[named(dtype)]
    rows = [HeaderRow(name, code, bits.shape, place * size, size) for place, (name, bits) in enumerate(tensors.items())]
    path.write_bytes(encode_header(rows, None) + b"".join(bits.tobytes() for bits in tensors.values()))
    return path


@pytest.mark.parametrize("name", NARROW)
def test_every_pattern_has_the_value_that_numpy_gives_it(name):
    dtype = named(name)
    patterns = all_patterns(dtype)
    values = decoded(patterns, dtype)
    found = [narrow_extremes(pattern.tobytes(), dtype) for pattern in patterns]
    assert [pair is not None for pair in found] == np.isfinite(values).tolist()
    # As bytes, so that the sign of zero counts.
    assert (
        np.array(list(filter(None, found))).tobytes() == values[np.isfinite(values)].astype(float).repeat(2).tobytes()
    )


@pytest.mark.parametrize("name", [*NARROW, "float8_e4m3fnuz", "float8_e8m0fnu"])
def test_stored_chunks_give_the_same_extremes_as_their_values(name):
    dtype = named(name)
    patterns = all_patterns(dtype)
    values = decoded(patterns, dtype)
    finite = np.isfinite(values)
    negative = np.signbit(values)
    kinds = [
        finite & negative,
        finite & ~negative,
        values == 0,
        (values == 0) & negative,
        np.abs(values) == np.abs(values[finite & (values != 0)]).min(),
        np.abs(values) == values[finite].max(),
        np.isinf(values),
        np.isnan(values) & negative,
        np.isnan(values) & ~negative,
    ]
    pools = [patterns[kind] for kind in kinds if kind.any()]
    random = np.random.default_rng(0)
    for _ in range(600):
        chosen = random.choice(len(pools), random.integers(1, 4))
        bits = np.concatenate([random.choice(pools[pool], random.choice([1, 3, 150])) for pool in chosen])
        if random.random() < 0.5:
            random.shuffle(bits)
        stored, plain = ExtremesReducer(), ExtremesReducer()
        for chunk in np.array_split(bits, random.integers(1, 5)):
            stored.update_stored(chunk.tobytes(), dtype)
            plain.update(chunk.view(dtype.numpy))
        assert repr(stored.result()) == repr(plain.result())
        numbers = decoded(bits, dtype)
        good = np.isfinite(numbers)
        low, high = (numbers[good].min(), numbers[good].max()) if good.any() else (None, None)
        first = None if good.all() else good.argmin()
        assert stored.result() == (low, high, np.isnan(numbers).sum(), np.isinf(numbers).sum(), first)


def test_tensors_with_equal_extremes_are_not_read_again_unless_they_start_alike(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    bits = random.integers(0x3000, 0x3F00, (512, 256), np.uint16)
    tensors = {f"fc{number}.weight": random.permutation(bits) for number in range(6)}
    path = write_safetensors(tmp_path / "model.safetensors", "bfloat16", tensors)
    sizes = []
    stream = LocalPath.stream

    def counted(self, offset, size, *arguments, **options):
        sizes.append(size)
        return stream(self, offset, size, *arguments, **options)

    monkeypatch.setattr(LocalPath, "stream", counted)
    assert not duplicates_in(path)
    assert sum(sizes) < 1.05 * path.stat().st_size

    tensors["fc4.weight"] = tensors["fc1.weight"]
    tensors["fc5.weight"] = tensors["fc2.weight"].copy()
    tensors["fc5.weight"][-1, -1] ^= 1
    assert duplicates_in(write_safetensors(tmp_path / "twins.safetensors", "bfloat16", tensors)) == ["fc4.weight"]


def duplicates_in(path):
    findings = ckptinspect.audit(path).results[0].findings
    return [name for finding in findings if finding.rule == "duplicate-tensor" for name in finding.variables]


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_history_widens_every_pattern_as_numpy_does(name):
    dtype = named(name)
    patterns = all_patterns(dtype)
    # Few at a time, so that most blocks hold no NaN.
    for bits in np.split(patterns, 1024):
        block = type_to_read(dtype).to_array(bits.tobytes())
        with np.errstate(all="ignore"):
            wide = for_arithmetic(block, dtype, np.empty(len(bits), np.float32))
        assert wide.tobytes() == decoded(bits, dtype).tobytes()


def test_a_healthy_bfloat16_run_needs_no_ml_dtypes(tmp_path):
    bits = np.random.default_rng(0).integers(0x3000, 0x3F00, (512, 256), np.uint16)
    for step in (1, 2):
        tensors = {"fc1.weight": bits + step, "fc2.weight": bits + step}
        path = write_safetensors(tmp_path / f"model-{step}.safetensors", "bfloat16", tensors)
    script = (
        "import sys, ckptinspect; ckptinspect.audit(sys.argv[1]); ckptinspect.history(sys.argv[2]); "
        "assert 'ml_dtypes' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, path, tmp_path], check=True)
