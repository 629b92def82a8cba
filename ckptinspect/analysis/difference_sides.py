"""One side of a comparison of values, in which a quantized weight and its scales count as one variable."""

import re
from collections import defaultdict
from functools import partial

from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.dtypes import DType, Kind, Shape
from ckptinspect.model.plan import Item
from ckptinspect.model.quantization import Decoding, QuantizedWeight
from ckptinspect.model.roles import INFERENCE_ROLES
from ckptinspect.model.variable import Variable

# What quantizing libraries call the tensors beside a weight: after the weight, or by a fixed name in its layer.
_PART_OF_WEIGHT = re.compile(r"(?P<weight>.+)[._](scales?|scale_inv|zero|zero_point|absmax)")
_PART_OF_LAYER = re.compile(r"(?P<layer>.*[./])?(scales|qzeros|g_idx|awq_scales|SCB)")
_CODES_OF_LAYER = ("qweight", "weight", "kernel", "quantized_kernel", "embeddings")
_FLOAT_TYPES = ("float16", "bfloat16", "float32", "float64")


class Side:
    """`weights` has the quantized weights by key. If it is empty, every tensor is compared as stored."""

    def __init__(self, checkpoint: Checkpoint, weights: dict[str, QuantizedWeight]) -> None:
        self.checkpoint = checkpoint
        self.source = checkpoint.source
        self.weights = weights
        self._stored: dict[str, Variable] = {}

    def as_before_quantizing(self, items: list[Item]) -> list[Item]:
        """For pairing: without the scales, and under the former keys and labels. `as_stored` leads back."""
        if not self.weights:
            return items
        parts = {part for weight in self.weights.values() for part in weight.parts}
        keys = {key: former for weight in self.weights.values() for key, former in weight.former_keys.items()}
        labels = {key: former for weight in self.weights.values() for key, former in weight.former_labels.items()}
        result = []
        for item in items:
            if item.name in parts:
                continue
            name = keys.get(item.name, item.name)
            label = labels.get(item.name, item.label)
            self._stored[name] = item.variable
            variable = item.variable._replace(name=name, label=labels.get(item.name, item.variable.label))
            result.append(item._replace(name=name, label=label, variable=variable))
        return result

    def as_stored(self, item: Item) -> Item:
        return item._replace(variable=self._stored[item.variable.name]) if self._stored else item

    def unpaired(self, items: list[Item]) -> list[Item]:
        """Scales of activations are compared if both sides have them. On one side alone they come with quantizing."""
        scales = set().union(*{weight.activation_scales for weight in self.weights.values()})
        return [self.as_stored(item) for item in items if item.key not in scales]

    def parts_of(self, key: str) -> tuple[str, ...]:
        return self.weights[key].parts if key in self.weights else ()

    def variables_with_parts(self, items: list[Item]) -> list[Variable]:
        parts = dict.fromkeys(part for item in items for part in self.parts_of(item.key))
        rows = [self.source.entries.row_of[part] for part in parts]
        return [item.variable for item in items] + self.checkpoint.variables_at(rows)

    def decoding(self, key: str, expected: Shape | None) -> Decoding | None:
        weight = self.weights.get(key)
        return weight.decoding(expected) if weight and weight.decoding else None

    def holds_reals(self, key: str) -> bool:
        return key in self.weights or self.source.entries.dtype(key).is_real_or_complex


def quantized_sides(a: Checkpoint, b: Checkpoint) -> tuple[Side, Side]:
    ours = _quantized_weights(a)
    theirs = _quantized_weights(b)
    # A layer that trains in float8 stores its kernel in full. Between two of those, rounding would hide changes.
    for key in ours.keys() & theirs.keys():
        if all(side.source.entries.dtype(key).name in _FLOAT_TYPES for side in (a, b)):
            del ours[key], theirs[key]
    return Side(a, ours), Side(b, theirs)


def may_be_codes(dtype: DType, shape: Shape) -> bool:
    """Whether it is a matrix of the small numbers that quantizing makes."""
    return dtype.kind in (Kind.INTEGER, Kind.FLOAT) and dtype.block_bytes == 1 and len(shape) > 1


def _quantized_weights(checkpoint: Checkpoint) -> dict[str, QuantizedWeight]:
    source = checkpoint.source
    table = source.entries
    rows = checkpoint.rows_with_role(*INFERENCE_ROLES)
    labels = {table.names[row]: checkpoint.columns.labels[row] for row in rows}
    found = _guessed_by_name(checkpoint, labels)
    for key, parameters in checkpoint.columns.parameters.items():
        if parameters != table[key].elements:
            found.setdefault(key, QuantizedWeight())
    found.update(source.quantized_weights(labels))
    for key in labels:
        if not table.dtype(key).has_numbers or table.dtype(key).name in _FLOAT_TYPES:
            continue
        if source.quantization_of(key) is not None:
            weight = found.get(key, QuantizedWeight())
            found[key] = weight._replace(decoding=partial(_scaled, checkpoint, key))
    return found


def _scaled(checkpoint: Checkpoint, key: str, expected: Shape | None) -> Decoding | None:
    from ckptinspect.values.scaling import scaled

    quantization = checkpoint.source.quantization_of(key)
    return None if quantization is None else scaled(checkpoint.source.entries[key], quantization)


def _guessed_by_name(checkpoint: Checkpoint, labels: dict[str, str]) -> dict[str, QuantizedWeight]:
    """Codes with scales beside them, where the format does not say how the two are combined."""
    table = checkpoint.source.entries
    codes = {
        label: key
        for key, label in labels.items()
        if may_be_codes(table.dtype(key), table.shape(key)) or label.endswith("qweight")
    }
    if not codes:
        return {}
    parts = defaultdict(list)
    for key, label in labels.items():
        owners = []
        if match := _PART_OF_WEIGHT.fullmatch(label):
            owners += [match["weight"], match["weight"] + "_quantized"]
        if match := _PART_OF_LAYER.fullmatch(label):
            owners += [(match["layer"] or "") + name for name in _CODES_OF_LAYER]
        for owner in owners:
            if owner in codes:
                parts[codes[owner]].append(key)
    return {key: QuantizedWeight(tuple(found)) for key, found in parts.items()}
