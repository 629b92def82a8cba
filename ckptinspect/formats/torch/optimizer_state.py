"""An optimizer's `state_dict` in a pickle: its groups, the weights that they number, and each weight's slots."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ckptinspect.classify.ledger import Ledger
from ckptinspect.classify.optimizers import UNKNOWN
from ckptinspect.classify.state_table import STATES, name_optimizer
from ckptinspect.formats.torch.containers import Container
from ckptinspect.formats.torch.objects import Instance, Node, attributes_of, mapping_of
from ckptinspect.formats.torch.walk import Found, Via
from ckptinspect.model.dtypes import Shape
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style

# Kept for each weight, but they count iterations and say nothing about that weight.
COUNTERS = ("step", "mu_product")
# How many containers an optimizer may be nested in.
_DEEPEST = 8
_FACTORS = ("row_var", "col_var", "exp_avg_sq_row", "exp_avg_sq_col")
# The slots that have their weight's shape. `state1` is that of bitsandbytes.
_WHOLE_SLOTS = {"state1", *(slot for state in STATES[Style.PYTORCH] for slot in state.slots)}.difference(_FACTORS)


class Param(NamedTuple):
    """One weight, as an optimizer lists it.

    Attributes:
        key: Its entry in `params`: mostly an index, but a name or the parameter itself in some files.
        name: Its name in the model, if the optimizer was told.
        slots: Each tensor of its state, by the slot's name. Empty if it never got a gradient.
        shape: The weight's shape, if the slots tell.
    """

    key: Node
    name: str | None
    slots: dict[str, Found]
    shape: Shape | None


class OptimizerState(NamedTuple):
    """`keys` is its path from the root. `settings` are its tensors that are not slots, such as a learning rate."""

    name: str
    keys: tuple[Node, ...]
    groups: list[list[Param]]
    settings: list[Found]

    @property
    def params(self) -> list[Param]:
        return [param for group in self.groups for param in group]

    @property
    def tensors(self) -> list[Found]:
        return [*self.settings, *(found for param in self.params for found in param.slots.values())]


def find_optimizers(container: Container) -> list[OptimizerState]:
    """Every optimizer in the file, even one that keeps no tensor."""
    places = list(_places(container.pickle.root))
    if not places:
        return []
    # By the id of a `state` or a `param_groups`: its tensors, each with the depth at which its path leaves that node.
    below: dict[int, list[tuple[Found, int]]] = {}
    for _, fields in places:
        below[id(fields["state"])] = []
        below[id(fields["param_groups"])] = []
    for found in container.tensors:
        for depth, step in enumerate(found.path):
            if id(step.parent) in below:
                below[id(step.parent)].append((found, depth))
                break
    # Two optimizers do not share a state, so it is read once however often a file repeats it.
    return [
        _parse(keys, fields, below.pop(id(fields["state"]), []), below.pop(id(fields["param_groups"]), []))
        for keys, fields in places
    ]


def record_optimizer(
    ledger: Ledger,
    optimizer: OptimizerState,
    owners: Mapping[Node, str],
    evidence: Evidence = Evidence.ORDER,
    prefix: str = "",
) -> None:
    """Record its name, and the roles of its tensors.

    Args:
        owners: The row of each weight that is known, by `Param.key`. Other slots get no owner.
        evidence: What those owners rest on.
        prefix: What the rows' names have before their names in this file.
    """
    ledger.add_optimizer(optimizer.name)
    ledger.decide_style(Style.PYTORCH)
    ledger.slots_are_known = True
    for found in optimizer.settings:
        ledger.decide(prefix + found.name, Role.OPTIMIZER, Evidence.SLOT_RECORD)
    for param in optimizer.params:
        owner = owners.get(param.key)
        for slot, found in param.slots.items():
            name = prefix + found.name
            if slot in COUNTERS:
                ledger.decide(name, Role.OPTIMIZER, Evidence.SLOT_RECORD)
            elif owner is None:
                ledger.attach(name, None, Evidence.SLOT_RECORD, slot)
                ledger.scopes[name] = ""
            else:
                ledger.attach(name, owner, evidence, slot)


def weight_shape(slots: Mapping[str, Shape]) -> Shape | None:
    """The shape of the weight that has slots of these names and shapes. None if they do not tell."""
    for slot, shape in slots.items():
        if slot in _WHOLE_SLOTS:
            return shape
    if "row_var" in slots and "col_var" in slots:
        return slots["row_var"][:-1] + slots["col_var"][-1:]
    if "exp_avg_sq_row" in slots and "exp_avg_sq_col" in slots:
        return slots["exp_avg_sq_row"] + slots["exp_avg_sq_col"][-1:]
    shapes = {shape for shape in slots.values() if shape}
    return shapes.pop() if len(shapes) == 1 else None


def _places(root: Node) -> Iterator[tuple[tuple[Node, ...], dict[Node, Node]]]:
    """The keys that lead to each optimizer, and its fields."""
    pending: deque[tuple[tuple[Node, ...], Node]] = deque([((), root)])
    seen = {id(root)}
    while pending:
        keys, node = pending.popleft()
        fields = dict(enumerate(node)) if isinstance(node, list | tuple) else mapping_of(node) or attributes_of(node)
        if _is_optimizer(fields):
            # A wrapper shares its groups with the optimizer inside it.
            if id(fields["param_groups"]) not in seen:
                seen.add(id(fields["param_groups"]))
                yield keys, fields
        elif len(keys) < _DEEPEST:
            for key, child in fields.items():
                if isinstance(child, dict | list | tuple | Instance) and id(child) not in seen:
                    seen.add(id(child))
                    pending.append(((*keys, key), child))


def _is_optimizer(fields: dict[Node, Node]) -> bool:
    groups = fields.get("param_groups")
    if not groups or not isinstance(groups, list) or mapping_of(fields.get("state")) is None:
        return False
    return isinstance(groups[0], dict) and isinstance(groups[0].get("params"), list)


def _parse(
    keys: tuple[Node, ...],
    fields: dict[Node, Node],
    in_state: list[tuple[Found, int]],
    in_groups: list[tuple[Found, int]],
) -> OptimizerState:
    slots: dict[Node, dict[str, Found]] = {}
    repeated = []
    for found, depth in in_state:
        first, *rest = found.path[depth:]
        # Where the keys are the parameters themselves, those are reached in another way.
        if first.via is Via.KEY and rest:
            slot = "/".join(step.text for step in rest)
            if slots.setdefault(first.key, {}).setdefault(slot, found) is not found:
                repeated.append(found)
    slot_names = {slot.partition("/")[0] for tensors in slots.values() for slot in tensors}
    name = name_optimizer(Style.PYTORCH, slot_names, fields["param_groups"][0]) or UNKNOWN

    def param(key: Node, given_name: Node) -> Param:
        tensors = slots.pop(key, {})
        # L-BFGS keeps the state of all weights under the first.
        shapes = {} if name == "lbfgs" else {slot: found.tensor.shape for slot, found in tensors.items()}
        names = [text for text in (given_name, key) if isinstance(text, str)]
        return Param(key, names[0] if names else None, tensors, weight_shape(shapes))

    groups = [[param(*member) for member in members] for members in _members(fields["param_groups"])]
    settings = [found for found, depth in in_groups if all(step.key != "params" for step in found.path[depth:])]
    settings += [found for tensors in slots.values() for found in tensors.values()]
    return OptimizerState(name, keys, groups, settings + repeated)


def _members(groups: list[Node]) -> Iterator[list[tuple[Node, Node]]]:
    """Each group's keys, with their names or None."""
    seen = set()
    for group in groups:
        params = group.get("params") if isinstance(group, dict) else None
        if not isinstance(params, list) or id(params) in seen:
            continue
        seen.add(id(params))
        names = group.get("param_names")
        if not isinstance(names, list) or len(names) != len(params):
            names = [None] * len(params)
        yield [(key, name) for key, name in zip(params, names, strict=True) if isinstance(key, int | str | Instance)]
