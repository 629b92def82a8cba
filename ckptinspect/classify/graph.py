"""Evidence from a training graph: its collections, its update ops and what else it assigns to."""

from collections import defaultdict, deque

from ckptinspect.classify import optimizers
from ckptinspect.classify.keras_layers import STATISTIC
from ckptinspect.classify.ledger import Ledger
from ckptinspect.graphs.nodes import RELAY_OPS, Graph, node_name, origin, reach
from ckptinspect.graphs.saver import SAVE_OPS, TABLE_IMPORT_OPS, variable_keys
from ckptinspect.graphs.updates import APPLY_OP, Update, gradient_nodes, updates
from ckptinspect.model import Role

_SEARCH_LIMIT = 400  # nodes; an optimizer's arithmetic for one weight takes a few dozen
_LAYER_OPS = ("MatMul", "BatchMatMul", "Conv", "BiasAdd", "Add", "Gather")
_SHAPE_OPS = frozenset({"Shape", "ShapeN", "Size", "ZerosLike", "VariableShape", "IsVariableInitialized"})


def read(ledger: Ledger) -> None:
    graph = ledger.source.graph
    if graph is None or graph.meta.object_graph_def.nodes:
        return
    if ledger.source.format == "frozen-graph":
        for name, entry in ledger.entries.items():
            if not entry.shape:
                ledger.fallbacks[name] = Role.STATE, "graph"
        return
    keys = {node: item.key for node, item in variable_keys(graph, ledger.entries).items()}
    for node, key in keys.items():
        if device := graph.nodes[node].device:
            ledger.devices.setdefault(key, device)
    _read_collections(ledger, graph, keys)
    writes = updates(graph)
    _read_update_ops(ledger, graph, keys, writes)
    if any(key not in ledger.verdicts for key in keys.values()):
        _Flow(ledger, graph, keys, writes).read()


def _read_collections(ledger: Ledger, graph: Graph, keys: dict[str, str]) -> None:
    def members(collection: str) -> set[str]:
        nodes = graph.collection(collection) or ()
        return {keys.get(graph.variable_behind(node) or node, node) for node in nodes} & ledger.entries.keys()

    for set_name in ("trainable", "model"):
        if found := members(f"{set_name}_variables"):
            ledger.recorded_sets[set_name] = found
    for key in members("global_step"):
        ledger.decide(key, Role.BOOKKEEPING, "collection")
    if trainable := ledger.recorded_sets.get("trainable"):
        for key in keys.values():
            trains = key in trainable and ledger.can_train(key)
            ledger.fallbacks[key] = Role.TRAINABLE if trains else Role.STATE, "collection"


def _read_update_ops(ledger: Ledger, graph: Graph, keys: dict[str, str], writes: list[Update]) -> None:
    applied = [(write, match[1]) for write in writes if (match := APPLY_OP.fullmatch(write.op))]
    for write, kind in applied:
        ledger.add_optimizer(optimizers.BY_UPDATE_OP.get(kind, kind.lower()))
        if write.variable in keys:
            ledger.decide(keys[write.variable], Role.TRAINABLE, "update-op")
    for write, _ in applied:
        owner, in_slots = keys.get(write.variable), True
        for position, operand in enumerate(write.operands):
            # Slots come first, and by reference; a scalar or a gradient comes by value, through a read.
            source = node_name(origin(operand, graph.nodes, {"Switch", "RefSwitch", "Enter", "RefEnter"}))
            variable = graph.variable_behind(operand)
            in_slots = in_slots and variable == source and position < 3
            if (key := keys.get(variable or "")) is None:
                continue
            if in_slots and (owner is None or ledger.entries[key].shape == ledger.entries[owner].shape):
                ledger.attach(key, owner, "update-op")
            elif not ledger.entries[key].shape and ledger.can_train(key):
                ledger.decide(key, Role.OPTIMIZER, "update-op")


class _Flow:
    """Reads hand-written optimizers and moving averages from how values flow into assignments."""

    def __init__(self, ledger: Ledger, graph: Graph, keys: dict[str, str], writes: list[Update]) -> None:
        self.ledger, self.graph, self.keys, self.writes = ledger, graph, keys, writes
        self.write_at = {write.node: write for write in writes}
        gradients = gradient_nodes(graph) if writes else []
        self.from_gradients = graph.downstream(gradients)
        self.in_model = {node for node in graph.upstream(gradients) if node in keys}

    def read(self) -> None:
        ledger, keys = self.ledger, self.keys
        by_variable = defaultdict(list)
        for write in self.writes:
            if write.variable in keys:
                by_variable[write.variable].append(write)
        learnt = {v for v, ws in by_variable.items() if any(w.node in self.from_gradients for w in ws)}
        listed = ledger.recorded_sets.get("trainable", set())
        # A loss scale is upstream of the gradients too.
        ledger.weights |= {keys[n] for n in self.in_model if keys[n] in listed or "loss_scale" not in keys[n]}
        ledger.weights |= {keys[node] for node in keys.keys() - by_variable.keys() if self._is_read_by_a_layer(node)}
        for node in learnt & self.in_model:
            if keys[node] in listed or not listed:
                ledger.decide(keys[node], Role.TRAINABLE, "assignment")
        for node, writes in by_variable.items():
            if keys[node] not in ledger.verdicts and node not in self.in_model:
                self._explain(node, writes, node in learnt)
        trains = any(verdict[0] is Role.TRAINABLE for verdict in ledger.verdicts.values())
        for node, key in keys.items():
            if node in learnt and key in listed:
                ledger.decide(key, Role.TRAINABLE, "assignment")
            elif trains and node not in learnt and ledger.fallbacks.get(key, (None,))[0] is not Role.BOOKKEEPING:
                ledger.fallbacks[key] = Role.STATE, "assignment"
        for table in self.graph.named(TABLE_IMPORT_OPS):
            for suffix in ("-keys", "-values"):
                if (key := "".join(self.graph.producers[table][:1]) + suffix) in ledger.entries:
                    ledger.decide(key, Role.STATE, "assignment")

    def _explain(self, node: str, writes: list[Update], learnt: bool) -> None:
        ledger, key = self.ledger, self.keys[node]
        shape = ledger.entries[key].shape
        averaged = self._averaged_variable(node, writes)
        if not shape and not ledger.can_train(key) and all(self._counts(write) for write in writes):
            ledger.fallbacks[key] = Role.BOOKKEEPING, "assignment"
        elif averaged and self._holds_the_last_batch(averaged):
            ledger.decide(key, Role.STATE, "assignment")
        elif averaged and ledger.entries[averaged].shape == shape and self._only_maintained(node):
            ledger.attach(key, averaged, "assignment", role=Role.AVERAGE)
        elif learnt and ledger.can_train(key) and (owner := self._weight_fed_by(node)):
            if optimizers.fits(shape, ledger.entries[owner].shape) and (shape or not ledger.entries[owner].shape):
                ledger.attach(key, owner, "assignment")
            elif not shape:
                ledger.decide(key, Role.OPTIMIZER, "assignment")

    def _is_read_by_a_layer(self, node: str) -> bool:
        graph = self.graph
        readers = reach([node], lambda n: graph.consumers.get(n, ()) if n == node or graph.ops[n] in RELAY_OPS else ())
        return any(graph.ops[name].startswith(_LAYER_OPS) for name in readers - self.from_gradients)

    def _counts(self, write: Update) -> bool:
        return write.op.startswith("AssignAdd") and self.graph.ops.get(write.operands[0]) == "Const"

    def _holds_the_last_batch(self, key: str) -> bool:
        """Batch norm of the oldest kind assigns each batch's moments to variables, and infers with their averages."""
        writes = [write for write in self.writes if self.keys.get(write.variable) == key]
        plain = all(w.op in ("Assign", "AssignVariableOp") and w.node not in self.from_gradients for w in writes)
        return bool(writes) and plain and not STATISTIC.search(key) and bool(self.ledger.entries[key].shape)

    def _averaged_variable(self, node: str, writes: list[Update]) -> str | None:
        """The `w` of TensorFlow's `average -= (average - w) * rate`."""
        graph = self.graph
        for write in writes:
            if write.op.startswith("AssignSub") and graph.ops.get(write.operands[0]) == "Mul":
                for term in graph.producers[write.operands[0]]:
                    sides = [graph.variable_behind(side) for side in graph.producers.get(term, ())]
                    if graph.ops.get(term) == "Sub" and len(sides) == 2 and sides[0] == node:
                        return self.keys.get(sides[1] or "")
        return None

    def _only_maintained(self, node: str) -> bool:
        """A target network is updated just like an average, but layers read it."""
        reached = self._forward(node)
        return node.rpartition("/")[2].startswith("ExponentialMovingAverage") or not any(
            self.graph.ops[name].startswith(_LAYER_OPS) for name in reached[:12]
        )

    def _forward(self, node: str) -> list[str]:
        """What a variable's value flows into, the nearest first."""
        graph, seen, pending = self.graph, {node: None}, deque([node])
        while pending and len(seen) < _SEARCH_LIMIT:
            for name in graph.consumers.get(pending.popleft(), ()):
                if name not in seen and graph.ops[name] not in SAVE_OPS and graph.ops[name] not in _SHAPE_OPS:
                    seen[name] = None
                    pending.append(name)
        return list(seen)

    def _weight_fed_by(self, node: str) -> str | None:
        ledger, key = self.ledger, self.keys[node]
        written = (self.keys.get(self.write_at[n].variable) for n in self._forward(node) if n in self.write_at)
        weights = [w for w in written if w and w != key and ledger.verdicts.get(w, (None,))[0] is Role.TRAINABLE]

        def likeness(weight: str) -> tuple[bool, bool]:
            # Clipping by the global norm makes every accumulator feed every weight.
            return weight in key, ledger.entries[weight].shape == ledger.entries[key].shape

        return max(weights, key=likeness, default=None)
