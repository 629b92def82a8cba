"""From a training graph or a SavedModel to the graph that inference needs, with its weights still to fill in."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ckptinspect.deploy.branches import drop_training_edges, fold_conditions
from ckptinspect.deploy.draft import Draft, become, become_constant, control_inputs, mark_outputs
from ckptinspect.deploy.inline import inline_calls
from ckptinspect.deploy.op_defs import drop_defaults, op_def, outputs_of
from ckptinspect.deploy.state import observed_updates, training_warnings
from ckptinspect.deploy.stored import Stored, Weight
from ckptinspect.errors import CkptError, NotFoundError
from ckptinspect.formats import dtypes, protos
from ckptinspect.graphs import hazards
from ckptinspect.graphs.graph import PLACEHOLDER_OPS, Graph, attr, node_name, output_index, tensor_name
from ckptinspect.graphs.outputs import inside_loops, rank_outputs
from ckptinspect.graphs.ports import (
    DEFAULT_SIGNATURE,
    FEEDER_OPS,
    Port,
    choose_signature,
    init_ops,
    inputs_of,
    port,
    signature_ports,
    signatures,
)
from ckptinspect.model.dtypes import named
from ckptinspect.protos.tensors import stored_values
from ckptinspect.text import plural, some_of, suggestion

INIT_NODE = "init_all_tables"


class Request(NamedTuple):
    outputs: Sequence[str] = ()
    signature: str | None = None
    # Tensors to be fed, whatever now produces them.
    inputs: Sequence[str] = ()
    constants: Mapping[str, Any] = {}
    allow_unsafe_ops: bool = False
    # For one run, variables stay variables, and whatever a queue supplies becomes an input unasked.
    to_run: bool = False


class Assembled(NamedTuple):
    """Each of the `weights` is a placeholder, to be fed or made a constant."""

    draft: Draft
    inputs: list[Port]
    outputs: list[Port]
    weights: dict[str, Weight]
    init_op: str | None
    # From each name that the request gave for an input to its tensor here.
    fed: dict[str, str]
    notes: list[str]
    warnings: list[str]


def assemble(graph: Graph, stored: Stored, request: Request) -> Assembled:
    return _Assembly(graph, stored, request).build()


class _Assembly:
    def __init__(self, graph: Graph, stored: Stored, request: Request) -> None:
        self.graph, self.stored, self.request, self.draft = graph, stored, request, Draft(graph)
        self.notes: list[str] = []
        # Nodes that have made way for a placeholder of their name.
        self.moved: dict[str, str] = {}
        by_nodes = request.outputs and not request.signature and DEFAULT_SIGNATURE not in graph.meta.signature_def
        self.signature = key = (
            None if by_nodes and signatures(graph)[1:] else choose_signature(graph, request.signature)
        )
        self.named_inputs, self.named_outputs = signature_ports(graph, key) if key else ([], [])

    def build(self) -> Assembled:
        draft, request = self.draft, self.request
        starts = init_ops(self.graph)
        inline_calls(draft, [*(p.tensor for p in self.named_outputs), *filter(self._exists, request.outputs), *starts])
        outputs = self.outputs = self._outputs()
        if both := {n.removesuffix(":0") for n in request.constants} & {n.removesuffix(":0") for n in request.inputs}:
            raise CkptError(f"{some_of(both)} is both pinned and fed. Choose one.")
        for name, value in request.constants.items():
            self._pin(name, value)
        fed = {name: self._cut(self._resolve(name, self.named_inputs)) for name in request.inputs}
        while fold_conditions(draft):
            if lost := [name for name, tensor in outputs.items() if node_name(tensor) not in draft.nodes]:
                raise CkptError(f"{draft.path}: {some_of(lost)} lies in a branch that is never taken. Check --const.")
            inline_calls(draft, outputs.values())
        before, wanted = draft.graph(), list(outputs.values())
        if looping := inside_loops(before).intersection(map(node_name, wanted)):
            raise CkptError(f"{draft.path}: {some_of(looping)} lies inside a loop. Name what comes out of the loop.")
        observed = observed_updates(before, wanted)
        if observed and not request.to_run:
            raise CkptError(
                f"{draft.path}: the outputs read variables after {some_of(observed)} changes them, which a frozen "
                "graph cannot do. Serve it as a SavedModel."
            )
        initializing = draft.needed(starts) if starts else None
        if not observed:
            drop_training_edges(draft)
        self._replace_feeders(outputs)
        initializers = self.stored.table_initializers(draft, draft.needed(wanted), initializing)
        self.stored.point_at_assets(draft)
        needed = draft.needed([*wanted, *initializers])
        if absent := sorted(needed - draft.nodes.keys()):
            raise CkptError(f"{draft.path}: refers to {some_of(absent)}, which it lacks. Export the graph again.")
        # A signature's inputs can all be fed, needed or not.
        draft.keep(needed | {node_name(p.tensor) for p in self.named_inputs if p.op == "Placeholder"})
        self._refuse_unsafe_ops()
        weights, loaders = (
            self.stored.load_variables(draft) if request.to_run else (self.stored.replace_variables(draft), [])
        )
        if not observed:
            drop_training_edges(draft)
        first = [f"^{name}" for name in (*initializers, *loaders)]
        init_op = become(draft.add(INIT_NODE), "NoOp", first).name if first else None
        spare = self._give_signature_names(outputs, fed, weights)
        draft.keep(draft.needed([*outputs.values(), *spare, *filter(None, [init_op])]))
        mark_outputs(draft, [self._as_node(tensor) for tensor in outputs.values()], weights)
        after = draft.graph()
        inputs = [found for found in inputs_of(after, list(outputs.values())) if found.name not in weights]
        results = [port(after, tensor)._replace(name=name) for name, tensor in outputs.items()]
        warnings = training_warnings(before, after, wanted, list(outputs.values()))
        for nodes in (draft.nodes.values(), *(draft.functions[name].node_def for name in after.functions)):
            for node in nodes:
                if node.op not in draft.functions:
                    drop_defaults(node)
        weights = {name: weight for name, weight in weights.items() if name in draft.nodes}
        return Assembled(draft, inputs, results, weights, init_op, fed, self.notes, warnings)

    def _exists(self, reference: str) -> bool:
        return node_name(reference) in self.draft.nodes

    def _resolve(self, name: str, named: Sequence[Port]) -> str:
        """A signature's key, or else a node or tensor."""
        found = next((p for p in named if name in (p.name, f"{p.name}:0")), None)
        if found and not found.tensor:
            raise CkptError(f"{self.draft.path}: {name} is sparse or ragged. Name its component tensors instead.")
        if found:
            return found.tensor
        if not self._exists(name) or not re.fullmatch(r"[^:^]+(?::\d{1,9})?", name):
            hint = suggestion(name.removesuffix(":0"), [*(p.name for p in named), *self.draft.nodes])
            raise NotFoundError(
                f"{self.draft.path}: no node is named '{name}'.{hint or ' `ckptinspect graph` lists some.'}"
            )
        count = len(self._types(self.moved.get(node_name(name), node_name(name))))
        if output_index(name) >= count:
            raise CkptError(
                f"{self.draft.path}: {node_name(name)} has {plural(count, 'output')}, so {name} is no tensor."
            )
        return tensor_name(name)

    def _types(self, name: str) -> list[int]:
        node = self.draft.nodes[name]
        definition = self.draft.functions[node.op].signature if node.op in self.draft.functions else op_def(node.op)
        return [number for _, number in outputs_of(node, definition)]

    def _outputs(self) -> dict[str, str]:
        """Each output's tensor, by the name that it goes by."""
        names = list(self.request.outputs)
        if not names and self.signature:
            names = [output.name for output in self.named_outputs]
            self.notes.append(f"Took the signature {self.signature}.")
        elif not names:
            is_tf2 = bool(self.graph.meta.object_graph_def.nodes)
            candidates, names = rank_outputs(self.graph) if not is_tf2 else ([], [])
            if not names:
                hint = f"The likeliest are {some_of(candidates, 10)}." if candidates else "`graph --find` searches."
                hint = "It has no signature; save it again with one." if is_tf2 else hint
                raise CkptError(f"{self.draft.path}: its output is not clear; name it (--output-node, --fetch). {hint}")
            self.notes.append(f"Took {some_of(names, 10)} for the output.")
        if steps := set(map(node_name, names)).intersection(self.graph.collection("train_op") or ()):
            raise CkptError(
                f"{self.draft.path}: {some_of(steps)} is the training step. `ckptinspect graph` lists outputs."
            )
        return {name.removesuffix(":0"): self._resolve(name, self.named_outputs) for name in names}

    def _pin(self, name: str, value: Any) -> None:
        tensor = self._cut(self._resolve(name, self.named_inputs))
        node = self.draft.nodes[node_name(tensor)]
        dtype = dtypes.name_of(self._types(node.name)[0])
        try:
            given = value if not isinstance(value, str) or dtype == "string" else json.loads(value.lower())
            wanted = np.array(given.encode() if isinstance(given, str) else given, dtypes.numpy_dtype(dtype))
            if dtype not in dtypes.DIFFERENTIABLE | {"string"} and not np.array_equal(wanted, given):
                raise ValueError(value)
        except (ValueError, TypeError, OverflowError):
            raise CkptError(
                f"--const {name}: '{value}' is no {dtype}. Write it as in JSON: false, 1.0, [1, 2]."
            ) from None
        become_constant(node, wanted, dtype)

    def _cut(self, tensor: str) -> str:
        """Put a placeholder in a tensor's place, and return the placeholder's tensor."""
        draft, name, index = self.draft, node_name(tensor), output_index(tensor)
        if (
            draft.nodes[name].op in PLACEHOLDER_OPS
            and name in self.graph.ops
            and self.graph.ops[name] in PLACEHOLDER_OPS
        ):
            node = draft.nodes[name]
            become(node, "Placeholder", **{key: value for key, value in node.attr.items() if key in ("dtype", "shape")})
            return tensor
        source = self.moved.get(name, name)
        number = self._types(source)[index]
        if dtypes.name_of(number) == "resource":
            number = draft.nodes[source].attr["dtype"].type
        shape = (
            port(self.graph, tensor).shape
            if name in self.graph.nodes and draft.nodes[source].op != "VarHandleOp"
            else None
        )
        if not index and name not in self.moved:
            source = self.moved[name] = draft.vacate(name)
        placeholder = draft.add(f"{name}_{index}" if index else name)
        draft.redirect({f"{source}:{index}": placeholder.name})
        # A queue's batch size is a setting of the training run, unless the model has it built in.
        if shape and shape[1:] and shape[0] not in self._leading_constants():
            shape = [None, *shape[1:]]
        become(placeholder, "Placeholder", dtype={"type": number}, shape={"shape": protos.shape_message(shape)})
        return f"{placeholder.name}:0"

    def _leading_constants(self) -> set[int]:
        """The first number of each constant that could be a shape, among those that the outputs need."""
        nodes = [self.draft.nodes[name] for name in self.draft.needed(self.outputs.values()) & self.draft.nodes.keys()]
        tensors = [attr(node, "value").tensor for node in nodes if node.op == "Const"]
        shapes = [
            stored_values(tensor, named("int32")) for tensor in tensors if dtypes.name_of(tensor.dtype) == "int32"
        ]
        return {int.from_bytes(values[:4], "little") for values in shapes}

    def _replace_feeders(self, outputs: Mapping[str, str]) -> None:
        supplied = [p.tensor for p in inputs_of(self.draft.graph(), list(outputs.values())) if p.op in FEEDER_OPS]
        original = {moved: name for name, moved in self.moved.items()}
        supplied = [f"{original.get(node_name(t), node_name(t))}:{output_index(t)}" for t in supplied]
        if supplied and not self.request.to_run:
            flags = " ".join(f"--input-node {tensor.removesuffix(':0')}" for tensor in supplied)
            raise CkptError(f"{self.draft.path}: a queue or iterator feeds the outputs. Replace it with: {flags}")
        for tensor in supplied:
            self._cut(tensor)

    def _refuse_unsafe_ops(self) -> None:
        graph = self.draft.graph()
        unsafe = [
            f"{node.name} ({node.op})"
            for node in graph.with_functions(graph.nodes)
            if hazards.is_unsafe(node) and not self.stored.reads_own_asset(self.draft, node)
        ]
        if unsafe and not self.request.allow_unsafe_ops:
            raise CkptError(
                f"{graph.path}: the outputs need ops that touch files or call Python: {some_of(unsafe)}. "
                "If you trust its author, pass --allow-unsafe-ops."
            )

    def _give_signature_names(
        self, outputs: dict[str, str], fed: dict[str, str], weights: dict[str, Weight]
    ) -> list[str]:
        """Name nodes after the signature's keys, amending these tables. Returns the inputs' nodes."""
        draft, named, claimed = self.draft, {p.name: p.tensor for p in self.named_inputs}, set()

        def claim(key: str) -> Any:
            """A new node of this name, which a node of the graph may have to make way for."""
            name = re.sub(r"^[^A-Za-z0-9.]|[^\w./-]", "x", key, flags=re.ASCII)
            if name in claimed:
                name = draft.free_name(f"{name}_output")
                self.notes.append(f"An input and an output are both named {key}, so the output's node is {name}.")
            elif name in draft.nodes:
                moved = draft.vacate(name)
                if name in weights:
                    weights[moved] = weights.pop(name)
                for table in (outputs, fed, named):
                    table |= {k: t.replace(name, moved, 1) for k, t in table.items() if node_name(t) == name}
            return draft.add(name)

        for key in list(named):
            if self._exists(named[key]) and draft.nodes[node_name(named[key])].op in PLACEHOLDER_OPS:
                if node_name(named[key]) != key:
                    placeholder = claim(key)
                    old = draft.nodes[node_name(named[key])]
                    become(placeholder, old.op, old.input, **dict(old.attr))
                    become(old, "Identity", [placeholder.name], T=placeholder.attr["dtype"])
                    fed |= {name: f"{placeholder.name}:0" for name, t in fed.items() if node_name(t) == old.name}
                    named[key] = placeholder.name
                claimed.add(node_name(named[key]))
        for key in list(outputs):
            if any(key == p.name for p in self.named_outputs) and outputs[key] != f"{key}:0":
                number = self._types(node_name(outputs[key]))[output_index(outputs[key])]
                end = claim(key)
                source, node = outputs[key], draft.nodes[node_name(outputs[key])]
                if node.op == "IdentityN" and not control_inputs(node):  # an inlined call
                    source = node.input[output_index(source)]
                outputs[key] = f"{become(end, 'Identity', [source], T={'type': number}).name}:0"
        return sorted(claimed)

    def _as_node(self, tensor: str) -> str:
        """A node whose first output is this tensor."""
        name, index = node_name(tensor), output_index(tensor)
        if not index:
            return name
        return str(
            become(self.draft.add(f"{name}_{index}"), "Identity", [tensor], T={"type": self._types(name)[index]}).name
        )
