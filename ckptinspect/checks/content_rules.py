"""Rules about what a checkpoint holds, which need no values."""

from collections.abc import Iterator, Sequence

from ckptinspect.checks.context import Context, check
from ckptinspect.checks.hits import Hit, Hits, listed, single
from ckptinspect.model.roles import OPTIMIZER_ROLES, Role
from ckptinspect.rules import STALE_STATE_PROBLEMS, Rule
from ckptinspect.text import format_bytes

# Less optimizer state than this is not worth a warning, if it is only scalars or a small share of the whole.
_FEW_BYTES = 1024
_SMALL_SHARE = 0.01


@check(Rule.OPTIMIZER_STATE)
def optimizer_state(context: Context) -> Iterator[Hits]:
    checkpoint = context.checkpoint
    table = context.source.entries
    rows = checkpoint.rows_with_role(*OPTIMIZER_ROLES)
    if not rows:
        return
    whole = checkpoint.bytes_of(range(len(table))) or 1
    state_bytes = sum([table.sizes[row] or 0 for row in rows])
    has_slots = any(table.types[row].shape for row in rows)
    if state_bytes < _FEW_BYTES and (not has_slots or state_bytes < whole * _SMALL_SHARE):
        return

    def describe(hits: Sequence[Hit]) -> str:
        size = state_bytes if len(hits) == len(rows) else sum(table.size(hit.name) for hit in hits)
        share = size / whole
        exactly = f"{size:,} bytes, " if size >= 1024 else ""
        return f"Optimizer state takes {format_bytes(size)} ({exactly}{share:.0%}), which inference does not need."

    hits = [Hit(table.names[row], checkpoint.columns.labels[row]) for row in rows]
    yield Hits(hits, describe, context.shrinking_command())


@check(Rule.AVERAGED_WEIGHTS)
def averaged_weights(context: Context) -> Iterator[Hits]:
    hits = [Hit(variable.name, variable.label) for variable in context.checkpoint.with_role(Role.AVERAGE)]
    sentence = "The checkpoint has moving averages, which may be the weights to use for inference, in {count}"
    yield listed(sentence, "tensor", hits, context.shrinking_command("--ema", "use"))


@check(Rule.STALE_STATE)
def stale_state(context: Context) -> Iterator[Hits]:
    for problem in context.source.problems:
        if problem.rule in STALE_STATE_PROBLEMS:
            yield single(problem.message, problem.fix)


@check(Rule.WRONG_SUFFIX)
def wrong_suffix(context: Context) -> Iterator[Hits]:
    for problem in context.source.problems:
        if problem.rule is Rule.WRONG_SUFFIX:
            yield single(problem.message, problem.fix)


@check(Rule.FLOAT64_WEIGHTS)
def float64_weights(context: Context) -> Iterator[Hits]:
    hits = [Hit(weight.name, weight.label) for weight in context.weights if weight.dtype == "float64" and weight.shape]
    # Without --skip-unsupported, one tensor of strings would stop the export. It lists what it leaves out.
    fix = context.writing_command("export", "--cast", "float32", "--skip-unsupported", suffix=".safetensors")
    yield listed("{count} {is} stored as float64, which takes twice the space of float32", "weight", hits, fix)
