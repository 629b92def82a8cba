"""The tensors and nodes of a model, read without its values."""

from __future__ import annotations

from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ckptinspect.errors import DamagedError, LimitError, damage_in
from ckptinspect.formats.onnx.schema import (
    AttributeField,
    FunctionField,
    GraphField,
    ModelField,
    NodeField,
    ValueInfoField,
)
from ckptinspect.formats.onnx.tensors import External, Tensor, read_pair, read_sparse_tensor, read_tensor
from ckptinspect.model import limits
from ckptinspect.protos.wire import Field, WireFile
from ckptinspect.storage.location import Location

_FIRST_VERSION_WITH_OPSETS = 3


class Node(NamedTuple):
    """`inputs` and `outputs` are keys. An input that is left out is empty. Only integer attributes are kept."""

    name: str
    op: str
    inputs: list[str]
    outputs: list[str]
    integers: dict[str, int]


class Use(NamedTuple):
    """A node, and the place of a value among its inputs."""

    node: Node
    place: int


class Model:
    """All graphs as one. A value's key is its name, with `#2` and so on where another graph had that name first."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        # The tensors that Constant nodes hold. The others are initializers.
        self.constants: set[str] = set()
        self.uses: dict[str, list[Use]] = defaultdict(list)
        self.producers: dict[str, Node] = {}
        # What the exporter noted of each tensor.
        self.marks: dict[str, dict[str, str]] = defaultdict(dict)
        self.has_training_info = False

    def data_paths(self) -> set[str]:
        parts = [part for tensor in self.tensors.values() for part in tensor.parts or [tensor]]
        return {part.values.path for part in parts if isinstance(part.values, External)}


@contextmanager
def open_wire(location: Location) -> Iterator[WireFile]:
    with location.open() as file, damage_in(location):
        yield WireFile(file, location.size, "an ONNX")


def require_depth(depth: int) -> None:
    if depth > limits.NESTING:
        raise LimitError(f"its graphs are nested deeper than the limit of {limits.NESTING} levels")


def read_model(location: Location) -> Model:
    with open_wire(location) as wire:
        return _Reader(wire).read()


class _Reader:
    def __init__(self, wire: WireFile) -> None:
        self._wire = wire
        self._model = Model()
        self._keys: set[str] = set()
        self._repeats: Counter[str] = Counter()

    def read(self) -> Model:
        fields = self._by_number(self._wire.root)
        if not fields[ModelField.GRAPH]:
            raise DamagedError("it does not contain a graph")
        if len(fields[ModelField.GRAPH]) > 1:
            raise DamagedError("it contains more than one main graph")
        version = max(map(self._wire.integer, fields[ModelField.IR_VERSION]), default=0)
        # The operator sets follow the graph, so a file that is cut there still parses.
        if version >= _FIRST_VERSION_WITH_OPSETS and not fields[ModelField.OPSET_IMPORT]:
            raise DamagedError("it has no operator set, so it may be truncated")
        self._model.has_training_info = bool(fields[ModelField.TRAINING_INFO])
        self._read_graph(fields[ModelField.GRAPH][0], ChainMap())
        for function in fields[ModelField.FUNCTION]:
            self._read_nodes(self._by_number(function)[FunctionField.NODE], ChainMap())
        return self._model

    def _by_number(self, message: Field) -> dict[int, list[Field]]:
        found = defaultdict(list)
        for field in self._wire.fields(message):
            found[field.number].append(field)
        return found

    def _text(self, fields: list[Field]) -> str:
        return self._wire.text(fields[-1]) if fields else ""

    def _define(self, name: str, scope: ChainMap[str, str]) -> str:
        key = name
        while key in self._keys:
            self._repeats[name] += 1
            key = f"{name}#{self._repeats[name] + 1}"
        self._keys.add(key)
        scope[name] = key
        return key

    def _read_graph(self, message: Field, scope: ChainMap[str, str]) -> None:
        """`scope` has the key of each name that the graph can see."""
        require_depth(len(scope.maps))
        wire = self._wire
        nodes = []
        infos = []
        inputs = []
        # Each tensor is read as it is met, so that a remote file is passed over only once.
        for field in wire.fields(message):
            if field.number == GraphField.NODE:
                nodes.append(field)
            elif field.number == GraphField.INITIALIZER:
                self._add_initializer(read_tensor(wire, field), scope)
            elif field.number == GraphField.SPARSE_INITIALIZER:
                self._add_initializer(read_sparse_tensor(wire, field), scope)
            elif field.number == GraphField.INPUT:
                inputs.append(field)
            elif field.number == GraphField.VALUE_INFO:
                infos.append(field)
        for field in inputs:
            name = self._text(self._by_number(field)[ValueInfoField.NAME])
            if name not in scope.maps[0]:
                self._define(name, scope)
        self._read_nodes(nodes, scope)
        for field in inputs + infos:
            self._read_marks(field, scope)

    def _add_initializer(self, tensor: Tensor, scope: ChainMap[str, str]) -> None:
        if not tensor.name:
            raise DamagedError("an initializer has no name")
        self._model.tensors[self._define(tensor.name, scope)] = tensor

    def _read_marks(self, value_info: Field, scope: ChainMap[str, str]) -> None:
        fields = self._by_number(value_info)
        key = scope.get(self._text(fields[ValueInfoField.NAME]), "")
        if key in self._model.tensors:
            self._model.marks[key].update(read_pair(self._wire, pair) for pair in fields[ValueInfoField.METADATA])

    def _read_nodes(self, nodes: list[Field], scope: ChainMap[str, str]) -> None:
        # Subgraphs come last, so that the outer graph's tensors keep their names.
        subgraphs = [graph for node in nodes for graph in self._read_node(node, scope)]
        for graph in subgraphs:
            self._read_graph(graph, scope.new_child())

    def _read_node(self, message: Field, scope: ChainMap[str, str]) -> list[Field]:
        """Returns its subgraphs."""
        wire = self._wire
        fields = self._by_number(message)
        inputs = [scope.get(name, "") for name in map(wire.text, fields[NodeField.INPUT])]
        outputs = [self._define(name, scope) for name in map(wire.text, fields[NodeField.OUTPUT]) if name]
        node = Node(self._text(fields[NodeField.NAME]), self._text(fields[NodeField.OP_TYPE]), inputs, outputs, {})
        for place, key in enumerate(inputs):
            self._model.uses[key].append(Use(node, place))
        for key in outputs:
            self._model.producers[key] = node
        subgraphs = []
        for attribute in map(self._by_number, fields[NodeField.ATTRIBUTE]):
            for field in attribute[AttributeField.INTEGER]:
                node.integers[self._text(attribute[AttributeField.NAME])] = wire.integer(field)
            subgraphs += attribute[AttributeField.GRAPH] + attribute[AttributeField.GRAPHS]
            if node.op == "Constant" and outputs:
                self._read_constant(outputs[0], attribute)
        return subgraphs

    def _read_constant(self, key: str, attribute: dict[int, list[Field]]) -> None:
        for field in attribute[AttributeField.TENSOR]:
            self._model.tensors[key] = read_tensor(self._wire, field)
            self._model.constants.add(key)
        for field in attribute[AttributeField.SPARSE_TENSOR]:
            self._model.tensors[key] = read_sparse_tensor(self._wire, field)
            self._model.constants.add(key)
