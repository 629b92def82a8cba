"""Where the jobs run: processes on this machine, or a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager

from ckptinspect.errors import CkptError, missing_extra

_CONNECT_SECONDS = 15
# Windows cannot wait for more processes than this.
_MOST_WINDOWS_JOBS = 61


@contextmanager
def on_this_machine(jobs: int) -> Iterator[Executor]:
    # A fork would copy the threads and connections that a remote search has opened.
    context = multiprocessing.get_context("spawn")
    if os.name == "nt":
        jobs = min(jobs, _MOST_WINDOWS_JOBS)
    callers_children = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(jobs, context, _start_worker)
    try:
        yield pool
    except BaseException:
        for worker in set(multiprocessing.active_children()) - callers_children:
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    threading.Thread(target=_end_with_the_parent, daemon=True).start()


def _end_with_the_parent() -> None:
    """A parent that is killed cannot stop its workers."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


@contextmanager
def on_dask(address: str) -> Iterator[Executor]:
    """The scheduler gives the jobs of a worker that dies to another."""
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("--scheduler", "dask", "distributed") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise CkptError(
            "no Dask scheduler responds at this address", where=address, hint="Check the address."
        ) from None
    with client:
        yield client.get_executor(pure=False)
