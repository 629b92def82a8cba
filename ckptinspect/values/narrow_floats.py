"""The extremes of 16-bit and 8-bit floats, found from their bit patterns.

NumPy compares integers far faster than it converts these types, and it needs no import of ml_dtypes, which is slow.
"""

from math import ldexp
from typing import NamedTuple

import numpy as np

from ckptinspect.model.dtypes import DType


class _Layout(NamedTuple):
    """A sign bit, an exponent and a fraction. Without the sign, a greater pattern is a greater number."""

    exponent_bits: int
    fraction_bits: int
    # Without the sign, this pattern and all above it are Inf or NaN.
    first_non_finite: int

    @property
    def sign_bit(self) -> int:
        return 1 << (self.exponent_bits + self.fraction_bits)

    def magnitude(self, pattern: int) -> float | None:
        """None for Inf and NaN."""
        pattern &= self.sign_bit - 1
        if pattern >= self.first_non_finite:
            return None
        exponent, fraction = divmod(pattern, 1 << self.fraction_bits)
        if exponent:
            fraction += 1 << self.fraction_bits  # the leading 1, which subnormals lack
        bias = (1 << (self.exponent_bits - 1)) - 1
        return ldexp(fraction, max(exponent, 1) - bias - self.fraction_bits)


_LAYOUTS = {
    "float16": _Layout(5, 10, 0x7C00),
    "bfloat16": _Layout(8, 7, 0x7F80),
    "float8_e5m2": _Layout(5, 2, 0x7C),
    "float8_e4m3fn": _Layout(4, 3, 0x7F),
}


def narrow_extremes(data: bytes, dtype: DType) -> tuple[float, float] | None:
    """The least and the greatest value. None for other types, and for data that needs a closer look, such as NaN."""
    layout = _LAYOUTS.get(dtype.name)
    if layout is None or not dtype.width or not data:
        return None
    unsigned = np.frombuffer(data, f"u{dtype.width}")
    # As unsigned integers the negative numbers come last, and as signed integers the positive ones do.
    last_unsigned = int(np.maximum.reduce(unsigned))
    last_signed = int(np.maximum.reduce(unsigned.view(f"i{dtype.width}")))
    has_negative = last_unsigned >= layout.sign_bit
    has_positive = last_signed >= 0
    below = layout.magnitude(last_unsigned)
    above = layout.magnitude(last_signed)
    if below is None or above is None:
        return None
    if has_negative and has_positive:
        # 0.0 and -0.0 are equal, so the patterns must not be what chooses between them.
        return (-below, above) if below and above else None
    nearest_to_zero = layout.magnitude(int(np.minimum.reduce(unsigned)))
    assert nearest_to_zero is not None
    return (-below, -nearest_to_zero) if has_negative else (nearest_to_zero, above)
