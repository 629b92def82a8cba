"""Finding the tensors that hold a quantized weight's scales and zero points."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from ckptinspect.formats.onnx.model import Model, Node, Use
from ckptinspect.formats.onnx.ops import QUANTIZED_INPUTS
from ckptinspect.model.quantization import Quantization, QuantizedWeight
from ckptinspect.model.source import Source

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array


class Scaling(NamedTuple):
    """The keys of the scales and the zero points. `block_size` is 0 unless each block along the axis has its own."""

    scale: str
    zero_point: str | None
    axis: int
    block_size: int


def read_quantization(source: Source, model: Model, key: str) -> Quantization | None:
    """None also where the scales do not fit the tensor's shape in a way that we know."""
    scaling = scaling_of(model, key)
    if scaling is None:
        return None
    shape = model.tensors[key].shape
    scale_shape = model.tensors[scaling.scale].shape
    zero_points = 1 if scaling.zero_point is None else prod(model.tensors[scaling.zero_point].shape)
    if zero_points not in (1, prod(scale_shape)):
        return None
    whole = Quantization(partial(_read_flat, source, scaling.scale), partial(_read_flat, source, scaling.zero_point))
    if prod(scale_shape) == 1:
        return whole
    if not -len(shape) <= scaling.axis < len(shape):
        return None
    axis = scaling.axis % len(shape)
    if scaling.block_size <= 0:
        return whole._replace(axis=axis) if scale_shape == (shape[axis],) else None
    blocks = -(-shape[axis] // scaling.block_size)
    if scale_shape != (*shape[:axis], blocks, *shape[axis + 1 :]):
        return None
    return whole._replace(axis=axis, block_size=scaling.block_size)


def quantized_weights(model: Model) -> dict[str, QuantizedWeight]:
    """ONNX Runtime's quantizer calls the codes of `w` `w_quantized`."""
    activation_scales = tuple(key for key in model.tensors if _scales_activations(model, key))
    found = {}
    for key in model.tensors:
        scaling = scaling_of(model, key)
        if scaling is None:
            continue
        parts = (scaling.scale,) if scaling.zero_point is None else (scaling.scale, scaling.zero_point)
        former = key.removesuffix("_quantized")
        names = {} if former in model.tensors else {key: former}
        found[key] = QuantizedWeight(parts, former_keys=names, former_labels=names, activation_scales=activation_scales)
    return found


def _scales_activations(model: Model, key: str) -> bool:
    return any(
        use.node.op in ("QuantizeLinear", "DequantizeLinear")
        and use.place > 0
        and use.node.inputs[0] not in model.tensors
        for use in model.uses.get(key, ())
    )


def _read_flat(source: Source, key: str | None) -> Array:
    """A zero point that is left out is 0."""
    import numpy as np

    if key is None:
        return np.zeros(1, np.int64)
    values = np.ravel(source.get_tensor(key))
    # NumPy cannot do arithmetic on int4, float8 and their like.
    return values.astype(np.float64 if source.entries.dtype(key).is_real_or_complex else np.int64)


def scaling_of(model: Model, key: str) -> Scaling | None:
    """None if the tensor is not quantized, if its scales are computed, or if its uses disagree."""
    found = {_scaling_in(model, use) for use in model.uses.get(key, ())} - {None}
    return found.pop() if len(found) == 1 else None


def _scaling_in(model: Model, use: Use) -> Scaling | None:
    node = use.node
    if node.op == "Gather" and use.place == 0:
        return _scaling_after_lookup(model, node)
    return _scaling_at(model, use)


def _scaling_at(model: Model, use: Use) -> Scaling | None:
    node = use.node
    places = QUANTIZED_INPUTS.get(node.op)
    if places is None or places.values != use.place:
        return None
    scale = _later_scale(model, node) if places.scale is None else _input(node, places.scale)
    zero_point = _input(node, places.zero_point)
    if scale is None or scale not in model.tensors:
        return None
    if zero_point is not None and zero_point not in model.tensors:
        return None
    return Scaling(scale, zero_point, node.integers.get("axis", places.axis), node.integers.get("block_size", 0))


def _scaling_after_lookup(model: Model, gather: Node) -> Scaling | None:
    """An embedding's rows are looked up first and scaled afterwards. Only a single scale is the table's too."""
    use = _only_use(model, gather)
    scaling = _scaling_at(model, use) if use else None
    if scaling is None or model.tensors[scaling.scale].shape not in ((), (1,)):
        return None
    return scaling


def _later_scale(model: Model, node: Node) -> str | None:
    """Dynamic quantization computes Cast(result) * (the input's scale * the weight's scale)."""
    cast = _only_use(model, node)
    if cast is None or cast.node.op != "Cast":
        return None
    scaled = _only_use(model, cast.node)
    if scaled is None or scaled.node.op != "Mul":
        return None
    product = model.producers.get(_input(scaled.node, 1 - scaled.place) or "")
    if product is None or product.op != "Mul":
        return None
    stored = [key for key in product.inputs if key in model.tensors]
    return stored[0] if len(stored) == 1 else None


def _only_use(model: Model, node: Node) -> Use | None:
    uses = [use for key in node.outputs for use in model.uses.get(key, ())]
    return uses[0] if len(uses) == 1 else None


def _input(node: Node, place: int) -> str | None:
    if 0 <= place < len(node.inputs):
        return node.inputs[place] or None
    return None
