"""Importing and calling TensorFlow. The command line hides its logs; the library leaves stderr alone."""

import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from typing import Any

from ckptinspect.errors import CkptError

_hide_logs = ContextVar("hide_logs", default=False)
_import_lock = threading.Lock()


def has_tensorflow() -> bool:
    return find_spec("tensorflow") is not None


def require_tensorflow(job: str) -> None:
    if not has_tensorflow():
        raise CkptError(f"{job} needs TensorFlow, which is not installed. Run: pip install tensorflow")


@contextmanager
def tensorflow_logs_hidden() -> Iterator[None]:
    """Let `quietly` redirect stderr. That affects every thread, so only a command may ask for it."""
    token = _hide_logs.set(True)
    try:
        yield
    finally:
        _hide_logs.reset(token)


@contextmanager
def quietly() -> Iterator[None]:
    """TensorFlow's C++ logs go straight to descriptor 2, some of them before any setting is read."""
    if not _hide_logs.get():
        yield
        return
    sys.stderr.flush()
    original = os.dup(2)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original, 2)
        os.close(original)
        os.close(nowhere)


def tensorflow(job: str) -> Any:
    require_tensorflow(job)
    with _import_lock:
        return _import_tensorflow()


@cache
def _import_tensorflow() -> Any:
    """The import adds warning filters, which `catch_warnings` takes away again."""
    with quietly(), warnings.catch_warnings():
        import tensorflow as tf
    return tf
