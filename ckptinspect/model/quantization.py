"""How the integers of a quantized tensor stand for real numbers: (stored - zero point) x scale."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array, Shape


class Quantization(NamedTuple):
    """A tensor's scales and zero points. Making this record reads neither.

    Without an `axis`, one scale serves the whole tensor. With one, each index along that axis has a scale. With a
    `block_size` too, each run of so many elements along the axis has a scale, and the scales are in row-major order.
    """

    # Each returns a flat array. The zero points are one for each scale, or a single one that serves them all.
    read_scales: Callable[[], Array]
    read_zero_points: Callable[[], Array]
    # Never negative.
    axis: int | None = None
    block_size: int | None = None


class Decoding(NamedTuple):
    """The real values of a quantized weight. `decode` turns the stored tensor's chunks into chunks of float32."""

    shape: Shape
    decode: Callable[[Iterable[bytes]], Iterator[bytes]]
    # The type of one value, where the stored type does not tell: Keras keeps int4 in tensors of int8.
    dtype: str | None = None


class QuantizedWeight(NamedTuple):
    """A stored tensor of codes, with all that belongs to it."""

    # The keys of the tensors that hold its scales, zero points and groups.
    parts: tuple[str, ...] = ()
    # None, or a result of None, if its real values cannot be worked out. Packing can lose a weight's shape, so this
    # takes the shape that is expected, and uses it if the files allow it.
    decoding: Callable[[Shape | None], Decoding | None] | None = None
    # The keys and labels that it and its neighbours had before quantizing, by their keys now.
    former_keys: Mapping[str, str] = {}
    former_labels: Mapping[str, str] = {}
    # The keys of the scales that quantizing added for activations. They do not affect the weight's real values.
    activation_scales: tuple[str, ...] = ()
