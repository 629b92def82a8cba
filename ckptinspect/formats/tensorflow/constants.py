"""The large constants that a SavedModel's graph needs, such as the words of a lookup table."""

from collections.abc import Iterable, Iterator

from ckptinspect.errors import DamagedError, LimitError, damage_in
from ckptinspect.graphs.nodes import Graph, attr, node_name
from ckptinspect.graphs.ports import init_ops, signature_ports, signatures
from ckptinspect.graphs.saver import RESTORE_OPS, SAVE_OPS
from ckptinspect.model import limits
from ckptinspect.model.source import Source
from ckptinspect.model.table import Entry
from ckptinspect.protos.dtype_numbers import dtype_of
from ckptinspect.protos.messages import shape_of
from ckptinspect.protos.tensorflow_pb2 import NodeDef, TensorProto
from ckptinspect.protos.tensors import constant_chunks
from ckptinspect.rules import Rule
from ckptinspect.storage.location import CHUNK_BYTES, Location

# Smaller ones are mostly shapes, axes and the texts of assertions.
_LARGE_BYTES = 1024


class ConstantSource(Source):
    """A tensor for each constant that is added to it."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._tensors: dict[str, TensorProto] = {}

    def add_constant(self, name: str, tensor: TensorProto, stored_bytes: int, *, is_text: bool) -> None:
        self._tensors[name] = tensor
        self.entries.add(
            name,
            self.entries.type_of(dtype_of(tensor.dtype), shape_of(tensor.tensor_shape)),
            size=sum(map(len, tensor.string_val)) or stored_bytes,
            stored_bytes=None if is_text else stored_bytes,
        )

    def read_elements(self, entry: Entry, start: int, stop: int) -> Iterator[bytes]:
        with damage_in(f"{self.location}: {entry.name}", Rule.DAMAGED_TENSOR):
            tensor = self._tensors[entry.name]
            if len(tensor.tensor_content) not in (0, entry.bytes):
                raise DamagedError("its bytes do not match its shape")
            if (entry.bytes or 0) > limits.CONSTANT_BYTES:
                raise LimitError(f"it unpacks to more than the limit of {limits.CONSTANT_BYTES >> 30} GiB")
            yield from constant_chunks(tensor, entry.dtype, start, stop, CHUNK_BYTES)

    def read_strings(self, entry: Entry) -> list[bytes]:
        if entry.elements > limits.ENTRIES:
            raise LimitError(f"{entry.name} exceeds the limit of {limits.ENTRIES:,} strings", where=self.location)
        values = list(self._tensors[entry.name].string_val)[: entry.elements]
        # The last one given repeats to fill the shape.
        filler = values[-1] if values else b""
        return values + [filler] * (entry.elements - len(values))


def large_constants(graph: Graph, file: Location) -> ConstantSource:
    """One inside a function is called `function/node`. Each trace repeats those, so equal ones count once."""
    source = ConstantSource(file)
    is_text = file.name.endswith("txt")
    top_level = _large(graph.nodes.values())
    inner = {name: found for name, function in graph.functions.items() if (found := _large(function.node_def))}
    if not top_level and not inner:
        return source
    needed = _needed_nodes(graph)
    for name, tensor in top_level.items():
        if name in needed:
            source.add_constant(name, tensor, tensor.ByteSize(), is_text=is_text)
    seen = set()
    for function in _needed_functions(graph, needed):
        for name, tensor in inner.get(function, {}).items():
            content = tensor.SerializeToString()
            if content not in seen:
                seen.add(content)
                source.add_constant(f"{function}/{name}", tensor, len(content), is_text=is_text)
    return source


def _large(nodes: Iterable[NodeDef]) -> dict[str, TensorProto]:
    tensors = {node.name: attr(node, "value").tensor for node in nodes if node.op == "Const"}
    return {name: tensor for name, tensor in tensors.items() if tensor.ByteSize() >= _LARGE_BYTES}


def _needed_nodes(graph: Graph) -> set[str]:
    outputs = []
    for signature in signatures(graph):
        _, ports = signature_ports(graph, signature)
        outputs += [node_name(port.tensor) for port in ports]
    served = graph.ancestors([*outputs, *init_ops(graph)])
    if outputs and not graph.meta.object_graph_def.nodes:
        return served
    # Functions that are not signatures use constants too, so only the Saver's own are left out.
    saver = graph.meta.saver_def
    ends = [node_name(saver.save_tensor_name), node_name(saver.restore_op_name), *graph.named(SAVE_OPS | RESTORE_OPS)]
    return served | (set(graph.nodes) - graph.ancestors(end for end in ends if end in graph.nodes))


def _needed_functions(graph: Graph, needed: set[str]) -> list[str]:
    """Those that the graph itself calls come first."""
    called = sorted(graph.called_by([graph.nodes[name] for name in needed if name in graph.nodes]))
    traced = sorted(name for name in graph.meta.object_graph_def.concrete_functions if name in graph.functions)
    nested = sorted(graph.called_by([node for name in traced for node in graph.functions[name].node_def]))
    return list(dict.fromkeys([*called, *traced, *nested]))
