"""The one pass over the data: checksums, and the few facts about values that the rules need."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from ckptinspect.errors import DamagedError
from ckptinspect.formats import dtypes
from ckptinspect.progress import Meter
from ckptinspect.readers.source import Source

_RUN_BYTES = 16 << 20
_LOCAL_THREADS, _REMOTE_THREADS = 4, 6
# Below this size Python's own work outweighs the reading, and threads would only contend for it.
_THREADS_FROM_BYTES = 16 << 10


class Facts(NamedTuple):
    """`low` and `high` leave out NaN and Inf. `first` is the flat position of the first of those."""

    low: float | None = None
    high: float | None = None
    nan: int = 0
    inf: int = 0
    first: int | None = None
    damage: str | None = None


def readable(source: Source) -> list[str]:
    """In the order of the files, and without what is already known to be lost."""
    lost = {name for p in source.problems if p.rule != "damaged-tensor" for name in p.variables}
    return [name for name in source.storage_order() if name not in lost]


def sweep(source: Source, names: Sequence[str], values: bool, meter: Meter) -> dict[str, Facts]:
    """Facts about each damaged tensor and, with `values`, about each tensor of floats."""
    entries, stopping = source.entries, threading.Event()

    def watched(chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            if stopping.is_set():
                return
            meter.add(len(chunk))
            yield chunk

    def read(run: list[str]) -> dict[str, Facts]:
        found = {}
        for name, chunks in source.stream([name for name in run if dtypes.width(entries[name].dtype)]):
            try:
                if values and entries[name].dtype in dtypes.DIFFERENTIABLE:
                    found[name] = _measure(watched(chunks), entries[name].dtype)
                else:
                    for _ in watched(chunks):
                        pass
            except DamagedError as error:
                found[name] = Facts(damage=str(error))
            if stopping.is_set():
                return found
        for name in (name for name in run if not dtypes.width(entries[name].dtype)):
            try:
                source.check_opaque(name)
            except DamagedError as error:
                found[name] = Facts(damage=str(error))
            meter.add(entries[name].bytes or 0)
        return found

    if values:
        import numpy  # noqa: F401 - here, as threads that import it at once wait on one another

    threads = _REMOTE_THREADS if source.location.remote else min(os.cpu_count() or 1, _LOCAL_THREADS)
    if not source.location.remote and sum(entries[name].bytes or 0 for name in names) < _THREADS_FROM_BYTES * len(
        names
    ):
        threads = 1
    pool = ThreadPoolExecutor(threads)
    try:
        return {name: facts for part in pool.map(read, _runs(source, names)) for name, facts in part.items()}
    finally:
        stopping.set()
        pool.shutdown(wait=False, cancel_futures=True)


def _runs(source: Source, names: Sequence[str]) -> Iterator[list[str]]:
    run, size = list[str](), 0
    for name in names:
        run.append(name)
        size += source.entries[name].bytes or 0
        if size >= _RUN_BYTES:
            yield run
            run, size = [], 0
    yield run


def _measure(chunks: Iterable[bytes], dtype: str) -> Facts:
    import numpy as np

    parts = 2 if dtype.startswith("complex") else 1
    stored = np.dtype(f"f{dtypes.width(dtype) // 2}") if parts == 2 else dtypes.numpy_dtype(dtype)
    low, high, nan, inf, first, position = np.inf, -np.inf, 0, 0, None, 0
    for chunk in chunks:
        values = np.frombuffer(chunk, stored)
        if stored.itemsize < 4:
            with np.errstate(all="ignore"):
                values = values.astype(np.float32)
        # NaN and Inf show in the least and greatest value, so a sound chunk needs no other look.
        least, greatest = float(np.minimum.reduce(values)), float(np.maximum.reduce(values))
        if not -np.inf < least <= greatest < np.inf:
            finite = np.isfinite(values)
            broken = ~finite.reshape(-1, parts).all(axis=1)
            found = int(np.isnan(values).reshape(-1, parts).any(axis=1).sum())
            nan, inf = nan + found, inf + int(broken.sum()) - found
            first = position + int(broken.argmax()) if first is None else first
            least, greatest = float(values[finite].min(initial=np.inf)), float(values[finite].max(initial=-np.inf))
        low, high, position = min(low, least), max(high, greatest), position + len(values) // parts
    return Facts(low, high, nan, inf, first) if low <= high else Facts(None, None, nan, inf, first)
