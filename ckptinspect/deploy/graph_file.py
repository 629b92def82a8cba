"""Writing a draft one node at a time, so that its weights are never copied."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ckptinspect.deploy.draft import Draft
from ckptinspect.deploy.node_edits import Array
from ckptinspect.graphs.nodes import attr
from ckptinspect.protos.messages import shape_message
from ckptinspect.protos.tensorflow_pb2 import AttrValue, GraphDef, NodeDef, TensorProto
from ckptinspect.protos.wire import field_header

_ENTRY_KEY = 1
_ENTRY_VALUE = 2


def write_graph(path: Path, draft: Draft, values: Mapping[str, Array]) -> int:
    """Write a binary GraphDef, and return its size. The placeholders named in `values` are written as constants."""
    with path.open("wb") as file:
        for name, node in draft.nodes.items():
            if name in values:
                file.write(_start_of_constant(node, values[name]))
                file.write(np.ascontiguousarray(values[name]).reshape(-1).view(np.uint8).data)
            else:
                data = node.SerializeToString(deterministic=True)
                file.write(field_header(GraphDef.NODE_FIELD_NUMBER, len(data)))
                file.write(data)
        rest = draft.snapshot().meta.graph_def
        rest.ClearField("node")
        file.write(rest.SerializeToString(deterministic=True))
        return file.tell()


def _start_of_constant(placeholder: NodeDef, value: Array) -> bytes:
    """A GraphDef's field for a Const node, up to the bytes of its elements, which come last in each nested message."""
    dtype = attr(placeholder, "dtype")
    tensor = TensorProto(dtype=dtype.type, tensor_shape=shape_message(value.shape))
    node = NodeDef(name=placeholder.name, op="Const", attr={"dtype": dtype})
    # From the inside out: each message's other fields, and the number of its last one.
    messages = [
        (tensor.SerializeToString(), TensorProto.TENSOR_CONTENT_FIELD_NUMBER),
        (b"", AttrValue.TENSOR_FIELD_NUMBER),
        (field_header(_ENTRY_KEY, len(b"value")) + b"value", _ENTRY_VALUE),
        (node.SerializeToString(), NodeDef.ATTR_FIELD_NUMBER),
        (b"", GraphDef.NODE_FIELD_NUMBER),
    ]
    start = b""
    for other_fields, number in messages:
        start = other_fields + field_header(number, len(start) + value.nbytes) + start
    return start
