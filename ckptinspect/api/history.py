"""The call that follows a training run from step to step."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptinspect.api.arguments import CheckpointOrPath, as_path
from ckptinspect.progress import Progress

if TYPE_CHECKING:
    from ckptinspect.runs.results import History


def history(path: CheckpointOrPath = ".", *, progress: Progress | None = None) -> History:
    """Check every step of a run, and find the last good one and the variables that went wrong first.

    Args:
        path: The run's folder, or one of its checkpoints. Default: the current folder.
        progress: Called with the bytes read and the total.

    Returns:
        A `History`, whose `ok` is true only if every checkpoint is `ok`. Damage is a status, and not an error.

    Raises:
        NotFoundError: There is no run at the path.
        CkptError: Several runs could be meant, or a checkpoint cannot be read for a reason other than damage, such as
            a missing permission or package.

    Example:
        print(history("fixtures/run").last_good)
    """
    from ckptinspect.discovery.runs import find_run
    from ckptinspect.runs.history import history_of

    return history_of(find_run(as_path(path)), progress)
