"""What must hold before a checkpoint is copied."""

from ckptinspect.model.source import Source
from ckptinspect.rules import Rule


def require_sound(source: Source) -> None:
    """Refuses what the copying itself would miss: an absent shard's unlisted tensors, and a zip's checksums."""
    source.require_values()
    for problem in source.problems:
        if problem.rule is Rule.MISSING_SHARD and not problem.variables:
            raise problem.as_error()
    for problem in source.check_container():
        raise problem.as_error()
