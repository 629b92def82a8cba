"""Reads a pickle into the records of `objects.py`. Nothing is imported or called."""

import pickletools
from collections.abc import Callable
from typing import IO, Any, NamedTuple

from ckptinspect.errors import DamagedError, LimitError
from ckptinspect.formats.torch.objects import Global, Instance, Making, Node, Persistent

PICKLE_BYTES = 256 << 20
# A tensor takes about 30.
OPCODES = 10_000_000
# Hashing a key visits all of it, and shared tuples can make a small key expand to a huge one.
_KEY_PARTS = 64
_KEY_BITS = 256

_LITERALS = (
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "NONE", "STRING"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"),
    "BYTEARRAY8",
)
# The makers of the sets that have opcodes of their own.
SET = Global("builtins", "set")
FROZENSET = Global("builtins", "frozenset")
_ORDERED_DICT = Global("collections", "OrderedDict")


class Pickle(NamedTuple):
    """`globals` and `persistent` have all that the pickle names, in order, even what `root` does not lead to."""

    root: Node
    globals: list[Global]
    persistent: list[Persistent]
    protocol: int
    opcodes: int
    # False if a loader would do something that the records do not show, so that they cannot be written again.
    is_fully_recorded: bool = True


class Python2Text(str):
    """A string that Python 2 wrote as bytes. The caller of `torch.load` chooses how it is decoded."""

    __slots__ = ()


def require_small_pickle(size: int) -> None:
    if size > PICKLE_BYTES:
        raise _over_limit(f"is larger than the limit of {PICKLE_BYTES >> 20} MiB")


def _over_limit(fault: str) -> LimitError:
    return LimitError(f"its pickle {fault}", hint="Load it with PyTorch, and save only the tensors.")


def read_pickle(file: IO[bytes], available: int) -> Pickle:
    """The pickle at the file's position, after which `available` bytes remain. The file is left at the pickle's end.

    Raises:
        DamagedError: It is truncated or malformed.
        LimitError: It is too large.
    """
    machine = _Machine()
    bounded = _BoundedFile(file, available)
    count = 0
    code = b""
    try:
        # `pickletools.genops` would take twice as long.
        while code != _STOP:
            count += 1
            if count > OPCODES:
                raise _over_limit(f"has more than the limit of {OPCODES:,} opcodes")
            code = file.read(1)
            width, reader, action = _STEPS[code]
            if width:
                action(machine, int.from_bytes(file.read(width), "little"))
            else:
                action(machine, reader and reader(bounded))
        bounded.require(0)
        root = machine.stack.pop()
    # Python warns of a bad escape in a string, and a program can make warnings errors.
    except (ValueError, LookupError, TypeError, DeprecationWarning):
        raise DamagedError("its pickle is truncated or malformed") from None
    return Pickle(root, list(machine.globals), machine.persistent, machine.protocol, count, machine.is_fully_recorded)


class _BoundedFile:
    """Checks each length that a pickle claims, before memory is set aside for it."""

    def __init__(self, file: IO[bytes], available: int) -> None:
        self._file = file
        self._available = available
        self._start = file.tell()

    def require(self, size: int) -> int:
        """That so many more bytes may be read. Returns how long the pickle then is."""
        used = self._file.tell() - self._start + size
        if used > self._available:
            raise ValueError("past the end")
        require_small_pickle(used)
        return used

    def read(self, size: int) -> bytes:
        self.require(size)
        return self._file.read(size)

    def readline(self) -> bytes:
        line = self._file.readline(min(self._available, PICKLE_BYTES + 1) - self.require(0))
        self.require(0)
        return line


class _Machine:
    """The pickle's stack machine. A malformed pickle makes it raise ValueError, LookupError or TypeError."""

    def __init__(self) -> None:
        self.stack: list[Node] = []
        self.memo: dict[int, Node] = {}
        self.globals: dict[Global, None] = {}
        self.persistent: list[Persistent] = []
        self.protocol = 0
        self.is_fully_recorded = True
        self._below_marks: list[list[Node]] = []
        self._unremembered: Instance | None = None

    def push(self, node: Node) -> None:
        self.stack.append(node)

    def take(self, count: int) -> list[Node]:
        taken = self.stack[-count:]
        if len(taken) < count:
            raise IndexError("too few on the stack")
        del self.stack[-count:]
        return taken

    def mark(self, _: None) -> None:
        self._below_marks.append(self.stack)
        self.stack = []

    def take_marked(self) -> list[Node]:
        marked = self.stack
        self.stack = self._below_marks.pop()
        return marked

    def discard(self, _: None) -> None:
        if self.stack:
            dropped = self.stack.pop()
            # A call whose result is thrown away is made for its effect.
            if isinstance(dropped, Instance) and dropped is self._unremembered:
                self.is_fully_recorded = False
        else:
            self.take_marked()

    def remember(self, place: int | None) -> None:
        if place is None:
            place = len(self.memo)
        if not 0 <= place < 2**32:
            raise ValueError("not a place in the memo")
        self.memo[place] = self.stack[-1]
        self._unremembered = None

    def set_protocol(self, protocol: int) -> None:
        self.protocol = protocol

    def push_global(self, module: Node, name: Node) -> None:
        if not isinstance(module, str) or not isinstance(name, str):
            raise TypeError("not a name")
        named = Global(module, name)
        self.globals[named] = None
        self.push(named)

    def push_extension(self, code: int) -> None:
        self.is_fully_recorded = False
        self.push_global("copyreg", f"extension {code}")

    def push_persistent(self, identifier: Node) -> None:
        self.persistent.append(Persistent(identifier))
        self.push(self.persistent[-1])

    def push_instance(self, making: Making, maker: Node, args: Node, keywords: Node = None) -> None:
        if not isinstance(args, tuple):
            raise TypeError("not arguments")
        instance = Instance(maker, args, making, keywords)
        # Python 2 gave an OrderedDict its items as a list of pairs. Emptying the list keeps the work linear.
        if args and isinstance(maker, Global) and maker == _ORDERED_DICT and isinstance(args[0], list):
            instance.args = ()
            for key, value in args[0]:
                instance.items[_checked_key(key)] = value
            args[0].clear()
        self.push(instance)
        self._unremembered = instance

    def call_marked(self, _: None) -> None:
        # This and `call_named` make Python 2's old-style objects, which a loader may or may not initialize.
        self.is_fully_recorded = False
        maker, *args = self.take_marked()
        self.push_instance(Making.CALL, maker, tuple(args))

    def call_named(self, name: str) -> None:
        self.is_fully_recorded = False
        args = self.take_marked()
        self.push_global(*name.split(" ", 1))
        self.push_instance(Making.CALL, self.stack.pop(), tuple(args))

    def push_dict(self, _: None) -> None:
        marked = self.take_marked()
        self.push({})
        self.assign(marked)

    def build(self, _: None) -> None:
        state = self.stack.pop()
        instance = self._top_instance()
        if state is None or instance.state is not None:
            self.is_fully_recorded = False
        instance.state = state

    def append(self, nodes: list[Node]) -> None:
        target = self.stack[-1]
        elements = target if isinstance(target, list) else self._top_instance().elements
        elements.extend(nodes)

    def add_to_set(self, nodes: list[Node]) -> None:
        members = self._top_instance().args[0]
        if not isinstance(members, list):
            raise TypeError("not a set")
        members.extend(nodes)

    def assign(self, keys_and_values: list[Node]) -> None:
        target = self.stack[-1]
        items = target if isinstance(target, dict) else self._top_instance().items
        for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
            items[_checked_key(key)] = value

    def _top_instance(self) -> Instance:
        top = self.stack[-1]
        if not isinstance(top, Instance):
            raise TypeError("not an object")
        return top


def _checked_key(key: Node) -> Node:
    parts = [key]
    for part in parts:
        if isinstance(part, tuple):
            parts.extend(part)
        if len(parts) > _KEY_PARTS or (isinstance(part, int) and part.bit_length() > _KEY_BITS):
            raise _over_limit("has a dict key that is too large")
    return key


def _python2_text(text: str) -> str:
    """`pickletools` reads these bytes as Latin-1, and `torch.load` as UTF-8."""
    return Python2Text(text.encode("latin-1").decode("utf-8", "surrogateescape"))


# By opcode. Those for out-of-band buffers are missing, as no file can hold such a pickle.
_ACTIONS: dict[str, Callable[[_Machine, Any], object]] = {
    **dict.fromkeys(_LITERALS, _Machine.push),
    **dict.fromkeys(("BINSTRING", "SHORT_BINSTRING"), lambda m, text: m.push(_python2_text(text))),
    **dict.fromkeys(("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"), _Machine.remember),
    **dict.fromkeys(("GET", "BINGET", "LONG_BINGET"), lambda m, place: m.push(m.memo[place])),
    **dict.fromkeys(("EXT1", "EXT2", "EXT4"), _Machine.push_extension),
    **dict.fromkeys(("FRAME", "STOP"), lambda m, _: None),
    "PROTO": _Machine.set_protocol,
    "MARK": _Machine.mark,
    "POP": _Machine.discard,
    "POP_MARK": lambda m, _: m.take_marked(),
    "DUP": lambda m, _: m.push(m.stack[-1]),
    "NEWTRUE": lambda m, _: m.push(True),
    "NEWFALSE": lambda m, _: m.push(False),
    "EMPTY_TUPLE": lambda m, _: m.push(()),
    "TUPLE1": lambda m, _: m.push(tuple(m.take(1))),
    "TUPLE2": lambda m, _: m.push(tuple(m.take(2))),
    "TUPLE3": lambda m, _: m.push(tuple(m.take(3))),
    "TUPLE": lambda m, _: m.push(tuple(m.take_marked())),
    "EMPTY_LIST": lambda m, _: m.push([]),
    "LIST": lambda m, _: m.push(m.take_marked()),
    "APPEND": lambda m, _: m.append(m.take(1)),
    "APPENDS": lambda m, _: m.append(m.take_marked()),
    "EMPTY_DICT": lambda m, _: m.push({}),
    "DICT": _Machine.push_dict,
    "SETITEM": lambda m, _: m.assign(m.take(2)),
    "SETITEMS": lambda m, _: m.assign(m.take_marked()),
    "EMPTY_SET": lambda m, _: m.push(Instance(SET, ([],))),
    "ADDITEMS": lambda m, _: m.add_to_set(m.take_marked()),
    "FROZENSET": lambda m, _: m.push(Instance(FROZENSET, (m.take_marked(),))),
    "GLOBAL": lambda m, name: m.push_global(*name.split(" ", 1)),
    "STACK_GLOBAL": lambda m, _: m.push_global(*m.take(2)),
    "REDUCE": lambda m, _: m.push_instance(Making.CALL, *m.take(2)),
    "NEWOBJ": lambda m, _: m.push_instance(Making.NEW, *m.take(2)),
    "NEWOBJ_EX": lambda m, _: m.push_instance(Making.NEW, *m.take(3)),
    "OBJ": _Machine.call_marked,
    "INST": _Machine.call_named,
    "BUILD": _Machine.build,
    "PERSID": _Machine.push_persistent,
    "BINPERSID": lambda m, _: m.push_persistent(m.stack.pop()),
}
_STOP = b"."
_WIDTHS = {"uint1": 1, "uint2": 2, "uint4": 4}
# By an opcode's byte: the width of its argument if that is a plain count, the argument's reader, and the action.
_STEPS: dict[bytes, tuple[int, Any, Callable[[_Machine, Any], object]]] = {
    op.code.encode("latin-1"): (_WIDTHS.get(op.arg.name, 0) if op.arg else 0, op.arg and op.arg.reader, action)
    for op in pickletools.opcodes
    if (action := _ACTIONS.get(op.name))
}
