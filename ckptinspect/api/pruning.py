"""The one call that changes an input."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptinspect.api.arguments import Strings
from ckptinspect.errors import CkptError
from ckptinspect.model.selector import as_list
from ckptinspect.progress import Progress
from ckptinspect.storage.location import PathLike
from ckptinspect.storage.paths import location_of

if TYPE_CHECKING:
    from ckptinspect.runs.prune_results import Pruned


def prune(
    run: PathLike = ".",
    *,
    keep_last: int | None = None,
    keep_every: int | None = None,
    keep: Strings = (),
    strip: bool = False,
    apply: bool = False,
    progress: Progress | None = None,
) -> Pruned:
    """Delete the checkpoints of a run that no rule keeps. This changes the input, and only with `apply=True`.

    The newest step and the newest `ok` one to resume from always stay. Give at least one of the `keep` arguments.

    Args:
        run: A local folder. The rules hold for each run in it.
        keep_last: Keep this many of the newest, and as many of the newest `ok` ones that hold optimizer state.
        keep_every: Keep the steps that are multiples of this.
        keep: Names or globs of checkpoints to keep. One that matches nothing is an error.
        strip: Remove the optimizer state from the other checkpoints instead of deleting them.
        apply: Carry out the plan, and finish a call that was interrupted.
        progress: Called with the bytes done and the total: for each run that is read, and then for the changes.

    Returns:
        `Pruned`, with the action for each checkpoint, the reason for it, and the bytes freed.

    Raises:
        CkptError: A run has no `ok` checkpoint, one cannot be read, or `strip` cannot write the format; nothing is
            changed then. Or a change failed, and another call will finish it.

    Example:
        plan = prune("fixtures/run", keep_last=1)
        print(plan.freed_bytes)
    """
    from ckptinspect.runs import prune as pruning
    from ckptinspect.runs.prune_rules import KeepRules

    for name, count in (("keep_last", keep_last), ("keep_every", keep_every)):
        if count is not None and (not isinstance(count, int) or count < 1):
            raise CkptError(f"{name} must be a whole number of at least 1, not {count!r}.")
    rules = KeepRules(keep_last, keep_every, as_list(keep))
    if not any(rules):
        raise CkptError("prune needs to know what stays. Give --keep-last N, --keep-every N or --keep GLOB.")
    return pruning.prune(location_of(run), rules, strip=strip, apply=apply, progress=progress)
