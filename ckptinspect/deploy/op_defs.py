"""What the installed TensorFlow knows of each op."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from ckptinspect.deploy.draft import Draft
from ckptinspect.errors import CkptError
from ckptinspect.graphs.nodes import node_name, output_index
from ckptinspect.protos.messages import parse
from ckptinspect.protos.tensorflow_pb2 import ArgDef, AttrValue, DataType, NodeDef, OpDef
from ckptinspect.runtime import quietly, tensorflow

# The number of a reference type, such as DT_FLOAT_REF, is that of its plain type plus this.
_REF_TYPE_OFFSET = DataType.DT_FLOAT_REF - DataType.DT_FLOAT
# A bound for a number that comes from an attribute, which a damaged file can set to anything.
_MAX_TENSORS_PER_ARGUMENT = 1 << 20


class NodeOutput(NamedTuple):
    """One tensor that a node produces. `argument` is the output argument of the op that it belongs to."""

    argument: str
    dtype: DataType.ValueType


@cache
def op_def(op: str) -> OpDef:
    tf = tensorflow("Running a graph")
    try:
        with quietly():
            return parse(OpDef, tf.Graph().op_def_for_type(op).SerializeToString())
    except (tf.errors.OpError, ValueError, KeyError):
        raise CkptError(
            f"The graph uses the op {op}, which TensorFlow {tf.__version__} does not have",
            hint="It comes from tf.contrib or a custom library; choose outputs and inputs that leave it out.",
        ) from None


def node_outputs(draft: Draft, node: NodeDef) -> list[NodeOutput]:
    """The outputs of a node, in order. Its op may be one of the draft's functions."""
    function = draft.functions.get(node.op)
    definition = op_def(node.op) if function is None else function.signature
    attributes = {attribute.name: attribute.default_value for attribute in definition.attr}
    attributes.update(node.attr)
    outputs = []
    for argument in definition.output_arg:
        for dtype in _argument_dtypes(argument, attributes):
            outputs.append(NodeOutput(argument.name, DataType.ValueType(dtype % _REF_TYPE_OFFSET)))
    return outputs


def tensor_dtype(draft: Draft, reference: str) -> DataType.ValueType:
    """The type of a top-level tensor."""
    outputs = node_outputs(draft, draft.nodes[node_name(reference)])
    return outputs[output_index(reference)].dtype


def _argument_dtypes(argument: ArgDef, attributes: Mapping[str, AttrValue]) -> list[DataType.ValueType]:
    """The type of each tensor in an argument, which can be a list of tensors."""
    if argument.type_list_attr:
        return list(attributes[argument.type_list_attr].list.type)
    dtype = attributes[argument.type_attr].type if argument.type_attr else argument.type
    if not argument.number_attr:
        return [dtype]
    return [dtype] * min(attributes[argument.number_attr].i, _MAX_TENSORS_PER_ARGUMENT)


def drop_default_attrs(node: NodeDef) -> None:
    """A runtime that is older than an attribute refuses a node that has it, even at its default value."""
    for attribute in op_def(node.op).attr:
        if attribute.name not in node.attr or not attribute.HasField("default_value"):
            continue
        if node.attr[attribute.name] == attribute.default_value:
            del node.attr[attribute.name]
