"""How a pickle changes when tensors are dropped or renamed. The original's records are never altered."""

from collections.abc import Mapping
from typing import NamedTuple

from ckptinspect.errors import CkptError
from ckptinspect.formats.torch.containers import Container
from ckptinspect.formats.torch.objects import Instance, Node, attributes_of, is_module, mapping_of
from ckptinspect.formats.torch.walk import Found, Path, Step, Via, name_of
from ckptinspect.formats.writers import LeftOut

USE_EXPORT = "Use `ckptinspect export` instead, which can select and rename weights."
_REGISTERED = (Via.PARAMETER, Via.BUFFER, Via.SUBMODULE)
_Place = tuple[tuple[Via, str], ...]


class Edits(NamedTuple):
    """`replacements` has the changed nodes, by the ids of the originals. `left_out` has what goes with the tensors."""

    replacements: dict[int, Node]
    left_out: list[LeftOut]


def plan_edits(container: Container, new_names: Mapping[str, str]) -> Edits:
    """`new_names` has each tensor that stays, by its name in the original."""
    editor = _Editor(container, new_names)
    for found in container.tensors:
        if found.name not in new_names:
            editor.drop(found)
    editor.rename()
    return editor.edits()


def _place(path: Path) -> _Place:
    return tuple((step.via, step.text) for step in path)


def _is_optimizer(node: Node) -> bool:
    """An optimizer, or its state dict."""
    parts = mapping_of(node) or attributes_of(node)
    return "state" in parts and "param_groups" in parts


def _holder(step: Step) -> Node:
    """The dict, list or tuple in which the step's entry lies. None where it cannot be changed."""
    parent = step.parent
    if step.via is Via.KEY:
        return mapping_of(parent)
    if step.via is Via.INDEX:
        return parent.elements if isinstance(parent, Instance) else parent
    if step.via is Via.ATTRIBUTE:
        states = parent.state if isinstance(parent.state, tuple) else [parent.state]
        return next((state for state in states if isinstance(state, dict) and step.key in state), None)
    return None


class _Editor:
    def __init__(self, container: Container, new_names: Mapping[str, str]) -> None:
        self._container = container
        self._new_names = new_names
        self._kept = [found for found in container.tensors if found.name in new_names]
        # The places that are a kept tensor or lead to one.
        self._needed = {_place(found.path[:depth]) for found in self._kept for depth in range(len(found.path) + 1)}
        # By the id of each holder that loses entries: a step into it, and their keys.
        self._cuts: dict[int, tuple[Step, set[Node]]] = {}
        self._new_keys: dict[int, tuple[Node, dict[Node, str]]] = {}
        self._optimizers: list[Node] = []
        self._left_out: dict[str, str] = {}

    def _refusal(self, cause: str) -> CkptError:
        return CkptError(cause, where=self._container.location, hint=USE_EXPORT)

    def drop(self, found: Found) -> None:
        """An optimizer or a module goes whole, as what is left of one would load and be wrong."""
        path = found.path
        for depth, step in enumerate(path):
            above = path[:depth]
            if above and _place(above) not in self._needed and above[-1].via not in _REGISTERED:
                if _is_optimizer(step.parent):
                    self._optimizers.append(step.parent)
                    self._left_out[name_of(above)] = "an optimizer's settings are dropped with its state"
                    return self._cut(above, found)
                if is_module(step.parent):
                    self._left_out[name_of(above)] = "a module is dropped with its tensors"
                    return self._cut(above, found)
            if _is_optimizer(step.parent):
                self._disable_optimizer(above, step, found)
        return self._cut(path, found)

    def _disable_optimizer(self, path: Path, step: Step, found: Found) -> None:
        """PyTorch would start the missing state afresh without a word, so it must not load what is kept."""
        for key in ("param_groups", "state"):
            part = (*path, step._replace(key=key, text=key))
            if _place(part) not in self._needed:
                self._left_out[name_of(part)] = "if it were kept, the optimizer would load with incomplete state"
                return self._cut(part, found)
        raise self._refusal(f"its optimizer would load without {found.name}, and then train differently")

    def _cut(self, path: Path, found: Found) -> None:
        """Remove the entry at the end of the path. A dict or list that this empties goes too."""
        if any(step.via in _REGISTERED for step in path[-1:]):
            raise self._refusal(f"the module in it would not work without {found.name}")
        holder = _holder(path[-1]) if path else None
        if holder is None:
            raise self._refusal(f"{found.name} is part of an object that cannot be built without it")
        step = path[-1]
        _, keys = self._cuts.setdefault(id(holder), (step, set()))
        keys.add(step.key)
        is_emptied = len(keys) == len(holder) and step.via is not Via.ATTRIBUTE
        if is_emptied and _place(path[:-1]) not in self._needed and len(path) > 1 and _holder(path[-2]) is not None:
            self._cut(path[:-1], found)

    def rename(self) -> None:
        for found in self._kept:
            name = self._new_names[found.name]
            if name == found.name:
                continue
            step = found.path[-1] if found.path else None
            if step is None or step.via is not Via.KEY or not isinstance(step.key, str):
                raise self._refusal(f"{found.name} cannot be renamed, because it is not a key of a state dict")
            above = name_of(found.path).removesuffix(step.text)
            if not name.startswith(above):
                raise self._refusal(
                    f"{found.name} cannot be renamed to {name}, because that would move it out of {above}"
                )
            _, keys = self._new_keys.setdefault(id(_holder(step)), (step.parent, {}))
            keys[step.key] = name.removeprefix(above)

    def edits(self) -> Edits:
        # A scheduler refers to its optimizer too.
        replacements: dict[int, Node] = dict.fromkeys(map(id, self._optimizers))
        for holder_id, (step, keys) in self._cuts.items():
            replacements[holder_id] = _without(_holder(step), keys, step.via)
        for holder_id, (parent, new_keys) in self._new_keys.items():
            items: Node = replacements.get(holder_id, mapping_of(parent))
            replacements[holder_id] = {new_keys.get(key, key): value for key, value in items.items()}
            if len(replacements[holder_id]) < len(items):
                raise self._refusal("a new name is already the key of something that is not a tensor")
            versions = mapping_of(attributes_of(parent).get("_metadata"))
            if versions:
                replacements[id(versions)] = _moved_versions(versions, new_keys)
        return Edits(replacements, [LeftOut(name, reason) for name, reason in self._left_out.items()])


def _without(holder: Node, keys: set[Node], via: Via) -> Node:
    """A dict loses its keys. An attribute or a place in a list becomes None, so that the others do not move."""
    if via is Via.KEY:
        return {key: value for key, value in holder.items() if key not in keys}
    if via is Via.ATTRIBUTE:
        return {key: None if key in keys else value for key, value in holder.items()}
    return type(holder)(None if index in keys else value for index, value in enumerate(holder))


def _moved_versions(versions: dict[Node, Node], new_keys: Mapping[Node, str]) -> dict[Node, Node]:
    """A state dict's `_metadata` has each module's version by its name, so it follows the modules that move."""
    moved = {}
    for old_key, new_key in new_keys.items():
        old, new = old_key.split(".")[:-1], new_key.split(".")[:-1]
        while True:
            if ".".join(old) in versions:
                moved[".".join(new)] = versions[".".join(old)]
            if not old or not new or old.pop() != new.pop():
                break
    return versions | moved
