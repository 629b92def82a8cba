"""Generated values for the inputs that together are a sparse tensor."""

from collections.abc import Iterable

import numpy as np

from ckptinspect.deploy.draft import Draft
from ckptinspect.deploy.node_edits import Array
from ckptinspect.deploy.op_defs import input_arguments
from ckptinspect.graphs.nodes import attr, data_inputs, node_name, origin_node, reach
from ckptinspect.protos.dtype_numbers import dtype_of
from ckptinspect.protos.tensorflow_pb2 import DataType
from ckptinspect.protos.tensors import stored_values

# Ops that may rearrange their input values, but do not change them.
_REARRANGING_OPS = frozenset({"Identity", "Cast", "Reshape", "Slice", "StridedSlice", "Squeeze", "Unpack", "GatherV2"})
_JOINING_OPS = frozenset({"Pack", "ConcatV2", "IdentityN"})


def sparse_fill_values(draft: Draft) -> dict[str, Array]:
    """By tensor, what to fill it with: 0 for sparse indices and 1 for a dense shape, so that they agree."""
    indices = []
    shapes = []
    for node in draft.nodes.values():
        if "Sparse" not in node.op or node.op in draft.functions:
            continue
        for argument, reference in zip(input_arguments(draft, node), data_inputs(node), strict=False):
            if "indices" in argument:
                indices.append(node_name(reference))
            elif "shape" in argument:
                shapes.append(node_name(reference))

    def sources(name: str) -> Iterable[str]:
        node = draft.nodes[name]
        if node.op in _JOINING_OPS:
            return map(node_name, data_inputs(node))
        if node.op in _REARRANGING_OPS:
            return [node_name(node.input[0])]
        return ()

    zeros = {f"{name}:0": np.array(0) for name in reach(indices, sources) if draft.op_of(name) == "Placeholder"}
    sizes = {f"{name}:0": _dense_shape(draft, name) for name in reach(shapes, sources)}
    return {tensor: size for tensor, size in sizes.items() if size is not None} | zeros


def _dense_shape(draft: Draft, name: str) -> Array | None:
    """None if the node needs no value. The default of a `sparse_placeholder` has -1 for each unknown size."""
    node = draft.nodes[name]
    if node.op == "Placeholder":
        return np.array(1)
    default = origin_node(node.input[0], draft.nodes) if node.op == "PlaceholderWithDefault" else None
    if default is None or attr(default, "value").tensor.dtype != DataType.DT_INT64:
        return None
    sizes = np.frombuffer(stored_values(attr(default, "value").tensor, dtype_of(DataType.DT_INT64)), "<i8")
    return np.where(sizes < 0, 1, sizes) if (sizes < 0).any() else None
