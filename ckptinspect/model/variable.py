"""One row of a listing."""

from collections.abc import Iterable
from typing import NamedTuple

from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role


class Variable(NamedTuple):
    """A stored tensor and what it is for. The fields are the keys of `ls --format json`."""

    name: str
    label: str
    dtype: str
    shape: tuple[int, ...]
    elements: int
    bytes: int | None
    stored_bytes: int | None
    role: Role
    sets: tuple[str, ...]
    scope: str
    slot_of: str | None
    evidence: Evidence
    device: str | None
    shard: str | None
    # The same as `elements`, unless several values are packed into each. None if it is not known how many.
    parameters: int | None = None


def total_bytes(variables: Iterable[Variable]) -> int:
    return sum([variable.bytes or 0 for variable in variables])


def total_parameters(variables: Iterable[Variable]) -> int | None:
    counts = [variable.parameters for variable in variables]
    return None if None in counts else sum(filter(None, counts))
