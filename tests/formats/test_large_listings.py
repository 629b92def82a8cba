"""The paths that take many tensors at once must agree with those that take one."""

import json
import os
import random
import sys

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import save_file

import ckptinspect
from ckptinspect.model import dtypes
from ckptinspect.model.table import Extent, TensorTable
from ckptinspect.storage.location import LocalPath


def calls_made(job):
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_call")

    sys.setprofile(note)
    try:
        job()
    finally:
        sys.setprofile(None)
    return count


def save_layers(path, count):
    save_file({f"layers.{number}.weight": np.ones(8, "float32") for number in range(count)}, path)
    return path


def test_verify_on_a_cut_safetensors_file_is_linear(tmp_path):
    def calls(count):
        path = save_layers(tmp_path / f"{count}.safetensors", count)
        os.truncate(path, path.stat().st_size - count * 16)
        assert len(ckptinspect.scan(path).source.unreadable) == count // 2
        return calls_made(lambda: ckptinspect.verify(path))

    calls(2)
    assert calls(2000) < 11 * calls(200)


def test_a_name_in_two_shards_is_refused(tmp_path):
    shards = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    for shard, own in zip(shards, "az", strict=True):
        save_file({own: np.ones(2), "twice": np.ones(2)}, tmp_path / shard)
    index = {"weight_map": {"a": shards[0], "twice": shards[0], "z": shards[1]}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(ckptinspect.DamagedError, match=r"00002-of-00002\.safetensors.*twice is listed twice"):
        ckptinspect.scan(tmp_path)


def test_a_long_index_with_a_few_unusual_entries(tmp_path):
    tensors = {f"w{number:04d}": np.full(number % 5 + 1, number, "float32") for number in range(2100)}
    tensors["w0700"] = np.zeros((0, 3), "float32")
    tensors["w1600"] = np.array([b"some", b"text"], object)
    prefix = str(tmp_path / "model")
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=list(tensors), shape_and_slices=[""] * len(tensors), tensors=list(tensors.values())
    )
    checkpoint = ckptinspect.scan(prefix)
    assert [variable.name for variable in checkpoint] == list(tensors)
    for name in list(tensors)[::4]:
        np.testing.assert_array_equal(checkpoint.get_tensor(name), tensors[name], strict=True)


@pytest.mark.parametrize("seed", range(20))
def test_bytes_on_disk_counts_each_byte_of_a_file_once(seed):
    rng = random.Random(seed)
    table = TensorTable()
    file_sizes = {table.add_file(LocalPath(name)): rng.randrange(60) for name in "ab"}
    claimed = set()
    for number in range(12):
        extents = [Extent(rng.randrange(2), rng.randrange(12) * 4, rng.randrange(9)) for _ in range(rng.randint(1, 2))]
        tensor_type = table.type_of(dtypes.STRING, ())
        if len(extents) == 1:
            file, offset, size = extents[0]
            table.add(str(number), tensor_type, stored_bytes=size, file=file, offset=offset)
        else:
            table.add(str(number), tensor_type, stored_bytes=sum(extent.size for extent in extents))
            table.set_extents(str(number), extents)
        claimed |= {(file, byte) for file, offset, size in extents for byte in range(offset, offset + size)}
    assert table.bytes_on_disk(file_sizes) == sum(byte < file_sizes[file] for file, byte in claimed)


def test_a_type_from_another_table_is_shared_like_its_own():
    first, second, table = TensorTable(), TensorTable(), TensorTable()
    first.add("a", first.type_of(dtypes.FLOAT32, ()))
    table.add_table(first, ["a"], None)
    table.add("b", second.type_of(dtypes.FLOAT32, ()))
    table.add("c", table.type_of(dtypes.FLOAT32, ()))
    table.add("d", second.type_of(dtypes.FLOAT32, (2,)))
    assert table.types[0] is table.types[1] is table.types[2]
    assert table.names_where(lambda tensor_type: not tensor_type.shape) == {"a", "b", "c"}
