"""Why a checkpoint does not fit a template, and the options that would settle it."""

import glob
import re
import shlex
from collections.abc import Iterator, Sequence

from ckptinspect.analysis.template_names import Weight, labels_are_positions, stem
from ckptinspect.analysis.template_pairing import Layer, Pair, Pairing, grouped, layers_by_shapes
from ckptinspect.errors import CkptError
from ckptinspect.text import format_shape, natural_key, some_of

_MOST_NAMED = 50
_TRANSPOSED = (
    "Some shapes have the same dimensions in a different order, as between PyTorch and Keras. Weights are never "
    "transposed."
)


def require_complete(pairing: Pairing, where: str) -> None:
    """Raises `CkptError` unless every weight has one partner, of its own shape."""
    misfits = [pair for pair in pairing.pairs if pair.ours.shape != pair.theirs.shape]
    if not (misfits or pairing.ours or pairing.theirs):
        return
    guesses = list(_guesses(pairing))
    ours = [weight for one, _ in guesses for weight in one]
    theirs = [weight for _, other in guesses for weight in other]
    guessed = ({weight.key for weight in ours}, {weight.key for weight in theirs})
    our_rest = [weight for weight in pairing.ours if weight.key not in guessed[0]]
    their_rest = [weight for weight in pairing.theirs if weight.key not in guessed[1]]

    causes = []
    hints = []
    if misfits:
        causes.append(f"The shapes differ: {some_of(map(_misfit, misfits), _MOST_NAMED)}")
    if guesses:
        causes.append(f"Names and shapes are not enough to pair {_scopes(ours)} with {_scopes(theirs)}")
        # The first rule that fits counts, so a layer's rule must come after those of the layers inside it.
        guesses.sort(key=lambda guess: -len(guess[0][0].parts))
        rules = _options("--rename", [rule for one, other in guesses for rule in _rules(one, other)])
        hints.append(
            f"This guess is based on their order. If it is right, put it before any other --rename: `{rules}`."
        )
    if our_rest:
        causes.append(f"No match in the template: {_listed(our_rest)}")
    if their_rest:
        causes.append(f"No match in the checkpoint: {_listed(their_rest)}")
    if our_rest and their_rest:
        hints.append("--rename OLD=NEW pairs a label of the checkpoint with one of the template.")
    our_rest += [pair.ours for pair in misfits]
    their_rest += [pair.theirs for pair in misfits]
    if _has_transposes(our_rest, their_rest):
        hints.append(_TRANSPOSED)
    if our_rest or their_rest:
        keys = list(dict.fromkeys(glob.escape(weight.key) for weight in our_rest + their_rest))
        options = _options("--exclude", keys) if len(keys) <= _MOST_NAMED else "--exclude GLOB"
        hints.append(f"`{options}` excludes them. Excluded weights of the template keep the template's values.")
    raise CkptError(". ".join(["does not fit the template", *causes]), where=where, hint=" ".join(hints))


def _guesses(pairing: Pairing) -> Iterator[tuple[Layer, Layer]]:
    """Layers of the same shapes in order, where each side has equally many."""
    ours = pairing.ours + [pair.ours for pair in pairing.pairs]
    theirs = pairing.theirs + [pair.theirs for pair in pairing.pairs]
    by_place = labels_are_positions(ours) or labels_are_positions(theirs)

    def order(layer: Layer) -> tuple[str, list[str]]:
        # Files differ in naming the models around a layer, so the innermost name goes first.
        scope = layer[0].parts[:-1]
        if by_place:
            return natural_key(layer[0].key), []
        return "", [stem(part) for part in scope[-1:]] + [natural_key(part) for part in reversed(scope)]

    for our_layers, their_layers in layers_by_shapes(pairing):
        if len(our_layers) == len(their_layers):
            yield from zip(sorted(our_layers, key=order), sorted(their_layers, key=order), strict=True)


def _rules(ours: Layer, theirs: Layer) -> list[str]:
    """One rule for the layer if its weights have the same names on both sides, and otherwise one for each."""
    named = grouped(ours, theirs, lambda weight: (weight.parts[-1], weight.shape))
    pairs = [(one[0], other[0]) for one, other in named if len(one) == len(other) == 1]
    old, new = (layer[0].item.label.removesuffix(layer[0].parts[-1]) for layer in (ours, theirs))
    if old and len(pairs) == len(ours):
        return [f"{old}={new}"]
    our_rest = [weight for one, other in named if len(one) != 1 or len(other) != 1 for weight in one]
    their_rest = [weight for one, other in named if len(one) != 1 or len(other) != 1 for weight in other]
    for one, other in grouped(our_rest, their_rest, lambda weight: weight.shape):
        pairs += zip(one, other, strict=True)
    return [f"^{re.escape(one.item.label)}$={other.label}" for one, other in pairs]


def _has_transposes(ours: Sequence[Weight], theirs: Sequence[Weight]) -> bool:
    groups = grouped({w.shape for w in ours}, {w.shape for w in theirs}, lambda shape: tuple(sorted(shape)))
    return any(one and other and set(one) != set(other) for one, other in groups)


def _misfit(pair: Pair) -> str:
    return f"{_listed([pair.ours])} against {_listed([pair.theirs])}"


def _scopes(weights: Sequence[Weight]) -> str:
    scopes = (weight.item.label.removesuffix(weight.parts[-1])[:-1] or weight.item.label for weight in weights)
    return some_of(dict.fromkeys(scopes), _MOST_NAMED)


def _listed(weights: Sequence[Weight]) -> str:
    return some_of((f"{weight.item.label} {format_shape(weight.shape)}" for weight in weights), _MOST_NAMED)


def _options(flag: str, values: Sequence[str]) -> str:
    return shlex.join(word for value in values for word in (flag, value))
