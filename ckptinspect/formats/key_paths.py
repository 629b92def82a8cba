"""The paths of keys that lead to tensors in nested containers."""

from collections.abc import Iterable
from typing import TypeVar

Key = TypeVar("Key")


def shared_start(paths: Iterable[tuple[Key, ...]]) -> tuple[Key, ...]:
    """The keys that all the paths begin with."""
    start = []
    for keys in zip(*paths, strict=False):
        if len(set(keys)) > 1:
            break
        start.append(keys[0])
    return tuple(start)
