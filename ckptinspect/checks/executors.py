"""Where the jobs run: processes on this machine, or a Dask cluster."""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager

from ckptinspect.errors import CkptError

_CONNECT_SECONDS = 15
# Windows cannot wait for more processes than this.
_MOST_WINDOWS_JOBS = 61


@contextmanager
def on_this_machine(jobs: int) -> Iterator[Executor]:
    # A fork would copy the threads and connections that a remote search has opened.
    context = multiprocessing.get_context("spawn")
    if os.name == "nt":
        jobs = min(jobs, _MOST_WINDOWS_JOBS)
    pool = ProcessPoolExecutor(jobs, context, _leave_ctrl_c_to_the_parent)
    try:
        yield pool
    except BaseException:
        for worker in multiprocessing.active_children():
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _leave_ctrl_c_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def on_dask(address: str) -> Iterator[Executor]:
    """The scheduler gives the jobs of a worker that dies to another."""
    try:
        from distributed import Client
    except ImportError:
        raise CkptError("--scheduler needs Dask", hint="Run: pip install 'ckptinspect[dask]'") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise CkptError("no Dask scheduler answers there", where=address, hint="Check the address.") from None
    with client:
        yield client.get_executor(pure=False)
