"""What `history` finds in a run."""

from enum import StrEnum
from typing import NamedTuple

from ckptinspect.model.displayable import Displayable


class Status(StrEnum):
    """The state of one checkpoint."""

    OK = "ok"
    # A weight's scale has jumped as it does in a divergence, and has not returned.
    SUSPECT = "suspect"
    # A weight or a slot holds NaN or Inf.
    NON_FINITE = "non-finite"
    # It fails `verify`.
    DAMAGED = "damaged"


class Step(NamedTuple):
    """One checkpoint of a run. A figure that could not be measured is None.

    `moved` is the norm of the weights' change since the step before, over the norm that they had then.
    `reason` says why the status is not `ok`.
    """

    checkpoint: str
    step: int | None
    status: Status
    weight_norm: float | None
    moved: float | None
    disk_bytes: int
    optimizer_bytes: int | None
    reason: str | None


class Culprit(NamedTuple):
    """A variable that went wrong at the first bad step."""

    name: str
    label: str
    reason: str


class FirstBad(NamedTuple):
    """The first step that is not `ok`. The likeliest cause comes first among its variables."""

    step: int | None
    variables: list[Culprit]
    checkpoint: str


class Track(NamedTuple):
    """One weight through the run. Each list has an entry for each of `History.steps`.

    `changes` has the norm of the difference from the step before, and `non_finite` the count of NaN and Inf.
    """

    name: str
    label: str
    scope: str
    role: str
    elements: int
    norms: list[float | None]
    changes: list[float | None]
    non_finite: list[int | None]


class ScopeTrack(NamedTuple):
    """The weights of one scope through the run. `trained` is None if no two steps could be compared."""

    scope: str
    elements: int
    norms: list[float | None]
    moved: list[float | None]
    trained: bool | None


class _HistoryFields(NamedTuple):
    run: str
    warnings: list[str]
    steps: list[Step]
    last_good: str | None
    first_bad: FirstBad | None
    scopes: list[ScopeTrack]
    variables: list[Track]


class History(Displayable, _HistoryFields):
    """The result of `history`. The fields are the keys of `history --format json`.

    `steps` is in step order, followed by the checkpoints that have no step.
    """

    @property
    def ok(self) -> bool:
        return all(step.status is Status.OK for step in self.steps)
