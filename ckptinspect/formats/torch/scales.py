"""The scales and zero points of a quantized tensor."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from ckptinspect.errors import DamagedError
from ckptinspect.formats.torch.containers import Container
from ckptinspect.formats.torch.objects import Node
from ckptinspect.formats.torch.storages import is_count
from ckptinspect.formats.torch.tensors import tensor_of
from ckptinspect.formats.torch.views import read_view
from ckptinspect.formats.torch.walk import Found
from ckptinspect.model.patterns import lazy_pattern
from ckptinspect.model.quantization import Quantization, QuantizedWeight
from ckptinspect.model.table import TensorTable

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array

# Where a quantized module keeps its weight. A Linear has a tuple of its weight and its bias.
_WEIGHT = lazy_pattern(r"(?P<module>|.*[./])(weight|_packed_params\._packed_(weight|params/0))")


def quantization_in(container: Container, found: Found) -> Quantization | None:
    """None for a tensor that is not quantized."""
    shape = found.tensor.shape
    read = partial(_numbers, container, found.name)
    match found.tensor.quantizer:
        case None:
            return None
        case (_, scale, zero_point):
            return Quantization(partial(read, [scale], 1), partial(read, [zero_point], 1))
        case (_, scales, zero_points, axis) if is_count(axis) and axis < len(shape):
            return Quantization(partial(read, scales, shape[axis]), partial(read, zero_points, shape[axis]), axis)
    raise _malformed(container, found.name)


def quantized_weights(table: TensorTable, labels: Mapping[str, str]) -> dict[str, QuantizedWeight]:
    """The weights of quantized modules, with the names that they had in the float modules."""
    found = {}
    for key, label in labels.items():
        match = _WEIGHT.fullmatch(key)
        if not match or not table.dtype(key).name.startswith("q"):
            continue
        module = match["module"]
        keys = {key: f"{module}weight", f"{module}_packed_params._packed_params/1": f"{module}bias"}
        keys = {now: former for now, former in keys.items() if now in labels and former not in table}
        # A label may lack the start of its key, such as `state_dict/`.
        start = key.removesuffix(label) if key.endswith(label) else ""
        found[key] = QuantizedWeight(
            former_keys=keys,
            former_labels={now: former.removeprefix(start) for now, former in keys.items()},
            activation_scales=(f"{module}scale", f"{module}zero_point"),
        )
    return found


def _numbers(container: Container, name: str, node: Node, count: int) -> Array:
    """A tensor, or a list as early versions of PyTorch wrote it."""
    import numpy as np

    if isinstance(node, list) and len(node) == count and all(map(_is_number, node)):
        return np.array(node)
    tensor = tensor_of(node)
    view = tensor.view if tensor else None
    record = container.records.get(view.storage.key) if view else None
    if view and record and view.shape == (count,) and view.dtype.width and max(view.span[1], view.size) <= record.size:
        return view.dtype.to_array(b"".join(read_view(container, view, 0, count)))
    raise _malformed(container, name)


def _is_number(node: Node) -> bool:
    return type(node) is float or (type(node) is int and is_count(abs(node)))


def _malformed(container: Container, name: str) -> DamagedError:
    return DamagedError(f"the scales of {name} are missing or malformed", where=container.location)
