"""Running every check on a checkpoint."""

from collections.abc import Iterator, Mapping

from ckptinspect.analysis.growth import Release

# Importing these registers their checks.
from ckptinspect.checks import (  # noqa: F401
    baseline_rules,
    code_rules,
    content_rules,
    graph_rules,
    huge_weights,
    import_rules,
    meta_rules,
    pickle_rules,
    policy_rules,
    text_rules,
    value_rules,
)
from ckptinspect.checks.context import CHECKS, CannotRun, Context
from ckptinspect.checks.hits import Hits, Skip
from ckptinspect.checks.policy import Policy
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.dtypes import DType
from ckptinspect.rules import Rule
from ckptinspect.values.statistics import Extremes, ExtremesReducer


def reducer_for(dtype: DType) -> ExtremesReducer | None:
    """What the checks need from the pass over values."""
    return ExtremesReducer() if dtype.is_real_or_complex else None


def run_checks(
    checkpoint: Checkpoint, extremes: Mapping[str, Extremes] | None, policy: Policy, baseline: Release | None = None
) -> Iterator[tuple[Rule, Hits | Skip]]:
    context = Context(checkpoint, extremes, policy, baseline)
    for rule in Rule:
        for check in CHECKS.get(rule, []):
            try:
                for outcome in check(context):
                    yield rule, outcome
            except CannotRun as reason:
                yield rule, Skip(str(reason))
