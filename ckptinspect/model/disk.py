"""The files of a checkpoint, and the parts that their bytes are counted under."""

import builtins
from enum import StrEnum
from typing import NamedTuple

from ckptinspect.storage.location import Location


class Part(StrEnum):
    """The parts that any format can have. A family declares its further parts in an enum of its own."""

    DATA = "tensor data"
    HEADERS = "headers"
    INDEX = "index"
    CONFIG = "config"
    ASSETS = "assets"
    TRAINING_GRAPH = "graph (.meta)"
    LEFTOVER_SHARDS = "leftover shards"
    OTHER = "other files"


class StoredFile(NamedTuple):
    """A file of a checkpoint. A file of `Part.DATA` holds tensors, and whatever frames them."""

    location: Location
    size: int
    part: StrEnum


class DiskPart(NamedTuple):
    """One row of the accounting of the disk."""

    part: str
    bytes: builtins.int
