"""Turning the codes of quantized tensors into real values, a block at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from ckptinspect.model.dtypes import Shape
from ckptinspect.model.quantization import Decoding, Quantization
from ckptinspect.model.table import Entry
from ckptinspect.values.blocks import as_blocks

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array


def with_places(blocks: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
    """Each block, with the flat positions of its elements in the tensor."""
    start = 0
    for block in blocks:
        yield block, np.arange(start, start + len(block))
        start += len(block)


def real_chunks(codes: Iterable[Array], real_values: Callable[[Array, Array], Array]) -> Iterator[bytes]:
    """`real_values` takes codes and their flat positions. The result is rounded to float32, as the frameworks do."""
    for block, places in with_places(codes):
        with np.errstate(all="ignore"):
            values = real_values(block.astype(np.float64), places).astype("<f4")
        yield values.tobytes()


def index_along(places: Array, shape: Shape, axes: Iterable[int]) -> Array:
    """For flat positions in a tensor, those in an array that has only these of its axes, in this order."""
    index = np.zeros_like(places)
    for axis in axes:
        index = index * shape[axis] + places // prod(shape[axis + 1 :]) % shape[axis]
    return index


def scaled(entry: Entry, quantization: Quantization) -> Decoding:
    """(stored - zero point) x scale."""

    def decode(chunks: Iterable[bytes]) -> Iterator[bytes]:
        scales = quantization.read_scales().astype(np.float32)
        zero_points = np.broadcast_to(quantization.read_zero_points(), scales.shape)

        def real_values(codes: Array, places: Array) -> Array:
            index = _scale_index(places, entry.shape, quantization)
            values: Array = (codes - zero_points[index].astype(np.float64)) * scales[index]
            return values

        return real_chunks(as_blocks(chunks, entry.dtype, entry.elements), real_values)

    return Decoding(entry.shape, decode)


def _scale_index(places: Array, shape: Shape, quantization: Quantization) -> Array:
    axis = quantization.axis
    if axis is None:
        return np.zeros_like(places)
    along = index_along(places, shape, [axis])
    if not quantization.block_size:
        return along
    inner = prod(shape[axis + 1 :])
    blocks = -(-shape[axis] // quantization.block_size)
    outer = places // (inner * shape[axis])
    index: Array = (outer * blocks + along // quantization.block_size) * inner + places % inner
    return index
