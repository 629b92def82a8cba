"""Dividing the tensors of a pass among threads."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Outcome = TypeVar("Outcome")


def in_jobs(names: Iterable[str], size_of: Callable[[str], int], job_bytes: int) -> Iterator[list[str]]:
    """The names in their order, in lists of about `job_bytes` each."""
    job: list[str] = []
    size = 0
    for name in names:
        job.append(name)
        size += size_of(name)
        if size >= job_bytes:
            yield job
            job = []
            size = 0
    yield job


def run_jobs(
    work: Callable[[list[str]], Outcome], jobs: Iterable[list[str]], threads: int, stopping: threading.Event
) -> list[Outcome]:
    """After Ctrl-C or an error, `stopping` is set. `work` must look at it between chunks."""
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(work, jobs))
    finally:
        stopping.set()
        pool.shutdown(wait=False, cancel_futures=True)
