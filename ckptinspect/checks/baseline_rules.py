"""Rules that compare a checkpoint with the last release."""

from collections.abc import Iterator, Sequence
from functools import partial

from ckptinspect.analysis.difference_results import Change, Unmatched
from ckptinspect.analysis.growth import Growth, Keys, SizeChange
from ckptinspect.checks.context import CannotRun, Context, check
from ckptinspect.checks.hits import Hit, Hits, Skip, listed, single
from ckptinspect.checks.policy import GrowthLimit
from ckptinspect.checks.policy_rules import exactly, in_scope
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.roles import INFERENCE_ROLES
from ckptinspect.model.serving import SignatureTensor
from ckptinspect.rules import Rule
from ckptinspect.text import command_line, format_bytes, format_shape, some_of, suggestion

_SCOPES_NAMED = 5
_SAVE_AGAIN = "Use the checkpoint itself, or save a new listing of it with `ls --format json`."


@check(Rule.GROWTH)
def growth_limits(context: Context) -> Iterator[Hits | Skip]:
    limits = context.policy.growth_limits
    if not limits:
        return
    growth = context.growth
    if growth is None:
        raise CannotRun("Only `audit` compares with a baseline.")
    yield from (Skip(f"{gap} {_SAVE_AGAIN}") for gap in growth.gaps)
    globs = context.policy.ignored_names(Rule.GROWTH)
    ignored = growth.pick(lambda side: (side.source.entries.names[row] for row in side.rows_under(globs)))
    for limit in limits:
        yield from _check_limit(growth, limit, ignored)


def _check_limit(growth: Growth, limit: GrowthLimit, ignored: Keys) -> Iterator[Hits]:
    members = growth.pick(partial(_keys_in, limit.scope)) if limit.scope else None
    if members is not None and not members.old and not members.new:
        hint = suggestion(limit.scope, set(growth.new.checkpoint.columns.scopes))
        yield single(f"The growth limit's scope {limit.scope} matches no variable.{hint}", "Fix the policy.")
        return
    changes = growth.by_scope(members, ignored)
    total = _total(changes)
    allowed = limit.allowance(total.before)
    if total.growth > allowed:
        budget = exactly(allowed) if limit.percent is None else f"{float(limit.percent):g}% ({allowed:,} bytes)"
        sentence = f"{_sentence(limit.scope or 'The inference size', total)}, over the limit of {budget}."
        yield _by_scope(
            f"{sentence} Scopes that grew:", [change for change in changes if change.growth > 0], _diff(growth)
        )


def _keys_in(scope: str, checkpoint: Checkpoint) -> list[str]:
    return [variable.name for variable in in_scope(checkpoint, scope)]


@check(Rule.SIZE_CHANGE)
def size_change(context: Context) -> Iterator[Hits | Skip]:
    growth = context.growth
    if growth is None:
        return
    if not context.policy.growth_limits:
        yield from (Skip(f"{gap} {_SAVE_AGAIN}") for gap in growth.gaps)
    changes = growth.by_scope(None, Keys(set(), set()))
    total = _total(changes)
    if total.growth:
        changed = sorted((change for change in changes if change.growth), key=lambda change: -abs(change.growth))
        yield _by_scope(f"{_sentence('The inference size', total)}. Scopes that changed:", changed, _diff(growth))


def _total(changes: list[SizeChange]) -> SizeChange:
    return SizeChange("", sum(change.before for change in changes), sum(change.after for change in changes))


def _sentence(subject: str, total: SizeChange) -> str:
    verb = "grew" if total.growth > 0 else "shrank"
    share = f", {abs(total.growth) / total.before:.2%}" if total.before else ""
    amount = f"{format_bytes(abs(total.growth))} ({abs(total.growth):,} bytes{share})"
    return f"{subject} {verb} by {amount}, from {format_bytes(total.before)} to {format_bytes(total.after)}"


def _by_scope(opening: str, changes: list[SizeChange], fix: str) -> Hits:
    def detail(change: SizeChange) -> str:
        sign = "+" if change.growth > 0 else ""
        return f"{change.name} ({sign}{format_bytes(change.growth)}{'' if change.before else ', new'})"

    def describe(kept: Sequence[Hit]) -> str:
        return f"{opening} {some_of((hit.detail for hit in kept), _SCOPES_NAMED)}."

    return Hits([Hit(change.name, detail(change)) for change in changes], describe, fix)


def _diff(growth: Growth) -> str:
    """The command that shows every difference. A pipe cannot be read a second time."""
    old, new = growth.old.checkpoint, growth.new.checkpoint
    if old.source.was_piped:
        return "Compare the two with `ckptinspect diff`."
    return command_line("diff", old.path, f"./{new.path}" if new.path.startswith("-") else new.path)


@check(Rule.ADDED_WEIGHTS)
def added_weights(context: Context) -> Iterator[Hits]:
    if growth := context.growth:
        yield listed(
            "{count} {has} been added since the baseline", "weight", _weights(growth.difference.added), _diff(growth)
        )


@check(Rule.REMOVED_WEIGHTS)
def removed_weights(context: Context) -> Iterator[Hits]:
    if growth := context.growth:
        # The policy's ignores are resolved on the new checkpoint, which has none of these.
        old = growth.old.checkpoint
        rows = old.rows_under(context.policy.ignored_names(Rule.REMOVED_WEIGHTS))
        ignored = {old.source.entries.names[row] for row in rows}
        hits = [hit for hit in _weights(growth.difference.removed) if hit.name not in ignored]
        yield listed("{count} {has} been removed since the baseline", "weight", hits, _diff(growth))


def _weights(rows: list[Unmatched]) -> list[Hit]:
    return [Hit(row.name, f"{row.label} {format_shape(row.shape)}") for row in rows if row.role in INFERENCE_ROLES]


@check(Rule.RENAMED_WEIGHTS)
def renamed_weights(context: Context) -> Iterator[Hits]:
    if growth := context.growth:
        weights = {weight.name for weight in context.weights}
        hits = [Hit(new, f"{old} to {new}") for old, new in growth.difference.renamed if new in weights]
        yield listed("{count} {has} been renamed since the baseline", "weight", hits, _diff(growth))


@check(Rule.RETYPED_WEIGHTS)
def retyped_weights(context: Context) -> Iterator[Hits | Skip]:
    growth = context.growth
    if growth is None:
        return
    for side in (growth.old.checkpoint, growth.new.checkpoint):
        if side.source.entries.assumed_dtypes:
            yield Skip(f"{side.path} does not record dtypes. {_SAVE_AGAIN}")
    weights = {weight.name for weight in context.weights}
    hits = [
        Hit(p.other_name, f"{p.label} ({_type(p.dtype, p.shape)} to {_type(p.other_dtype, p.other_shape)})")
        for p in growth.difference.changed
        if (p.role in INFERENCE_ROLES or p.other_name in weights) and {Change.DTYPE, Change.SHAPE} & set(p.changes)
    ]
    yield listed("{count} {has} a different dtype or shape than in the baseline", "weight", hits, _diff(growth))


def _type(dtype: str | None, shape: Sequence[int | None] | None) -> str:
    return f"{dtype or '?'} {format_shape(shape)}"


@check(Rule.CHANGED_SIGNATURE)
def changed_signature(context: Context) -> Iterator[Hits]:
    growth = context.growth
    if growth is None:
        return
    before, after = growth.old.serving.signatures, growth.new.serving.signatures
    if before is None or after is None:
        unknown = growth.old if before is None else growth.new
        raise CannotRun(f"The serving signatures of {unknown.checkpoint.path} are not known. {_SAVE_AGAIN}")
    for side in (growth.old.checkpoint, growth.new.checkpoint):
        if side.source.holds_constants and (before or after):
            raise CannotRun(f"Signatures are read only from SavedModels, and {side.path} is not a SavedModel.")
    old, new = _by_signature(before), _by_signature(after)
    for key in sorted(old.keys() | new.keys()):
        if key not in old or key not in new:
            what = "is new" if key in new else "was removed"
        elif old[key] != new[key]:
            what = f"changed: {'; '.join(_port_changes(old[key], new[key]))}"
        else:
            continue
        yield single(f"The signature {key} {what}.", "Check the code that calls the model.", key)


def _by_signature(tensors: list[SignatureTensor]) -> dict[str, dict[str, str]]:
    """The type of each input and output, under a name such as `input x`."""
    found: dict[str, dict[str, str]] = {}
    for tensor in tensors:
        found.setdefault(tensor.signature, {})[f"{tensor.side} {tensor.name}"] = _type(tensor.dtype, tensor.shape)
    return found


def _port_changes(old: dict[str, str], new: dict[str, str]) -> Iterator[str]:
    for port in sorted(old.keys() | new.keys()):
        if port not in new:
            yield f"{port} was removed"
        elif port not in old:
            yield f"{port} is new"
        elif old[port] != new[port]:
            yield f"{port} changed from {old[port]} to {new[port]}"
