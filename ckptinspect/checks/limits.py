"""Rules that the policy sets."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from ckptinspect.checks.policy import Budget
from ckptinspect.checks.subject import Check, Hit, Hits, Subject, alone, listed
from ckptinspect.model import INFERENCE_ROLES, Role, Variable, matching, total_bytes
from ckptinspect.text import format_bytes, suggestion


def _in_scope(subject: Subject, scope: str) -> list[Variable]:
    saved = [variable for variable in subject.checkpoint.variables if variable.role is not Role.METADATA]
    if not scope:
        return saved
    patterns = (scope, f"{scope}/*")
    return [
        v
        for v in saved
        if any(fnmatchcase(f"{v.scope}/", p) or fnmatchcase(v.label, p) for p in patterns)
        or f"{v.scope}/".startswith(f"{scope}/")
    ]


def _passed(subject: Subject, budget: Budget) -> Iterator[Hits]:
    members, where = _in_scope(subject, budget.scope), budget.scope or "The checkpoint"
    if budget.scope and not members:
        hint = suggestion(budget.scope, {variable.scope for variable in subject.checkpoint.variables})
        yield alone(f"The budget's scope {budget.scope} matches no variable.{hint}", "Mend the policy.", budget.scope)
    weights = [variable for variable in members if variable.role in INFERENCE_ROLES]
    size, needed, params = total_bytes(members), total_bytes(weights), sum(v.elements for v in weights)
    on_disk = max(size, sum(file.size for file in subject.source.files)) if not budget.scope else size
    strip = subject.command("strip", "-o OUT")
    if budget.max_bytes is not None and on_disk > budget.max_bytes:
        sizes = [f"{format_bytes(n)} ({n:,} bytes)" for n in (on_disk, budget.max_bytes)]
        fix = strip if needed <= budget.max_bytes < size else subject.command("size", "--by-scope")
        yield alone(f"{where} takes {sizes[0]}, over the budget of {sizes[1]}.", fix, budget.scope)
    if budget.max_params is not None and params > budget.max_params:
        message = f"{where} has {params:,} parameters, over the budget of {budget.max_params:,}."
        yield alone(message, subject.command("size", "--by-scope"), budget.scope)
    # To two places, as `size` prints it: a step counter must not fail a budget of 1.0.
    if budget.max_overhead is not None and needed and round(size / needed, 2) > budget.max_overhead:
        message = f"{where} has an overhead of {size / needed:.2f}x, over the budget of {budget.max_overhead:g}x."
        yield alone(message, strip, budget.scope)


def budget(subject: Subject) -> Iterator[Hits]:
    for limits in subject.policy.budgets:
        yield from _passed(subject, limits)


def forbidden_dtype(subject: Subject) -> Iterator[Hits]:
    if allowed := subject.policy.allowed_dtypes:
        weights = subject.checkpoint.with_role(*INFERENCE_ROLES)
        if subject.checkpoint.format == "frozen-graph":  # its shapes and axes are constants too
            weights = [v for v in weights if v.role is Role.TRAINABLE or len(v.shape) > 2]
        hits = [Hit(v.name, f"{v.label} ({v.dtype})") for v in weights if v.dtype not in allowed]
        yield listed("weight", f"A dtype other than {' or '.join(allowed)} in", hits, "Cast them, or allow the dtype.")


def named(variables: Sequence[Variable], patterns: Sequence[str]) -> list[Variable]:
    """A scope's name stands for what is in it."""
    return matching(variables, [*patterns, *(f"{pattern.rstrip('/')}/*" for pattern in patterns)])


def required_name(subject: Subject) -> Iterator[Hits]:
    variables = subject.checkpoint.variables
    hits = [Hit(pattern, pattern) for pattern in subject.policy.require if not named(variables, [pattern])]
    yield listed("required name", "Nothing matches", hits, subject.command("ls"))


def forbidden_name(subject: Subject) -> Iterator[Hits]:
    hits = [Hit(v.name, v.label) for v in named(subject.checkpoint.variables, subject.policy.forbid)]
    yield listed("variable", "The policy forbids", hits, subject.command("strip", "--exclude GLOB -o OUT"))


CHECKS: dict[str, Check] = {
    "budget": budget,
    "forbidden-dtype": forbidden_dtype,
    "required-name": required_name,
    "forbidden-name": forbidden_name,
}
