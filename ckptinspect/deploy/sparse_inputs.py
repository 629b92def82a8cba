"""Made-up values for the inputs that together are a sparse tensor."""

from collections.abc import Iterable

from ckptinspect.deploy.draft import Draft
from ckptinspect.deploy.op_defs import input_arguments
from ckptinspect.graphs.nodes import data_inputs, node_name, reach

# Ops that pass numbers on, rearranged at most.
_REARRANGING_OPS = frozenset({"Identity", "Cast", "Reshape", "Slice", "StridedSlice", "Squeeze", "Unpack", "GatherV2"})
_JOINING_OPS = frozenset({"Pack", "ConcatV2", "IdentityN"})


def sparse_fill_values(draft: Draft) -> dict[str, int]:
    """By tensor, the number to fill it with: 0 for sparse indices and 1 for a dense shape, so that they agree."""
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

    zeros = {f"{name}:0": 0 for name in reach(indices, sources)}
    ones = {f"{name}:0": 1 for name in reach(shapes, sources)}
    return ones | zeros
