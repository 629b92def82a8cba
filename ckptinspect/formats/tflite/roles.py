"""Which constants were weights, going by the ops that read them. The file does not record what was frozen."""

from math import prod

from ckptinspect.classify.ledger import Ledger, Verdict
from ckptinspect.formats.tflite.constants import Constant
from ckptinspect.formats.tflite.schema import Op
from ckptinspect.formats.tflite.source import TfliteSource
from ckptinspect.model.dtypes import Kind
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role

# A constant of real numbers that one of these reads is a kernel, a bias or an embedding.
_LAYERS = frozenset(
    {
        *(Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.TRANSPOSE_CONV, Op.CONV_3D, Op.CONV_3D_TRANSPOSE),
        *(Op.FULLY_CONNECTED, Op.BATCH_MATMUL, Op.PRELU, Op.SVDF),
        *(Op.EMBEDDING_LOOKUP, Op.EMBEDDING_LOOKUP_SPARSE, Op.GATHER),
        *(Op.RNN, Op.UNIDIRECTIONAL_SEQUENCE_RNN, Op.BIDIRECTIONAL_SEQUENCE_RNN),
        *(Op.LSTM, Op.UNIDIRECTIONAL_SEQUENCE_LSTM, Op.BIDIRECTIONAL_SEQUENCE_LSTM),
    }
)
# These read bounds, masks, exponents and lookup tables.
_WITHOUT_WEIGHTS = frozenset(
    {
        *(Op.LESS, Op.LESS_EQUAL, Op.GREATER, Op.GREATER_EQUAL, Op.EQUAL, Op.NOT_EQUAL),
        *(Op.MINIMUM, Op.MAXIMUM, Op.SELECT, Op.SELECT_V2, Op.POW, Op.HASHTABLE_IMPORT),
    }
)


def record_roles(source: TfliteSource, ledger: Ledger) -> None:
    ledger.slots_are_known = True
    for name, constant in source.stored.items():
        ledger.weights.add(name)
        ledger.decide(name, *_verdict(constant))
        # A fused op's name lists all its parts. The first places it in the model.
        ledger.scopes[name] = source.naming.scope_of(name.partition(";")[0])


def _verdict(constant: Constant) -> Verdict:
    if constant.dtype.kind is Kind.UNKNOWN:
        return Verdict(Role.UNKNOWN, Evidence.DTYPE)
    if not constant.dtype.is_real_or_complex and constant.scales is None:
        return Verdict(Role.STATE, Evidence.DTYPE)
    if constant.readers & _LAYERS:
        return Verdict(Role.TRAINABLE, Evidence.GRAPH)
    if constant.readers <= _WITHOUT_WEIGHTS or prod(constant.shape) == 1:
        return Verdict(Role.STATE, Evidence.GRAPH)
    # A vector that is added or multiplied is usually a bias, or the scale of a normalization.
    return Verdict(Role.TRAINABLE, Evidence.ASSUMED)
