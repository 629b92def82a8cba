"""Importing and calling TensorFlow, without its log noise."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from ckptinspect.errors import CkptError


def has_tensorflow() -> bool:
    return find_spec("tensorflow") is not None


def require_tensorflow(job: str) -> None:
    if not has_tensorflow():
        raise CkptError(f"{job} needs TensorFlow, which is not installed. Run: pip install tensorflow")


@contextmanager
def quietly() -> Iterator[None]:
    """TensorFlow's C++ logs go straight to descriptor 2, some of them before any setting is read."""
    sys.stderr.flush()
    original = os.dup(2)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 2)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        sys.stderr.flush()
        os.dup2(original, 2)
        os.close(original)
        os.close(nowhere)


def tensorflow(job: str) -> Any:
    require_tensorflow(job)
    with quietly():
        import tensorflow as tf
    return tf
