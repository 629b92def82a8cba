"""A checkpoint for the contract suite."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Written:
    """`values` has each tensor's bytes or strings, as the format's own library reads them."""

    path: Path
    values: dict


@dataclass(frozen=True)
class Sample:
    format: str
    name: str
    write: Callable[[Path], Written]
    has_values: bool = True
    # Its files of tensors are checkpoints too, when they are given by name.
    files_open_alone: bool = False
