"""One pass over several checkpoints side by side: checksums, norms, and each tensor's change from one to the next.

Reading them together means that a checkpoint need not be read again to compare the next one with it.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import hypot
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ckptinspect.errors import DamagedError
from ckptinspect.model.source import Source
from ckptinspect.values.blocks import as_blocks
from ckptinspect.values.jobs import in_jobs, run_jobs
from ckptinspect.values.norms import Norm, NormReducer, for_arithmetic, gap_norm, joint_norm, type_to_read
from ckptinspect.values.reading import read_tensors

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array, DType

# Long enough that threads seldom wait for Python, and short enough that a float32 sum keeps five digits.
_BLOCK_ELEMENTS = 1 << 18
# What one thread takes on at a time, of each checkpoint.
_JOB_BYTES = 4 << 20
_THREADS = 4
# Below this mean size Python's own work outweighs the reading, and threads would only contend for it.
_THREADS_FROM_BYTES = 64 << 10


class Member(NamedTuple):
    """A checkpoint in the series, with the tensors to read, and those to compare with the member before it."""

    source: Source
    names: Sequence[str]
    compared: Collection[str]


@dataclass
class Measures:
    """What the pass found in one member, by the tensors' names. Only floats have norms."""

    norms: dict[str, Norm] = field(default_factory=dict)
    changes: dict[str, float] = field(default_factory=dict)
    # The message of the error for each tensor that could not be read.
    damage: dict[str, str] = field(default_factory=dict)


def measure_series(members: Sequence[Member], on_read: Callable[[int], None]) -> list[Measures]:
    """Read each named tensor once, in bounded memory. `on_read` gets the count of bytes, from several threads."""
    sizes = {name: member.source.entries.size(name) for member in members for name in member.names}
    is_remote = any(member.source.location.remote for member in members)
    threads = min(os.cpu_count() or 1, _THREADS) if sum(sizes.values()) >= _THREADS_FROM_BYTES * len(sizes) else 1
    work = _Pass(members, on_read)
    jobs = in_jobs(sizes, sizes.__getitem__, _JOB_BYTES)
    run_jobs(work.read, jobs, _THREADS if is_remote else threads, work.stopping)
    return work.measures


class _Tensor:
    """One float tensor of one member, while it is read."""

    def __init__(
        self, blocks: Iterator[Array], dtype: DType, buffer: Array, measures: Measures, earlier: _Tensor | None
    ) -> None:
        self.blocks = blocks
        self.dtype = dtype
        self.buffer = buffer
        self.measures = measures
        self.earlier = earlier
        self.block: Array | None = None
        self.reducer = NormReducer()
        self.change = 0.0

    def advance(self, name: str, scratch: Array) -> bool:
        """Take in one more block, after `earlier` has. Returns whether there was one."""
        try:
            block = next(self.blocks, None)
        except DamagedError as error:
            self.measures.damage[name] = str(error)
            block = None
        self.block = None if block is None else for_arithmetic(block, self.dtype, self.buffer)
        if self.block is None:
            return False
        self.reducer.update(self.block)
        before = None if self.earlier is None else self.earlier.block
        if before is not None and len(before) == len(self.block):
            self.change = hypot(self.change, gap_norm(self.block, before, scratch))
        return True

    def finish(self, name: str) -> None:
        if name in self.measures.damage:
            return
        self.measures.norms[name] = self.reducer.result()
        if self.earlier is not None and name not in self.earlier.measures.damage:
            self.measures.changes[name] = joint_norm([self.change])


class _Pass:
    """What the threads share. No two of them have the same name to read."""

    def __init__(self, members: Sequence[Member], on_read: Callable[[int], None]) -> None:
        self.members = members
        self.on_read = on_read
        self.wanted = [set(member.names) for member in members]
        self.measures = [Measures() for _ in members]
        self.stopping = threading.Event()

    def read(self, names: list[str]) -> None:
        reads = [
            read_tensors(member.source, [name for name in names if name in wanted])
            for member, wanted in zip(self.members, self.wanted, strict=True)
        ]
        # A block is needed only until the next member's has been compared with it, so two buffers serve them all.
        scratch, *buffers = np.empty((3, _BLOCK_ELEMENTS), np.float32)
        with np.errstate(all="ignore"):
            for name in names:
                tensors = self._start(name, reads, buffers)
                reading = tensors
                while reading and not self.stopping.is_set():
                    reading = [tensor for tensor in reading if tensor.advance(name, scratch)]
                if self.stopping.is_set():
                    return
                for tensor in tensors:
                    tensor.finish(name)

    def _start(self, name: str, reads: list[Iterator[Iterable[bytes]]], buffers: list[Array]) -> list[_Tensor]:
        """The float tensors of this name. Tensors of other types are checked at once."""
        tensors: dict[int, _Tensor] = {}
        for place, member in enumerate(self.members):
            if name not in self.wanted[place]:
                continue
            chunks = self._counted(next(reads[place]))
            dtype, shape, elements, _ = member.source.entries.tensor_type(name)
            if not (dtype.is_real_or_complex and dtype.has_numbers):
                self._check(name, member.source, chunks, self.measures[place])
                continue
            earlier = tensors.get(place - 1) if name in member.compared else None
            if earlier is not None and self.members[place - 1].source.entries.shape(name) != shape:
                earlier = None
            blocks = as_blocks(chunks, type_to_read(dtype), elements, length=_BLOCK_ELEMENTS)
            tensors[place] = _Tensor(blocks, dtype, buffers[place % 2], self.measures[place], earlier)
        return list(tensors.values())

    def _counted(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.on_read(len(chunk))
            yield chunk

    def _check(self, name: str, source: Source, chunks: Iterable[bytes], measures: Measures) -> None:
        try:
            if not source.entries.dtype(name).block_bytes:
                source.check_opaque(name)
                return
            for _ in chunks:
                if self.stopping.is_set():
                    return
        except DamagedError as error:
            measures.damage[name] = str(error)
