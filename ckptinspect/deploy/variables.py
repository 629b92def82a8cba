"""Making the consumers of variables take plain values, in the graph and in its functions."""

from collections.abc import Mapping

import numpy as np

from ckptinspect.deploy.draft import Draft, become, become_constant, control_inputs
from ckptinspect.errors import CkptError
from ckptinspect.formats import protos
from ckptinspect.formats.protos import Message
from ckptinspect.graphs.graph import attr, data_inputs, node_name, output_index
from ckptinspect.graphs.saver import CALL_OPS
from ckptinspect.graphs.updates import is_update
from ckptinspect.model import limits

# The type of each tensor that was a handle to a variable, by node and output.
Thawed = dict[tuple[str, int], int]

_RELAYS = frozenset({"Identity", "Enter", "Exit", "NextIteration", "Merge", "Switch"})
_ARITHMETIC = {"Assign": "Identity", "AssignAdd": "Add", "AssignSub": "Sub"}
# Ops that pass their inputs on to functions: the first input passed, and the attributes for the types.
_CALLERS = {
    **dict.fromkeys(CALL_OPS, (0, "Tin", "Tout")),
    **dict.fromkeys(("If", "StatelessIf", "Case", "StatelessCase"), (1, "Tin", "Tout")),
    **dict.fromkeys(("While", "StatelessWhile"), (0, "T", "T")),
}


def unreference(draft: Draft, variables: set[str]) -> None:
    """Ops that want a reference refuse a constant. An update whose result is used still computes it."""
    references, changed = set(variables), True
    while changed:
        changed = False
        for node in draft.nodes.values():
            inputs = data_inputs(node)
            if not inputs or node_name(inputs[0]) not in references:
                continue
            if node.op.removeprefix("Ref") in _RELAYS and node.op.startswith("Ref"):
                node.op = node.op.removeprefix("Ref")
            elif node.op in _ARITHMETIC:
                become(node, _ARITHMETIC[node.op], list(node.input)[node.op == "Assign" :], T=attr(node, "T"))
            elif node.op == "IsVariableInitialized":
                become_constant(node, np.array(True), "bool", [f"^{node_name(inputs[0])}"])
            elif is_update(node.op) or node.op == "CountUpTo":
                raise _cannot(draft, node)
            else:
                continue
            references.add(node.name)
            changed = True


def thaw(draft: Draft, variables: Mapping[str, int]) -> None:
    """`variables` were VarHandleOps, and now give values of these types."""
    _Thaw(draft).body(draft.nodes, {(name, 0): number for name, number in variables.items()}, False)


def _cannot(draft: Draft, node: Message) -> CkptError:
    return CkptError(
        f"{draft.path}: {node.name} ({node.op}) needs a real variable, so it cannot be frozen. "
        "Choose outputs that leave it out, or serve the model as a SavedModel."
    )


class _Thaw:
    def __init__(self, draft: Draft) -> None:
        self.draft, self.depth = draft, 0
        self.special: dict[tuple[str, tuple[tuple[int, int], ...]], tuple[str, dict[int, int]]] = {}

    def body(self, nodes: dict[str, Message], thawed: Thawed, in_function: bool) -> None:
        # In a loop a node can come before what feeds it, so go round until nothing new is thawed.
        originals = {
            name: protos.new("NodeDef", op=n.op, attr=dict(n.attr)) for name, n in nodes.items() if n.op in _CALLERS
        }
        count, seen = -1, dict[str, dict[int, int]]()
        while count < len(thawed):
            count = len(thawed)
            for node in list(nodes.values()):
                keys = [(node_name(reference), output_index(reference)) for reference in data_inputs(node)]
                types = {place: thawed[key] for place, key in enumerate(keys) if key in thawed}
                if types and seen.get(node.name) != types:
                    seen[node.name] = types
                    outputs = (
                        self._call(node, originals[node.name], types)
                        if node.name in originals
                        else self._node(nodes, node, types, in_function)
                    )
                    thawed |= {(node.name, index): number for index, number in outputs.items()}

    def _node(
        self, nodes: dict[str, Message], node: Message, types: dict[int, int], in_function: bool
    ) -> dict[int, int]:
        number, inputs = next(iter(types.values())), data_inputs(node)
        # Inside a branch or a loop, a node without inputs needs an edge to stay there.
        anchor = [] if in_function else [f"^{node_name(inputs[-1])}"]
        if node.op in _RELAYS:
            node.attr["T"].type = number
            return dict.fromkeys(range(1 + (node.op == "Switch")), number)
        if node.op == "IdentityN":
            for place, found in types.items():
                node.attr["T"].list.type[place] = found
            return types
        if node.op == "ReadVariableOp":
            become(node, "Identity", node.input, T={"type": number})
        elif node.op == "ResourceGather":
            axis = protos.new("NodeDef", name=f"{node.name}/frozen_axis")
            nodes[axis.name] = axis
            batch_dims = attr(node, "batch_dims").i
            become_constant(axis, np.array(batch_dims, np.int32), "int32", anchor)
            inputs += [axis.name + ":output:0" * in_function, *control_inputs(node)]
            kinds = {"Tparams": {"type": number}, "Tindices": attr(node, "Tindices"), "Taxis": axis.attr["dtype"]}
            become(node, "GatherV2", inputs, batch_dims={"i": batch_dims}, **kinds)
        elif node.op == "ResourceGatherNd":
            become(node, "GatherNd", node.input, Tparams={"type": number}, Tindices=attr(node, "Tindices"))
        elif node.op == "VariableShape":
            node.op, node.attr["T"].type = "Shape", number
        elif node.op == "VarIsInitializedOp":
            become_constant(node, np.array(True), "bool", anchor)
        elif is_update(node.op) or node.op == "DisableCopyOnRead":
            become(node, "NoOp", anchor)
        else:
            raise _cannot(self.draft, node)
        return {}

    def _call(self, node: Message, original: Message, types: dict[int, int]) -> dict[int, int]:
        first, input_types, output_types = _CALLERS[node.op]
        passed = {place - first: number for place, number in types.items()}
        returned: dict[int, int] = {}
        for key, value in original.attr.items():
            references = [node.attr[key].func] if value.HasField("func") else node.attr[key].list.func
            for reference, function in zip(
                references, [value.func] if value.HasField("func") else value.list.func, strict=True
            ):
                reference.name, outputs = self._specialized(function.name, passed)
                returned |= outputs
        for key, changes in ((input_types, passed), (output_types, returned)):
            for place, number in changes.items():
                node.attr[key].list.type[place] = number
        # A handle's recorded shape is a scalar's.
        for place in returned if attr(node, "output_shapes").list.shape else ():
            node.attr["output_shapes"].list.shape[place].CopyFrom(protos.shape_message(None))
        return returned

    def _specialized(self, name: str, passed: dict[int, int]) -> tuple[str, dict[int, int]]:
        """A copy of the function that takes values at these places, and the outputs that then are values too."""
        key = name, tuple(sorted(passed.items()))
        if key in self.special:
            return self.special[key]
        if name not in self.draft.functions or self.depth > limits.NESTING:
            raise CkptError(f"{self.draft.path}: the function {name} is missing, or calls itself. Export it again.")
        function = protos.parse("FunctionDef", self.draft.functions[name].SerializeToString())
        thawed: Thawed = {}
        for place, number in passed.items():
            argument = function.signature.input_arg[place]
            argument.type = thawed[argument.name, 0] = number
        nodes = {node.name: protos.parse("NodeDef", node.SerializeToString()) for node in function.node_def}
        ops = {node.name: node.op for node in function.node_def}
        self.depth += 1
        self.body(nodes, thawed, True)
        self.depth -= 1

        def respelt(reference: str) -> str:
            """Inside a function, a tensor is named after its op's output."""
            source = node_name(reference)
            return (
                f"{source}:output:0"
                if ":" in reference and ops.get(source, nodes[source].op) != nodes[source].op
                else reference
            )

        for node in nodes.values():
            node.input[:] = [respelt(reference) for reference in node.input]
        function.ClearField("node_def")
        function.node_def.extend(nodes.values())
        returned = {}
        for place, argument in enumerate(function.signature.output_arg):
            result = function.ret[argument.name] = respelt(function.ret[argument.name])
            if (number := thawed.get((node_name(result), output_index(result)), 0)) != 0:
                argument.type = returned[place] = number
        function.signature.name = f"{name}_frozen_{len(self.draft.functions)}"
        self.draft.functions[function.signature.name] = function
        self.special[key] = function.signature.name, returned
        return self.special[key]
