"""The numbers of the fields that we read, from onnx/onnx.proto."""

from enum import IntEnum


class ModelField(IntEnum):
    """ModelProto."""

    IR_VERSION = 1
    PRODUCER_NAME = 2
    DOC_STRING = 6
    GRAPH = 7
    OPSET_IMPORT = 8
    METADATA = 14
    TRAINING_INFO = 20
    FUNCTION = 25


class GraphField(IntEnum):
    """GraphProto."""

    NODE = 1
    NAME = 2
    INITIALIZER = 5
    DOC_STRING = 10
    INPUT = 11
    OUTPUT = 12
    VALUE_INFO = 13
    SPARSE_INITIALIZER = 15
    METADATA = 16


class FunctionField(IntEnum):
    """FunctionProto."""

    NAME = 1
    NODE = 7
    DOC_STRING = 8
    VALUE_INFO = 12
    METADATA = 14


class NodeField(IntEnum):
    """NodeProto."""

    INPUT = 1
    OUTPUT = 2
    NAME = 3
    OP_TYPE = 4
    ATTRIBUTE = 5
    DOC_STRING = 6
    METADATA = 9


class AttributeField(IntEnum):
    """AttributeProto."""

    NAME = 1
    INTEGER = 3
    STRING = 4
    TENSOR = 5
    GRAPH = 6
    GRAPHS = 11
    DOC_STRING = 13
    SPARSE_TENSOR = 22


class ValueInfoField(IntEnum):
    """ValueInfoProto."""

    NAME = 1
    DOC_STRING = 3
    METADATA = 4


class TensorField(IntEnum):
    """TensorProto."""

    DIMS = 1
    DATA_TYPE = 2
    FLOAT_DATA = 4
    INT32_DATA = 5
    STRING_DATA = 6
    INT64_DATA = 7
    NAME = 8
    RAW_DATA = 9
    DOUBLE_DATA = 10
    UINT64_DATA = 11
    DOC_STRING = 12
    EXTERNAL_DATA = 13
    DATA_LOCATION = 14
    METADATA = 16


class SparseField(IntEnum):
    """SparseTensorProto."""

    VALUES = 1
    INDICES = 2
    DIMS = 3


class PairField(IntEnum):
    """StringStringEntryProto."""

    KEY = 1
    VALUE = 2
