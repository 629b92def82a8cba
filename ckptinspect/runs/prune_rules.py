"""Which checkpoints of a run stay. These rules touch no file."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from ckptinspect.model.roles import Role


class KeepRules(NamedTuple):
    """The `--keep` options."""

    last: int | None
    every: int | None
    globs: Sequence[str]


class Facts(NamedTuple):
    """What the rules know of a checkpoint. `best` is the checkpoint that it calls the best of its run."""

    name: str
    step: int | None
    is_ok: bool
    roles: frozenset[Role]
    best: str | None = None


def matches(name: str, glob: str) -> bool:
    glob = glob.rstrip("/")
    return name == glob or fnmatchcase(name, glob)


def resumable(run: Sequence[Facts]) -> list[Facts]:
    """The `ok` steps that hold optimizer state, or all the `ok` steps if none does."""
    ok = [facts for facts in run if facts.is_ok and facts.step is not None]
    # Slots come first, since a stripped copy may still hold one of the optimizer's counters.
    for role in (Role.SLOT, Role.OPTIMIZER):
        if holding := [facts for facts in ok if role in facts.roles]:
            return holding
    return ok


def reasons_to_keep(run: Sequence[Facts], rules: KeepRules) -> dict[str, str]:
    """The first reason for each checkpoint that stays, by name. `run` is in step order."""
    steps = [facts for facts in run if facts.step is not None]
    good = resumable(run)
    reasons: dict[str, str] = {}

    def keep(chosen: Sequence[Facts], reason: str) -> None:
        for facts in chosen:
            reasons.setdefault(facts.name, reason)

    keep([facts for facts in run if facts.step is None], "it has no step")
    keep([facts for facts in steps if facts.step == steps[-1].step], "the newest step")
    keep(good[-1:], "the newest ok step to resume from")
    if rules.last:
        keep(steps[-rules.last :], f"among the {rules.last} newest")
        keep(good[-rules.last :], f"among the {rules.last} newest ok steps to resume from")
    if rules.every:
        keep([facts for facts in steps if (facts.step or 0) % rules.every == 0], f"a multiple of {rules.every}")
    for glob in rules.globs:
        keep([facts for facts in run if matches(facts.name, glob)], f"it matches {glob}")
    # Each checkpoint records the best so far. Training goes on from the newest, or from the newest good one.
    witnesses = [facts for facts in steps if facts.best][-1:] + good[-1:]
    best = {facts.best for facts in witnesses}
    keep([facts for facts in run if facts.name in best], "training recorded it as the best")
    return reasons
