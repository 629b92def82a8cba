"""Evidence from a training graph: its collections, and its update ops."""

from ckptinspect.classify import optimizers
from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.tensorflow.assignment_evidence import read_assignments
from ckptinspect.graphs.nodes import SWITCH_OPS, Graph, node_name, origin
from ckptinspect.graphs.saver import variable_keys
from ckptinspect.graphs.updates import APPLY_OP, Update, updates
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role

# The ops that pass a variable on by reference.
_REFERENCE_OPS = SWITCH_OPS | {"Enter", "RefEnter"}
_MOST_SLOTS = 3


def read_training_graph(ledger: Ledger, graph: Graph) -> None:
    if graph.meta.object_graph_def.nodes:
        return  # TensorFlow 2 trains inside functions, and its object graph says more
    keys = {node: item.key for node, item in variable_keys(graph, ledger.entries).items()}
    for node, key in keys.items():
        if graph.nodes[node].device:
            ledger.devices.setdefault(key, graph.nodes[node].device)
    _read_collections(ledger, graph, keys)
    writes = updates(graph)
    _read_update_ops(ledger, graph, keys, writes)
    if ledger.undecided(keys.values()):
        read_assignments(ledger, graph, keys, writes)


def _read_collections(ledger: Ledger, graph: Graph, keys: dict[str, str]) -> None:
    """`keys` has the stored key of each variable node."""

    def members(collection: str) -> set[str]:
        names = [keys.get(graph.variable_behind(node) or node, node) for node in graph.collection(collection) or []]
        return {name for name in names if name in ledger.entries}

    trainable = members("trainable_variables")
    for set_name, found in (("trainable", trainable), ("model", members("model_variables"))):
        if found:
            ledger.recorded_sets[set_name] = found
    for key in members("global_step"):
        ledger.decide(key, Role.BOOKKEEPING, Evidence.COLLECTION)
    if trainable:
        for key in keys.values():
            trains = key in trainable and ledger.can_train(key)
            ledger.fall_back(key, Role.TRAINABLE if trains else Role.STATE, Evidence.COLLECTION)


def _read_update_ops(ledger: Ledger, graph: Graph, keys: dict[str, str], writes: list[Update]) -> None:
    applied = []
    for write in writes:
        match = APPLY_OP.fullmatch(write.op)
        if match is None:
            continue
        applied.append(write)
        ledger.add_optimizer(optimizers.BY_UPDATE_OP.get(match[1], match[1].lower()))
        if write.variable in keys:
            ledger.decide(keys[write.variable], Role.TRAINABLE, Evidence.UPDATE_OP)
    for write in applied:
        _read_operands(ledger, graph, keys, write)


def _read_operands(ledger: Ledger, graph: Graph, keys: dict[str, str], write: Update) -> None:
    """Slots come first, and by reference. A scalar or a gradient comes by value, through a read."""
    owner = keys.get(write.variable)
    is_slot = True
    for position, operand in enumerate(write.operands):
        variable = graph.variable_behind(operand)
        is_by_reference = variable == node_name(origin(operand, graph.nodes, _REFERENCE_OPS))
        is_slot = is_slot and is_by_reference and position < _MOST_SLOTS
        key = keys.get(variable or "")
        if key is None:
            continue
        if is_slot and (owner is None or ledger.shape(key) == ledger.shape(owner)):
            ledger.attach(key, owner, Evidence.UPDATE_OP)
        elif ledger.is_scalar(key) and ledger.can_train(key):
            ledger.decide(key, Role.OPTIMIZER, Evidence.UPDATE_OP)
