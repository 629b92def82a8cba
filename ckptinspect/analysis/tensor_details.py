"""One tensor: its facts, its slots, its statistics and its values."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ckptinspect.errors import CkptError, DamagedError, LimitError
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.constants import with_constants
from ckptinspect.model.displayable import Displayable
from ckptinspect.model.dtypes import Kind
from ckptinspect.model.limits import NUMPY_AXES
from ckptinspect.model.source import Source
from ckptinspect.model.variable import Variable
from ckptinspect.text import natural_key
from ckptinspect.values.blocks import take
from ckptinspect.values.heat_map import HeatMap, HeatMapReducer
from ckptinspect.values.index import Selection, parse_index
from ckptinspect.values.statistics import HistogramReducer, Statistics, StatisticsReducer, widened

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array

EDGE_ITEMS = 3
_MOST_SHOWN_WHOLE = 256
# An empty tensor costs its file nothing, so its other axes can be too long to print, or for NumPy to hold.
_MOST_EMPTY_ROWS = 1 << 20
_BINS = 10
_NAME_AND_INDEX = re.compile(r"(?s)(?P<name>.+)\[(?P<index>[^][]*)\]\s*")


class Bin(NamedTuple):
    """One bar of a histogram."""

    low: float
    high: float
    elements: int


class Scaling(NamedTuple):
    """A quantized tensor's real values are (stored - zero point) x scale. It describes the whole tensor, not a slice.

    The arrays are flat. `axis` is None for a single scale, and `block_size` is None for one scale to each index.
    """

    scales: Array
    zero_points: Array
    axis: int | None
    block_size: int | None


class _TensorFields(NamedTuple):
    variable: Variable
    slots: list[Variable]
    slice: str | None
    shape: tuple[int, ...]
    statistics: Statistics | None = None
    histogram: tuple[Bin, ...] = ()
    values: Array | None = None
    abridged: bool = False
    # Why there are no values: by the nature of the file or type, or through damage.
    note: str | None = None
    error: str | None = None
    # With this, `values` and `statistics` are those of the stored integers.
    quantization: Scaling | None = None


class Tensor(Displayable, _TensorFields):
    """A result of `show`. With `abridged`, each long axis of `values` holds its first and last few, around one more."""

    def _main_facts(self) -> Mapping[str, object]:
        variable = self.variable
        facts = {"label": variable.label, "dtype": variable.dtype, "shape": self.shape, "role": variable.role}
        problem = {"error": self.error} if self.error else {}
        return {**facts, **problem, **(self.statistics._asdict() if self.statistics else {})}


class Preview(NamedTuple):
    """What `browse` shows of a tensor. Only one with several numbers has a heat map."""

    tensor: Tensor
    heat_map: HeatMap | None = None


def preview_tensor(checkpoint: Checkpoint, row: int, before_block: Callable[[], None]) -> Preview:
    """All of one tensor, without its slots. `before_block` can raise an exception to stop the reading."""
    variable = checkpoint.variable(row)
    selection = parse_index("", variable.shape)
    reducer = HeatMapReducer(variable.shape)

    def watch(block: Array) -> None:
        before_block()
        if not reducer.is_complete:
            reducer.update(block)

    tensor = Tensor(variable, [], None, selection.shape)
    tensor = _with_values(checkpoint.source, tensor, selection, all_values=False, watch=watch)
    if tensor.statistics is None or variable.elements < 2:
        return Preview(tensor)
    return Preview(tensor, reducer.result())


def describe_tensors(checkpoint: Checkpoint, name: str, all_values: bool) -> list[Tensor]:
    sliced = _NAME_AND_INDEX.fullmatch(name)
    checkpoint = with_constants(checkpoint, [name, sliced["name"].rstrip()] if sliced else [name])
    pattern, index = _split_index(checkpoint, name)
    found = sorted(checkpoint.find(pattern), key=lambda variable: natural_key(variable.name))
    slots: dict[str | None, list[Variable]] = {variable.name: [] for variable in found}
    for row, owner in enumerate(checkpoint.columns.owners):
        if owner in slots:
            slots[owner].append(checkpoint.variable(row))
    tensors = []
    for variable in found:
        try:
            selection = parse_index(index or "", variable.shape)
        except CkptError as error:
            raise CkptError(f"{checkpoint.path}: {variable.label}: {error}") from None
        tensor = Tensor(variable, slots[variable.name], index, selection.shape)
        try:
            tensors.append(_with_values(checkpoint.source, tensor, selection, all_values))
        except (DamagedError, LimitError) as error:
            tensors.append(tensor._replace(error=str(error)))
    return tensors


def _split_index(checkpoint: Checkpoint, name: str) -> tuple[str, str | None]:
    """`w[0]` is a slice of `w` if there is one, and otherwise a glob."""
    match = _NAME_AND_INDEX.fullmatch(name)
    if match is None or name in checkpoint.source.entries:
        return name, None
    stem = match["name"].rstrip()
    if not checkpoint.rows_matching([stem]) and checkpoint.rows_matching([name]):
        return name, None
    return stem, match["index"]


def _with_values(
    source: Source,
    tensor: Tensor,
    selection: Selection,
    all_values: bool,
    watch: Callable[[Array], None] | None = None,
) -> Tensor:
    """`watch` sees each block of numbers, in both passes over them."""
    name = tensor.variable.name
    dtype = source.entries.dtype(name)
    if not source.has_values:
        return tensor._replace(note="A listing holds no values.")
    if not dtype.has_numbers and dtype.kind is not Kind.STRING:
        return tensor._replace(note=f"Values of type {dtype} cannot be shown.")
    if len(tensor.variable.shape) > NUMPY_AXES:
        return tensor._replace(note="NumPy cannot hold so many axes.")
    if 0 in selection.shape and prod(filter(None, selection.shape)) > _MOST_EMPTY_ROWS:
        return tensor._replace(note="It has no elements.")
    if dtype.has_numbers:
        statistics = _statistics(_real_blocks(source, name, selection, watch))
        histogram = _histogram(_real_blocks(source, name, selection, watch), statistics)
        tensor = tensor._replace(statistics=statistics, histogram=histogram, quantization=_scaling(source, name))

    shape = selection.shape
    axes: list[range] | list[list[int]] = _ascending(selection)
    abridged = not all_values and prod(shape) > _MOST_SHOWN_WHOLE and max(shape) > 2 * EDGE_ITEMS
    if abridged:
        axes = [sorted(_edges(axis)) for axis in selection.axes]
        shape = tuple(min(length, 2 * EDGE_ITEMS + 1) for length in shape)
    parts = list(take(source, name, axes))
    if not parts:
        parts = [dtype.to_array(b"") if dtype.has_numbers else np.empty(0, object)]
    values = np.concatenate(parts)
    descending = tuple(number for number, axis in enumerate(selection.axes) if axis.step < 0)
    if descending and values.size:
        values = np.flip(values.reshape([len(axis) for axis in axes]), descending).copy()
    return tensor._replace(values=values.reshape(shape), abridged=abridged)


def _ascending(selection: Selection) -> list[range]:
    """A compressed tensor can only be read forwards."""
    return [axis[::-1] if axis.step < 0 else axis for axis in selection.axes]


def _scaling(source: Source, name: str) -> Scaling | None:
    found = source.quantization_of(name)
    if found is None:
        return None
    return Scaling(found.read_scales(), found.read_zero_points(), found.axis, found.block_size)


def _edges(axis: range) -> list[int]:
    if len(axis) <= 2 * EDGE_ITEMS:
        return list(axis)
    return [*axis[: EDGE_ITEMS + 1], *axis[-EDGE_ITEMS:]]


def _real_blocks(
    source: Source, name: str, selection: Selection, watch: Callable[[Array], None] | None
) -> Iterator[Array]:
    for block in take(source, name, _ascending(selection)):
        if watch is not None:
            watch(block)
        yield np.abs(widened(block)) if block.dtype.kind == "c" else block


def _statistics(blocks: Iterator[Array]) -> Statistics:
    reducer = StatisticsReducer()
    for block in blocks:
        reducer.update(block)
    return reducer.result()


def _histogram(blocks: Iterator[Array], statistics: Statistics) -> tuple[Bin, ...]:
    """Empty where the values are too close together to fill separate bins."""
    if statistics.min is None or statistics.max is None:
        return ()
    with np.errstate(all="ignore"):
        edges = np.linspace(float(statistics.min), float(statistics.max), _BINS + 1)
        if not (np.diff(edges) > 0).all():
            return ()
    reducer = HistogramReducer(edges[0], edges[-1], _BINS)
    for block in blocks:
        reducer.update(block)
    return tuple(Bin(float(edges[n]), float(edges[n + 1]), count) for n, count in enumerate(reducer.result()))
