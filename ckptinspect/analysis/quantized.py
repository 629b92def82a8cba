"""The records of `estimate --quantize`. This module needs no NumPy, so a plain estimate loads none."""

from typing import NamedTuple


class QuantizedVariable(NamedTuple):
    """One weight under one scheme. `bytes` includes its scales. An error of None is unknown, or infinite."""

    name: str
    label: str
    bytes: int
    relative_error: float | None
    original_bytes: int
    # The scheme casts or quantizes it.
    changed: bool


class QuantizedScope(NamedTuple):
    """The weights of one scope under one scheme."""

    scope: str
    bytes: int
    relative_error: float | None
    original_bytes: int


class Quantized(NamedTuple):
    """The weights that inference needs, under one scheme.

    A relative error is the norm of the difference over the norm of the original, taken over the floats.
    """

    scheme: str
    tensor_bytes: int
    relative_error: float | None
    variables: list[QuantizedVariable]
    original_bytes: int
    scopes: list[QuantizedScope]
    notes: list[str]
