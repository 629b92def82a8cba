"""`strip` and `export` say when what they write holds NaN."""

import h5py
import numpy as np
import pytest
import safetensors.numpy

from ckptinspect import export, strip
from ckptinspect.model import dtypes
from ckptinspect.values.nan import NanSearch
from tests.support import save

ARRAYS = {"sound": np.float32([1, np.inf, -np.inf]), "broken": np.float32([1, 2, np.nan])}


def write(folder, kind):
    if kind == "bundle":
        return save(folder / "model", ARRAYS)
    path = folder / f"model.{kind}"
    if kind == "npz":
        np.savez(path, **{name: array.astype(">f4") for name, array in ARRAYS.items()})
    elif kind == "safetensors":
        safetensors.numpy.save_file(ARRAYS, path)
    else:
        with h5py.File(path, "w") as file:
            for name, array in ARRAYS.items():
                file.create_dataset(f"layers/{name}/vars/0", data=array, compression="gzip" if "gzip" in kind else None)
    return path


@pytest.mark.parametrize("kind", ["bundle", "npz", "safetensors", "weights.h5", "gzip.weights.h5"])
def test_the_warning_names_only_the_variable_with_nan(tmp_path, cli, kind):
    path = write(tmp_path, kind)
    printed = cli("strip", path, "-o", tmp_path / "small" / path.name).stderr
    for text in (printed, export(path, tmp_path / "all.npz").warnings[-1]):
        assert "contains NaN in" in text
        assert "broken" in text
        assert "sound" not in text
    assert "NaN" not in str(strip(path, tmp_path / "part" / path.name, exclude="*broken*").warnings)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64", "complex64", "float8_e5m2"])
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf, -1.0])
def test_the_search_takes_bytes_cut_anywhere(name, value):
    dtype = dtypes.named(name)
    data = b"\xff" * 5 + np.array([1, -2, value, 0]).astype(dtype.numpy).tobytes()
    search = NanSearch(dtype, big_endian=False, header_bytes=5)
    assert any(search.finds_in(data[start : start + 3]) for start in range(0, len(data), 3)) == np.isnan(value)
