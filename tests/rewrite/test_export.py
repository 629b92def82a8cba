import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from ckptinspect import CkptError, export, scan
from tests.support import FIXTURES, noise, reference_values, save


def loaded(out):
    if out.is_dir():
        return {file.relative_to(out).as_posix()[:-4]: np.load(file) for file in out.rglob("*.npy")}
    if out.suffix == ".safetensors":
        return safetensors.numpy.load_file(out)
    with np.load(out) as arrays:
        return dict(arrays)


@pytest.mark.parametrize("name", ["a.safetensors", "a.npz", "folder/"])
def test_the_inference_set_with_slices_joined(cli_json, tmp_path, name):
    result = cli_json("export", FIXTURES / "averaged", "-o", f"{tmp_path}/{name}")
    expected = reference_values(FIXTURES / "averaged/model.ckpt")
    assert {n: array.tobytes() for n, array in loaded(tmp_path / name).items()} == {
        n: v for n, v in expected.items() if n.count("/") == 1
    }
    assert loaded(tmp_path / name)["fc1/weights"].shape == (6, 8) and "--ema use" in result["warnings"][0]


def test_averages_on_request(tmp_path):
    assert not export(FIXTURES / "averaged", tmp_path / "a.npz", ema="use").warnings
    average = reference_values(FIXTURES / "averaged/model.ckpt")["fc2/biases/ExponentialMovingAverage"]
    assert loaded(tmp_path / "a.npz")["fc2/biases"].tobytes() == average


def test_labels_or_keys(tmp_path):
    names = [
        export(FIXTURES / "keras3/model.keras", tmp_path / f"{keys}.npz", keys=keys).names for keys in (False, True)
    ]
    assert [found["layers/dense/vars/0"] for found in names] == ["fc1/kernel", "layers/dense/vars/0"]


def test_casting_converts_floats_and_refuses_overflow(tmp_path):
    prefix = save(tmp_path / "model", {"w": np.float32([[1.5, 7e4]]), "ids": np.arange(3)})
    with pytest.raises(CkptError, match=r"w has the value 70000 at \[0, 1\], which overflows float16"):
        export(prefix, tmp_path / "a.npz", cast="float16")
    assert not (tmp_path / "a.npz").exists()
    arrays = loaded(tmp_path / export(prefix, tmp_path / "a.safetensors", cast="bfloat16").out)
    assert (
        arrays["w"].tobytes() == np.array([1.5, 7e4], ml_dtypes.bfloat16).tobytes() and arrays["ids"].dtype == np.int64
    )


def test_what_the_target_cannot_hold_is_named(cli, tmp_path):
    prefix = save(tmp_path / "model", {"words": [b"a", b"bc"], "w": noise(2)})
    assert "words (string)" in cli("export", prefix, "-o", tmp_path / "a.safetensors", code=2).stderr
    assert "words (string)" in cli("export", prefix, "-o", tmp_path / "a.safetensors", "--skip-unsupported").stderr
    assert loaded(tmp_path / export(prefix, tmp_path / "a.npz").out)["words"].tolist() == [b"a", b"bc"]


@given(
    st.lists(
        st.lists(
            st.sampled_from(["..", ".", "/", "\\", "a", "C:", "%", ".npy", "\n", "nul"]), min_size=1, max_size=5
        ).map("".join),
        min_size=1,
        max_size=4,
        unique=True,
    )
)
def test_no_name_steers_a_write_outside(tmp_path_factory, names):
    folder = tmp_path_factory.mktemp("names")
    checkpoint = scan(save(folder / "model", {name: np.float32([n, 1]) for n, name in enumerate(names)}))
    out = folder / "deep/er/out"
    result = export(checkpoint, out, to="npy", sets=["global"])
    assert {name: np.load(out / f"{result.names[name]}.npy")[0] for name in names} == {
        name: n for n, name in enumerate(names)
    }
    assert len(list(folder.rglob("*.npy"))) == len(list(out.rglob("*.npy"))) == len(names)


def test_a_name_too_long_for_the_disk_is_named(cli, tmp_path):
    prefix = save(tmp_path / "model", {"w" * 300: noise(2)})
    assert "www... is too long" in cli("export", prefix, "-o", f"{tmp_path}/out/", code=2).stderr


def test_a_name_too_long_for_a_zip_is_named(cli, tmp_path):
    np.savez(tmp_path / "in.npz", w=noise(2))
    for command in ("export", "strip"):
        arguments = [tmp_path / "in.npz", "-o", tmp_path / "out.npz", "--rename", f"w={'w' * 70_000}"]
        assert "www... is too long" in cli(command, *arguments, code=2).stderr
        assert not (tmp_path / "out.npz").exists()
