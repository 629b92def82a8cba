"""Opening the release that `audit` compares with."""

from contextlib import nullcontext

from ckptinspect.analysis.growth import Release
from ckptinspect.analysis.serving import serving_of
from ckptinspect.checks.hits import Hits
from ckptinspect.checks.integrity import check_integrity
from ckptinspect.discovery.opening import scan
from ckptinspect.errors import CkptError
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.storage.location import PathLike


def open_baseline(given: Checkpoint | PathLike) -> Release:
    """Open the baseline without reading values. Any problem is a plain `CkptError`, not a finding of the audit."""
    try:
        with nullcontext(given) if isinstance(given, Checkpoint) else scan(given) as checkpoint:
            baseline = Release(checkpoint, serving_of(checkpoint))
            _require_whole(baseline)
    except CkptError as error:
        raise CkptError(f"The baseline cannot be used. {error}") from None
    return baseline


def _require_whole(baseline: Release) -> None:
    for _, outcome in check_integrity(baseline.checkpoint.source, None):
        if isinstance(outcome, Hits):
            raise CkptError(f"{outcome.describe(outcome.hits)} {outcome.fix}".strip())
    if baseline.serving.is_complete is False:
        raise CkptError(
            "the listing is incomplete, or was made from a damaged checkpoint",
            where=baseline.checkpoint.path,
            hint="Save it again with `ls --format json`, from an undamaged checkpoint and without filters.",
        )
