"""What kind of layer each weight belongs to, and which of its axes are inputs, guessed from names and shapes."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from math import prod
from typing import NamedTuple

from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.dtypes import DType, Kind, Shape
from ckptinspect.model.style import Style
from ckptinspect.model.variable import Variable
from ckptinspect.values.quantizers import Grid

# Keras 3 stores a listed layer under the name of its class.
_LAYER_CLASS = re.compile(r"(?:^|/)layers/([a-z0-9_]+?)(?:_\d+)?/(?:(?:forward|backward)_layer/)?(?:cell/)?vars/\d+$")
_EMBEDDING = re.compile(r"embed(?!_out)|embd|(?:^|[/_])(?:emb|wte|wpe|shared)(?:$|[/_])")
_POSITIONS = re.compile(r"pos(?:ition(?:al)?)?_?(?:emb|enc)[^/]*(?:/embeddings)?$")
_RECURRENT = re.compile(r"(?:^|[/_])cell(?:_\d+)?/[^/]+$|recurrent_kernel|weight_[ih]h")
_PROJECTION = re.compile(r"dense|attention|attn|query|key|value|proj|expert|ffw|mlp")
_BATCH_NORM_MEANS = ("moving_mean", "running_mean")
_BATCH_NORM_OTHERS = ("moving_variance", "running_var", "gamma", "beta", "weight", "bias")
# No convolution in common use is wider.
_WIDEST_WINDOW = 31


class Use(Enum):
    """What a weight is for."""

    DENSE = auto()
    EMBEDDING = auto()
    # The output table of a ReversibleEmbedding that is not tied.
    REVERSE_EMBEDDING = auto()
    CONVOLUTION = auto()
    RECURRENT = auto()
    # A matrix of some other layer.
    OTHER_MATRIX = auto()
    # A bias, a norm's scale, or a scalar.
    VECTOR = auto()
    # Folding a batch norm leaves one vector, for which its mean stands. These are the others.
    FOLDED = auto()
    # Quantized before, or the scales of such a tensor.
    QUANTIZED = auto()
    NOT_FLOAT = auto()


class Weight(NamedTuple):
    """A tensor as a quantizer sees it."""

    variable: Variable
    dtype: DType
    use: Use
    # For a matrix: its length is the inputs, and there is a scale for each output, or each row of an embedding.
    grid: Grid = Grid(1, 1, 1)
    # Its key does not name a class of layer that we know.
    is_guess: bool = False
    # Its rows are looked up, by an Embedding or by some other layer.
    is_table: bool = False

    @property
    def is_float(self) -> bool:
        return self.use not in (Use.QUANTIZED, Use.NOT_FLOAT)

    @property
    def is_matrix(self) -> bool:
        return self.is_float and self.use not in (Use.VECTOR, Use.FOLDED)


def describe_weights(checkpoint: Checkpoint, variables: Sequence[Variable]) -> list[Weight]:
    """In the order given."""
    paths = [checkpoint.naming.with_slashes(variable.label).lower().removesuffix(":0") for variable in variables]
    layers: dict[str, dict[str, Variable]] = defaultdict(dict)
    for path, variable in zip(paths, variables, strict=True):
        layer, _, leaf = path.rpartition("/")
        layers[layer][leaf] = variable
    return [
        _describe(checkpoint, variable, path, layers[path.rpartition("/")[0]])
        for path, variable in zip(paths, variables, strict=True)
    ]


def _describe(checkpoint: Checkpoint, variable: Variable, path: str, layer: Mapping[str, Variable]) -> Weight:
    dtype = checkpoint.source.entries.dtype(variable.name)
    leaf = path.rpartition("/")[2]
    if _holds_codes(checkpoint, variable):
        return Weight(variable, dtype, Use.QUANTIZED)
    if dtype.kind is not Kind.FLOAT:
        return Weight(variable, dtype, Use.NOT_FLOAT)
    if ("scale" in leaf or leaf == "g_idx") and any(_holds_codes(checkpoint, other) for other in layer.values()):
        return Weight(variable, dtype, Use.QUANTIZED)
    if leaf in _BATCH_NORM_OTHERS and any(mean in layer for mean in _BATCH_NORM_MEANS):
        return Weight(variable, dtype, Use.FOLDED)
    if len(variable.shape) < 2 or not variable.elements or leaf in ("bias", "biases", "gamma", "beta"):
        return Weight(variable, dtype, Use.VECTOR)
    listed = _LAYER_CLASS.search(variable.name)
    if listed:
        use = _use_by_class(listed[1], leaf)
    else:
        use = _use_by_name(f"{checkpoint.naming.with_slashes(variable.name).lower()}/{path}", path, variable.shape)
        if use is Use.DENSE and "recurrent_kernel" in layer:
            use = Use.RECURRENT
        is_own_weight = checkpoint.style.is_keras and leaf not in ("kernel", "_kernel", "embeddings", "_embeddings")
        if use in (Use.DENSE, Use.EMBEDDING) and is_own_weight and not leaf.isdecimal():
            use = Use.OTHER_MATRIX
    is_table = use is Use.EMBEDDING
    if use is Use.OTHER_MATRIX:
        if _POSITIONS.search(path):
            # A layer of its own adds such a table to its input.
            return Weight(variable, dtype, Use.VECTOR, is_guess=True)
        is_table = _use_by_name(path, path, variable.shape) is Use.EMBEDDING
    bias = layer["bias"].shape if "bias" in layer else None
    if is_table or _has_outputs_first(checkpoint.style, leaf, variable.shape, bias):
        grid = _outputs_first(use, variable.shape)
    elif use is Use.CONVOLUTION:
        grid = _convolution(listed[1] + path if listed else path, variable.shape, bias)
    else:
        grid = _projection(path, variable.shape, bias)
    return Weight(variable, dtype, use, grid, is_guess=not listed or use is Use.OTHER_MATRIX, is_table=is_table)


def _holds_codes(checkpoint: Checkpoint, variable: Variable) -> bool:
    dtype = checkpoint.source.entries.dtype(variable.name)
    if dtype.kind is Kind.QUANTIZED:
        return True
    if dtype.kind is Kind.FLOAT:
        return dtype.block_bytes == 1
    return dtype.kind is Kind.INTEGER and dtype.block_bytes == 1 and len(variable.shape) > 1


def _use_by_class(layer_class: str, leaf: str) -> Use:
    if layer_class in ("dense", "einsum_dense"):
        return Use.OTHER_MATRIX if leaf.startswith("lora") else Use.DENSE
    if layer_class in ("embedding", "reversible_embedding"):
        return Use.REVERSE_EMBEDDING if leaf in ("reverse_embeddings", "1") else Use.EMBEDDING
    if "conv" in layer_class:
        return Use.CONVOLUTION
    is_recurrent = any(word in layer_class for word in ("lstm", "gru", "rnn", "bidirectional"))
    return Use.RECURRENT if is_recurrent else Use.OTHER_MATRIX


def _use_by_name(key_and_path: str, path: str, shape: Shape) -> Use:
    *_, layer, leaf = ["", *path.split("/")]
    if len(shape) > 2:
        if "conv" in layer or len(shape) > 3:
            return Use.CONVOLUTION
        if shape[0] == 1 and "kernel" not in leaf and leaf not in ("w", "weight", "weights"):
            # Such as a class token or a table of positions, which is added and not multiplied.
            return Use.VECTOR
        has_window = min(shape[0], shape[-1]) <= _WIDEST_WINDOW
        return Use.CONVOLUTION if has_window and not _PROJECTION.search(key_and_path) else Use.DENSE
    if leaf == "reverse_embeddings":
        return Use.REVERSE_EMBEDDING
    if "kernel" not in leaf and _EMBEDDING.search(f"{layer}/{leaf}"):
        return Use.EMBEDDING
    is_recurrent = _RECURRENT.search(path) or "/cell/" in key_and_path
    return Use.RECURRENT if is_recurrent else Use.DENSE


def _has_outputs_first(style: Style, leaf: str, shape: Shape, bias: Shape | None) -> bool:
    """PyTorch stores [outputs, inputs]; TensorFlow, Keras and Flax store [inputs, outputs]."""
    if len(shape) == 2 and shape[0] != shape[1] and bias in (shape[:1], shape[1:]):
        return bias == shape[:1]
    if style.is_keras:
        return False
    return style is Style.PYTORCH or leaf == "weight" or leaf.startswith("weight_") or leaf.endswith("proj_weight")


def _outputs_first(use: Use, shape: Shape) -> Grid:
    if use is Use.CONVOLUTION:
        return Grid(shape[0], prod(shape[1:]), 1)
    return Grid(prod(shape[:-1]), shape[-1], 1)


def _convolution(name: str, shape: Shape, bias: Shape | None) -> Grid:
    *window, inputs, outputs = shape
    is_depthwise = "depthwise" in name and "pointwise" not in name
    if is_depthwise or (outputs == 1 and len(window) > 1 and bias != (1,)):
        return Grid(1, prod(window), inputs * outputs)
    if "transpose" in name or (inputs != outputs and bias == (inputs,)):
        # A transposed convolution has its last two axes the other way round.
        return Grid(1, prod(window), inputs, outputs)
    return Grid(1, prod(window) * inputs, outputs)


def _projection(path: str, shape: Shape, bias: Shape | None) -> Grid:
    """A kernel of attention has three axes. Its bias shows the outputs; failing that, the model's width is longest."""
    if bias and len(bias) < len(shape) and shape[-len(bias) :] == bias:
        return Grid(1, prod(shape[: -len(bias)]), prod(bias))
    if len(shape) == 3 and "out" not in path.rpartition("/")[0].rpartition("/")[2]:
        if shape[0] == max(shape):
            return Grid(1, shape[0], shape[1] * shape[2])
        if shape[1] == max(shape):
            return Grid(*shape)
    return Grid(1, prod(shape[:-1]), shape[-1])
