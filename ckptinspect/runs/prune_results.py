"""What `prune` plans or has done."""

from enum import StrEnum
from typing import NamedTuple

from ckptinspect.model.displayable import Displayable
from ckptinspect.runs.results import Status


class Action(StrEnum):
    """What becomes of a checkpoint."""

    KEEP = "keep"
    STRIP = "strip"
    DELETE = "delete"


class Decision(NamedTuple):
    """One checkpoint, with its status and size from before the change. One that is half pruned has no status."""

    checkpoint: str
    step: int | None
    action: Action
    reason: str
    status: Status | None
    disk_bytes: int


class _PrunedFields(NamedTuple):
    folder: str
    warnings: list[str]
    actions: list[Decision]
    freed_bytes: int
    applied: bool


class Pruned(Displayable, _PrunedFields):
    """The result of `prune`. The fields are the keys of `prune --format json`.

    Once `applied`, `freed_bytes` is measured. In a plan, the part that stripping frees is an estimate.
    """
