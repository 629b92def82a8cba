"""The call that averages checkpoints."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from ckptinspect.api.arguments import CheckpointOrPath, as_path, opened
from ckptinspect.discovery.opening import scan_target
from ckptinspect.errors import CkptError
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.progress import Progress
from ckptinspect.storage.location import PathLike

if TYPE_CHECKING:
    from ckptinspect.runs.averaging import Averaged


def average(
    checkpoints: Sequence[CheckpointOrPath] | CheckpointOrPath,
    out: PathLike,
    *,
    last: int | None = None,
    force: bool = False,
    progress: Progress | None = None,
    step: int | None = None,
) -> Averaged:
    """Average the float weights of several checkpoints. The result is like a stripped copy of the last one.

    Args:
        checkpoints: Two or more checkpoints of one model, each a `Checkpoint` or a path. With `last`, one run.
        out: The new prefix, folder or file.
        last: Average this many of the run's newest steps.
        force: Replace what is at `out`. An input is never replaced.
        progress: Called with the bytes written and the total.
        step: The step to take from each path, to average several runs at one step. It cannot be used with `last`.

    Returns:
        `Averaged`, which lists the variables that were averaged, copied from the last checkpoint, and dropped.

    Raises:
        CkptError: The variables do not match, a checkpoint is damaged, quantized, holds NaN or is given twice, or
            `strip` cannot write the format. Nothing is changed.

    Example:
        average("fixtures/run", "averaged/model.ckpt", last=2)
    """
    from ckptinspect.discovery.runs import find_run
    from ckptinspect.runs import averaging
    from ckptinspect.runs.average_inputs import last_steps

    is_one = isinstance(checkpoints, str | bytes | os.PathLike | Checkpoint)
    given: list[CheckpointOrPath] = [checkpoints] if is_one else list(checkpoints)  # type: ignore[list-item, arg-type]
    if (len(given) if last is None else last) < 2:
        hint = "Name two or more, or give a run and --last N, where N is 2 or more."
        raise CkptError("`average` needs at least two checkpoints", hint=hint)
    if last is not None and step is not None:
        raise CkptError("`last` and `step` both choose the steps", hint="Pass only one of them.")
    with ExitStack() as stack:
        if last is not None:
            if len(given) != 1:
                raise CkptError("--last needs exactly one run", hint="Give the run's folder, or leave out --last.")
            steps = last_steps(find_run(as_path(given[0])), last)
            given = [stack.enter_context(scan_target(step)) for step in steps]
        scanned = [stack.enter_context(opened(checkpoint, step)) for checkpoint in given]
        return averaging.average(scanned, out, force=force, progress=progress)
