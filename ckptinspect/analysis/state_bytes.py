"""The bytes that an optimizer of PyTorch or Optax keeps for a set of weights."""

from collections.abc import Sequence
from math import prod

from ckptinspect.classify.state_table import State
from ckptinspect.model.dtypes import Shape
from ckptinspect.model.style import Style

# Both float32 and int32.
_WORD_BYTES = 4
# Optax's default for `min_dim_size_to_factor`.
_SMALLEST_FACTORED = 128


def state_bytes(state: State, style: Style, weights: Sequence[tuple[Shape, int, int]]) -> int:
    """`weights` has each shape and width, with the number of such weights."""
    if style is Style.PYTORCH:
        return sum(count * _pytorch_bytes(state, shape, width) for shape, width, count in weights)
    scalars = len(state.scalars) + ("ema" in state.slots)  # the moving average has a count of its own
    return scalars * _WORD_BYTES + sum(count * _optax_bytes(state, shape, width) for shape, width, count in weights)


def _pytorch_bytes(state: State, shape: Shape, width: int) -> int:
    whole = prod(shape)
    scalars = len(state.scalars) * _WORD_BYTES
    if state.name == "muon" and len(shape) != 2:
        return 0
    if state.name != "adafactor":
        return len(state.slots) * whole * width + scalars
    factored = prod(shape[:-2]) * sum(shape[-2:]) if len(shape) >= 2 else whole
    if "transformers" not in state.options:
        return factored * width + scalars
    momentum = whole if "momentum" in state.options else 0
    return (factored + momentum + len(state.scalars)) * max(width, _WORD_BYTES)


def _optax_bytes(state: State, shape: Shape, width: int) -> int:
    whole = prod(shape)
    if state.name != "adafactor":
        return len(state.slots) * whole * width
    momentum = whole * _WORD_BYTES if "momentum" in state.options else 0
    largest = sorted(shape)[-2:]
    # A placeholder of one element stands in for each slot that is not used.
    if len(largest) == 2 and largest[0] >= _SMALLEST_FACTORED:
        return (whole // largest[0] + whole // largest[1] + 1) * width + momentum
    return (whole + 2) * width + momentum
