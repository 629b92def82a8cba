"""Looking for NaN in bytes that are being copied, at a small part of the cost of the copy."""

from math import isnan

import numpy as np

from ckptinspect.model.dtypes import DType

_WIDE_TYPES = {"float32": "f4", "float64": "f8", "complex64": "f4", "complex128": "f8"}
# A NaN is any pattern above these, whatever its sign. NumPy compares integers far faster than 16-bit floats.
_INFINITY_BITS = {"float16": 0x7C00, "bfloat16": 0x7F80}
_SIGN_BIT = 0x8000


class NanSearch:
    """Takes one tensor's bytes in order, cut anywhere. Block types are not searched, since decoding them is slow."""

    def __init__(self, dtype: DType, big_endian: bool, header_bytes: int) -> None:
        self._dtype = dtype
        self._order = ">" if big_endian else "<"
        self._to_skip = header_bytes
        self._rest = b""
        self._is_over = not (dtype.width and dtype.is_real_or_complex)

    def finds_in(self, chunk: bytes) -> bool:
        """True for the first chunk with a NaN."""
        if self._is_over:
            return False
        data = memoryview(self._rest + chunk if self._rest else chunk)[self._to_skip :]
        self._to_skip = max(self._to_skip - len(chunk), 0)
        whole = len(data) - len(data) % self._dtype.width
        self._rest = bytes(data[whole:])
        self._is_over = whole > 0 and self._has_nan(data[:whole])
        return self._is_over

    def _has_nan(self, data: memoryview) -> bool:
        name = self._dtype.name
        if name in _WIDE_TYPES:
            return isnan(np.maximum.reduce(np.frombuffer(data, self._order + _WIDE_TYPES[name])))
        if name in _INFINITY_BITS:
            infinity = _INFINITY_BITS[name]
            if np.frombuffer(data, self._order + "i2").max() > infinity:
                return True
            return bool(np.frombuffer(data, self._order + "u2").max() > _SIGN_BIT | infinity)
        return bool(np.isnan(np.frombuffer(data, self._dtype.numpy)).any())
