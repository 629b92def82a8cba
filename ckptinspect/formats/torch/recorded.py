"""The names of code and the texts in a pickle, for `audit`."""

from collections.abc import Iterator

from ckptinspect.formats.torch.objects import Instance, Node, Persistent
from ckptinspect.formats.torch.pickles import Pickle
from ckptinspect.model.recorded import PickledGlobal, RecordedText

# A place keeps only its end, so that deep nesting costs no more than shallow.
_PLACE_LENGTH = 200


def globals_in(pickle: Pickle, file: str, *, for_torch_load: bool = True) -> list[PickledGlobal]:
    return [PickledGlobal(file, named.module, named.name, for_torch_load, pickle.protocol) for named in pickle.globals]


def texts_in(root: Node, file: str) -> Iterator[RecordedText]:
    """Every string under `root`, keys included. Parsed JSON will do as well as a pickle's objects."""
    pending: list[tuple[str, Node]] = [("", root)]
    seen: set[int] = set()
    while pending:
        place, node = pending.pop()
        if isinstance(node, str):
            yield RecordedText(file, place, node)
        elif isinstance(node, bytes | bytearray | dict | list | tuple | Instance | Persistent) and id(node) not in seen:
            seen.add(id(node))
            pending += reversed(list(_parts_of(place, node)))


def _parts_of(place: str, node: Node) -> Iterator[tuple[str, Node]]:
    if isinstance(node, bytes | bytearray):
        yield place, node.decode("latin-1")
    elif isinstance(node, dict):
        for key, value in node.items():
            yield _below(place, "keys()"), key
            yield _below(place, key) if isinstance(key, str) else place, value
    elif isinstance(node, Persistent):
        # The legacy container saves a module's class with the path of its source file.
        if isinstance(node.id, tuple) and node.id[:1] == ("module",):
            yield place, node.id
    elif not isinstance(node, Instance):
        yield from ((place, element) for element in node)
    elif _is_path(node):
        yield place, "/".join(part.rstrip("/\\") for part in node.args)
    else:
        for part in (node.maker, node.args, node.keywords, node.state, node.items, node.elements):
            yield place, part


def _below(place: str, key: str) -> str:
    """Keys are kept whole or not at all, since a part of a token could not be recognised and hidden."""
    if len(key) > _PLACE_LENGTH:
        key = "..."
    return f"{place}.{key}" if 0 < len(place) <= _PLACE_LENGTH else key


def _is_path(node: Instance) -> bool:
    """`pathlib` saves a path as its parts."""
    if len(node.args) > _PLACE_LENGTH or not node.class_name.startswith("pathlib."):
        return False
    return all(isinstance(part, str) and len(part) <= 4096 for part in node.args)
