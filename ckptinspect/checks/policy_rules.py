"""Rules that the policy sets."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from ckptinspect.checks.context import Context, check
from ckptinspect.checks.hits import Hit, Hits, listed, single
from ckptinspect.checks.policy import Budget
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.roles import INFERENCE_ROLES, Role
from ckptinspect.model.variable import Variable, total_bytes
from ckptinspect.rules import Rule
from ckptinspect.text import format_bytes, suggestion


@check(Rule.BUDGET)
def budget(context: Context) -> Iterator[Hits]:
    for limits in context.policy.budgets:
        yield from _check_budget(context, limits)


def _check_budget(context: Context, limits: Budget) -> Iterator[Hits]:
    scope = limits.scope
    members = in_scope(context.checkpoint, scope)
    if scope and not members:
        hint = suggestion(scope, set(context.checkpoint.columns.scopes))
        yield single(f"The budget's scope {scope} matches no variable.{hint}", "Fix the policy.", scope)
    weights = context.checkpoint.distinct(variable for variable in members if variable.role in INFERENCE_ROLES)
    size = total_bytes(context.checkpoint.distinct(members))
    needed = total_bytes(weights)
    subject = scope or "The checkpoint"
    strip = context.shrinking_command()
    break_down = context.command("size", "--by-scope")

    # A listing has no files, and a compressed file is smaller than its tensors.
    counted = size if scope else max(size, context.source.disk_bytes)
    if limits.max_bytes is not None and counted > limits.max_bytes:
        stripping_is_enough = needed <= limits.max_bytes < size
        message = f"{subject} takes {exactly(counted)}, over the budget of {exactly(limits.max_bytes)}."
        yield single(message, strip if stripping_is_enough else break_down, scope)

    parameters = sum(weight.parameters or weight.elements for weight in weights)
    if limits.max_params is not None and parameters > limits.max_params:
        message = f"{subject} has {parameters:,} parameters, over the budget of {limits.max_params:,}."
        yield single(message, break_down, scope)

    # To two places, as `size` prints it: a step counter must not fail a budget of 1.0.
    if limits.max_overhead is not None and needed and round(size / needed, 2) > limits.max_overhead:
        message = f"{subject} has an overhead of {size / needed:.2f}x, over the budget of {limits.max_overhead:g}x."
        yield single(message, strip, scope)


def exactly(size: int) -> str:
    return f"{format_bytes(size)} ({size:,} bytes)"


def in_scope(checkpoint: Checkpoint, scope: str) -> list[Variable]:
    """`scope` is a scope, a label, or a glob of either. An empty scope means the whole checkpoint."""
    saved = checkpoint.select("global")
    if not scope:
        return saved
    separator = checkpoint.naming.separator
    prefix = scope.rstrip(separator) + separator
    patterns = (scope, f"{prefix}*")

    def is_inside(variable: Variable) -> bool:
        own = variable.scope + separator
        if own.startswith(prefix):
            return True
        names = (own, variable.label, checkpoint.columns.former_labels.get(variable.name, variable.label))
        return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)

    return list(filter(is_inside, saved))


@check(Rule.FORBIDDEN_DTYPE)
def forbidden_dtype(context: Context) -> Iterator[Hits]:
    allowed = context.policy.allowed_dtypes
    if not allowed:
        return
    weights = context.weights
    if context.source.holds_constants:  # its shapes and axes are constants too
        weights = [weight for weight in weights if weight.role is Role.TRAINABLE or len(weight.shape) > 2]
    hits = [Hit(weight.name, f"{weight.label} ({weight.dtype})") for weight in weights if weight.dtype not in allowed]
    yield listed(
        f"{{count}} {{has}} a dtype other than {' or '.join(allowed)}",
        "weight",
        hits,
        "Cast the weights, or allow the dtype in the policy.",
    )


@check(Rule.REQUIRED_NAME)
def required_name(context: Context) -> Iterator[Hits]:
    hits = [Hit(pattern, pattern) for pattern in context.policy.require if not context.checkpoint.rows_under([pattern])]
    yield listed("No variable matches {count}", "required name", hits, context.command("ls"))


@check(Rule.FORBIDDEN_NAME)
def forbidden_name(context: Context) -> Iterator[Hits]:
    checkpoint = context.checkpoint
    hits = [Hit(v.name, v.label) for v in checkpoint.variables_at(checkpoint.rows_under(context.policy.forbid))]
    yield listed(
        "The policy forbids {count}",
        "variable",
        hits,
        f"Write a copy without them, using the --exclude option of `{context.shrinker}`.",
    )
