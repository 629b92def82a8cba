"""Replacing function calls by their bodies, so that a SavedModel can be pruned node by node."""

from collections.abc import Iterable

from ckptinspect.deploy.draft import Draft, become, control_inputs
from ckptinspect.deploy.op_defs import op_def, outputs_of
from ckptinspect.errors import CkptError
from ckptinspect.formats.protos import Message
from ckptinspect.graphs.graph import SWITCH_OPS, attr, data_inputs, node_name, output_index, tensor_name
from ckptinspect.graphs.saver import CALL_OPS
from ckptinspect.model import limits


def callee(draft: Draft, node: Message) -> Message | None:
    return draft.functions.get(attr(node, "f").func.name if node.op in CALL_OPS else node.op)


def inline_calls(draft: Draft, roots: Iterable[str]) -> None:
    """A call becomes an IdentityN of its results, which its consumers then bypass."""
    roots = list(roots)
    if any(node.op in SWITCH_OPS for node in draft.nodes.values()):
        return  # a body's constants would fall outside the branch or loop that the call is in
    for _ in range(limits.NESTING):
        needed = draft.needed(roots)
        calls = [
            (n, f)
            for name, n in draft.nodes.items()
            if name in needed and (f := callee(draft, n)) and not f.signature.attr
        ]
        if not calls:
            return
        results: dict[str, str] = {}
        for call, function in calls:
            results |= {f"{call.name}:{n}": result for n, result in enumerate(_inline(draft, call, function))}
        for tensor, result in results.items():
            for _ in results:  # a function can hand back its argument, which can be another's result
                if tensor_name(result) not in results:
                    break
                result = results[tensor_name(result)]
            results[tensor] = result
        draft.redirect(results)
        if len(draft.nodes) > limits.ENTRIES // 10:
            break
    raise CkptError(f"{draft.path}: its functions call one another without end, and cannot be frozen.")


def _inline(draft: Draft, call: Message, function: Message) -> list[str]:
    arguments = dict(zip((a.name for a in function.signature.input_arg), data_inputs(call), strict=False))
    copies = {node.name: draft.add(f"{call.name}/{node.name}") for node in function.node_def}
    body = {node.name: node for node in function.node_def}

    def outside(reference: str) -> str:
        name = node_name(reference)
        if reference.startswith("^"):
            return "^" + (copies[name].name if name in copies else node_name(arguments[name]))
        if ":" not in reference:
            return arguments[name]
        node = body[name]
        definition = draft.functions[node.op].signature if node.op in draft.functions else op_def(node.op)
        index = [argument for argument, _ in outputs_of(node, definition)].index(reference.split(":")[1])
        index += output_index(reference)
        return f"{copies[name].name}:{index}" if index else str(copies[name].name)

    try:
        for name, copy in copies.items():
            inputs = [outside(reference) for reference in body[name].input]
            become(copy, body[name].op, inputs, **dict(body[name].attr))
        results = [outside(function.ret[argument.name]) for argument in function.signature.output_arg]
        effects = [outside(f"^{name}") for name in function.control_ret.values()] + control_inputs(call)
    except (KeyError, ValueError):
        raise CkptError(
            f"{draft.path}: the function {function.signature.name} is malformed. Export it again."
        ) from None
    types = [argument.type for argument in function.signature.output_arg]
    become(call, *(("IdentityN", results + effects) if results else ("NoOp", effects)))
    if results:
        call.attr["T"].list.type.extend(types)
    return results
