"""Detects custom optimizers and moving averages from how values flow into a graph's assignments."""

from collections import defaultdict, deque
from collections.abc import Iterable

from ckptinspect.classify import optimizers
from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.weight_names import STATISTIC
from ckptinspect.graphs.nodes import RELAY_OPS, Graph, reach
from ckptinspect.graphs.saver import SAVE_OPS, TABLE_IMPORT_OPS
from ckptinspect.graphs.updates import Update, gradient_nodes
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role

# An optimizer's arithmetic for one weight takes a few dozen nodes.
_MOST_NODES_SEARCHED = 400
# A layer that reads a variable is among the first few nodes after it: the reads, the update's own ops, and then it.
_NEAREST_NODES = 12
_LAYER_OPS = ("MatMul", "BatchMatMul", "Conv", "BiasAdd", "Add", "Gather")
# These take a variable without using its value.
_NON_READING_OPS = SAVE_OPS | {"Shape", "ShapeN", "Size", "ZerosLike", "VariableShape", "IsVariableInitialized"}


def read_assignments(ledger: Ledger, graph: Graph, keys: dict[str, str], writes: list[Update]) -> None:
    """`keys` has the stored key of each variable node."""
    flow = _Flow(ledger, graph, keys, writes)
    flow.read_weights()
    flow.read_other_written_variables()
    flow.read_the_rest()
    _read_tables(ledger, graph)


def _read_tables(ledger: Ledger, graph: Graph) -> None:
    for node in graph.named(TABLE_IMPORT_OPS):
        for table in graph.producers[node][:1]:
            for key in (f"{table}-keys", f"{table}-values"):
                if key in ledger.entries:
                    ledger.decide(key, Role.STATE, Evidence.ASSIGNMENT)


class _Flow:
    """Variables are named by their nodes here, and by their keys in the ledger."""

    def __init__(self, ledger: Ledger, graph: Graph, keys: dict[str, str], writes: list[Update]) -> None:
        self.ledger = ledger
        self.graph = graph
        self.keys = keys
        self.write_at = {write.node: write for write in writes}
        self.writes_to: dict[str, list[Update]] = defaultdict(list)
        self.writes_to_key: dict[str, list[Update]] = defaultdict(list)
        for write in writes:
            if write.variable in keys:
                self.writes_to[write.variable].append(write)
                self.writes_to_key[keys[write.variable]].append(write)
        gradients = gradient_nodes(graph) if writes else []
        self.after_gradients = graph.downstream(gradients)
        self.in_model = {node for node in graph.upstream(gradients) if node in keys}
        # The variables whose new values depend on gradients.
        self.learnt = {write.variable for write in writes if write.node in self.after_gradients}
        self.listed_as_trainable = ledger.recorded_sets.get("trainable", set())

    def read_weights(self) -> None:
        for node, key in self.keys.items():
            is_listed = key in self.listed_as_trainable
            # A loss scale is upstream of the gradients too.
            feeds_the_loss = node in self.in_model and (is_listed or "loss_scale" not in key)
            if feeds_the_loss or (node not in self.writes_to and self._is_read_by_a_layer(node)):
                self.ledger.weights.add(key)
            if node in self.learnt and node in self.in_model and (is_listed or not self.listed_as_trainable):
                self.ledger.decide(key, Role.TRAINABLE, Evidence.ASSIGNMENT)

    def read_other_written_variables(self) -> None:
        for node, writes in self.writes_to.items():
            if self.keys[node] not in self.ledger.verdicts and node not in self.in_model:
                self._explain(node, writes)

    def read_the_rest(self) -> None:
        ledger = self.ledger
        something_trains = any(verdict.role is Role.TRAINABLE for verdict in ledger.verdicts.values())
        for node, key in self.keys.items():
            if node in self.learnt:
                if key in self.listed_as_trainable:
                    ledger.decide(key, Role.TRAINABLE, Evidence.ASSIGNMENT)
            elif something_trains and ledger.fallback_role(key) is not Role.BOOKKEEPING:
                ledger.fall_back(key, Role.STATE, Evidence.ASSIGNMENT)

    def _explain(self, node: str, writes: list[Update]) -> None:
        ledger = self.ledger
        key = self.keys[node]
        averaged = self._averaged_key(node, writes)
        if ledger.is_scalar(key) and not ledger.can_train(key) and all(map(self._adds_a_constant, writes)):
            ledger.fall_back(key, Role.BOOKKEEPING, Evidence.ASSIGNMENT)
        elif averaged and self._holds_the_last_batch(averaged):
            ledger.decide(key, Role.STATE, Evidence.ASSIGNMENT)
        elif averaged and ledger.shape(averaged) == ledger.shape(key) and not self._is_target_network(node):
            ledger.attach(key, averaged, Evidence.ASSIGNMENT, role=Role.AVERAGE)
        elif node in self.learnt and ledger.can_train(key):
            self._explain_optimizer_variable(node)

    def _explain_optimizer_variable(self, node: str) -> None:
        ledger = self.ledger
        key = self.keys[node]
        owner = self._weight_fed_by(node)
        if owner is None:
            return
        if ledger.is_scalar(key) and not ledger.is_scalar(owner):
            ledger.decide(key, Role.OPTIMIZER, Evidence.ASSIGNMENT)
        elif optimizers.fits(ledger.shape(key), ledger.shape(owner)):
            ledger.attach(key, owner, Evidence.ASSIGNMENT)

    def _is_read_by_a_layer(self, variable: str) -> bool:
        graph = self.graph

        def readers(name: str) -> Iterable[str]:
            passes_it_on = name == variable or graph.ops[name] in RELAY_OPS
            return graph.consumers.get(name, []) if passes_it_on else []

        reached = reach([variable], readers) - self.after_gradients
        # There are few kinds of op, so the work hardly depends on the order of the set.
        ops = {graph.ops[name] for name in reached}
        return any(op.startswith(_LAYER_OPS) for op in ops)

    def _adds_a_constant(self, write: Update) -> bool:
        return write.op.startswith("AssignAdd") and self.graph.ops.get(write.operands[0]) == "Const"

    def _holds_the_last_batch(self, key: str) -> bool:
        """Batch norm of the oldest kind assigns each batch's moments to variables, and infers with their averages."""
        writes = self.writes_to_key.get(key)
        if not writes or self.ledger.is_scalar(key) or STATISTIC.search(key):
            return False
        return all(w.op in ("Assign", "AssignVariableOp") and w.node not in self.after_gradients for w in writes)

    def _averaged_key(self, node: str, writes: list[Update]) -> str | None:
        """The `w` of TensorFlow's `average -= (average - w) * rate`."""
        graph = self.graph
        for write in writes:
            if not write.op.startswith("AssignSub") or graph.ops.get(write.operands[0]) != "Mul":
                continue
            for factor in graph.producers[write.operands[0]]:
                sides = [graph.variable_behind(side) for side in graph.producers.get(factor, [])]
                if graph.ops.get(factor) == "Sub" and len(sides) == 2 and sides[0] == node:
                    return self.keys.get(sides[1] or "")
        return None

    def _is_target_network(self, node: str) -> bool:
        """A target network is updated just like an average, but layers read it."""
        if node.rpartition("/")[2].startswith("ExponentialMovingAverage"):
            return False
        return any(self.graph.ops[name].startswith(_LAYER_OPS) for name in self._nodes_fed_by(node)[:_NEAREST_NODES])

    def _nodes_fed_by(self, node: str) -> list[str]:
        """What a variable's value flows into, the nearest first."""
        seen = {node: None}
        pending = deque([node])
        while pending and len(seen) < _MOST_NODES_SEARCHED:
            for name in self.graph.consumers.get(pending.popleft(), []):
                if name not in seen and self.graph.ops[name] not in _NON_READING_OPS:
                    seen[name] = None
                    pending.append(name)
        return list(seen)

    def _weight_fed_by(self, node: str) -> str | None:
        ledger = self.ledger
        key = self.keys[node]
        written = [self.write_at[name].variable for name in self._nodes_fed_by(node) if name in self.write_at]
        written_keys = [self.keys[variable] for variable in written if variable in self.keys]
        weights = [other for other in written_keys if other != key and ledger.role(other) is Role.TRAINABLE]

        def likeness(weight: str) -> tuple[bool, bool]:
            # Clipping by the global norm makes every accumulator feed every weight.
            return weight in key, ledger.shape(weight) == ledger.shape(key)

        return max(weights, key=likeness, default=None)
