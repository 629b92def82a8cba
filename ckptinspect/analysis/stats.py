"""The statistics of many tensors, from one pass over their values."""

from collections.abc import Sequence
from contextlib import suppress
from math import isfinite
from typing import NamedTuple

from ckptinspect.errors import DamagedError
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.displayable import Displayable, with_context
from ckptinspect.model.source import Source
from ckptinspect.model.variable import Variable
from ckptinspect.progress import Meter, Progress
from ckptinspect.text import plural, some_of
from ckptinspect.values.blocks import blocks
from ckptinspect.values.statistics import Statistics, StatisticsReducer
from ckptinspect.values.sweep import readable_names, sweep


class TensorStats(NamedTuple):
    """None is unknown. `min`, `max`, `mean` and `std` leave out NaN and Inf. Complex numbers count by magnitude."""

    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    zeros: int | None = None
    # The share of the elements that are zero, from 0 to 1.
    sparsity: float | None = None
    nan: int | None = None
    inf: int | None = None
    # The numbers describe a quantized tensor's stored integers, and not the real values that they stand for.
    unscaled: bool = False


class _StatsFields(NamedTuple):
    # By key.
    tensors: dict[str, TensorStats]
    zeros: int
    elements: int
    sparsity: float | None
    warnings: list[str]


class Stats(Displayable, _StatsFields):
    """The result of `stats`. The totals cover the tensors whose zeros are known, and count a tied weight once."""


def measure_values(checkpoint: Checkpoint, variables: Sequence[Variable], progress: Progress | None) -> Stats:
    source = checkpoint.source
    source.require_values()
    numeric = [variable for variable in variables if source.entries.dtype(variable.name).has_numbers]
    found = _read(source, {variable.name for variable in numeric}, progress)
    tensors = {
        variable.name: _describe(source, variable, found[variable.name]) if variable.name in found else TensorStats()
        for variable in variables
    }
    warnings = []
    lost = [variable.label for variable in numeric if variable.name not in found]
    if lost:
        warnings.append(
            f"The values of {plural(len(lost), 'tensor')} are missing or damaged: {some_of(lost)}. "
            "`ckptinspect verify` shows the cause."
        )
    counted = checkpoint.distinct(variable for variable in variables if tensors[variable.name].zeros is not None)
    zeros = sum(tensors[variable.name].zeros or 0 for variable in counted)
    elements = sum(variable.elements for variable in counted)
    stats = Stats(tensors, zeros, elements, zeros / elements if elements else None, warnings)
    return with_context(stats, variables=tuple(variables))


def _read(source: Source, wanted: set[str], progress: Progress | None) -> dict[str, Statistics]:
    """By key, without the tensors that are missing or damaged."""
    table = source.entries
    names = [name for name in readable_names(source) if name in wanted]
    meter = Meter(progress, sum(map(table.size, names)))
    # A sweep would count the padding in the last block of a packed type as values.
    padded = {name for name in names if table.tensor_type(name).elements % table.dtype(name).block_elements}
    swept = sweep(source, [name for name in names if name not in padded], lambda _: StatisticsReducer(), meter)
    for name in padded:
        reducer = StatisticsReducer()
        with suppress(DamagedError):
            for block in blocks(source, name):
                reducer.update(block)
            swept.statistics[name] = reducer.result()
        meter.add(table.size(name))
    return swept.statistics


def _describe(source: Source, variable: Variable, found: Statistics) -> TensorStats:
    quantization = source.quantization_of(variable.name)
    is_packed = variable.parameters != variable.elements
    # In these two cases a stored zero is not a weight of zero.
    is_shifted = quantization is not None and bool(quantization.read_zero_points().any())
    zeros = None if is_packed or is_shifted else found.zeros
    return TensorStats(
        min=found.min,
        max=found.max,
        mean=_unless_overflowed(found.mean),
        std=_unless_overflowed(found.std),
        zeros=zeros,
        sparsity=zeros / variable.elements if zeros is not None and variable.elements else None,
        nan=found.nan,
        inf=found.inf,
        unscaled=is_packed or quantization is not None,
    )


def _unless_overflowed(number: float | None) -> float | None:
    return number if number is not None and isfinite(number) else None
