"""Which stored weight each of the optimizer's numbered parameters is.

The optimizer numbers them in the model's order, and safetensors sorts its keys, so that order is lost. Two things
survive: each parameter's shape, and the order of layers that are numbered.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ckptinspect.formats.torch.objects import Node
from ckptinspect.formats.torch.optimizer_state import Param
from ckptinspect.model.dtypes import Shape

_LAYER_NUMBER = re.compile(r"(?<![^.])[0-9]{1,9}(?![^.])")


class Matching(NamedTuple):
    """Weights go by their keys in the state dict. One that is in neither set may or may not be trained."""

    # By `Param.key`.
    owners: dict[Node, str]
    trained: set[str]
    without_slots: set[str]


def match_by_name(params: Sequence[Param], weights: Mapping[str, Shape]) -> Matching | None:
    """None unless the optimizer names every parameter, and all are stored under those names."""
    owners = {}
    for param in params:
        if param.name is None or param.name not in weights or param.shape not in (None, weights[param.name]):
            return None
        owners[param.key] = param.name
    trained = set(owners.values())
    return Matching(owners, trained, weights.keys() - trained) if owners else None


def match_by_shape(groups: Sequence[Sequence[Param]], weights: Mapping[str, Shape], in_model_order: bool) -> Matching:
    """`in_model_order` says that each group follows the model's order, as the Trainer's own groups do."""
    keys_by_shape: dict[Shape, list[str]] = defaultdict(list)
    for key, shape in weights.items():
        keys_by_shape[shape].append(key)
    # Each parameter with the number of its group.
    params_by_shape: dict[Shape, list[tuple[int, Param]]] = defaultdict(list)
    for number, group in enumerate(groups):
        for param in group:
            if param.shape is not None:
                params_by_shape[param.shape].append((number, param))
    matching = Matching({}, set(), set())
    # Some models fuse or split their weights as they are saved. Shapes then prove nothing.
    if any(len(params) > len(keys_by_shape.get(shape, ())) for shape, params in params_by_shape.items()):
        return matching
    params = [param for group in groups for param in group]
    if len(params) == len(weights):
        matching.trained.update(weights)
    shapes_are_known = all(param.shape is not None or not param.slots for param in params)
    for shape, keys in keys_by_shape.items():
        numbered = params_by_shape.get(shape, [])
        if not numbered and params_by_shape and shapes_are_known:
            matching.without_slots.update(keys)
        if len(numbered) != len(keys):
            continue
        matching.trained.update(keys)
        in_one_group = len({number for number, _ in numbered}) == 1
        if len(keys) == 1 or (in_model_order and in_one_group and _differ_only_in_layer(keys)):
            in_order = sorted(keys, key=_layer_numbers)
            matching.owners.update(zip((param.key for _, param in numbered), in_order, strict=True))
    return matching


def _layer_numbers(key: str) -> list[int]:
    return list(map(int, _LAYER_NUMBER.findall(key)))


def _differ_only_in_layer(keys: Sequence[str]) -> bool:
    return len({_LAYER_NUMBER.sub("0", key) for key in keys}) == 1
