"""What must hold before a checkpoint is copied."""

from ckptinspect.model.source import Source
from ckptinspect.rules import Rule


def require_sound(source: Source) -> None:
    """Refuses what the copying itself would miss: tensors that the shards lack, and a zip's checksums."""
    source.require_values()
    for problem in source.problems:
        is_unlisted = problem.rule is Rule.MISSING_SHARD and not problem.variables
        if is_unlisted or problem.rule is Rule.MISMATCHED_SHARD:
            raise problem.as_error()
    for problem in source.check_container():
        raise problem.as_error()
