"""Writes the records of `objects.py` as a pickle, with the opcodes that Python's own pickler would choose.

`torch.load(weights_only=True)` knows only those of protocol 2, so no later one is used unless the original had it.
"""

import pickle
import struct
from collections.abc import Iterator, Mapping, Sequence

from ckptinspect.formats.torch.objects import Global, Instance, Making, Node, Persistent
from ckptinspect.formats.torch.pickles import FROZENSET, SET, Python2Text, require_small_pickle

_SHORT_TUPLES = {1: pickle.TUPLE1, 2: pickle.TUPLE2, 3: pickle.TUPLE3}


def pickled(root: Node, protocol: int, replacements: Mapping[int, Node]) -> bytes:
    """`replacements` has, by the id of a node, what is written wherever that node is referred to."""
    return _Pickler(protocol, replacements).run(root)


class _Pickler:
    """A method yields each node that is to be written at that point, so a deep pickle needs no recursion."""

    def __init__(self, protocol: int, replacements: Mapping[int, Node]) -> None:
        self._protocol = max(protocol, 2)
        self._replacements = replacements
        self._out = bytearray()
        self._memo: dict[int, int] = {}

    def run(self, root: Node) -> bytes:
        self._out += pickle.PROTO + bytes([self._protocol])
        unfinished = [iter([root])]
        while unfinished:
            require_small_pickle(len(self._out) + len(unfinished))
            for node in unfinished[-1]:
                unfinished.append(self._write(self._current(node)))
                break
            else:
                unfinished.pop()
        return bytes(self._out + pickle.STOP)

    def _current(self, node: Node) -> Node:
        return self._replacements.get(id(node), node)

    def _write(self, node: Node) -> Iterator[Node]:
        if id(node) in self._memo:
            self._recall(node)
        elif node is None or isinstance(node, int | float):
            self._out += _number(node)
        elif isinstance(node, str | bytes | bytearray):
            self._out += _text(node)
            self._remember(node)
        elif isinstance(node, Global):
            yield from self._global(node)
        elif isinstance(node, Persistent):
            yield node.id
            self._out += pickle.BINPERSID
        elif isinstance(node, tuple):
            yield from self._tuple(node)
        elif isinstance(node, list):
            self._out += pickle.EMPTY_LIST
            self._remember(node)
            yield from self._marked(node, pickle.APPENDS)
        elif isinstance(node, dict):
            self._out += pickle.EMPTY_DICT
            self._remember(node)
            yield from self._items(node)
        else:
            yield from self._instance(node)

    def _remember(self, node: Node) -> None:
        """A node that leads back to itself was made while its parts were written, and that one is the real one."""
        if id(node) in self._memo:
            self._out += pickle.POP
            self._recall(node)
        else:
            self._memo[id(node)] = len(self._memo)
            self._out += _memo_opcode(pickle.BINPUT, pickle.LONG_BINPUT, self._memo[id(node)])

    def _recall(self, node: Node) -> None:
        self._out += _memo_opcode(pickle.BINGET, pickle.LONG_BINGET, self._memo[id(node)])

    def _marked(self, nodes: Sequence[Node], opcode: bytes) -> Iterator[Node]:
        if nodes:
            self._out += pickle.MARK
            yield from nodes
            self._out += opcode

    def _items(self, items: Mapping[Node, Node]) -> Iterator[Node]:
        return self._marked([part for pair in items.items() for part in pair], pickle.SETITEMS)

    def _global(self, node: Global) -> Iterator[Node]:
        if self._protocol >= 4:
            yield from (node.module, node.name)
            self._out += pickle.STACK_GLOBAL
        else:
            self._out += pickle.GLOBAL + f"{node.module}\n{node.name}\n".encode("utf-8", "surrogatepass")
        self._remember(node)

    def _tuple(self, node: tuple[Node, ...]) -> Iterator[Node]:
        if not node:
            self._out += pickle.EMPTY_TUPLE
            return
        if len(node) in _SHORT_TUPLES:
            yield from node
            self._out += _SHORT_TUPLES[len(node)]
        else:
            yield from self._marked(node, pickle.TUPLE)
        self._remember(node)

    def _instance(self, node: Instance) -> Iterator[Node]:
        if node.maker is SET:
            self._out += pickle.EMPTY_SET
            self._remember(node)
            yield from self._marked(node.args[0], pickle.ADDITEMS)
            return
        if node.maker is FROZENSET:
            self._out += pickle.MARK
            yield from node.args[0]
            self._out += pickle.FROZENSET
        elif node.keywords is not None:
            yield from (node.maker, node.args, node.keywords)
            self._out += pickle.NEWOBJ_EX
        else:
            yield from (node.maker, node.args)
            self._out += pickle.NEWOBJ if node.making is Making.NEW else pickle.REDUCE
        is_filled = id(node) in self._memo
        self._remember(node)
        if is_filled:
            return
        yield from self._marked(self._current(node.elements), pickle.APPENDS)
        yield from self._items(self._current(node.items))
        if node.state is not None:
            yield node.state
            self._out += pickle.BUILD


def _memo_opcode(short: bytes, long: bytes, place: int) -> bytes:
    return short + bytes([place]) if place < 256 else long + struct.pack("<I", place)


def _number(value: float | None) -> bytes:
    # Less the protocol before it, and the stop after it.
    return pickle.dumps(value, 2)[2:-1]


def _text(value: str | bytes | bytearray) -> bytes:
    if isinstance(value, bytearray):
        return pickle.BYTEARRAY8 + struct.pack("<Q", len(value)) + value
    if isinstance(value, bytes):
        opcode, data = pickle.BINBYTES, value
    elif isinstance(value, Python2Text):
        opcode, data = pickle.BINSTRING, value.encode("utf-8", "surrogateescape")
        if len(data) < 256:
            return pickle.SHORT_BINSTRING + bytes([len(data)]) + data
    else:
        opcode, data = pickle.BINUNICODE, value.encode("utf-8", "surrogatepass")
    return opcode + struct.pack("<I", len(data)) + data
