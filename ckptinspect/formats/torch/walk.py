"""Finds the tensors in a pickle, and names each by the way that leads to it."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from ckptinspect.errors import LimitError
from ckptinspect.formats.torch.objects import Global, Instance, Node, is_module, mapping_of, references_of
from ckptinspect.formats.torch.pickles import Pickle
from ckptinspect.formats.torch.tensors import Tensor, extra_attributes, tensor_of
from ckptinspect.model import limits

# The name of a tensor that was saved by itself.
LONE_TENSOR = "tensor"
# With shared objects, a small pickle can describe a huge tree. The walk may take this many steps beyond its opcodes.
_SPARE_STEPS = 200_000
_ALL_NAMES_LENGTH = 64 << 20
_CONTAINERS = (dict, list, tuple, Instance)


class Via(Enum):
    """How one node holds another."""

    # By a dict's key, or by a place in a list or tuple.
    KEY = auto()
    INDEX = auto()
    # What a module has registered.
    PARAMETER = auto()
    BUFFER = auto()
    SUBMODULE = auto()
    # Any other attribute of an object.
    ATTRIBUTE = auto()
    # Any other part of an object, such as an argument of the call that makes it.
    PART = auto()


_MODULE_TABLES = {"_parameters": Via.PARAMETER, "_buffers": Via.BUFFER, "_modules": Via.SUBMODULE}
_DOTTED = (Via.PARAMETER, Via.BUFFER, Via.SUBMODULE, Via.ATTRIBUTE)


class Step(NamedTuple):
    """One step down from `parent`. `key` is the pickle's own, and `text` is its spelling in a name."""

    parent: Node
    via: Via
    key: Node
    text: str


Path = tuple[Step, ...]


class Found(NamedTuple):
    """A tensor at one place. `node` is its record, and `path` leads there from the root."""

    name: str
    path: Path
    node: Instance
    tensor: Tensor


def find_tensors(pickle: Pickle) -> list[Found]:
    """With unique names. Those in dicts, lists and modules come first, in the order of the file.

    They are listed at every place where they lie, as in a state dict. Objects of other kinds often refer back to the
    model, so only the tensors that have no name yet are listed from those.
    """
    return _Walk(pickle).run()


def name_of(path: Path) -> str:
    """Attributes are joined to one another with dots, and all else with slashes: `model/fc1.weight`."""
    if not path:
        return LONE_TENSOR
    parts = [path[0].text]
    for above, step in pairwise(path):
        parts += ["." if above.via in _DOTTED and step.via in _DOTTED else "/", step.text]
    return "".join(parts)


class _Walk:
    def __init__(self, pickle: Pickle) -> None:
        self._root = pickle.root
        self._tensors: dict[int, Tensor] = {}
        self._holders = self._find_holders()
        self._steps_left = pickle.opcodes + _SPARE_STEPS
        self._text_left = _ALL_NAMES_LENGTH
        self._visited: set[int] = set()
        self._postponed: deque[tuple[Node, Path]] = deque()
        self._found: list[Found] = []

    def _find_holders(self) -> set[int]:
        """The ids of the nodes that are tensors or lead to one. No other node is walked."""
        parents: dict[int, list[int]] = defaultdict(list)
        pending = [self._root]
        while pending:
            node = pending.pop()
            children = references_of(node)
            if isinstance(node, Instance) and (tensor := tensor_of(node)):
                self._tensors[id(node)] = tensor
                attributes = extra_attributes(node)
                children = [node.args, node.state] if attributes else []
            for child in children:
                if child and isinstance(child, _CONTAINERS):
                    if id(child) not in parents and child is not self._root:
                        pending.append(child)
                    parents[id(child)].append(id(node))
        holders = set(self._tensors)
        rising = list(holders)
        while rising:
            new = set(parents.get(rising.pop(), ())) - holders
            holders |= new
            rising += new
        return holders

    def run(self) -> list[Found]:
        self._visit(self._root, (), only_new=False)
        while self._postponed:
            self._visit(*self._postponed.popleft(), only_new=True)
        return _with_unique_names(self._found)

    def _visit(self, node: Node, path: Path, *, only_new: bool) -> None:
        is_cycle = any(step.parent is node for step in path)
        if is_cycle or (only_new and id(node) in self._visited):
            return
        if len(path) > limits.NESTING:
            raise LimitError(f"its pickle nests tensors deeper than the limit of {limits.NESTING} levels")
        self._visited.add(id(node))
        if id(node) in self._tensors:
            self._add(node, path)
            if not (node.items or node.elements or extra_attributes(node)):
                return
        for place, (via, key, child) in enumerate(self._children(node)):
            self._steps_left -= 1
            if self._steps_left < 0:
                raise LimitError("its pickle repeats shared objects too often to be listed")
            if id(child) not in self._holders:
                continue
            below = (*path, Step(node, via, key, self._spelling(key, place)))
            if via in (Via.ATTRIBUTE, Via.PART):
                self._postponed.append((child, below))
            else:
                self._visit(child, below, only_new=only_new)

    def _children(self, node: Node) -> Iterator[tuple[Via, Node, Node]]:
        if isinstance(node, list | tuple):
            yield from ((Via.INDEX, index, child) for index, child in enumerate(node))
        items = mapping_of(node) or {}
        yield from ((Via.KEY, key, child) for key, child in items.items())
        if isinstance(node, Instance):
            yield from self._children_of_object(node)
        # A tensor can be a key too.
        yield from ((Via.PART, f"key{place}", key) for place, key in enumerate(items) if id(key) in self._holders)

    def _children_of_object(self, node: Instance) -> Iterator[tuple[Via, Node, Node]]:
        yield from ((Via.INDEX, index, child) for index, child in enumerate(node.elements))
        tables = _MODULE_TABLES if is_module(node) else {}
        for table, via in tables.items():
            yield from ((via, key, child) for key, child in (mapping_of(node.state[table]) or {}).items())
        attributes = extra_attributes(node)
        yield from ((Via.ATTRIBUTE, key, child) for key, child in attributes.items() if key not in tables)
        if id(node) in self._tensors:
            return
        yield from ((Via.PART, index, child) for index, child in enumerate(node.args))
        yield Via.PART, "keywords", node.keywords
        yield Via.PART, "maker", node.maker
        if not attributes:
            yield Via.PART, "state", node.state

    def _spelling(self, key: Node, place: int) -> str:
        """A key that has no text form, such as a parameter, is named by its position."""
        parts = key if isinstance(key, tuple) else (key,)
        if not all(part is None or isinstance(part, str | int | float | Global) for part in parts):
            return str(place)
        self._count_text(sum(len(str(part)) for part in parts))
        return str(key)

    def _add(self, node: Instance, path: Path) -> None:
        self._count_text(sum(len(step.text) + 1 for step in path))
        self._found.append(Found(name_of(path), path, node, self._tensors[id(node)]))

    def _count_text(self, length: int) -> None:
        self._text_left -= length
        if length > limits.NAME_BYTES or self._text_left < 0:
            raise LimitError("the names of its tensors are too long to be listed")


def _with_unique_names(found: list[Found]) -> list[Found]:
    """Two paths can have one spelling, as the keys 1 and "1" do. Later ones get `#2`, `#3` and so on."""
    taken = {item.name for item in found}
    counts: Counter[str] = Counter()
    unique = []
    for item in found:
        counts[item.name] += 1
        name = item.name
        if counts[item.name] > 1:
            while (name := f"{item.name}#{counts[item.name]}") in taken:
                counts[item.name] += 1
            taken.add(name)
        unique.append(item._replace(name=name))
    return unique
