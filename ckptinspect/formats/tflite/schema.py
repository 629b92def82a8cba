"""The numbers of TFLite's schema: of the fields that we read, of the tensor types, and of some ops."""

from enum import IntEnum

from ckptinspect.model.dtypes import named, packed


class ModelField(IntEnum):
    """Of the root table."""

    OPERATOR_CODES = 1
    SUBGRAPHS = 2
    BUFFERS = 4


class SubgraphField(IntEnum):
    """A subgraph is a signature, a branch, or the body of a loop."""

    TENSORS = 0
    OPERATORS = 3


class TensorField(IntEnum):
    """Activations are tensors too, with empty buffers."""

    SHAPE = 0
    TYPE = 1
    BUFFER = 2
    NAME = 3
    QUANTIZATION = 4
    SPARSITY = 6
    EXTERNAL_BUFFER = 10


class BufferField(IntEnum):
    """A FlatBuffer holds 2 GB at most, so a larger model's data follows it, at an offset in the file."""

    DATA = 0
    OFFSET = 1
    SIZE = 2


class QuantizationField(IntEnum):
    """The details, if there are any, take the place of the other fields."""

    SCALES = 2
    ZERO_POINTS = 3
    DETAILS_TYPE = 4
    DETAILS = 5
    AXIS = 6


class BlockwiseField(IntEnum):
    """The first two are indexes of tensors in the same subgraph."""

    SCALES = 0
    ZERO_POINTS = 1
    BLOCK_SIZE = 2


class OperatorCodeField(IntEnum):
    """Old files have only the short code. The larger of the two counts."""

    SHORT_CODE = 0
    CODE = 3


class OperatorField(IntEnum):
    """The inputs and outputs are indexes of tensors in the same subgraph."""

    CODE_INDEX = 0
    INPUTS = 1
    OUTPUTS = 2
    LARGE_OPTIONS_OFFSET = 9
    LARGE_OPTIONS_SIZE = 10


class Op(IntEnum):
    """The builtin ops that say something about a constant's role."""

    CONV_2D = 3
    DEPTHWISE_CONV_2D = 4
    DEQUANTIZE = 6
    EMBEDDING_LOOKUP = 7
    FULLY_CONNECTED = 9
    LSTM = 16
    RESHAPE = 22
    RNN = 24
    SVDF = 27
    EMBEDDING_LOOKUP_SPARSE = 33
    UNIDIRECTIONAL_SEQUENCE_RNN = 35
    GATHER = 36
    TRANSPOSE = 39
    UNIDIRECTIONAL_SEQUENCE_LSTM = 44
    BIDIRECTIONAL_SEQUENCE_RNN = 46
    BIDIRECTIONAL_SEQUENCE_LSTM = 52
    CAST = 53
    PRELU = 54
    MAXIMUM = 55
    MINIMUM = 57
    LESS = 58
    GREATER = 61
    GREATER_EQUAL = 62
    LESS_EQUAL = 63
    SELECT = 64
    TRANSPOSE_CONV = 67
    EQUAL = 71
    NOT_EQUAL = 72
    POW = 78
    QUANTIZE = 114
    SELECT_V2 = 123
    DENSIFY = 124
    BATCH_MATMUL = 126
    CONV_3D = 132
    HASHTABLE_IMPORT = 138
    CONV_3D_TRANSPOSE = 141


BLOCKWISE_DETAILS = 2
DTYPES = {
    0: named("float32"),
    1: named("float16"),
    2: named("int32"),
    3: named("uint8"),
    4: named("int64"),
    5: named("string"),
    6: named("bool"),
    7: named("int16"),
    8: named("complex64"),
    9: named("int8"),
    10: named("float64"),
    11: named("complex128"),
    12: named("uint64"),
    13: named("resource"),
    14: named("variant"),
    15: named("uint32"),
    16: named("uint16"),
    17: packed("int4", 4),
    18: named("bfloat16"),
    19: packed("int2", 2),
    20: packed("uint4", 4),
    21: named("float8_e4m3fn"),
    22: named("float8_e5m2"),
}
