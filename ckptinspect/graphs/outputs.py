"""Which nodes of a graph are the model's outputs. In a training graph they feed the loss, and are no sinks."""

import re
from collections.abc import Iterable
from typing import NamedTuple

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
from ckptinspect.graphs.hazards import TABLE_INIT_OPS
from ckptinspect.graphs.ports import FEEDER_OPS, is_switch, port
from ckptinspect.graphs.saver import RESTORE_OPS, SAVE_OPS
from ckptinspect.graphs.updates import APPLY_OP, gradient_nodes, is_update, updates

# Set on the outputs that we froze, where the graph alone would not show them. Runtimes ignore private attributes.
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
_COMPARISONS = _ops("Equal NotEqual InTopK InTopKV2 CTCLoss")
_HEAD_OPS = _ops("Softmax LogSoftmax Sigmoid Tanh")
_CHOICE_OPS = _ops("ArgMax ArgMin TopKV2 Round Greater")
_FINISHING_OPS = _HEAD_OPS | _CHOICE_OPS | _ops("Identity Reshape Squeeze Cast")
_TENSOR_COUNTS = {
    "TopKV2": 2,
    "Unique": 2,
    "CTCGreedyDecoder": 3,
    "CTCBeamSearchDecoder": 3,
    "CombinedNonMaxSuppression": 4,
}
_LOSS_NAME = re.compile(
    r"(?i)(?:^|[/_])(?:loss(?:es)?|cost|xent|\w*cross_?entropy\w*|accuracy|metrics?|regulariz\w+|zero_fraction|summaries)"
    r"(?:$|[/_])"
)
_OUTPUT_NAME = re.compile(
    r"(?i)out(?:put|$|_)|pred|prob|score|logit|class|softmax|y_?hat|result|detection|embedding|^y$"
)
_LABEL_NAME = re.compile(r"(?i)label|ground_?truth|(?:^|/)(?:tags|y_?(?:true)?)$")
_GRADIENT_OF = re.compile(r"(?:^|/)gradients(?:_\d+)?/(.+?)_grad/")


class Ranking(NamedTuple):
    """`clear` holds the outputs to take without asking, and is empty where there is a choice to make."""

    candidates: list[str]
    clear: list[str]


def rank_outputs(graph: Graph) -> Ranking:
    ends = [name for name, node in graph.nodes.items() if OUTPUT_MARK in node.attr]
    if not ends and graph.named(VARIABLE_OPS):
        return _Model(graph).ranking()
    ends = sorted(
        ends or _every_tensor(graph, _sinks(graph)), key=lambda n: not _OUTPUT_NAME.search(n.rpartition("/")[2])
    )
    return Ranking(ends, ends)


def _every_tensor(graph: Graph, names: list[str]) -> list[str]:
    """With the further outputs of ops whose result is several tensors."""

    def count(name: str) -> int:
        node = graph.nodes[name]
        return _TENSOR_COUNTS.get(node.op) or min(attr(node, "num_split").i or attr(node, "num").i or 1, _MOST_SCORED)

    return [f"{name}:{index}" if index else name for name in names for index in range(count(name))]


def _sinks(graph: Graph) -> list[str]:
    """A graph that was cut down for inference ends in its outputs."""
    awaited = {node_name(reference) for node in graph.nodes.values() for reference in node.input}
    silent = _PLUMBING - _SHAPE_OPS - {"StopGradient", "CheckNumerics"} | SAVE_OPS | PLACEHOLDER_OPS | TABLE_INIT_OPS
    ends = [name for name, op in graph.ops.items() if name not in awaited and op not in silent]
    fed = graph.downstream(graph.named(PLACEHOLDER_OPS | FEEDER_OPS))
    return [name for name in ends if name in fed] or ends


def inside_loops(graph: Graph) -> set[str]:
    """Nodes that run once for each turn of a loop, and so cannot be fetched."""
    consumers, ops = graph.consumers, graph.ops
    entries = graph.named({"Enter", "RefEnter"})
    return reach(entries, lambda name: (c for c in consumers.get(name, ()) if ops[c] not in ("Exit", "RefExit")))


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
        weights = self._forward(graph.named(VARIABLE_OPS), _REDUCTIONS | _SHAPE_OPS, live)
        self.layers = {name for name in live if any(source in weights for source in graph.producers[name])}
        self.tail = live - graph.upstream(self.layers)
        self.loss = self._loss_nodes(live)
        self.carried = self._forward(self.layers - self.loss, _SHAPE_OPS, self.aside | self.loss)
        self.after_a_log = graph.downstream(self.carried & self.tail.intersection(graph.named({"Log", "Log1p"})))
        self.model = self._trimmed(set(self.carried))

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

    def _forward(self, start: Iterable[str], stop_ops: frozenset[str], stop: set[str]) -> set[str]:
        consumers = self.graph.consumers
        return reach(
            start, lambda n: (c for c in consumers.get(n, ()) if self.ops[c] not in stop_ops and c not in stop)
        )

    def _loss_nodes(self, live: set[str]) -> set[str]:
        """All that needs the labels or belongs to a loss or a metric."""
        graph = self.graph
        named = {n for n in live if "CrossEntropy" in self.ops[n] or (n in self.tail and _LOSS_NAME.search(n))}
        named = {n for n in named if self.gradients or "pred" not in n.rpartition("/")[2]}  # a predicted cost
        # A network with constant weights, between the model and its loss, is a perceptual loss.
        fixed = self.tail.intersection(graph.named({"Conv2D"})) & graph.upstream(self.gradients)
        named.update(fixed if graph.downstream(fixed).intersection(graph.named({"Relu"})) else ())
        carried = graph.downstream(self.layers)
        labels = [takers for tensor, takers in self.takers.items() if self._is_label(tensor, named, carried)]
        scored = any(self.ops[n] in _COMPARISONS for takers in labels for n in graph.downstream(takers) & carried)
        trains = bool(self.gradients or named or scored)
        labelled = graph.downstream(name for takers in labels if trains for name in takers)
        # Without labels, as in an autoencoder or a GAN, the loss shows as where the gradients start.
        derived = {m[1] for name in self.gradients if (m := _GRADIENT_OF.search(name))} & self.tail
        roots = derived - labelled - graph.upstream(source for name in derived for source in graph.producers[name])

        def earlier(name: str) -> Iterable[str]:
            sources = graph.producers[name] if self.ops[name] not in _DIFFERENCES else ()
            steps = _LOSS_ARITHMETIC | _DIFFERENCES
            return (s for s in sources if s in self.tail and self.ops[s] in steps and not self._named_as_output(s))

        return (labelled | graph.downstream(named | reach(roots, earlier))) - self.aside

    def _is_label(self, tensor: str, losses: set[str], carried: set[str]) -> bool:
        """Labels meet no weight on their way. Nor does a mask, but that goes on into a prediction."""
        graph, takers = self.graph, self.takers[tensor]
        if _LABEL_NAME.search(node_name(tensor)):  # a sampled loss looks weights up by the labels
            return len(graph.downstream(takers) & self.layers) < min(5, len(self.layers))
        if not all(name in self.tail or name in self.aside for name in takers):
            return False
        judging = {name for name in carried if self.ops[name] in _COMPARISONS | _DIFFERENCES} | losses | self.aside
        reached = self._forward(set(takers) - judging, frozenset(), judging) & carried
        return not any(
            self.ops[n] in _HEAD_OPS or "Decoder" in self.ops[n] or self._named_as_output(n) for n in reached
        )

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
            elif feeds_loss and self._prepares_a_loss(name, consumers):
                for_loss.add(name)
            else:
                continue
            model.remove(name)
            pending += graph.producers[name]
        self.loss = for_loss
        return model

    def _prepares_a_loss(self, name: str, consumers: list[str]) -> bool:
        op, sources, takers = self.ops[name], self.graph.producers[name], {self.ops[c] for c in consumers}
        # What the labels are subtracted from is the prediction, whatever op made it.
        compared = any(
            self.ops[c] in _DIFFERENCES and c in self.loss and not self.carried.issuperset(self.graph.producers[c])
            for c in consumers
        )
        logarithmic = name in self.after_a_log and op not in _HEAD_OPS
        if not self._is_unnamed(name) or name in self.layers or (compared and not logarithmic and op != "Cast"):
            return False
        if logarithmic or op in _LOSS_STEPS or op == "Unpack":
            return True
        if op in ("Add", "AddV2", "Sub"):
            return takers <= {"Log", "Square", "Sqrt", "Maximum", "Conv2D"}
        if op == "StridedSlice":  # one that picks the last step of a sequence is the prediction
            return not attr(self.graph.nodes[name], "shrink_axis_mask").i
        if op == "Reshape":
            return takers <= _REDUCTIONS | {"Mul", "Unpack", "MatMul", "BatchMatMulV2"}
        if op == "Mul":  # by a one-hot choice, or a mask
            return any(self.ops.get(source) == "OneHot" for source in sources)
        is_scalar = port(self.graph, name).shape == []
        return op in _REDUCTIONS and (is_scalar or self.ops.get(sources[0]) in ("Square", "Abs"))

    def _is_unnamed(self, name: str) -> bool:
        leaf, op = (re.sub(r"_\d+$|V\d$|_", "", word).lower() for word in (name.rpartition("/")[2], self.ops[name]))
        return leaf in (op, "truediv", "clipbyvalue", "stridedslice", "concat", "stack", "unstack")

    def _named_as_output(self, name: str) -> bool:
        return not self._is_unnamed(name) and bool(_OUTPUT_NAME.search(name.rpartition("/")[2]))

    def ranking(self) -> Ranking:
        graph, model = self.graph, self.model
        proper = {name for name in model if not self._is_for_a_metric(name)}
        ends = {name for name in model if not proper.intersection(graph.consumers.get(name, ()))}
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
        # One that is cut up or passed around has several uses, and is what they have in common.
        shared = {n for n in self._last_layers() - finishing if len(model.intersection(graph.consumers.get(n, ()))) > 2}
        in_loops, networks = inside_loops(graph), self._ends_of_trained_parts()
        scores = {
            name: self._hints(name)
            + (name in ends)
            + 0.75 * (name in trained and self.ops[name] not in _CHOICE_OPS)
            + 3.5 * (name in shared)
            for name in sorted(
                {*finishing, *trained, *handovers, *networks, *shared, *filter(self._named_as_output, model)}
            )
            if self.ops[name] not in _PLUMBING and name not in in_loops
        }
        scored = sorted(scores, key=lambda name: (name not in self.tail and name not in networks, -scores[name]))[
            :_MOST_SCORED
        ]
        above = {name: graph.upstream([name]) for name in scored}
        depth = {name: len(above[name] & self.layers) for name in scored}
        deepest = max(depth.values(), default=0) or 1
        for name in networks.intersection(scored):
            depth[name], scores[name] = deepest, scores[name] + 2.5
        ranked = sorted(scored, key=lambda name: -(scores[name] + 5 * depth[name] / deepest))
        # Ends that no loss needs and no one named, short of the last layer, are a cell's state and the like.
        real_ends = [
            name
            for name in ranked
            if name in ends and (depth[name] == deepest or name in trained or self._hints(name) > 0)
        ]
        rivals = [n for n in real_ends if ranked[0] not in above[n] and not self._is_for_a_metric(n)]
        clear = [n for n in ranked if n == ranked[0] or (n in real_ends and not self._is_for_a_metric(n))]
        generates = any(name.lower().startswith("g") for name in handovers - self.tail)
        plain = not (rivals or networks or generates or shared.intersection(ranked[:1]))
        return Ranking(ranked[:_MOST_CANDIDATES], _every_tensor(graph, clear) if plain else [])

    def _last_layers(self) -> set[str]:
        earlier = self.graph.upstream(source for name in self.layers for source in self.graph.producers[name])
        return (self.layers & self.model) - earlier

    def _ends_of_trained_parts(self) -> set[str]:
        """Where what one optimizer trains feeds layers that it does not: a critic, or a perceptual loss."""
        graph, trained, found = self.graph, dict[str, list[str]](), set()
        for update in updates(graph):
            if APPLY_OP.fullmatch(update.op):
                trained.setdefault(update.node.partition("/update")[0], []).append(update.variable)
        for variables in list(trained.values())[:8]:
            weights = self._forward(variables, _REDUCTIONS | _SHAPE_OPS, self.layers | self.aside)
            own = {name for name in self.layers & self.model if weights.intersection(graph.producers[name])}
            foreign = {name for name in self.layers - own if self.ops[name].startswith(("MatMul", "Conv", "Depthwise"))}
            after = self._forward(own, _SHAPE_OPS, foreign | self.aside) - (graph.upstream(own) - own)
            pending = [name for name in after & self.model if foreign.intersection(graph.consumers.get(name, ()))]
            while pending:
                name = pending.pop()
                if self.ops[name] in ("ConcatV2", "Reshape") and self._is_unnamed(name) and name in after:
                    after.discard(name)
                    pending += after.intersection(graph.producers[name])
                else:
                    found.add(name)
        return found & self.model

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
