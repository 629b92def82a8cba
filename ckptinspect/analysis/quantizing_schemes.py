"""The schemes of quantizing: what the real tool does to each weight, and what it then stores."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ckptinspect.analysis.quantizing_layers import Use, Weight
from ckptinspect.model import dtypes
from ckptinspect.values import quantizers
from ckptinspect.values.quantizers import Grid, Quantizer

_KERAS_USES = (Use.DENSE, Use.EMBEDDING, Use.REVERSE_EMBEDDING)
_KERAS_INT4_BLOCK = 128
_TFLITE_FEWEST_ELEMENTS = 1024
# A float32 scale and an int64 zero point.
_TFLITE_SCALE_BYTES = 12
_GGUF_BLOCK = 32


class Stored(NamedTuple):
    """One weight under one scheme."""

    bytes: int
    # The name of the type that it is cast to, or its quantizer. None if its values stay as they are.
    change: str | Quantizer | None = None


class Scheme(NamedTuple):
    """One way to quantize a model."""

    # It is asked only about floats.
    store: Callable[[Weight], Stored]
    # For a very large matrix, with its scales.
    bytes_per_parameter: float
    note: str
    depends_on_layers: bool = True


def unchanged(weight: Weight) -> Stored:
    return Stored(weight.variable.bytes or 0)


def _cast(dtype_name: str, weight: Weight) -> Stored:
    if weight.dtype.name == dtype_name:
        return unchanged(weight)
    return Stored(dtypes.named(dtype_name).bytes_for(weight.variable.elements), dtype_name)


def _keras_int8(weight: Weight) -> Stored:
    if weight.use not in _KERAS_USES:
        return unchanged(weight)
    size = weight.variable.elements + weight.grid.scales * weight.dtype.width
    return Stored(size, Quantizer(quantizers.keras_int8, weight.grid))


def _keras_int4(weight: Weight) -> Stored:
    if weight.use not in _KERAS_USES:
        return unchanged(weight)
    grid = weight.grid._replace(block=_KERAS_INT4_BLOCK)
    inputs = grid.length
    outputs = grid.outer * grid.channels
    if weight.use is Use.DENSE:
        codes = inputs * -(-outputs // 2)
        if grid.outer > 1 and grid.channels > 1:
            # Keras reshapes such a kernel to a matrix, and does not transpose it.
            grid = Grid(1, inputs, outputs, block=_KERAS_INT4_BLOCK)
    else:
        codes = outputs * -(-inputs // 2)
    # `g_idx` has a float32 for each input. The two tables of a reversible embedding share it.
    group_index = 0 if weight.use is Use.REVERSE_EMBEDDING else 4 * inputs
    scales_and_zeros = grid.scales * (weight.dtype.width + 1)
    return Stored(codes + scales_and_zeros + group_index, Quantizer(quantizers.keras_int4, grid))


def _tflite_int8(weight: Weight) -> Stored:
    elements = weight.variable.elements
    if weight.use is Use.FOLDED:
        return Stored(0)
    if not weight.is_matrix or elements < _TFLITE_FEWEST_ELEMENTS:
        return unchanged(weight)
    grid = Grid(1, elements, 1) if weight.is_table else weight.grid
    return Stored(elements + grid.scales * _TFLITE_SCALE_BYTES, Quantizer(quantizers.tflite_int8, grid))


def _gguf(round_trip: "quantizers.RoundTrip", block_bytes: int, weight: Weight) -> Stored:
    if not weight.is_matrix:
        return _cast("float32", weight)
    # A row of a convolution is the width of its window, which is less than a block.
    if weight.use is Use.CONVOLUTION or weight.grid.length % _GGUF_BLOCK:
        return _cast("float16", weight)
    grid = weight.grid._replace(block=_GGUF_BLOCK)
    return Stored(grid.scales * block_bytes, Quantizer(round_trip, grid))


_CAST_NOTE = "A cast converts every float. Integers are not changed."
_KERAS_NOTE = (
    "Keras quantizes Dense, EinsumDense and Embedding layers. Convolutions and recurrent layers are not changed."
)
_TFLITE_NOTE = (
    "TFLite quantizes kernels and embeddings of 1,024 elements or more. Each batch norm is assumed to be "
    "folded into the layer before it. The graph, and any constants that the converter computes, are not "
    "included."
)
_GGUF_NOTE = "GGUF keeps vectors as float32. A matrix whose rows do not divide into blocks of 32 becomes float16."

SCHEMES = {
    "float16": Scheme(partial(_cast, "float16"), 2, _CAST_NOTE, depends_on_layers=False),
    "bfloat16": Scheme(partial(_cast, "bfloat16"), 2, _CAST_NOTE, depends_on_layers=False),
    "keras-int8": Scheme(_keras_int8, 1, _KERAS_NOTE),
    "keras-int4": Scheme(_keras_int4, 0.5 + 5 / _KERAS_INT4_BLOCK, _KERAS_NOTE),
    "tflite-int8": Scheme(_tflite_int8, 1, _TFLITE_NOTE),
    "q8_0": Scheme(partial(_gguf, quantizers.q8_0, 34), 34 / _GGUF_BLOCK, _GGUF_NOTE),
    "q4_0": Scheme(partial(_gguf, quantizers.q4_0, 18), 18 / _GGUF_BLOCK, _GGUF_NOTE),
}
