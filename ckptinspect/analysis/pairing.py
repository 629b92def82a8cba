"""Which variable on one side is which on the other."""

import re
from collections.abc import Sequence

from ckptinspect.analysis.plan import Item, renamed, word_for
from ckptinspect.analysis.renames import infer_rename
from ckptinspect.errors import CkptError
from ckptinspect.model import INFERENCE_ROLES, Checkpoint
from ckptinspect.text import plural

Pairs = list[tuple[Item, Item]]
_LAYER_CLASS = re.compile(r"(?:^|/)(\w+?)(?:_\d+)?/vars/\d+$")


def _key(item: Item) -> str:
    return item.name


def _label(item: Item) -> str:
    return item.name if item.name != item.variable.name else word_for(item.variable).removesuffix(":0")


def _chosen_name(item: Item) -> str:
    """The label, or the place of a layer that Keras named: it counts `dense_2` across all models of a process."""
    variable = item.variable
    key = variable.slot_of or variable.name
    kind = _LAYER_CLASS.search(key) if item.name == variable.name != variable.label else None
    if kind and re.sub(r"_\d+$", "", variable.scope.rpartition("/")[2]) == kind[1]:
        return f"{key}/{variable.label.rpartition('/')[2]}"
    return _label(item)


def _layout(item: Item) -> tuple[object, ...]:
    return item.name, item.variable.shape, item.variable.role


def with_renames(side: Checkpoint, items: list[Item], rules: Sequence[str]) -> list[Item]:
    """The rules apply to the names that `diff` prints: labels, which for most checkpoints are the keys."""
    if not rules:
        return items
    labels = [_label(item) for item in items]
    new_names = renamed(labels, rules, side.path)
    return [
        item if new == old else item._replace(name=new) for item, old, new in zip(items, labels, new_names, strict=True)
    ]


def pair(ours: list[Item], theirs: list[Item]) -> tuple[Pairs, list[Item], list[Item]]:
    """The pairs, and what is left on each side. By key, then by label, unless the layouts differ.

    A key such as `layers/dense/vars/0` is a position. With a layer put in front it names another layer's
    weight, so then labels go first.
    """
    if list(map(_layout, ours)) == list(map(_layout, theirs)):  # two steps of one run
        return list(zip(ours, theirs, strict=True)), [], []
    layouts = [{item.name: item.variable.shape for item in items} for items in (ours, theirs)]
    weights = [{i.name for i in items if i.variable.role in INFERENCE_ROLES} for items in (ours, theirs)]
    alike = weights[0] == weights[1] and all(layouts[1].get(key, shape) == shape for key, shape in layouts[0].items())
    pairs = []
    for name_of in (_key, _label) if alike else (_chosen_name, _label, _key):
        waiting = {name_of(item): item for item in theirs}
        found = [(item, waiting.pop(name_of(item))) for item in ours if name_of(item) in waiting]
        pairs += found
        mine, yours = ({id(both[side]) for both in found} for side in (0, 1))
        ours, theirs = [i for i in ours if id(i) not in mine], [i for i in theirs if id(i) not in yours]
    return pairs, ours, theirs


def relabelled(pairs: Pairs) -> list[str]:
    """A warning, where both sides name a weight and the names disagree."""
    odd = [
        (x.variable.label, y.variable.label)
        for x, y in pairs
        if x.name == y.name != x.variable.label != y.variable.label != y.name and x.variable.role in INFERENCE_ROLES
    ]
    return [
        f"Paired by key, under other labels: {plural(len(odd), 'weight')}, such as {a} and {b}." for a, b in odd[:1]
    ]


def pair_by_a_rule(pairs: Pairs, removed: list[Item], added: list[Item]) -> tuple[str | None, Pairs]:
    same = {_label(x): x.variable.shape for x, y in pairs if _label(x) == _label(y)}
    ours, theirs = (same | {_label(item): item.variable.shape for item in items} for items in (removed, added))
    weights = {_label(item): item.variable.shape for item in removed if item.variable.role in INFERENCE_ROLES}
    if not weights or (rule := infer_rename(ours, theirs) or infer_rename(same | weights, theirs)) is None:
        return None, []
    try:
        new_names = dict(zip(ours, renamed(list(ours), [rule], ""), strict=True))
    except CkptError:
        return None, []
    waiting = {_label(item): item for item in added}
    return rule, [(item, waiting[new_names[_label(item)]]) for item in removed if new_names[_label(item)] in waiting]
