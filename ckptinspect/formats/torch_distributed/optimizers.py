"""The optimizers in a distributed checkpoint, put together again from their flattened keys."""

from collections import defaultdict
from dataclasses import dataclass, field

from ckptinspect.classify.optimizers import UNKNOWN
from ckptinspect.classify.state_table import name_optimizer
from ckptinspect.formats.torch.storages import is_count
from ckptinspect.formats.torch_distributed.source import DistributedSource
from ckptinspect.model.style import Style

_GROUPS = "param_groups."
_STATE = "state."
# The one setting whose value matters to the optimizer's name. Each value costs a read.
_DECOUPLED = "decoupled_weight_decay"


@dataclass
class Optimizer:
    """A weight's key is its name if the state came from `get_state_dict`, and otherwise its number.

    Attributes:
        groups: By group and setting, the key in the checkpoint.
        state: By the weight's key and the slot's name, the tensor.
    """

    groups: dict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    state: dict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))

    @property
    def is_numbered(self) -> bool:
        return all(key.isascii() and key.isdigit() and len(key) < 10 for key in self.state)


def find_optimizers(source: DistributedSource) -> list[Optimizer]:
    """An optimizer is whatever has `param_groups`, with `state` beside that."""
    optimizers: dict[str, Optimizer] = defaultdict(Optimizer)
    for name in source.metadata.paths:
        prefix, found, rest = f".{name}".partition(f".{_GROUPS}")
        if found:
            group, _, setting = rest.rpartition(".")
            optimizers[prefix].groups[group][setting] = name
    for name in source.entries.names:
        dotted = f".{name}"
        # The key above an optimizer, and a weight's own name, can both contain "state".
        end = dotted.find(f".{_STATE}")
        while end >= 0 and dotted[:end] not in optimizers:
            end = dotted.find(f".{_STATE}", end + 1)
        if end >= 0:
            key, slot = _key_and_slot(source, name, name[end + len(_STATE) :])
            optimizers[dotted[:end]].state[key][slot] = name
    return list(optimizers.values())


def _key_and_slot(source: DistributedSource, name: str, rest: str) -> tuple[str, str]:
    """The recorded path tells where the key ends, unless the state was flattened before it was saved."""
    path = [str(key) for key in source.metadata.paths[name]]
    for depth in range(len(path) - 1):
        if ".".join(path[depth:]) == rest:
            return path[depth], ".".join(path[depth + 1 :])
    key, _, slot = rest.rpartition(".")
    return key, slot


def name_of(source: DistributedSource, optimizer: Optimizer) -> str:
    first_group = next(iter(optimizer.groups.values()))
    settings: dict[str, object] = dict.fromkeys(first_group)
    if _DECOUPLED in first_group:
        settings[_DECOUPLED] = source.other_value(first_group[_DECOUPLED]) is True
    slots = {slot.partition(".")[0] for tensors in optimizer.state.values() for slot in tensors}
    return name_optimizer(Style.PYTORCH, slots, settings) or UNKNOWN


def given_names(source: DistributedSource, optimizer: Optimizer) -> dict[str, str]:
    """By number, the weights' names, if the optimizer was made from `named_parameters()`."""
    names = {}
    for group in optimizer.groups.values():
        if "param_names" in group and "params" in group:
            numbers = source.other_value(group["params"])
            texts = source.other_value(group["param_names"])
            if isinstance(numbers, list) and isinstance(texts, list) and len(numbers) == len(texts):
                for number, text in zip(numbers, texts, strict=True):
                    if is_count(number) and isinstance(text, str):
                        names[str(number)] = text
    return names
