"""What the installed TensorFlow knows of each op."""

from functools import cache

from ckptinspect.errors import CkptError
from ckptinspect.formats import dtypes, protos
from ckptinspect.formats.protos import Message
from ckptinspect.runtime import quietly, tensorflow


@cache
def op_def(op: str) -> Message:
    tf = tensorflow("Running a graph")
    try:
        with quietly():
            return protos.parse("OpDef", tf.Graph().op_def_for_type(op).SerializeToString())
    except (tf.errors.OpError, ValueError, KeyError):
        raise CkptError(
            f"The graph uses the op {op}, which TensorFlow {tf.__version__} lacks. It comes from tf.contrib or "
            "a custom library; choose outputs and inputs that leave it out."
        ) from None


def outputs_of(node: Message, definition: Message) -> list[tuple[str, int]]:
    """For each of a node's outputs, the argument that it belongs to and its type."""
    values = {attribute.name: attribute.default_value for attribute in definition.attr} | dict(node.attr)
    outputs = []
    for argument in definition.output_arg:
        if argument.type_list_attr:
            types = list(values[argument.type_list_attr].list.type)
        else:
            count = min(values[argument.number_attr].i, 1 << 20) if argument.number_attr else 1
            types = [values[argument.type_attr].type if argument.type_attr else argument.type] * count
        outputs += [(argument.name, number % dtypes.REF_OFFSET) for number in types]
    return outputs


def drop_defaults(node: Message) -> None:
    """A runtime older than an attribute refuses a node that has it, even at its default."""
    for attribute in op_def(node.op).attr:
        if (
            attribute.name in node.attr
            and attribute.HasField("default_value")
            and node.attr[attribute.name] == attribute.default_value
        ):
            del node.attr[attribute.name]
