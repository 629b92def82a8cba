"""Being told to stop. The first signal unwinds the job, which clears away its files. A second ends the process.

Only the command line calls `handle_signals`. A program that imports the library keeps its own handlers.
"""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# `timeout` and a closing terminal each send their signal twice, which is still one request.
_SAME_REQUEST_SECONDS = 0.25


class _Stop:
    """The handler of every signal that asks us to stop."""

    def __init__(self) -> None:
        self._first_time: float | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._first_time is None:
            self._first_time = time.monotonic()
            raise KeyboardInterrupt
        if time.monotonic() - self._first_time > _SAME_REQUEST_SECONDS:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)


def handle_signals() -> None:
    stop = _Stop()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32":
        numbers.append(signal.SIGHUP)
    for number in numbers:
        # As under `nohup`.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, stop)
    _set_one_shot(signal.SIGINT, True)
    _set_one_shot(signal.SIGTERM, True)


@contextmanager
def surviving_a_doubled_signal() -> Iterator[None]:
    """While there are files to clear away, our handler judges a second SIGTERM, and not the system."""
    _set_one_shot(signal.SIGTERM, False)
    try:
        yield
    finally:
        _set_one_shot(signal.SIGTERM, True)


def _set_one_shot(number: int, one_shot: bool) -> None:
    """Have the system drop our handler once it is triggered. Python cannot run it while a C library is stuck."""
    if sys.platform != "linux" or not isinstance(signal.getsignal(number), _Stop):
        return
    import ctypes

    process = ctypes.PyDLL(None)
    # Python's `signal` has no SA_RESETHAND. glibc's `sysv_signal` sets it.
    if hasattr(process, "sysv_signal"):
        process.PyOS_getsig.restype = ctypes.c_void_p
        install = process.sysv_signal if one_shot else process.PyOS_setsig
        install(number, ctypes.c_void_p(process.PyOS_getsig(number)))
