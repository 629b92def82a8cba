"""Rules about the values of tensors."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from ckptinspect.checks.context import Context, check
from ckptinspect.checks.hits import Hit, Hits, Skip, listed
from ckptinspect.checks.training_signs import counts_steps, ignores_batch_norm_updates
from ckptinspect.classify.weight_names import MOVING_MEAN, MOVING_VARIANCE
from ckptinspect.model.dtypes import Kind, named
from ckptinspect.model.roles import INFERENCE_ROLES, Role
from ckptinspect.model.source import Source
from ckptinspect.model.variable import Variable
from ckptinspect.rules import Rule
from ckptinspect.text import format_bytes, format_shape, some_of
from ckptinspect.values.blocks import as_blocks, blocks
from ckptinspect.values.statistics import Extremes

# The least value that rounds to infinity in float16.
_FLOAT16_LIMIT = 65520.0
# Rounding can leave a variance just below zero. Batch norm adds an epsilon, by default 1e-5 or more, before the root.
_LEAST_VARIANCE = -1e-6
_LARGE_BYTES = 256 << 10
_MOST_TWINS_COMPARED = 8
_OPENING_ELEMENTS = 256
_COMPARED_BYTES = 64 << 10
# Weights that start as one value, or stay so.
_MAY_BE_CONSTANT = re.compile(r"(?i)bias|beta|gamma|alpha|mask|lora_\w*b\b|moving_|scale|zero|state|norm\w*/weight")
NAMED_LIKE_A_WEIGHT = re.compile(r"(?i)kernel|weight|embedding|(?:^|/)w\d*$")
# The best score so far, and the range that a quantization observer has seen.
_STARTS_AT_INFINITY = re.compile(r"best(?:_\w+)?|kth_value|(?:min|max)_val")
_NUMBERED = re.compile(r"/\d+(?:#\d+)?$")
_FLAX_VARIANCE = re.compile(r"(?:^|/)batch_stats/(?:.*/)?var$")
_BATCH_NORM_ONLY = re.compile(r"(?i)batch_?norm|(?<![a-z])bn")
_BATCH_NORM_WEIGHT = re.compile(r"/(?:gamma|beta)\b")


@check(Rule.NON_FINITE)
def non_finite(context: Context) -> Iterator[Hits | Skip]:
    table = context.source.entries
    variables = context.suspects(Role, lambda extremes: extremes.first_non_finite is not None)
    measured = context.measure(variables)
    hits = []
    for variable, extremes in measured.found:
        if extremes.first_non_finite is None:
            continue
        if not _is_infinite_on_purpose(context, variable, extremes):
            hits.append(Hit(variable.name, f"{variable.label} ({_non_finite_counts(variable, extremes)})"))
    fix = "Go back to a step from before training diverged. The `history` command finds the last good one."
    yield listed("{count} {has} NaN or Inf values", "tensor", hits, fix)
    yield from measured.skips
    unread = [variable.label for variable in variables if table.dtype(variable.name).kind is Kind.UNKNOWN]
    if unread:
        yield Skip(f"The type of {some_of(unread)} is unknown, so its values are not read.")


def _is_infinite_on_purpose(context: Context, variable: Variable, extremes: Extremes) -> bool:
    if extremes.nan or variable.role is Role.SLOT:
        return False
    # A graph's scalar constants include bounds for clipping.
    if context.source.holds_constants and not variable.shape:
        return True
    leaf = context.checkpoint.naming.with_slashes(variable.label).rpartition("/")[2]
    if NAMED_LIKE_A_WEIGHT.search(leaf):
        return False
    if _STARTS_AT_INFINITY.fullmatch(leaf):
        return True
    # An attention mask is 0 where it is not infinite. Exporters do not keep its name.
    is_mask_shaped = len(variable.shape) > 1 or "mask" in leaf.lower()
    return is_mask_shaped and extremes.low == 0 and extremes.high == 0


def _non_finite_counts(variable: Variable, extremes: Extremes) -> str:
    counts = [f"{count:,} {kind}" for count, kind in ((extremes.nan, "NaN"), (extremes.inf, "Inf")) if count]
    text = " and ".join(counts)
    # NumPy cannot index more axes than this.
    if 0 < len(variable.shape) <= 32 and extremes.first_non_finite is not None:
        index = np.unravel_index(extremes.first_non_finite, variable.shape)
        text += f", first at {format_shape([int(place) for place in index])}"
    return text


@check(Rule.NEGATIVE_VARIANCE)
def negative_variance(context: Context) -> Iterator[Hits | Skip]:
    candidates = context.weights + context.checkpoint.with_role(Role.AVERAGE)
    measured = context.measure(variable for variable in candidates if _is_variance(variable))
    lowest = [(variable, extremes.low or 0) for variable, extremes in measured.found]
    hits = [Hit(variable.name, f"{variable.label} ({low:.3g})") for variable, low in lowest if low < _LEAST_VARIANCE]
    yield listed(
        "{count} {has} a negative moving variance, so batch norm can produce NaN",
        "tensor",
        hits,
        "Use a checkpoint from an earlier step.",
    )
    yield from measured.skips
    unnamed = _possible_batch_norms(context)
    if unnamed:
        yield Skip(f"The file does not say whether {some_of(unnamed)} contains a moving variance.")


def _is_variance(variable: Variable) -> bool:
    if MOVING_VARIANCE.search(variable.label):
        return True
    return variable.name.endswith("var") and _FLAX_VARIANCE.search(variable.name) is not None


def _possible_batch_norms(context: Context) -> list[str]:
    """The scopes of layers whose variables are only numbered, and are float vectors of one length."""
    naming = context.checkpoint.naming
    layers = defaultdict(list)
    for weight in context.weights:
        if _NUMBERED.search(weight.label):
            layers[naming.scope_of(weight.name)].append(weight)
    scopes = []
    for path, weights in layers.items():
        first = weights[0]
        if len(first.shape) != 1 or "float" not in first.dtype or any(w.shape != first.shape for w in weights):
            continue
        # Two vectors are nearly always a layer norm's.
        is_named_so = _BATCH_NORM_ONLY.search(f"{path}/{first.scope}") is not None
        if len(weights) > 2 or (len(weights) == 2 and is_named_so):
            scopes.append(first.scope or path)
    return scopes


@check(Rule.STALE_BATCH_NORM)
def stale_batch_norm(context: Context) -> Iterator[Hits | Skip]:
    statistics = [v for v in context.weights if MOVING_MEAN.search(v.label) or MOVING_VARIANCE.search(v.label)]
    measured = context.measure(statistics)
    yield from measured.skips
    fresh_by_scope = defaultdict(list)
    for variable, extremes in measured.found:
        initial = 0 if MOVING_MEAN.search(variable.label) else 1
        if extremes.low == initial and extremes.high == initial:
            fresh_by_scope[variable.scope].append(variable)
    frozen = _frozen_batch_norms(context)
    stale = [v for scope, fresh in fresh_by_scope.items() if len(fresh) > 1 and scope not in frozen for v in fresh]
    if not stale:
        return
    slots = context.measure(context.checkpoint.with_role(Role.SLOT))
    have_slots_moved = any(extremes.low != extremes.high for _, extremes in slots.found)
    if have_slots_moved or counts_steps(context) or ignores_batch_norm_updates(context):
        sentence = (
            "The model was trained, but the batch-norm statistics still have their initial values (0 and 1) in {count}"
        )
        fix = "Train with the update ops (UPDATE_OPS, or training=True), because inference uses these statistics."
        if any("running_" in variable.label for variable in stale):
            fix = (
                "Call model.train() before training, unless the layer is frozen on purpose. "
                "Inference uses these statistics."
            )
        yield listed(sentence, "tensor", [Hit(v.name, v.label) for v in stale], fix)
    else:
        yield from slots.skips


def _frozen_batch_norms(context: Context) -> set[str]:
    """Their scopes. Keras does not update a frozen layer's statistics, on purpose."""
    if not context.checkpoint.style.is_keras:
        return set()
    return {v.scope for v in context.checkpoint.with_role(Role.STATE) if _BATCH_NORM_WEIGHT.search(v.label)}


@check(Rule.CONSTANT_WEIGHTS)
def constant_weights(context: Context) -> Iterator[Hits | Skip]:
    suspects = context.suspects(INFERENCE_ROLES, lambda extremes: extremes.low == extremes.high)
    measured = context.measure(weight for weight in suspects if _should_vary(context, weight))
    hits = []
    for variable, extremes in measured.found:
        if extremes.low is not None and extremes.low == extremes.high and extremes.first_non_finite is None:
            hits.append(Hit(variable.name, f"{variable.label} (all {extremes.low:g})"))
    fix = "Check that these weights were restored and trained before they were saved."
    yield listed("{count} {has} the same value everywhere", "weight", hits, fix)
    yield from measured.skips


def _should_vary(context: Context, weight: Variable) -> bool:
    is_matrix = sum(1 for length in weight.shape if length > 1) > 1
    is_rnn_state = "/states/" in weight.name
    if not is_matrix or is_rnn_state or _MAY_BE_CONSTANT.search(_own_name(context, weight)):
        return False
    # A graph's own constants include masks and zero states, so there the name must say that it is a weight.
    return not context.source.holds_constants or NAMED_LIKE_A_WEIGHT.search(weight.label) is not None


def _own_name(context: Context, weight: Variable) -> str:
    """The last part of its label. PyTorch calls nearly everything `weight`, so there the part before it counts too."""
    *scopes, leaf = context.checkpoint.naming.with_slashes(weight.label).split("/")
    return "/".join([*scopes[-1:], leaf]) if leaf == "weight" else leaf


@check(Rule.FLOAT16_OVERFLOW)
def float16_overflow(context: Context) -> Iterator[Hits | Skip]:
    suspects = context.suspects(INFERENCE_ROLES, lambda extremes: peak_of(extremes) >= _FLOAT16_LIMIT)
    wide = [weight for weight in suspects if weight.dtype in ("float32", "float64", "bfloat16")]
    measured = context.measure(weight for weight in wide if weight.shape or weight.role is Role.TRAINABLE)
    hits = []
    for variable, extremes in measured.found:
        peak = peak_of(extremes)
        if peak >= _FLOAT16_LIMIT:
            hits.append(Hit(variable.name, f"{variable.label} ({peak:.3g})"))
    fix = "Cast to bfloat16 instead, or keep the current dtype."
    yield listed("{count} {has} values that exceed the float16 limit of 65504", "weight", hits, fix)
    yield from measured.skips


def peak_of(extremes: Extremes) -> float:
    """The largest magnitude among the finite values."""
    return max(-(extremes.low or 0), extremes.high or 0)


@check(Rule.DUPLICATE_TENSOR)
def duplicate_tensor(context: Context) -> Iterator[Hits | Skip]:
    rows = [row for row, size in enumerate(context.source.entries.sizes) if (size or 0) >= _LARGE_BYTES]
    large = [variable for variable in context.checkpoint.variables_at(rows) if variable.role is not Role.AVERAGE]
    measured = context.measure(context.checkpoint.distinct(large))
    # Only tensors with the same type and extremes need comparing.
    originals: dict[object, list[Variable]] = defaultdict(list)
    # Unrelated 16-bit tensors often have the same extremes. Their first values tell them apart without a long read.
    opening_of = cache(partial(_opening, context.source))
    hits = []
    for variable, extremes in measured.found:
        if extremes.low == extremes.high:
            continue  # fresh slots are all alike
        alike = originals[variable.dtype, variable.shape, extremes]
        likely = (
            other for other in alike[:_MOST_TWINS_COMPARED] if opening_of(other.name) == opening_of(variable.name)
        )
        twins = (other for other in likely if _same_values(context.source, variable, other))
        twin = next(twins, None)
        if twin is None:
            alike.append(variable)
        else:
            hits.append(Hit(variable.name, f"{variable.label} = {twin.label} ({format_bytes(variable.bytes)})"))
    fix = "Tie the weights, so that they are saved once."
    yield listed("{count} {has} the same values as another tensor", "tensor", hits, fix)
    yield from measured.skips


def _opening(source: Source, name: str) -> bytes:
    return b"".join(_value_bytes(source, name, min(_OPENING_ELEMENTS, source.entries[name].elements)))


def _same_values(source: Source, one: Variable, other: Variable) -> bool:
    count = source.entries[one.name].elements
    pairs = zip(_value_bytes(source, one.name, count), _value_bytes(source, other.name, count), strict=True)
    return all(piece == other_piece for piece, other_piece in pairs)


def _value_bytes(source: Source, name: str, count: int) -> Iterator[bytes]:
    """The first `count` elements, in pieces of one length. A plain type needs no decoding to be compared."""
    width = source.entries.dtype(name).width
    if width:
        pieces = as_blocks(source.chunks(name, 0, count), named("uint8"), count * width, length=_COMPARED_BYTES)
    else:
        pieces = blocks(source, name, 0, count)
    return (piece.tobytes() for piece in pieces)
