"""Which nodes of a graph are the model's outputs. In a training graph they feed the loss, and are no sinks."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ckptinspect.formats import dtypes
from ckptinspect.graphs.graph import (
    PLACEHOLDER_OPS,
    VARIABLE_OPS,
    Graph,
    attr,
    data_inputs,
    node_name,
    reach,
    tensor_name,
)
from ckptinspect.graphs.ports import FEEDER_OPS, is_switch, port
from ckptinspect.graphs.saver import RESTORE_OPS, SAVE_OPS
from ckptinspect.graphs.updates import gradient_nodes, is_update

# Set on an output that we froze, where another node consumes it. Runtimes ignore private attributes.
OUTPUT_MARK = "_ckptinspect_output"
_MOST_CANDIDATES, _MOST_SCORED = 10, 150


def _ops(words: str) -> frozenset[str]:
    return frozenset(words.split())


_SHAPE_OPS = _ops("Shape ShapeN Size Rank ZerosLike OnesLike VariableShape IsVariableInitialized VarIsInitializedOp")
_REDUCTIONS = _ops("Mean Sum Max Min L2Loss All Any")
_PLUMBING = _SHAPE_OPS | _ops(
    "NoOp Assert Switch RefSwitch Enter RefEnter NextIteration LoopCond ControlTrigger TensorArrayWriteV3 "
    "TensorArraySizeV3 TensorArrayScatterV3 PrintV2 StringFormat StopGradient CheckNumerics"
)
_LOSS_STEPS = _ops("Log Log1p Neg Square Sqrt Abs Pow Maximum Minimum ClipByValue Cast Softplus")
_LOSS_ARITHMETIC = _LOSS_STEPS | _REDUCTIONS | _ops("Add AddV2 AddN Mul RealDiv DivNoNan Select Reshape Identity")
_DIFFERENCES = _ops("Sub SquaredDifference")
_HEAD_OPS = _ops("Softmax LogSoftmax Sigmoid Tanh")
_CHOICE_OPS = _ops("ArgMax ArgMin TopKV2 Round Greater")
_FINISHING_OPS = _HEAD_OPS | _CHOICE_OPS | _ops("Identity Reshape Squeeze Cast")
_LOSS_NAME = re.compile(
    r"(?i)(?:^|[/_])(?:loss(?:es)?|cost|xent|\w*cross_?entropy\w*|accuracy|metrics?|regulariz\w+|zero_fraction|summaries)"
    r"(?:$|[/_])"
)
_OUTPUT_NAME = re.compile(
    r"(?i)out(?:put|$|_)|pred|prob|score|logit|class|softmax|y_?hat|result|detection|embedding|^y$"
)
_LABEL_NAME = re.compile(r"(?i)label|ground_?truth|^y_?(?:true)?$")
_GRADIENT_OF = re.compile(r"(?:^|/)gradients(?:_\d+)?/(.+?)_grad/")


class Ranking(NamedTuple):
    """`clear` holds the outputs to take without asking, and is empty where there is a choice to make."""

    candidates: list[str]
    clear: list[str]


def rank_outputs(graph: Graph) -> Ranking:
    if not graph.named(VARIABLE_OPS) and not gradient_nodes(graph):
        sinks = _sinks(graph)
        return Ranking(sinks, sinks)
    return _Model(graph).ranking()


def _sinks(graph: Graph) -> list[str]:
    """A graph that was cut down for inference ends in its outputs."""
    awaited = {node_name(reference) for node in graph.nodes.values() for reference in node.input}
    silent = _PLUMBING - _SHAPE_OPS - {"StopGradient", "CheckNumerics"} | SAVE_OPS | PLACEHOLDER_OPS
    ends = [
        name
        for name, op in graph.ops.items()
        if OUTPUT_MARK in graph.nodes[name].attr
        or (name not in awaited and op not in silent and not op.startswith(("InitializeTable", "LookupTableImport")))
    ]
    fed = graph.downstream(graph.named(PLACEHOLDER_OPS | FEEDER_OPS))
    ends = [name for name in ends if name in fed or OUTPUT_MARK in graph.nodes[name].attr] or ends
    return sorted(ends, key=lambda name: not _OUTPUT_NAME.search(name.rpartition("/")[2]))


class _Model:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.ops = graph, graph.ops
        self.gradients = gradient_nodes(graph)
        self.chores = {name for name, op in self.ops.items() if _is_chore(op)}
        self.aside = graph.downstream([*self.gradients, *self.chores])
        self._set_aside_moving_averages()
        self.takers = self._takers_of_data()
        initial = graph.upstream(name for name in self.chores if name.endswith("/Assign"))
        noise = set(graph.named({"RandomStandardNormal", "RandomUniform", "TruncatedNormal"})) - initial
        live = graph.downstream([*noise, *(name for names in self.takers.values() for name in names)]) - self.aside
        weights = self._forward(graph.named(VARIABLE_OPS) or self._constant_weights(), _REDUCTIONS | _SHAPE_OPS, live)
        self.layers = {name for name in live if any(source in weights for source in graph.producers[name])}
        self.tail = live - graph.upstream(self.layers)
        self.loss = self._loss_nodes(live)
        carried = self._forward(self.layers - self.loss, _SHAPE_OPS, self.aside | self.loss)
        self.model = self._trimmed(carried)

    def _set_aside_moving_averages(self) -> None:
        """Their arithmetic joins a variable to the data, just as a layer does."""
        graph, pending = self.graph, [name for name in self.chores if is_update(self.ops[name])]
        while pending:
            for name in graph.producers[pending.pop()]:
                arithmetic = self.ops.get(name) in ("Sub", "Mul", "Add", "AddV2") and name not in self.chores
                if arithmetic and self.chores.issuperset(graph.consumers[name]) and self._is_unnamed(name):
                    self.chores.add(name)
                    self.aside.add(name)
                    pending.append(name)

    def _takers_of_data(self) -> dict[str, list[str]]:
        """For each tensor that brings data in, the nodes that take it."""
        graph, takers = self.graph, dict[str, list[str]]()
        for source in graph.named(PLACEHOLDER_OPS | FEEDER_OPS):
            if self.ops[source] in FEEDER_OPS or not is_switch(port(graph, source)):
                for name in graph.consumers.get(source, ()):
                    for reference in data_inputs(graph.nodes[name]):
                        if node_name(reference) == source:
                            takers.setdefault(tensor_name(reference), []).append(name)
        if not takers:  # all that it has are scalars, or it makes its own data
            sources = graph.named(PLACEHOLDER_OPS | {"Const"})
            return {"": [n for source in sources for n in graph.consumers.get(source, ()) if "nitializer" not in n]}
        return takers

    def _constant_weights(self) -> list[str]:
        nodes = self.graph.nodes
        return [n for n in self.graph.named({"Const"}) if dtypes.name_of(attr(nodes[n], "dtype").type) in dtypes.FLOATS]

    def _forward(self, start: Iterable[str], stop_ops: frozenset[str], stop: set[str]) -> set[str]:
        consumers = self.graph.consumers
        return reach(
            start, lambda n: (c for c in consumers.get(n, ()) if self.ops[c] not in stop_ops and c not in stop)
        )

    def _loss_nodes(self, live: set[str]) -> set[str]:
        """All that needs the labels or belongs to a loss or a metric."""
        graph = self.graph
        named = {n for n in live if "CrossEntropy" in self.ops[n] or (n in self.tail and _LOSS_NAME.search(n))}
        # Labels meet no weight on their way. Sampled losses are the exception, and there the name must tell.
        labels = [
            takers
            for tensor, takers in self.takers.items()
            if all(name in self.tail or name in self.aside for name in takers)
            or (
                _LABEL_NAME.search(node_name(tensor))
                and len(graph.downstream(takers) & self.layers) < min(5, len(self.layers))
            )
        ]
        trains = bool(self.gradients or named)
        labelled = graph.downstream(name for takers in labels if trains for name in takers)
        # Without labels, as in an autoencoder or a GAN, the loss shows as where the gradients start.
        derived = {m[1] for name in self.gradients if (m := _GRADIENT_OF.search(name))} & self.tail
        roots = [n for n in derived - labelled if not derived.intersection(graph.consumers.get(n, ()))]

        def earlier(name: str) -> Iterable[str]:
            sources = graph.producers[name] if self.ops[name] not in _DIFFERENCES else ()
            steps = _LOSS_ARITHMETIC | _DIFFERENCES
            return (s for s in sources if s in self.tail and self.ops[s] in steps and not self._named_as_output(s))

        return (labelled | graph.downstream(named | reach(roots, earlier))) - self.aside

    def _trimmed(self, model: set[str]) -> set[str]:
        """Without the loose ends that only prepare a loss, a summary or an update."""
        graph, pending = self.graph, list(model)
        for_chores, for_loss = set(self.chores), set(self.loss)
        while pending:
            name = pending.pop()
            consumers = [
                c for c in graph.consumers.get(name, ()) if c not in self.aside or c in for_chores or c in for_loss
            ]
            if name not in model or any(c in model for c in consumers):
                continue
            op, feeds_loss = self.ops[name], any(c in for_loss for c in consumers)
            chore = bool(consumers) and all(c in for_chores for c in consumers)
            if self._named_as_output(name) and op not in _PLUMBING:
                continue
            if op in _PLUMBING or (chore and op not in _HEAD_OPS and name not in self.layers):
                (for_loss if feeds_loss else for_chores).add(name)
            elif feeds_loss and self._is_unnamed(name) and (op in _LOSS_STEPS or self._guards_a_logarithm(name)):
                for_loss.add(name)
            else:
                continue
            model.remove(name)
            pending += graph.producers[name]
        self.loss = for_loss
        return model

    def _guards_a_logarithm(self, name: str) -> bool:
        consumers = [c for c in self.graph.consumers.get(name, ()) if c not in self.aside]
        return self.ops[name] in ("Add", "AddV2", "Sub") and all(self.ops[c] == "Log" for c in consumers)

    def _is_unnamed(self, name: str) -> bool:
        leaf, op = (re.sub(r"_\d+$|V\d$|_", "", word).lower() for word in (name.rpartition("/")[2], self.ops[name]))
        return leaf in (op, "truediv", "clipbyvalue", "stridedslice", "concat", "stack")

    def _named_as_output(self, name: str) -> bool:
        return not self._is_unnamed(name) and bool(_OUTPUT_NAME.search(name.rpartition("/")[2]))

    def ranking(self) -> Ranking:
        graph, model = self.graph, self.model
        ends = {name for name in model if not model.intersection(graph.consumers.get(name, ()))}
        trained = {name for name in model if self.loss.intersection(graph.consumers.get(name, ()))}
        finishing = reach(
            ends, lambda n: model.intersection(graph.producers[n]) if self.ops[n] in _FINISHING_OPS else ()
        )
        # A generator's image feeds the discriminator, so it shows only where one scope hands over to another.
        handovers = {
            name
            for name in model
            if (self.ops[name] in _HEAD_OPS or name.lower().startswith("gen"))
            and any(c in model and c.partition("/")[0] != name.partition("/")[0] for c in graph.consumers.get(name, ()))
        }
        in_loops = self._forward(graph.named({"Enter", "RefEnter"}), _ops("Exit RefExit"), self.aside)
        scores = {
            name: self._hints(name) + (name in ends) + 0.75 * (name in trained and self.ops[name] not in _CHOICE_OPS)
            for name in sorted(finishing | trained | handovers | set(filter(self._named_as_output, model)))
            if self.ops[name] not in _PLUMBING and name not in in_loops
        }
        scored = sorted(scores, key=lambda name: (name not in self.tail, -scores[name]))[:_MOST_SCORED]
        above = {name: graph.upstream([name]) for name in scored}
        depth = {name: len(above[name] & self.layers) for name in scored}
        deepest = max(depth.values(), default=0) or 1
        ranked = sorted(scored, key=lambda name: -(scores[name] + 5 * depth[name] / deepest))
        # Ends that no loss needs and no one named, short of the last layer, are a cell's state and the like.
        real_ends = [
            name
            for name in ranked
            if name in ends and (depth[name] == deepest or name in trained or self._hints(name) > 0)
        ]
        rivals = [n for n in real_ends if ranked[0] not in above[n] and not self._is_for_a_metric(n)]
        clear = [n for n in ranked if n == ranked[0] or (n in real_ends and not self._is_for_a_metric(n))]
        plain = not rivals and not any(name.lower().startswith("g") for name in handovers - self.tail)
        return Ranking(ranked[:_MOST_CANDIDATES], clear if plain else [])

    def _is_for_a_metric(self, name: str) -> bool:
        return self.ops[name] in _CHOICE_OPS and self._is_unnamed(name) and bool(self.graph.consumers.get(name))

    def _hints(self, name: str) -> float:
        scope, _, leaf = name.rpartition("/")
        score = 1.5 * (self.ops[name] in _HEAD_OPS) - 1.5 * self._is_for_a_metric(name)
        if self._named_as_output(name):
            exported = not scope and not self.graph.consumers.get(name)
            return score + 2.5 + 0.5 * bool(re.search("(?i)out|pred|prob", leaf)) + 1.5 * exported
        if not self._is_unnamed(name) and not re.fullmatch(r"(?:Exit|Merge|transpose)(?:_\d+)?", leaf):
            return score + 1.25
        return score + 0.5 * bool(_OUTPUT_NAME.search(scope.rpartition("/")[2]))


def _is_chore(op: str) -> bool:
    return op in SAVE_OPS or op in RESTORE_OPS or is_update(op) or "Summary" in op or "Enqueue" in op
