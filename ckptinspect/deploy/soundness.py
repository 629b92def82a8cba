"""Refusing a graph that our edits cannot follow, or that would make TensorFlow abort the process."""

from collections.abc import Container, Iterable, Iterator, Mapping
from math import prod

from ckptinspect.deploy.draft import Draft, damaged_graph
from ckptinspect.deploy.op_defs import find_op, unknown_ops_error
from ckptinspect.graphs.nodes import Graph, attr, data_inputs, function_references, node_name
from ckptinspect.model.dtypes import Kind
from ckptinspect.protos.dtype_numbers import dtype_of
from ckptinspect.protos.tensorflow_pb2 import FunctionDef, NodeDef

# The kinds whose elements all have the same number of bytes.
_FIXED_WIDTH_KINDS = (Kind.FLOAT, Kind.INTEGER, Kind.BOOL)
_MAX_ELEMENTS = (1 << 63) - 1


def require_editable(graph: Graph, roots: Iterable[str]) -> None:
    """Check what the edits rely on: that nodes have their inputs, and that the functions in use are whole."""
    roots = [node_name(root) for root in roots]
    for root in roots:
        if root not in graph.nodes:
            raise damaged_graph(graph.path, f"its signature refers to '{root}', which it does not contain")
    for node in graph.nodes.values():
        _refuse(graph.path, _missing_inputs(node))
    for name in sorted(graph.called_by(graph.nodes[name] for name in graph.ancestors(roots))):
        _refuse(graph.path, _function_faults(graph.functions[name]))


def require_loadable(draft: Draft) -> None:
    """Check a pruned draft, with the functions that it calls, before TensorFlow sees it."""
    nodes = list(draft.nodes.values())
    for name in draft.snapshot().functions:
        _refuse(draft.path, _function_faults(draft.functions[name]))
        nodes.extend(draft.functions[name].node_def)
    _require_known_ops(draft.path, nodes, draft.functions)
    for node in nodes:
        _refuse(draft.path, _missing_functions(node, draft.functions))
        _refuse(draft.path, _constant_faults(node))


def require_known_ops(graph: Graph) -> None:
    """Check a graph that is to be copied whole."""
    _require_known_ops(graph.path, graph.with_functions(graph.nodes), graph.functions)


def _require_known_ops(path: str, nodes: Iterable[NodeDef], functions: Container[str]) -> None:
    unknown = [node for node in nodes if node.op not in functions and find_op(node.op) is None]
    if unknown:
        raise unknown_ops_error(path, unknown)


def require_sound_constants(graph: Graph) -> None:
    """Check a graph that TensorFlow is to import unedited."""
    for node in graph.with_functions(graph.nodes):
        _refuse(graph.path, _constant_faults(node))


def _refuse(path: str, faults: Iterator[str]) -> None:
    for fault in faults:
        raise damaged_graph(path, fault)


def _missing_inputs(node: NodeDef) -> Iterator[str]:
    definition = find_op(node.op)
    if definition is None:
        return
    required = [argument for argument in definition.input_arg if not (argument.number_attr or argument.type_list_attr)]
    if len(data_inputs(node)) < len(required):
        yield f"{node.name} ({node.op}) has too few inputs"


def _missing_functions(node: NodeDef, functions: Mapping[str, FunctionDef]) -> Iterator[str]:
    for reference in function_references(node):
        if reference.name and reference.name not in functions and find_op(reference.name) is None:
            yield f"{node.name} calls the function {reference.name}, which it does not contain"


def _function_faults(function: FunctionDef) -> Iterator[str]:
    signature = function.signature
    known = {node.name for node in function.node_def} | {argument.name for argument in signature.input_arg}
    if len(known) < len(function.node_def) + len(signature.input_arg):
        yield f"the function {signature.name} uses a name twice"
    for output in signature.output_arg:
        if output.name not in function.ret:
            yield f"the function {signature.name} does not return its output {output.name}"
    references = [*function.ret.values(), *function.control_ret.values()]
    for node in function.node_def:
        references.extend(node.input)
        yield from _missing_inputs(node)
    for reference in references:
        if node_name(reference) not in known:
            yield f"the function {signature.name} refers to {node_name(reference)}, which it does not contain"


def _constant_faults(node: NodeDef) -> Iterator[str]:
    """TensorFlow reads constants to infer shapes, and aborts on one that is not what its node declares."""
    if node.op != "Const":
        return
    tensor = attr(node, "value").tensor
    dtype = dtype_of(tensor.dtype)
    declared = attr(node, "dtype").type
    if tensor.dtype != declared:
        yield f"the constant {node.name} is declared as {dtype_of(declared)}, but contains {dtype}"
    sizes = [dimension.size for dimension in tensor.tensor_shape.dim]
    has_unknown_size = tensor.tensor_shape.unknown_rank or any(size < 0 for size in sizes)
    if has_unknown_size or prod(sizes) > _MAX_ELEMENTS:
        yield f"the constant {node.name} has an invalid shape"
    if dtype.kind in _FIXED_WIDTH_KINDS and len(tensor.tensor_content) not in (0, prod(sizes) * dtype.width):
        yield f"the constant {node.name} has the wrong number of bytes for its shape"
