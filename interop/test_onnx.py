"""What we read from ONNX models, against the onnx package."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from ckptinspect import scan, size, verify

DTYPES = [np.float32, np.float16, np.float64, np.int8, np.int32, np.int64, np.uint64]


@pytest.mark.parametrize("layout", ["raw", "typed", "one data file", "a file for each"])
def test_random_tensors_read_as_onnx_loads_them(layout, tmp_path):
    random = np.random.default_rng(0)
    tensors = []
    for number, dtype in enumerate(DTYPES):
        array = random.integers(-30_000, 30_000, (300, random.integers(1, 400))).astype(dtype)
        if layout == "typed":
            data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensors.append(helper.make_tensor(f"w{number}", data_type, array.shape, array))
        else:
            tensors.append(numpy_helper.from_array(array, f"w{number}"))
    path = tmp_path / "model.onnx"
    onnx.save(
        helper.make_model(helper.make_graph([], "main", [], [], tensors)),
        path,
        save_as_external_data=layout not in ("raw", "typed"),
        all_tensors_to_one_file=layout == "one data file",
    )
    checkpoint = scan(tmp_path)
    for tensor in onnx.load(path).graph.initializer:
        np.testing.assert_array_equal(checkpoint.get_tensor(tensor.name), numpy_helper.to_array(tensor), strict=True)
    assert size(path).disk_bytes == sum(file.stat().st_size for file in tmp_path.iterdir())
    assert verify(path).ok
