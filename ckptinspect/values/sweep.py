"""One pass over many tensors, on several threads: it checks their checksums, and feeds their values to reducers."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic

from ckptinspect.errors import DamagedError
from ckptinspect.model.dtypes import DType
from ckptinspect.model.source import Source
from ckptinspect.progress import Meter
from ckptinspect.rules import Rule
from ckptinspect.values.jobs import in_jobs, run_jobs
from ckptinspect.values.reading import read_tensors
from ckptinspect.values.reducer import Reducer, Statistic

# What one thread takes on at a time.
_JOB_BYTES = 16 << 20
_LOCAL_THREADS = 4
_REMOTE_THREADS = 6
# Below this mean size Python's own work outweighs the reading, and threads would only contend for it.
_THREADS_FROM_BYTES = 16 << 10


@dataclass
class Swept(Generic[Statistic]):
    """What a pass found, by the tensors' names."""

    statistics: dict[str, Statistic] = field(default_factory=dict)
    # The message of the error for each tensor that could not be read.
    damage: dict[str, str] = field(default_factory=dict)

    def add(self, other: "Swept[Statistic]") -> None:
        self.statistics.update(other.statistics)
        self.damage.update(other.damage)


def readable_names(source: Source) -> list[str]:
    """The tensors in storage order, without those that are already known to be lost."""
    lost: set[str] = set()
    for problem in source.problems:
        if problem.rule is not Rule.DAMAGED_TENSOR:
            lost.update(problem.variables)
    return [name for name in source.entries.storage_order() if name not in lost]


def sweep(
    source: Source,
    names: Sequence[str],
    reducer_for: Callable[[DType], Reducer[Statistic] | None] | None,
    meter: Meter,
) -> Swept[Statistic]:
    """Read each named tensor once, in bounded memory.

    `reducer_for` makes a new reducer for a tensor of that type, or returns None where only the checksum matters.
    """
    dtype_of = source.entries.dtype
    return sweep_by_name(source, names, lambda name: reducer_for(dtype_of(name)) if reducer_for else None, meter)


def sweep_by_name(
    source: Source, names: Sequence[str], reducer_for: Callable[[str], Reducer[Statistic] | None], meter: Meter
) -> Swept[Statistic]:
    """As `sweep`, for reducers that depend on which tensor it is."""
    work = _Sweep(source, reducer_for, meter)
    swept: Swept[Statistic] = Swept()
    jobs = in_jobs(names, source.entries.size, _JOB_BYTES)
    for part in run_jobs(work.read, jobs, _thread_count(source, names), work.stopping):
        swept.add(part)
    return swept


class _Sweep(Generic[Statistic]):
    """What the threads of one pass share."""

    def __init__(self, source: Source, reducer_for: Callable[[str], Reducer[Statistic] | None], meter: Meter) -> None:
        self.source = source
        self.reducer_for = reducer_for
        self.meter = meter
        self.stopping = threading.Event()

    def read(self, names: list[str]) -> Swept[Statistic]:
        table = self.source.entries
        swept: Swept[Statistic] = Swept()
        for name, chunks in zip(names, read_tensors(self.source, names), strict=True):
            dtype = table.dtype(name)
            try:
                if dtype.block_bytes:
                    self._read_numbers(name, dtype, chunks, swept)
                else:
                    self.meter.add(table.size(name))
                    self.source.check_opaque(name)
            except DamagedError as error:
                swept.damage[name] = str(error)
            if self.stopping.is_set():
                break
        return swept

    def _read_numbers(self, name: str, dtype: DType, chunks: Iterable[bytes], swept: Swept[Statistic]) -> None:
        reducer = self.reducer_for(name) if dtype.has_numbers else None
        for chunk in chunks:
            if self.stopping.is_set():
                return
            self.meter.add(len(chunk))
            if reducer is not None:
                reducer.update_stored(chunk, dtype)
        if reducer is not None:
            swept.statistics[name] = reducer.result()


def _thread_count(source: Source, names: Sequence[str]) -> int:
    if source.location.remote:
        return _REMOTE_THREADS
    if sum(map(source.entries.size, names)) < _THREADS_FROM_BYTES * len(names):
        return 1
    return min(os.cpu_count() or 1, _LOCAL_THREADS)
