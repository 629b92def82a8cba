"""What the inputs of the common ops are for, by their places. Some of these ops are ONNX Runtime's own."""

from typing import NamedTuple

# The inputs that take a layer's weights.
WEIGHT_INPUTS = {
    "Attention": (1, 2),
    "BatchNormalization": (1, 2),
    "BiasGelu": (1,),
    "Conv": (1, 2),
    "ConvInteger": (1,),
    "ConvTranspose": (1, 2),
    "DynamicQuantizeLSTM": (1, 2, 3),
    "DynamicQuantizeMatMul": (1, 4),
    "EmbedLayerNormalization": (2, 3, 4, 5, 6),
    "FusedConv": (1, 2),
    "FusedMatMul": (0, 1),
    "GRU": (1, 2, 3),
    "GatherBlockQuantized": (0,),
    "Gemm": (0, 1, 2),
    "GroupNormalization": (1, 2),
    "InstanceNormalization": (1, 2),
    "LSTM": (1, 2, 3, 7),
    "LayerNormalization": (1, 2),
    "MatMul": (0, 1),
    "MatMulInteger": (0, 1),
    "MatMulIntegerToFloat": (1, 6),
    "MatMulNBits": (1, 5),
    "PRelu": (1,),
    "QAttention": (1, 2),
    "QGemm": (3, 6),
    "QLinearConv": (3, 8),
    "QLinearMatMul": (0, 3),
    "RMSNormalization": (1,),
    "RNN": (1, 2, 3),
    "SimplifiedLayerNormalization": (1,),
    "SkipLayerNormalization": (2, 3, 4),
    "SkipSimplifiedLayerNormalization": (2, 3),
}
# The inputs that take statistics, bounds, scales and tables which are never trained.
STATE_INPUTS = {
    "BatchNormalization": (3, 4),
    "Clip": (1, 2),
    "DequantizeLinear": (1, 2),
    "DynamicQuantizeLSTM": (8, 9, 10, 11),
    "DynamicQuantizeMatMul": (2, 3),
    "GatherBlockQuantized": (2, 3),
    "GroupQueryAttention": (7, 8),
    "MatMulIntegerToFloat": (2, 3, 4, 5),
    "MatMulNBits": (2, 3, 4),
    "Pad": (1, 2),
    "QAttention": (3, 4, 6, 7),
    "QGemm": (1, 2, 4, 5, 7, 8),
    "QLinearConv": (1, 2, 4, 5, 6, 7),
    "QLinearMatMul": (1, 2, 4, 5, 6, 7),
    "QuantizeLinear": (1, 2),
    "Resize": (1, 2, 3),
    "RotaryEmbedding": (1, 2, 3),
    "Upsample": (1,),
    "Where": (0, 1, 2),
}
# Their output is their first input in another type or layout, so its uses are that input's too.
PASSING_OPS = frozenset(
    {
        "Cast",
        "DequantizeLinear",
        "Flatten",
        "Identity",
        "QuantizeLinear",
        "Reshape",
        "Squeeze",
        "Transpose",
        "Unsqueeze",
    }
)
# What is added to their output is a bias.
LINEAR_OPS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})


class QuantizedInput(NamedTuple):
    """The places of a quantized input, its scale and its zero point, and the axis that a list of scales runs along."""

    values: int
    scale: int | None
    zero_point: int
    axis: int


# Without a scale among its inputs, an op's result is scaled by later nodes.
QUANTIZED_INPUTS = {
    "ConvInteger": QuantizedInput(values=1, scale=None, zero_point=3, axis=0),
    "DequantizeLinear": QuantizedInput(values=0, scale=1, zero_point=2, axis=1),
    "DynamicQuantizeMatMul": QuantizedInput(values=1, scale=2, zero_point=3, axis=-1),
    "MatMulInteger": QuantizedInput(values=1, scale=None, zero_point=3, axis=-1),
    "MatMulIntegerToFloat": QuantizedInput(values=1, scale=3, zero_point=5, axis=-1),
    "QAttention": QuantizedInput(values=1, scale=4, zero_point=7, axis=-1),
    "QLinearConv": QuantizedInput(values=3, scale=4, zero_point=5, axis=0),
    "QLinearMatMul": QuantizedInput(values=3, scale=4, zero_point=5, axis=-1),
}
