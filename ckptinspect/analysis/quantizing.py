"""What quantizing would cost: the bytes that each scheme stores, and how far it moves the weights."""

from collections.abc import Sequence
from math import ceil, isfinite, sqrt

from ckptinspect.analysis.groups import rows_by_scope
from ckptinspect.analysis.quantized import Quantized, QuantizedScope, QuantizedVariable
from ckptinspect.analysis.quantizing_layers import Use, describe_weights
from ckptinspect.analysis.quantizing_schemes import SCHEMES, Stored, unchanged
from ckptinspect.discovery.opening import format_of
from ckptinspect.model import dtypes
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.progress import Meter, Progress
from ckptinspect.text import format_bytes, natural_key, plural, some_of
from ckptinspect.values.quantizers import Quantizer
from ckptinspect.values.quantizing_error import ErrorReducer, Squares
from ckptinspect.values.sweep import readable_names, sweep_by_name

_NOT_ACCURACY = "Weight error is not accuracy. Evaluate the quantized model on your own data before you ship it."


def quantize_count(parameters: int, dtype_name: str, schemes: Sequence[str]) -> list[Quantized]:
    """Bytes alone, as if every parameter were in a large matrix."""
    original_bytes = dtypes.named(dtype_name).bytes_for(parameters)
    results = []
    for name in dict.fromkeys(schemes):
        scheme = SCHEMES[name]
        notes = ["A parameter count has no values, so the error is unknown."]
        if scheme.depends_on_layers:
            notes.append("Every parameter is assumed to be in a large matrix, so the quantized size is a lower bound.")
        size = ceil(parameters * scheme.bytes_per_parameter)
        results.append(Quantized(name, size, None, [], original_bytes, [], notes))
    return results


def quantize_weights(
    checkpoint: Checkpoint, schemes: Sequence[str], progress: Progress | None = None
) -> tuple[list[Quantized], list[str]]:
    """The result of each scheme, and warnings. All the schemes share one pass over the values."""
    trial = _Trial(checkpoint, schemes)
    if checkpoint.source.has_values:
        trial.measure(progress)
    return [trial.result(scheme) for scheme in trial.stored], trial.warnings()


class _Trial:
    """The weights of one checkpoint under several schemes."""

    def __init__(self, checkpoint: Checkpoint, schemes: Sequence[str]) -> None:
        self.checkpoint = checkpoint
        self.source = checkpoint.source
        rows = checkpoint.rows_in_set("inference")
        repeats = checkpoint.repeats(rows)
        rows = [row for row in rows if row not in repeats]
        weights = describe_weights(checkpoint, checkpoint.variables_at(rows))
        self.weights = {weight.variable.name: weight for weight in weights}
        names = self.source.entries.names
        scopes = rows_by_scope(checkpoint, rows, None)
        self.scopes = {scope: [names[row] for row in inside] for scope, inside in scopes.items() if inside}
        self.stored: dict[str, dict[str, Stored]] = {
            scheme: {
                name: SCHEMES[scheme].store(weight) if weight.is_float else unchanged(weight)
                for name, weight in self.weights.items()
            }
            for scheme in schemes
        }
        self.squares: dict[str, Squares] = {}

    def measure(self, progress: Progress | None) -> None:
        self.source.require_values()
        names = [name for name in readable_names(self.source) if name in self.weights and self.weights[name].is_float]
        meter = Meter(progress, sum(map(self.source.entries.size, names)))
        self.squares = sweep_by_name(self.source, names, self._reducer, meter).statistics

    def _reducer(self, name: str) -> ErrorReducer:
        changes = [stored[name].change for stored in self.stored.values()]
        return ErrorReducer(self.source, name, [change for change in changes if change is not None])

    def result(self, scheme: str) -> Quantized:
        variables = [
            QuantizedVariable(
                name=name,
                label=self.weights[name].variable.label,
                bytes=stored.bytes,
                relative_error=self._error(scheme, [name]),
                original_bytes=self.weights[name].variable.bytes or 0,
                changed=stored.change is not None,
            )
            for name, stored in self.stored[scheme].items()
        ]
        scopes = [self._total(scheme, scope, names) for scope, names in self.scopes.items()]
        scopes.sort(key=lambda scope: (-scope.original_bytes, natural_key(scope.scope)))
        whole = self._total(scheme, "", list(self.weights))
        notes = self._notes(scheme)
        return Quantized(scheme, whole.bytes, whole.relative_error, variables, whole.original_bytes, scopes, notes)

    def _total(self, scheme: str, scope: str, names: Sequence[str]) -> QuantizedScope:
        return QuantizedScope(
            scope=scope,
            bytes=sum(self.stored[scheme][name].bytes for name in names),
            relative_error=self._error(scheme, names),
            original_bytes=sum(self.weights[name].variable.bytes or 0 for name in names),
        )

    def _error(self, scheme: str, names: Sequence[str]) -> float | None:
        if not self.source.has_values:
            return None
        error = norm = 0.0
        for name in names:
            if not self.weights[name].is_float:
                continue
            if name not in self.squares:
                return None
            change = self.stored[scheme][name].change
            norm += self.squares[name].values
            if change is not None:
                error += self.squares[name].errors[change]
        if not isfinite(error) or not isfinite(norm):
            return None
        return sqrt(error / norm) if norm else 0.0

    def _notes(self, scheme: str) -> list[str]:
        notes = [SCHEMES[scheme].note]
        matrices = [name for name, weight in self.weights.items() if weight.is_matrix]
        kept = [name for name in matrices if not isinstance(self.stored[scheme][name].change, Quantizer)]
        if kept and SCHEMES[scheme].depends_on_layers:
            kept.sort(key=self.source.entries.size, reverse=True)
            notes.append(f"{scheme} does not quantize {some_of(self.weights[name].variable.label for name in kept)}.")
        guessed = [weight.variable.label for weight in self.weights.values() if weight.is_guess]
        if guessed and SCHEMES[scheme].depends_on_layers:
            notes.append(
                f"For {plural(len(guessed), 'weight')}, the kind of layer is guessed from the name and shape: "
                f"{some_of(guessed)}."
            )
        if self.source.has_values:
            notes.append(_NOT_ACCURACY)
        else:
            notes.append("A listing has no values, so the error is unknown. Use the checkpoint itself to measure it.")
        return notes

    def warnings(self) -> list[str]:
        warnings = []
        quantized = [weight.variable.label for weight in self.weights.values() if weight.use is Use.QUANTIZED]
        if quantized:
            warnings.append(
                "These weights are already quantized, so they keep their stored size and add no error: "
                f"{some_of(quantized)}. To compare schemes, use the float model."
            )
        if format_of(self.source).is_converted:
            warnings.append(
                "This model was converted for inference, which can rename and transpose weights, so the "
                "quantized figures are approximate. For better figures, use the original checkpoint."
            )
        unsized = [weight.variable.label for weight in self.weights.values() if weight.variable.bytes is None]
        if unsized:
            warnings.append(f"The quantized sizes leave out {some_of(unsized)}, whose size is unknown.")
        constants = self.source.constants
        if constants is not None and len(constants.entries):
            size = format_bytes(sum(map(constants.entries.size, constants.entries.names)))
            warnings.append(f"The quantized sizes leave out {size} of constants in the graph.")
        return warnings + self._value_warnings() if self.source.has_values else warnings

    def _value_warnings(self) -> list[str]:
        labels = {name: weight.variable.label for name, weight in self.weights.items() if weight.is_float}
        warnings = []
        lost = [label for name, label in labels.items() if name not in self.squares]
        if lost:
            warnings.append(
                f"The error is unknown, because values are missing or damaged in {some_of(lost)}. Run "
                "`ckptinspect verify` to see the cause."
            )
        broken = {name: labels[name] for name, squares in self.squares.items() if not isfinite(squares.values)}
        if broken:
            warnings.append(f"The error is unknown, because there is NaN or Inf in {some_of(broken.values())}.")
        for scheme in self.stored:
            overflowing = [
                labels[name] for name in self.squares if name not in broken and self._error(scheme, [name]) is None
            ]
            if overflowing:
                warnings.append(
                    f"{scheme} overflows in {some_of(overflowing)}, so its error is infinite. "
                    "Keep those weights in a wider type."
                )
        return warnings
