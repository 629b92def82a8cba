"""Replacing function calls by their bodies, so that a SavedModel can be pruned node by node."""

from collections.abc import Iterable
from typing import NamedTuple

from ckptinspect.deploy.draft import Draft, damaged_graph
from ckptinspect.deploy.node_edits import control_inputs, is_control_input, set_op
from ckptinspect.deploy.op_defs import find_op, output_arguments
from ckptinspect.errors import CkptError
from ckptinspect.graphs.nodes import SWITCH_OPS, attr, data_inputs, function_body, node_name, output_index, tensor_name
from ckptinspect.graphs.saver import CALL_OPS
from ckptinspect.model import limits
from ckptinspect.protos.tensorflow_pb2 import FunctionDef, NodeDef

# A graph that grows beyond this is taken to be recursive.
_MAX_NODES = limits.ENTRIES // 10


class _Call(NamedTuple):
    """A node, and the function that it calls."""

    node: NodeDef
    function: FunctionDef


def inline_calls(draft: Draft, roots: Iterable[str]) -> None:
    """Inline the calls that `roots` need. Each becomes an IdentityN of its results, which its consumers bypass."""
    roots = list(roots)
    if any(node.op in SWITCH_OPS for node in draft.nodes.values()):
        return  # a body's constants would fall outside the branch or loop that the call is in
    for _ in range(limits.NESTING):
        calls = _needed_calls(draft, roots)
        if not calls:
            return
        results = {}
        for call in calls:
            for index, result in enumerate(_inline(draft, call)):
                results[f"{call.node.name}:{index}"] = result
        _shorten_chains(results)
        draft.redirect(results)
        if len(draft.nodes) > _MAX_NODES:
            break
    raise CkptError("the graph's functions are recursive, so the graph cannot be frozen", where=draft.path)


def _needed_calls(draft: Draft, roots: list[str]) -> list[_Call]:
    needed = draft.needed_by(roots)
    calls = []
    for name, node in draft.nodes.items():
        if name not in needed:
            continue
        function_name = attr(node, "f").func.name if node.op in CALL_OPS else node.op
        function = draft.functions.get(function_name)
        # A function with attributes is a template, whose body cannot be copied as it is.
        if function is not None and not function.signature.attr:
            calls.append(_Call(node, function))
    return calls


def _shorten_chains(results: dict[str, str]) -> None:
    """A function can return its argument, which can be the result of another call. Follow those to their source."""
    for tensor, result in results.items():
        for _ in range(len(results)):  # bounded, since a damaged graph can have a cycle
            if tensor_name(result) not in results:
                break
            result = results[tensor_name(result)]
        results[tensor] = result


def _inline(draft: Draft, call: _Call) -> list[str]:
    """Copy a function's body into the graph, and return the tensors that are its results."""
    function = call.function
    parameters = [parameter.name for parameter in function.signature.input_arg]
    arguments = dict(zip(parameters, data_inputs(call.node), strict=False))
    body = function_body(function)
    copies = {node.name: draft.add(f"{call.node.name}/{node.name}") for node in function.node_def}

    def top_level(reference: str) -> str:
        """Translate a reference in the body: `^node`, `parameter`, or `node:output_argument:index`."""
        name = node_name(reference)
        if is_control_input(reference):
            source = copies[name].name if name in copies else node_name(arguments[name])
            return f"^{source}"
        if ":" not in reference:
            return arguments[name]
        if body[name].op not in draft.functions and find_op(body[name].op) is None:
            return copies[name].name  # which output does not matter: the node will be pruned or refused
        _, output_argument, *_ = reference.split(":")
        index = _first_index(draft, body[name], output_argument) + output_index(reference)
        return f"{copies[name].name}:{index}" if index else copies[name].name

    try:
        for name, copy in copies.items():
            original = body[name]
            set_op(copy, original.op, map(top_level, original.input), **original.attr)
        results = [top_level(function.ret[output.name]) for output in function.signature.output_arg]
        side_effects = [top_level(f"^{name}") for name in function.control_ret.values()]
    except (KeyError, ValueError):
        raise damaged_graph(draft.path, f"the function {function.signature.name} is malformed") from None

    side_effects += control_inputs(call.node)
    if results:
        set_op(call.node, "IdentityN", results + side_effects)
        call.node.attr["T"].list.type.extend(output.type for output in function.signature.output_arg)
    else:
        set_op(call.node, "NoOp", side_effects)
    return results


def _first_index(draft: Draft, node: NodeDef, argument_name: str) -> int:
    """The index of an output argument's first tensor. Raises KeyError if it has none."""
    index = 0
    for argument in output_arguments(draft, node):
        if argument.name == argument_name and argument.dtypes:
            return index
        index += len(argument.dtypes)
    raise KeyError(argument_name)
