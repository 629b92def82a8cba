"""The objects in a pickle, as inert records.

A node is None, a bool, int, float, str, bytes, bytearray, tuple, list or dict, or one of the three classes here.
What the pickle shares is the same Python object, and there can be cycles. So a node from a file must never be printed,
compared or walked without a bound.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

Node = Any


@dataclass(frozen=True, slots=True)
class Global:
    """A class, function or constant, spelt as the file spells it. Protocol 2 writes `__builtin__` for `builtins`."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


@dataclass(eq=False, repr=False, slots=True)
class Persistent:
    """A reference to something outside the pickle, such as a storage."""

    id: Node


class Making(Enum):
    """How a loader would make an object."""

    # `maker(*args)`
    CALL = auto()
    # `maker.__new__(maker, *args, **keywords)`
    NEW = auto()


@dataclass(eq=False, repr=False, slots=True)
class Instance:
    """An object that a loader would make and fill. A set is a call of `builtins.set` with a list."""

    maker: Node
    args: tuple[Node, ...]
    making: Making = Making.CALL
    keywords: Node = None
    # What `__setstate__` would get: mostly a dict of attributes.
    state: Node = None
    # What would be assigned by key, as to an OrderedDict, and what would be appended.
    items: dict[Node, Node] = field(default_factory=dict)
    elements: list[Node] = field(default_factory=list)

    @property
    def class_name(self) -> str:
        """The full name of its class, or of the function that makes it. Empty if another object makes it."""
        match self.maker:
            # The legacy container stores a module's class together with its source code.
            case (Global() as named) | Persistent(("module", Global() as named, *_)):
                return str(named)
        return ""


def mapping_of(node: Node) -> dict[Node, Node] | None:
    """The items of a dict, an OrderedDict or any other object that has some. None for anything else."""
    if isinstance(node, dict):
        return node
    if not isinstance(node, Instance):
        return None
    if node.items or node.class_name in ("collections.OrderedDict", "collections.defaultdict"):
        return node.items
    return None


def attributes_of(node: Node) -> dict[Node, Node]:
    """An object's attributes, if its state has one of the two standard forms. Otherwise empty."""
    return attributes_in(node.state) if isinstance(node, Instance) else {}


def attributes_in(state: Node) -> dict[Node, Node]:
    match state:
        case dict():
            return state
        case tuple((dict() | None as attributes, dict() as slots)):
            return {**(attributes or {}), **slots}
    return {}


def is_module(node: Node) -> bool:
    """Whether it is a `torch.nn.Module`, of whatever class."""
    if not isinstance(node, Instance) or not isinstance(node.state, dict):
        return False
    return all(mapping_of(node.state.get(name)) is not None for name in ("_parameters", "_buffers", "_modules"))


def references_of(node: Node) -> list[Node]:
    """Every node that this one refers to directly."""
    if isinstance(node, list | tuple):
        return list(node)
    if isinstance(node, dict):
        return [*node, *node.values()]
    if isinstance(node, Instance):
        return [node.maker, node.args, node.keywords, node.state, node.items, node.elements]
    return [node.id] if isinstance(node, Persistent) else []
