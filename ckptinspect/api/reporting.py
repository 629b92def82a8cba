"""The call that writes the HTML report."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ckptinspect.api.arguments import (
    CheckpointOrPath,
    opened,
)
from ckptinspect.progress import Progress
from ckptinspect.storage.location import PathLike

if TYPE_CHECKING:
    pass


def report(
    checkpoint: CheckpointOrPath,
    out: PathLike,
    *,
    policy: Mapping[str, Any] | PathLike | None = None,
    quick: bool = False,
    force: bool = False,
    progress: Progress | None = None,
    step: int | None = None,
) -> Path:
    """Write the summary, a treemap, the variables, the estimates and the audit's findings as one offline page.

    Args:
        checkpoint: A `Checkpoint`, or a path for `scan`.
        out: The HTML file to write.
        policy: The audit's policy: a TOML file, or its settings as a dict.
        quick: Read no values, and skip the rules that need them.
        force: Replace a file that is at `out`.
        progress: Called with the bytes done and the total.
        step: The step to take, if the path is a run.

    Returns:
        The path of the page.

    Raises:
        CkptError: The checkpoint cannot be opened, or the page cannot be written.

    Example:
        report("fixtures/run", "report.html")
    """
    from ckptinspect.analysis.estimates import Scenario, predict
    from ckptinspect.analysis.sizes import measure
    from ckptinspect.checks.examine import Options, examine
    from ckptinspect.checks.policy_files import policy_of
    from ckptinspect.model.selector import Filters
    from ckptinspect.render.report import report_page
    from ckptinspect.storage.atomic import output_path, staged
    from ckptinspect.storage.paths import location_of

    options = Options(policy_of(policy), quick)
    policy_files = [] if policy is None or isinstance(policy, Mapping) else [location_of(policy)]
    with (
        opened(checkpoint, step) as scanned,
        staged(out, force=force, inputs=scanned.source.inputs + policy_files) as path,
    ):
        audited = examine(scanned, options, progress=progress)
        page = report_page(scanned, measure(scanned, Filters()), predict(scanned, Scenario()), audited)
        path.write_text(page, "utf-8")
    return output_path(out)
