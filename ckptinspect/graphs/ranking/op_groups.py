"""Ops, grouped by the part that they play in a model or a loss."""

# They use a tensor's shape or existence, and not its values.
SHAPE_OPS = frozenset(
    {
        "IsVariableInitialized",
        "OnesLike",
        "Rank",
        "Shape",
        "ShapeN",
        "Size",
        "VarIsInitializedOp",
        "VariableShape",
        "ZerosLike",
    }
)
# Control flow, its bookkeeping, and logging.
CONTROL_OPS = frozenset(
    {
        "Assert",
        "ControlTrigger",
        "Enter",
        "LoopCond",
        "NextIteration",
        "NoOp",
        "PrintV2",
        "RefEnter",
        "RefSwitch",
        "StringFormat",
        "Switch",
        "TensorArrayScatterV3",
        "TensorArraySizeV3",
        "TensorArrayWriteV3",
    }
)
# Never an output of a training graph.
AUXILIARY_OPS = SHAPE_OPS | CONTROL_OPS | {"StopGradient", "CheckNumerics"}

REDUCTION_OPS = frozenset({"Mean", "Sum", "Max", "Min", "L2Loss", "All", "Any"})
# Element-wise steps between a prediction and its loss.
LOSS_STEP_OPS = frozenset(
    {"Log", "Log1p", "Neg", "Square", "Sqrt", "Abs", "Pow", "Maximum", "Minimum", "ClipByValue", "Cast", "Softplus"}
)
# The two ways in which a prediction meets the labels.
DIFFERENCE_OPS = frozenset({"Sub", "SquaredDifference"})
COMPARISON_OPS = frozenset({"Equal", "NotEqual", "InTopK", "InTopKV2", "CTCLoss"})

# The layers that do a network's work, as opposed to a bias, a scale or a normalization.
MAIN_LAYER_OP_PREFIXES = ("MatMul", "BatchMatMul", "Einsum", "Conv", "Depthwise", "BlockLSTM", "CudnnRNN")

# The activations that a model usually ends in.
ACTIVATION_OPS = frozenset({"Softmax", "LogSoftmax", "Sigmoid", "Tanh"})
# They turn scores into a decision.
DECISION_OPS = frozenset({"ArgMax", "ArgMin", "TopKV2", "Round", "Greater"})
# What may follow an output without making it less of one.
POSTPROCESSING_OPS = ACTIVATION_OPS | DECISION_OPS | {"Identity", "Reshape", "Squeeze", "Cast"}
