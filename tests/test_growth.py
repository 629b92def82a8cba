"""Work grows in step with the input, and memory does not follow a tensor's size. Nothing here is timed."""

import tempfile
import zipfile
from collections import Counter
from functools import cache
from itertools import count
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ckptinspect import scan, show
from ckptinspect.formats.keras import hdf5
from ckptinspect.formats.keras.dataset_values import overwrite
from ckptinspect.formats.keras.heap_check import HeapCheck
from ckptinspect.model.source import Source
from ckptinspect.protos import slices
from ckptinspect.runs import history_reading
from ckptinspect.values import blocks
from tests.growth import inputs
from tests.growth.costs import assert_linear, peak_of
from tests.support import noise, save

LAYERS = (4, 8, 20)
LARGE_SHAPE = (6144, 1024)  # 24 MiB
MOST_BYTES = 12 << 20
READING = ["ls IN", "ls IN --tree", "size IN --by-scope", "diff IN IN", "estimate IN --optimizer adam", "audit IN"]
VALUES = ["verify IN", "diff IN IN --values", "export IN -o OUT.safetensors"]
STRIP = "strip IN -o OUT"
NOT_STRIPPED = [inputs.torch_distributed, inputs.orbax, inputs.gguf, inputs.onnx, inputs.tflite]
# These commands work on the table, whatever the format. One format of each naming style stands for the rest.
ALL_COMMANDS = [inputs.bundle, inputs.objects, inputs.safetensors, inputs.listing]


def commands_for(writer):
    if writer is inputs.keras_one_layer:
        return ["ls IN"]
    commands = READING if writer in ALL_COMMANDS else ["audit IN"]
    if writer is inputs.listing:
        return commands
    commands = commands + (VALUES if writer in ALL_COMMANDS else VALUES[-1:])
    return commands if writer in NOT_STRIPPED else [*commands, STRIP]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return cache(lambda writer, layers: writer(tmp_path_factory.mktemp("model"), layers, (4, 4)))


@pytest.fixture
def run(cli, tmp_path):
    numbers = count()

    def call(command, path):
        out = tmp_path / f"out{next(numbers)}"
        suffix = "".join(path.suffixes) if path.is_file() else ""
        places = {"IN": path, "OUT": f"{out}{suffix}", "OUT.safetensors": f"{out}.safetensors"}
        cli(*(places.get(word, word) for word in command.split()))

    return call


@pytest.mark.parametrize("writer", inputs.WRITERS)
def test_the_inputs_are_understood(written, writer):
    variables = scan(written(writer, 4)).variables
    assert len(variables) >= 8
    if writer in inputs.WITH_SLOTS:
        assert sum(variable.role == "slot" for variable in variables) == 16
    if writer in inputs.WITH_SLOTS and writer is not inputs.trainer:
        assert len({variable.slot_of for variable in variables} - {None}) == 8


@pytest.mark.parametrize(("writer", "command"), [(w, command) for w in inputs.WRITERS for command in commands_for(w)])
def test_more_layers(written, run, writer, command):
    # A tiny file is also checked for being a Git LFS pointer, which costs more than a layer of these formats does.
    sizes = (20, 40, 100) if writer in (inputs.safetensors, inputs.bundle) else LAYERS
    paths = {layers: written(writer, layers) for layers in sizes}
    assert_linear(lambda layers: run(command, paths[layers]), sizes)


@pytest.mark.parametrize("command", ["du IN", "history IN", "prune IN --keep-last 2 --strip"])
def test_more_steps(run, tmp_path, monkeypatch, command):
    sizes = (4, 8, 24)
    monkeypatch.setattr(history_reading, "MOST_OPEN", 2)
    for steps in sizes:
        (tmp_path / f"run{steps}").mkdir()
        for step in range(1, steps + 1):
            values = {"w": noise(4, 4) + step / 1000, "w/Momentum": noise(4, 4)}
            save(tmp_path / f"run{steps}" / f"model.ckpt-{100 * step}", values)
    assert_linear(lambda steps: run(command, tmp_path / f"run{steps}"), sizes)


def grid(folder, rows):
    specs = [f"{2 * rows} 8 {2 * row},2:{2 * column},2" for row in range(rows) for column in range(4)]
    return save(folder / f"grid{rows}", [("w", noise(2, 2))] * len(specs), specs)


def test_more_slices_on_two_axes(run, tmp_path):
    paths = {rows: grid(tmp_path, rows) for rows in LAYERS}
    assert_linear(lambda rows: run("verify IN", paths[rows]), LAYERS)


def test_an_overlap_does_not_make_up_for_a_gap():
    cells = [(slices.Span(row, 1), slices.Span(column, 1)) for row in range(2) for column in range(2)]
    assert slices.tiles(cells, (2, 2))
    assert not slices.tiles([cells[0], cells[0], cells[3], cells[3]], (2, 2))


# One large tensor


def compressed_h5(folder, values, chunks=True):
    with h5py.File(folder / "model.weights.h5", "w") as file:
        file.create_dataset("layers/dense/vars/0", data=values, compression="gzip", compression_opts=1, chunks=chunks)
    return folder / "model.weights.h5"


def wide_row_h5(folder, layers, shape):
    return compressed_h5(folder, np.ones((1, *shape), np.float32))


def wide_row_in_slices(folder, layers, shape):
    rows, columns = shape
    specs = [f"1 {rows} {columns} -:-:{start},{columns // 2}" for start in (0, columns // 2)]
    return save(folder / "model", [("w", noise(1, rows, columns // 2))] * 2, specs)


def deflated_keras(folder, layers, shape):
    return inputs.keras_archive(folder, layers, shape, zipfile.ZIP_DEFLATED)


@pytest.mark.parametrize(
    "writer",
    [
        *(inputs.bundle, inputs.pytorch, inputs.torch_distributed, inputs.safetensors, inputs.npz),
        *(inputs.gguf, inputs.onnx, inputs.tflite, deflated_keras, wide_row_h5, wide_row_in_slices),
    ],
)
def test_a_large_tensor_is_not_held_whole(run, writer, monkeypatch):
    monkeypatch.setattr(inputs, "noise", lambda *shape: np.resize(noise(1024), shape))
    commands = ["verify IN", VALUES[-1]] + ([] if writer in NOT_STRIPPED else [STRIP])
    with tempfile.TemporaryDirectory() as folder:
        path = writer(Path(folder), 1, LARGE_SHAPE)
        for command in commands:
            assert peak_of(lambda command=command: run(command, path)) < MOST_BYTES, command


@pytest.mark.parametrize("chunks", [(64, 1024), (64, 16), (24, 100)])
def test_each_hdf5_chunk_is_read_once(tmp_path, monkeypatch, chunks):
    monkeypatch.setattr(hdf5, "CHUNK_BYTES", 4096)
    values = noise(64, 1024)
    path = compressed_h5(tmp_path, values, chunks)
    # Without a cache, HDF5 treats small chunks as it does large ones.
    opened = h5py.File
    monkeypatch.setattr(h5py, "File", lambda *arguments: opened(*arguments, rdcc_nbytes=0))
    sizes = []
    read = HeapCheck.read
    monkeypatch.setattr(HeapCheck, "read", lambda self, offset, size: sizes.append(size) or read(self, offset, size))
    source = scan(path).source
    sizes.clear()
    np.testing.assert_array_equal(source.get_tensor("layers/dense/vars/0"), values)
    assert values.nbytes / 2 < sum(sizes) < 1.2 * path.stat().st_size


@settings(max_examples=25)
@given(st.data())
def test_hdf5_bands_of_any_size(tmp_path_factory, data):
    shape = data.draw(st.lists(st.integers(1, 6), min_size=1, max_size=4))
    values = noise(*shape)
    chunks = tuple(data.draw(st.integers(1, length)) for length in shape)
    path = compressed_h5(tmp_path_factory.mktemp("bands"), np.zeros(shape, ">f4"), chunks)
    start, stop = sorted(data.draw(st.integers(0, values.size)) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hdf5, "CHUNK_BYTES", data.draw(st.sampled_from([4, 28, 256])))
        patch.setattr(hdf5, "_LARGEST_BAND_BYTES", data.draw(st.sampled_from([4, 100, 4096])))
        with h5py.File(path, "r+") as file:
            overwrite(file["layers/dense/vars/0"], [value.tobytes() for value in values.flat])
            np.testing.assert_array_equal(file["layers/dense/vars/0"], values)
        with scan(path).source as source:
            assert b"".join(source.chunks("layers/dense/vars/0", start, stop)) == values.ravel()[start:stop].tobytes()


@pytest.mark.parametrize(
    "index", [":, 0", "::-1, 0", "::7, 3", "::-7, ::-5", "5:, 1:", "-1, ::-1", "3, 4", "::-1, 5:2"]
)
@pytest.mark.parametrize("band_bytes", [64, 1024])
def test_a_slice_of_a_compressed_tensor_takes_few_passes(tmp_path, monkeypatch, index, band_bytes):
    monkeypatch.setattr(blocks, "CHUNK_BYTES", band_bytes)
    values = noise(300, 32)
    np.savez_compressed(tmp_path / "model.npz", w=values)
    unpacked = Counter()
    chunks = Source.chunks

    def counted(self, name, start=0, stop=None):
        unpacked[name] += start
        return chunks(self, name, start, stop)

    monkeypatch.setattr(Source, "chunks", counted)
    (tensor,) = show(tmp_path / "model.npz", f"w[{index}]", all_values=True)
    np.testing.assert_array_equal(tensor.values, eval(f"values[{index}]"), strict=True)
    # To reach the starts of the reads, for the statistics, the histogram and the values.
    assert unpacked["w"] <= 3 * 2 * values.size


def test_a_reversed_slice_is_abridged_as_numpy_does(cli, tmp_path):
    values = np.arange(600).reshape(30, 20)
    np.savez_compressed(tmp_path / "model.npz", w=values)
    with np.printoptions(threshold=10, linewidth=120):
        assert str(values[::-1, ::-2]) in cli("show", tmp_path / "model.npz", "w[::-1, ::-2]").stdout
