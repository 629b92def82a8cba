"""Rules about the tensors and their values."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ckptinspect.checks.subject import Check, Hit, Hits, Subject, alone, listed
from ckptinspect.model import INFERENCE_ROLES, OPTIMIZER_ROLES, Role, Variable, total_bytes
from ckptinspect.text import format_bytes, format_shape, some_of

_FLOAT16_LIMIT = 65520.0  # what rounds to infinity
_LARGE_BYTES = 256 << 10
_VARIANCE = re.compile(r"(?:moving|running)_var(?:iance)?(?:$|[/:])")
_MEAN = re.compile(r"(?:moving|running)_mean(?:$|[/:])")


def _position(flat: int, shape: tuple[int, ...]) -> str:
    index = []
    for length in reversed(shape):
        flat, place = divmod(flat, length)
        index.append(place)
    return format_shape(index[::-1])


def _weights(subject: Subject) -> list[Variable]:
    return subject.checkpoint.with_role(*INFERENCE_ROLES)


def non_finite(subject: Subject) -> Iterator[Hits]:
    hits = []
    if opaque := [v.label for v in subject.checkpoint.variables if v.dtype.startswith("unknown")]:
        subject.incomplete = f"The type of {some_of(opaque)} is unknown, so its values are not read."
    for variable, facts in subject.measured(subject.checkpoint.variables):
        # A graph's scalar constants can be infinite on purpose: bounds for clipping, and masks.
        is_bound = subject.checkpoint.format == "frozen-graph" and not variable.shape and not facts.nan
        if facts.first is not None and not is_bound:
            counts = " and ".join(f"{n:,} {kind}" for n, kind in ((facts.nan, "NaN"), (facts.inf, "Inf")) if n)
            where = f", first at {_position(facts.first, variable.shape)}" if variable.shape else ""
            hits.append(Hit(variable.name, f"{variable.label} ({counts}{where})"))
    yield listed("tensor", "NaN or Inf in", hits, "Go back to a step from before training diverged.")


def negative_variance(subject: Subject) -> Iterator[Hits]:
    candidates = subject.checkpoint.with_role(*INFERENCE_ROLES, Role.AVERAGE)
    measured = subject.measured(v for v in candidates if _VARIANCE.search(v.label))
    hits = [Hit(v.name, f"{v.label} ({facts.low:.3g})") for v, facts in measured if (facts.low or 0) < 0]
    yield listed("tensor", "A negative moving variance, whose root is NaN, in", hits, "Use an earlier step.")


def stale_batch_norm(subject: Subject) -> Iterator[Hits]:
    statistics = [
        v for v in _weights(subject) if "ing_" in v.label and (_MEAN.search(v.label) or _VARIANCE.search(v.label))
    ]
    measured, fresh = subject.measured(statistics), defaultdict(list)
    for variable, facts in measured:
        if facts.low == facts.high == (0 if _MEAN.search(variable.label) else 1):
            fresh[variable.scope].append(variable)
    # Keras does not update a frozen layer's statistics, on purpose.
    is_keras = subject.checkpoint.style != "tf1"
    fixed = subject.checkpoint.with_role(Role.STATE) if is_keras else []
    frozen = {v.scope for v in fixed if re.search(r"/(?:gamma|beta)\b", v.label)}
    pairs = [variable for scope, pair in fresh.items() if pair[1:] and scope not in frozen for variable in pair]
    if pairs and _has_trained(subject):
        what = "After training, batch-norm statistics are still at 0 and 1 in"
        fix = "Train with the update ops (UPDATE_OPS, or training=True); inference reads these."
        yield listed("tensor", what, (Hit(v.name, v.label) for v in pairs), fix)


def _has_trained(subject: Subject) -> bool:
    if subject.steps is not None:
        return subject.steps > 0
    slots = subject.measured(subject.checkpoint.with_role(Role.SLOT))
    return any(facts.low != facts.high for _, facts in slots)


def constant_weights(subject: Subject) -> Iterator[Hits]:
    # A graph's own constants include masks and zero states, so there the name must say that it is a weight.
    is_graph = subject.checkpoint.format == "frozen-graph"
    matrices = [
        v
        for v in _weights(subject)
        if sum(length > 1 for length in v.shape) > 1
        and not re.search(
            r"(?i)bias|beta|gamma|alpha|mask|lora_\w*b\b|moving_|scale|zero|state", v.label.rpartition("/")[2]
        )
        and "/states/" not in v.name  # a stateful RNN's
        and (not is_graph or re.search(r"(?i)kernel|weight|embedding|(?:^|/)w\d*$", v.label))
    ]
    measured = subject.measured(matrices)
    hits = [
        Hit(v.name, f"{v.label} (all {f.low:g})")
        for v, f in measured
        if f.low == f.high and f.first is None and f.low is not None
    ]
    yield listed("weight", "One value fills", hits, "Check that it was restored and trained before saving.")


def optimizer_state(subject: Subject) -> Iterator[Hits]:
    checkpoint = subject.checkpoint
    state = checkpoint.with_role(*OPTIMIZER_ROLES)

    def describe(hits: Sequence[Hit]) -> str:
        size = total_bytes(checkpoint.by_name[hit.subject] for hit in hits)
        share = size / (total_bytes(checkpoint.variables) or 1)
        return (
            f"Optimizer state takes {format_bytes(size)} ({size:,} bytes, {share:.0%}), which inference does not need."
        )

    yield Hits([Hit(v.name, v.label) for v in state], describe, subject.command("strip", "-o OUT"))


def averaged_weights(subject: Subject) -> Iterator[Hits]:
    hits = [Hit(v.name, v.label) for v in subject.checkpoint.with_role(Role.AVERAGE)]
    what = "Moving averages, which may be the weights to serve, are kept in"
    yield listed("tensor", what, hits, subject.command("strip", "--ema use -o OUT"))


def stale_state(subject: Subject) -> Iterator[Hits]:
    for problem in subject.source.problems:
        if problem.rule in ("stale-state", "later-step", "state-elsewhere"):
            yield alone(problem.message, problem.fix)


def float64_weights(subject: Subject) -> Iterator[Hits]:
    hits = [Hit(v.name, v.label) for v in _weights(subject) if v.dtype == "float64" and v.shape]
    yield listed(
        "weight",
        "float64, twice the size of float32, in",
        hits,
        subject.command("export", "--cast float32 -o OUT.safetensors"),
    )


def float16_overflow(subject: Subject) -> Iterator[Hits]:
    wide = [
        v
        for v in _weights(subject)
        if v.dtype in ("float32", "float64", "bfloat16") and (v.shape or v.role is Role.TRAINABLE)
    ]
    peaks = [(v, max(-(facts.low or 0), facts.high or 0)) for v, facts in subject.measured(wide)]
    hits = [Hit(v.name, f"{v.label} ({peak:.3g})") for v, peak in peaks if peak >= _FLOAT16_LIMIT]
    yield listed(
        "weight", "Values beyond float16's 65504 in", hits, "Cast to bfloat16 instead, or leave them as they are."
    )


def duplicate_tensor(subject: Subject) -> Iterator[Hits]:
    large = [v for v in subject.checkpoint.variables if (v.bytes or 0) >= _LARGE_BYTES and v.role is not Role.AVERAGE]
    alike, hits = defaultdict(list), []
    for variable, facts in subject.measured(large):
        if facts.low != facts.high:  # fresh slots are all alike
            alike[variable.dtype, variable.shape, facts].append(variable)
    for group in alike.values():
        originals: list[Variable] = []
        for variable in group:
            if twin := next((other for other in originals[:8] if _same_values(subject, variable, other)), None):
                hits.append(Hit(variable.name, f"{variable.label} = {twin.label} ({format_bytes(variable.bytes)})"))
            else:
                originals.append(variable)
    yield listed("tensor", "Another's values are repeated in", hits, "Tie the weights, so that they are saved once.")


def _same_values(subject: Subject, one: Variable, other: Variable) -> bool:
    from ckptinspect.analysis.values import blocks

    pairs = zip(blocks(subject.source, one.name), blocks(subject.source, other.name), strict=True)
    return all(a.tobytes() == b.tobytes() for a, b in pairs)


CHECKS: dict[str, Check] = {
    "non-finite": non_finite,
    "negative-variance": negative_variance,
    "optimizer-state": optimizer_state,
    "averaged-weights": averaged_weights,
    "stale-batch-norm": stale_batch_norm,
    "constant-weights": constant_weights,
    "stale-state": stale_state,
    "float64-weights": float64_weights,
    "float16-overflow": float16_overflow,
    "duplicate-tensor": duplicate_tensor,
}
