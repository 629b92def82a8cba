"""One tensor: its facts, its slots, its statistics and its values."""

import re
from collections.abc import Iterable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ckptinspect.analysis.values import Array, Axes, parse_index, take, widened
from ckptinspect.errors import CkptError, DamagedError
from ckptinspect.formats import dtypes
from ckptinspect.model import Checkpoint, Variable, matching
from ckptinspect.scanner import scanned
from ckptinspect.storage.location import PathLike
from ckptinspect.text import natural_key

EDGE_ITEMS = 3
_WHOLE_UP_TO = 256
_BINS = 10


class Statistics(NamedTuple):
    """The first four leave out NaN and Inf. Complex numbers count by their magnitude."""

    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    zeros: int
    nan: int
    inf: int


class Bin(NamedTuple):
    low: float
    high: float
    elements: int


class Tensor(NamedTuple):
    """With `abridged`, each long axis of `values` holds its first and last few, around one stand-in."""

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


def show(checkpoint: Checkpoint | PathLike, name: str, *, all_values: bool = False) -> list[Tensor]:
    """The tensors that a key, label or glob names. `name[:2, 4]` reads and describes only that slice."""
    checkpoint, index = scanned(checkpoint), None
    if name not in checkpoint.by_name and (match := re.fullmatch(r"(?s)(.+)\[([^][]*)\]\s*", name)):
        # `w[0]` is a slice of `w` if there is one, and otherwise a glob.
        stem = match[1].rstrip()
        if matching(checkpoint.variables, [stem]) or not matching(checkpoint.variables, [name]):
            name, index = stem, match[2]
    found = sorted(checkpoint.find(name), key=lambda variable: natural_key(variable.name))
    slots: dict[str | None, list[Variable]] = {variable.name: [] for variable in found}
    for variable in checkpoint.variables:
        slots.get(variable.slot_of, []).append(variable)
    return [_describe(checkpoint, variable, slots[variable.name], index, all_values) for variable in found]


def _describe(
    checkpoint: Checkpoint, variable: Variable, slots: list[Variable], index: str | None, all_values: bool
) -> Tensor:
    try:
        axes, shape = parse_index(index or "", variable.shape)
    except CkptError as error:
        raise CkptError(f"{checkpoint.path}: {variable.label}: {error}") from None
    tensor, source = Tensor(variable, slots, index, shape), checkpoint.source
    if not source.has_values:
        return tensor._replace(note="A listing holds no values.")
    if not dtypes.width(variable.dtype) and variable.dtype != "string":
        return tensor._replace(note=f"Values of type {variable.dtype} cannot be shown.")
    if len(variable.shape) > 32:
        return tensor._replace(note="NumPy cannot hold so many axes.")
    try:
        if variable.dtype != "string":
            statistics = _statistics(take(source, variable.name, axes))
            histogram = _histogram(take(source, variable.name, axes), statistics)
            tensor = tensor._replace(statistics=statistics, histogram=histogram)
        abridged = not all_values and prod(shape) > _WHOLE_UP_TO and max(shape) > 2 * EDGE_ITEMS
        shown: Axes = [_edges(axis) for axis in axes] if abridged else axes
        parts = list(take(source, variable.name, shown)) or [np.empty(0, dtypes.numpy_dtype(variable.dtype))]
    except DamagedError as error:
        return tensor._replace(error=str(error))
    shown_shape = [min(length, 2 * EDGE_ITEMS + 1) for length in shape] if abridged else shape
    return tensor._replace(values=np.concatenate(parts).reshape(shown_shape), abridged=abridged)


def _edges(axis: range) -> list[int]:
    return [*axis[: EDGE_ITEMS + 1], *axis[-EDGE_ITEMS:]] if len(axis) > 2 * EDGE_ITEMS else list(axis)


def _real(block: Array) -> Array:
    return np.abs(widened(block)) if block.dtype.kind == "c" else widened(block)


def _statistics(blocks: Iterable[Array]) -> Statistics:
    count = zeros = nan = inf = 0
    mean = squares = np.float64(0)
    ends: list[Any] = []
    for block in blocks:
        values = _real(block)
        if not (finite := np.isfinite(values)).all():
            found = int(np.isnan(values).sum())
            nan, inf = nan + found, inf + int((~finite).sum()) - found
            values = values[finite]
        if not values.size:
            continue
        zeros += values.size - int(np.count_nonzero(values))
        exact = block if block.dtype.kind in "iu" else values  # a float64 would round a large integer
        ends = [min(ends[:1] + [exact.min().item()]), max(ends[1:] + [exact.max().item()])]  # noqa: RUF005
        with np.errstate(all="ignore"):
            # Chan's update, which keeps its precision where the mean is far from zero.
            shift, share = values.mean() - mean, values.size / (count + values.size)
            squares += values.var() * values.size + shift * shift * count * share
            mean, count = mean + shift * share, count + values.size
    if not count:
        return Statistics(None, None, None, None, zeros, nan, inf)
    return Statistics(ends[0], ends[1], float(mean), float(np.sqrt(squares / count)), zeros, nan, inf)


def _histogram(blocks: Iterable[Array], statistics: Statistics) -> tuple[Bin, ...]:
    if statistics.min is None or statistics.max is None:
        return ()
    with np.errstate(all="ignore"):
        edges = np.linspace(float(statistics.min), float(statistics.max), _BINS + 1)
        if not (np.diff(edges) > 0).all():
            return ()
    counts = np.zeros(_BINS, np.int64)
    for block in blocks:
        counts += np.histogram(_real(block), _BINS, (edges[0], edges[-1]))[0]
    return tuple(Bin(float(edges[n]), float(edges[n + 1]), int(counts[n])) for n in range(_BINS))
