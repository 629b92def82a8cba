"""What the installed TensorFlow knows of each op."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from ckptinspect.deploy.draft import Draft, damaged_graph
from ckptinspect.errors import CkptError
from ckptinspect.graphs.nodes import node_name, output_index
from ckptinspect.protos.messages import parse
from ckptinspect.protos.tensorflow_pb2 import ArgDef, AttrValue, DataType, NodeDef, OpDef
from ckptinspect.runtime import quietly, tensorflow
from ckptinspect.text import some_of

# The number of a reference type, such as DT_FLOAT_REF, is that of its plain type plus this.
_REF_TYPE_OFFSET = DataType.DT_FLOAT_REF - DataType.DT_FLOAT
# A bound for a number that comes from an attribute, which a damaged file can set to anything.
_MAX_TENSORS_PER_ARGUMENT = 1 << 20
_MAX_OPS_SHOWN = 10


class OutputArgument(NamedTuple):
    """One of an op's outputs, which can be a list of tensors, with the type of each."""

    name: str
    dtypes: Sequence[DataType.ValueType]


def find_op(op: str) -> OpDef | None:
    """None if TensorFlow lacks the op. That answer is not cached, since the caller may yet load its library."""
    try:
        return _registered_op(op)
    except KeyError:
        return None


@cache
def _registered_op(op: str) -> OpDef:
    tf = tensorflow("Running a graph")
    try:
        with quietly():
            return parse(OpDef, tf.Graph().op_def_for_type(op).SerializeToString())
    except (tf.errors.OpError, ValueError, RuntimeError):
        raise KeyError(op) from None


def unknown_ops_error(path: str, nodes: Iterable[NodeDef]) -> CkptError:
    """Names each op, with the first node that has it."""
    first_nodes: dict[str, str] = {}
    for node in nodes:
        first_nodes.setdefault(node.op, node.name)
    ops = some_of((f"{op} (node {name})" for op, name in first_nodes.items()), _MAX_OPS_SHOWN)
    return CkptError(
        f"the graph uses {ops}, which TensorFlow {tensorflow('Running a graph').__version__} does not have",
        where=path,
        hint="Custom ops come from tf.contrib or a library such as tensorflow-text. Import that library and call "
        "ckptinspect from Python, or freeze a part of the graph that does not use them.",
    )


def _definition(draft: Draft, node: NodeDef) -> OpDef:
    function = draft.functions.get(node.op)
    definition = find_op(node.op) if function is None else function.signature
    if definition is None:
        raise unknown_ops_error(draft.path, [node])
    return definition


def _attributes(definition: OpDef, node: NodeDef) -> dict[str, AttrValue]:
    return {attribute.name: attribute.default_value for attribute in definition.attr} | dict(node.attr)


def input_arguments(draft: Draft, node: NodeDef) -> list[str]:
    """For each data input of a node, the argument of its op that it belongs to."""
    definition = _definition(draft, node)
    attributes = _attributes(definition, node)
    return [argument.name for argument in definition.input_arg for _ in _argument_dtypes(argument, attributes)]


def output_arguments(draft: Draft, node: NodeDef) -> list[OutputArgument]:
    """The outputs of a node, in order. Its op may be one of the draft's functions."""
    definition = _definition(draft, node)
    attributes = _attributes(definition, node)
    return [OutputArgument(argument.name, _argument_dtypes(argument, attributes)) for argument in definition.output_arg]


def tensor_dtype(draft: Draft, reference: str) -> DataType.ValueType:
    """The type of a top-level tensor."""
    node = draft.nodes.get(node_name(reference))
    arguments = [] if node is None else output_arguments(draft, node)
    index = output_index(reference)
    for argument in arguments:
        if index < len(argument.dtypes):
            return DataType.ValueType(argument.dtypes[index] % _REF_TYPE_OFFSET)
        index -= len(argument.dtypes)
    raise damaged_graph(draft.path, f"it refers to the tensor {reference}, which it does not contain")


def _argument_dtypes(argument: ArgDef, attributes: Mapping[str, AttrValue]) -> Sequence[DataType.ValueType]:
    """The type of each tensor in an argument, which can be a list of tensors."""
    if argument.type_list_attr:
        return attributes[argument.type_list_attr].list.type
    dtype = attributes[argument.type_attr].type if argument.type_attr else argument.type
    if not argument.number_attr:
        return [dtype]
    return [dtype] * min(attributes[argument.number_attr].i, _MAX_TENSORS_PER_ARGUMENT)


def drop_default_attrs(node: NodeDef) -> None:
    """A runtime that is older than an attribute refuses a node that has it, even at its default value."""
    for attribute in _registered_op(node.op).attr:
        if attribute.name not in node.attr or not attribute.HasField("default_value"):
            continue
        if node.attr[attribute.name] == attribute.default_value:
            del node.attr[attribute.name]
