"""The real values of Keras's int8, int4 and float8 weights."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import permutations
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from ckptinspect.classify.weight_names import FLOAT8_STATE
from ckptinspect.errors import DamagedError
from ckptinspect.formats.keras.config import settings
from ckptinspect.formats.keras.model_tree import ModelTree, last_part
from ckptinspect.formats.keras.quantized import configured_shape, mode_of
from ckptinspect.formats.keras.record import KerasRecord
from ckptinspect.model import dtypes
from ckptinspect.model.dtypes import Kind, Shape
from ckptinspect.model.quantization import Decoding, QuantizedWeight
from ckptinspect.model.source import Source
from ckptinspect.values.blocks import BLOCK_ELEMENTS, as_blocks, blocks
from ckptinspect.values.scaling import index_along, real_chunks, with_places

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array

_CODES = ("kernel", "quantized_kernel", "embeddings", "reverse_embeddings")
_FLOAT8 = "float8_e4m3fn"
_FLOAT8_MAX = 448
_INT8_MAX = 127
# Every slice of int8 codes reaches the maximum, except those whose weights are all close to zero.
_INT8_PEAK_SHARE = 0.9
# Above this rank there are too many orders of axes to try.
_MOST_AXES = 6


def quantized_weights(source: Source, record: KerasRecord, labels: Mapping[str, str]) -> dict[str, QuantizedWeight]:
    layers: dict[str, dict[str, str]] = defaultdict(dict)
    for key, label in labels.items():
        name = last_part(label)
        # A legacy file has the variable's own name.
        layers[key.rpartition("/")[0]]["kernel_zero" if name == "zero_point" else name] = key
    paths = {group: re.sub(r"/?vars$", "", group) for group in layers}
    configs = ModelTree(record, paths.values()).configs
    found = {}
    for group, keys in layers.items():
        names = [name for name in _CODES if name in keys and f"{name.removeprefix('quantized_')}_scale" in keys]
        plain = [keys[name] for name in (*_CODES, "bias") if name in keys]
        former_keys = {key: f"{group}/{place}" for place, key in enumerate(plain)} if last_part(group) == "vars" else {}
        for name in names:
            weight = _Weight(source, keys, name, configs.get(paths[group]))
            former_label = labels[keys[name]].removesuffix(name) + weight.name
            found[keys[name]] = QuantizedWeight(weight.parts, weight.decoding, former_keys, {keys[name]: former_label})
    return found


class _Weight:
    """One tensor of codes. `keys` has its layer's variables by name, and `config` is None if the file has none."""

    def __init__(self, source: Source, keys: Mapping[str, str], name: str, config: Any) -> None:
        self.source = source
        self.config = config
        self.name = name.removeprefix("quantized_")
        self.codes = source.entries[keys[name]]
        self.scale = source.entries[keys[f"{self.name}_scale"]]
        self.zero = keys.get(f"{self.name}_zero")
        self.groups = keys.get("g_idx")
        self.is_float8 = self.codes.dtype.kind is Kind.FLOAT and all(part in keys for part in FLOAT8_STATE)
        parts = FLOAT8_STATE if self.is_float8 else (f"{self.name}_scale", f"{self.name}_zero", "g_idx", "awq_scales")
        self.parts = tuple(keys[part] for part in parts if part in keys)

    def decoding(self, expected: Shape | None) -> Decoding | None:
        """None for GPTQ, AWQ and ternary weights, and for a layout that we do not know."""
        if self.is_float8:
            return Decoding(self.codes.shape, self._decode_float8, _FLOAT8) if self.scale.elements == 1 else None
        mode = mode_of(self.config)
        is_known_mode = not mode or mode.startswith(("int8", "int4")) or "float" in mode
        if self.codes.dtype.name != "int8" or not (is_known_mode and self.scale.shape and self.codes.elements):
            return None
        matrix = None if mode.startswith("int8") else self._int4_matrix(expected)
        axes = None if mode.startswith("int4") or self.groups else self._int8_axes
        # Without a config, only the expected shape or the codes themselves tell int8 from packed int4.
        is_unpacked = mode.startswith("int8") or (expected == self.codes.shape and matrix != expected)
        if axes is not None and (is_unpacked or self._looks_like_int8):
            return Decoding(self.codes.shape, partial(self._decode_int8, axes))
        if matrix is None:
            return None
        return Decoding(self._int4_shape(matrix, expected), partial(self._decode_int4, matrix), "int4")

    def _decode_float8(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The kernel is stored in full, and rounded in each call."""
        scale = np.float32(self._read(self.scale.name).item())

        def real_values(kernel: Array, _: Array) -> Array:
            inside = np.clip(kernel.astype(np.float32) / scale, -_FLOAT8_MAX, _FLOAT8_MAX)
            values: Array = inside.astype(dtypes.named(_FLOAT8).numpy).astype(np.float32) * scale
            return values

        return real_chunks(as_blocks(chunks, self.codes.dtype, self.codes.elements), real_values)

    def _read(self, key: str) -> Array:
        return np.asarray(self.source.get_tensor(key))

    # int8

    @cached_property
    def _int8_axes(self) -> tuple[int, ...] | None:
        """The axes of the weight that its scales run along, in the order in which the scales have them."""
        shape = self.codes.shape
        if len(self.scale.shape) == 1 and len(shape) == 2 and "equation" not in settings(self.config):
            axis = 0 if self.name == "embeddings" else 1
            return (axis,) if shape[axis] == self.scale.elements else None
        if len(shape) > _MOST_AXES:
            return None
        sizes = [size for size in self.scale.shape if size != 1]
        orders = permutations(range(len(shape)), len(sizes))
        fitting = [axes for axes in orders if [shape[axis] for axis in axes] == sizes]
        equation = re.fullmatch(r".*,(\w+)->(.*)", str(settings(self.config).get("equation")))
        if equation:
            kernel, output = equation.groups()
            kept = [kernel.index(letter) for letter in output if letter in kernel[: len(shape)]]
            axes = tuple(axis for axis in kept if shape[axis] != 1)
            return axes if axes in fitting else None
        # Axes of one size are taken to keep their order, as they do in Keras's own layers.
        choices = list({frozenset(axes): axes for axes in reversed(fitting)}.values())
        if len(choices) > 1:
            shares = list(map(self._peak_share, choices))
            choices = [axes for axes, share in zip(choices, shares, strict=True) if share == max(shares)]
        return choices[0] if len(choices) == 1 else None

    @cached_property
    def _looks_like_int8(self) -> bool:
        return self._int8_axes is not None and self._peak_share(self._int8_axes) >= _INT8_PEAK_SHARE

    def _peak_share(self, axes: tuple[int, ...]) -> float:
        """Keras scales each slice so that its largest code is 127. The share of these slices in which that holds."""
        is_used = np.zeros(self.scale.elements, bool)
        has_peak = is_used.copy()
        for codes, places in with_places(blocks(self.source, self.codes.name)):
            index = index_along(places, self.codes.shape, axes)
            is_used[index[codes != 0]] = True
            has_peak[index[np.abs(codes) == _INT8_MAX]] = True
        return float(has_peak.sum() / is_used.sum()) if is_used.any() else 1.0

    def _decode_int8(self, axes: tuple[int, ...], chunks: Iterable[bytes]) -> Iterator[bytes]:
        scales = self._read(self.scale.name).ravel()
        codes = as_blocks(chunks, self.codes.dtype, self.codes.elements)
        return real_chunks(codes, lambda block, places: block / scales[index_along(places, self.codes.shape, axes)])

    # int4

    @property
    def _channel_axis(self) -> int:
        """Each index along this axis of the matrix has its own scales. Groups run along the other."""
        return 0 if self.name == "embeddings" else 1

    @property
    def _packed_axis(self) -> int:
        return 0 if self.name == "reverse_embeddings" else 1

    def _int4_matrix(self, expected: Shape | None) -> Shape | None:
        """The shape of the unpacked codes. None if the tensors are not laid out as int4."""
        stored = self.codes.shape
        is_grouped = self.groups is not None
        if len(stored) != 2 or len(self.scale.shape) != (2 if is_grouped else 1):
            return None
        if is_grouped and (self.zero is None or self.source.entries.shape(self.zero) != self.scale.shape):
            return None
        channels = self.scale.shape[self._channel_axis if is_grouped else 0]
        if self.groups is not None:
            lengths = [self.source.entries[self.groups].elements]
        elif self.name == "kernel":
            lengths = [stored[0]]
        else:
            # The last half of a byte may be padding.
            configured = configured_shape(self.config)
            lengths = [expected[self._packed_axis]] if expected and len(expected) == 2 else []
            lengths = [configured[-1]] if configured else [*lengths, 2 * stored[self._packed_axis]]
        for length in lengths:
            matrix = (channels, length) if self._channel_axis == 0 else (length, channels)
            packed = tuple(-(-size // 2) if axis == self._packed_axis else size for axis, size in enumerate(matrix))
            if packed == stored:
                return matrix
        return None

    def _int4_shape(self, matrix: Shape, expected: Shape | None) -> Shape:
        """An EinsumDense reshapes its kernel to a matrix."""
        if self.name != "kernel":
            return matrix
        configured = configured_shape(self.config)
        if configured and prod(configured) == prod(matrix):
            return configured
        return expected if expected and len(expected) > 2 and prod(expected) == prod(matrix) else matrix

    def _decode_int4(self, matrix: Shape, chunks: Iterable[bytes]) -> Iterator[bytes]:
        scales = self._read(self.scale.name)
        codes = self._unpacked(matrix, chunks)
        channel_axis = self._channel_axis
        if self.groups is None or self.zero is None:
            return real_chunks(codes, lambda block, places: block / scales[index_along(places, matrix, [channel_axis])])
        zeros = self._read(self.zero)
        groups = self._read(self.groups).ravel()
        if not ((groups >= 0) & (groups < scales.shape[1 - channel_axis])).all():
            raise DamagedError(f"{self.groups} refers to groups that have no scale", where=self.source.location)
        groups = groups.astype(np.int64)

        def real_values(block: Array, places: Array) -> Array:
            rows, columns = np.divmod(places, matrix[1])
            index = (rows, groups[columns]) if channel_axis == 0 else (groups[rows], columns)
            values: Array = (block - zeros[index]) * scales[index]
            return values

        return real_chunks(codes, real_values)

    def _unpacked(self, matrix: Shape, chunks: Iterable[bytes]) -> Iterator[Array]:
        """Each byte holds two neighbours along the packed axis, the first in its low half."""
        rows_left, columns = matrix
        width = self.codes.shape[1]
        length = max(BLOCK_ELEMENTS // width, 1) * width
        for block in as_blocks(chunks, self.codes.dtype, self.codes.elements, length=length):
            band = block.reshape(-1, width)
            halves = np.stack([(band << 4) >> 4, band >> 4], self._packed_axis + 1)
            rows = halves.reshape(-1, width * 2 if self._packed_axis else width)[:rows_left, :columns]
            rows_left -= len(rows)
            yield rows.ravel()
