"""A model's constant tensors, and the ops that read each. No values are read."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from ckptinspect.errors import DamagedError
from ckptinspect.formats.tflite.flatbuffer import Span, Table
from ckptinspect.formats.tflite.scales import Scales, Vector, scales_of
from ckptinspect.formats.tflite.schema import (
    DTYPES,
    BufferField,
    ModelField,
    Op,
    OperatorCodeField,
    OperatorField,
    SubgraphField,
    TensorField,
)
from ckptinspect.model import dtypes
from ckptinspect.model.dtypes import DType, Shape

Element = TypeVar("Element")

# These give their first input another type or layout. What counts is the op that reads the result.
_CONVERSIONS = frozenset({Op.DEQUANTIZE, Op.QUANTIZE, Op.DENSIFY, Op.CAST, Op.RESHAPE, Op.TRANSPOSE})
_OMITTED_INPUT = -1


class Constant(NamedTuple):
    """A tensor that has stored values."""

    name: str
    dtype: DType
    shape: Shape
    # None if the values lie in another file.
    data: Span | None
    is_sparse: bool
    scales: Scales | None
    # The codes of the ops that read it.
    readers: frozenset[int] = frozenset()


class Contents(NamedTuple):
    """`needed_bytes` is where the last of the data after the FlatBuffer ends."""

    constants: list[Constant]
    needed_bytes: int


def read_contents(model: Table) -> Contents:
    buffers = [_data_of(buffer) for buffer in model.tables(ModelField.BUFFERS)]
    codes = [_code_of(table) for table in model.tables(ModelField.OPERATOR_CODES)]
    needed_bytes = max((span.end for span in buffers), default=0)
    constants = []
    if not model.span(ModelField.SUBGRAPHS).size:
        raise DamagedError("it has no subgraph")
    for number, subgraph in enumerate(model.tables(ModelField.SUBGRAPHS)):
        tensors = list(subgraph.tables(SubgraphField.TENSORS))
        operators = list(subgraph.tables(SubgraphField.OPERATORS))
        readers = _readers(operators, codes, len(tensors))
        for index, constant in _constants(tensors, buffers).items():
            name = constant.name or f"subgraph_{number}/tensor_{index}"
            constants.append(constant._replace(name=name, readers=frozenset(readers.get(index, ()))))
        needed_bytes = max([needed_bytes, *map(_end_of_options, operators)])
    return Contents(constants, needed_bytes)


def _data_of(buffer: Table) -> Span:
    offset = buffer.number(BufferField.OFFSET, "Q")
    # The converter writes 1 for an offset that it has not filled in.
    return Span(offset, buffer.number(BufferField.SIZE, "Q")) if offset > 1 else buffer.span(BufferField.DATA)


def _code_of(table: Table) -> int:
    return max(table.number(OperatorCodeField.SHORT_CODE, "b"), table.number(OperatorCodeField.CODE, "i"))


def _end_of_options(operator: Table) -> int:
    offset = operator.number(OperatorField.LARGE_OPTIONS_OFFSET, "Q")
    return offset + operator.number(OperatorField.LARGE_OPTIONS_SIZE, "Q")


def _at(elements: Sequence[Element], index: int, noun: str) -> Element:
    if not 0 <= index < len(elements):
        raise DamagedError(f"it refers to {noun} {index:,}, but has only {len(elements):,}")
    return elements[index]


def _constants(tensors: Sequence[Table], buffers: Sequence[Span]) -> dict[int, Constant]:
    """Those of one subgraph, by their indexes."""

    def vector_at(index: int) -> Vector:
        tensor = _at(tensors, index, "tensor")
        return Vector(_dtype_of(tensor), _at(buffers, tensor.number(TensorField.BUFFER, "I"), "buffer"))

    constants = {}
    for index, tensor in enumerate(tensors):
        buffer = tensor.number(TensorField.BUFFER, "I")
        if tensor.number(TensorField.EXTERNAL_BUFFER, "I"):
            data = None
        # Buffer 0 means that there is no buffer.
        elif buffer and _at(buffers, buffer, "buffer").size:
            data = buffers[buffer]
        else:
            continue
        dtype = _dtype_of(tensor)
        shape = tensor.integers(TensorField.SHAPE)
        dtypes.count_elements(shape)
        scales = scales_of(tensor.table(TensorField.QUANTIZATION), dtype, shape, vector_at)
        is_sparse = tensor.has(TensorField.SPARSITY)
        constants[index] = Constant(tensor.text(TensorField.NAME), dtype, shape, data, is_sparse, scales)
    return constants


def _dtype_of(tensor: Table) -> DType:
    number = tensor.number(TensorField.TYPE, "b")
    return DTYPES.get(number) or dtypes.unknown(number)


def _readers(operators: Sequence[Table], codes: Sequence[int], tensor_count: int) -> dict[int, set[int]]:
    """For each tensor's index, the ops that read it. Ops are stored in the order in which they run."""
    readers: dict[int, set[int]] = defaultdict(set)
    origins: dict[int, int] = {}
    for operator in operators:
        code = _at(codes, operator.number(OperatorField.CODE_INDEX, "I"), "op")
        inputs = operator.integers(OperatorField.INPUTS)
        outputs = operator.integers(OperatorField.OUTPUTS)
        for index in inputs + outputs:
            if index != _OMITTED_INPUT:
                _at(range(tensor_count), index, "tensor")
        if code in _CONVERSIONS and inputs and outputs:
            origins[outputs[0]] = origins.get(inputs[0], inputs[0])
            inputs = inputs[1:]
        for index in inputs:
            readers[origins.get(index, index)].add(code)
    return readers
