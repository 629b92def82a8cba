"""What Keras's own layers store, and in which order."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ckptinspect.classify.weight_names import FLOAT8_STATE
from ckptinspect.formats.keras import quantized
from ckptinspect.model.table import TensorType


class Weight(NamedTuple):
    """A variable of a layer. With an `option`, the layer has it only if that setting is true."""

    name: str
    trains: bool = True
    option: str | None = None


_KERNEL = Weight("kernel")
_BIAS = Weight("bias", option="use_bias")
_GAMMA = Weight("gamma", option="scale")
_BETA = Weight("beta", option="center")
# By a pattern for the class's name in snake case.
_WEIGHTS = {
    r"dense|\w+_dense|conv\dd(_transpose)?|locally_connected\dd|depthwise_conv\dd": [_KERNEL, _BIAS],
    r"separable_conv\dd": [Weight("depthwise_kernel"), Weight("pointwise_kernel"), _BIAS],
    r"(lstm_|gru_|simple_rnn_|conv_lstm_)?cell": [_KERNEL, Weight("recurrent_kernel"), _BIAS],
    r"(sync_)?batch_normalization": [
        _GAMMA,
        _BETA,
        Weight("moving_mean", trains=False),
        Weight("moving_variance", trains=False),
    ],
    r"(layer|group|instance)_normalization": [_GAMMA, _BETA],
    r"rms_normalization": [Weight("scale")],
    r"embedding": [Weight("embeddings")],
    r"reversible_embedding": [Weight("embeddings"), Weight("reverse_embeddings", option="untied")],
    r"prune_low_magnitude": [Weight(name, trains=False) for name in ("mask", "threshold", "pruning_step")],
    r"p_re_lu": [Weight("alpha")],
    r"normalization": [Weight("mean", trains=False), Weight("variance", trains=False), Weight("count", trains=False)],
    r"spectral_normalization": [Weight("vector_u", trains=False)],
    r"(additive_)?attention": [Weight("scale")],
}
_RENORM = [Weight(name, trains=False) for name in ("moving_stddev", "renorm_mean", "renorm_stddev")]
_PER_CHANNEL = ("gamma", "beta", "moving_mean", "moving_variance", "mean", "variance")
_SCALARS = ("count", "threshold", "pruning_step", *(name for name in FLOAT8_STATE if name.endswith("_scale")))
# Layers whose config also applies to the layers inside them.
COMPOSITE = re.compile(r"(conv_)?lstm(\dd)?|gru|simple_rnn|bidirectional|multi_head_attention|grouped_query_attention")


def possible_weights(kind: str, config: dict[str, Any]) -> list[Weight]:
    """What a layer of this class stores if it is not quantized. Empty for an unfamiliar class."""
    possible = next((weights for pattern, weights in _WEIGHTS.items() if re.fullmatch(pattern, kind)), [])
    weights = [weight for weight in possible if weight.option is None or config.get(weight.option, True)]
    return weights[:1] if config.get("rms_scaling") else weights


def weights_of(kind: str, stored: Sequence[TensorType], config: dict[str, Any]) -> list[Weight] | None:
    """Names for a layer's variables. None if the layer is unfamiliar, or they are not what it stores."""
    weights = possible_weights(kind, config)
    if not weights:
        return None
    if quantized.is_quantized(stored):
        return _quantized(weights[0], stored)
    is_batch_norm = "batch" in kind
    if weights[0] == _KERNEL and len(stored) > len(FLOAT8_STATE):
        own = [_KERNEL, _BIAS][: len(stored) - len(FLOAT8_STATE)]
        weights = own + [Weight(name) for name in FLOAT8_STATE]
    elif is_batch_norm and len(stored) > len(weights):
        weights = without_missing(weights + _RENORM, len(stored), first_goes_first=True)
    else:
        weights = without_missing(weights, len(stored), first_goes_first=is_batch_norm)
    return weights if len(weights) == len(stored) and _shapes_fit(weights, stored) else None


def weights_by_shapes(stored: Sequence[TensorType]) -> list[Weight] | None:
    """For a layer of unknown class, where the shapes leave little doubt."""
    if quantized.is_quantized(stored):
        is_embedding = quantized.embedding_names(stored) and not quantized.scales_its_columns(stored)
        return weights_of("embedding" if is_embedding else "dense", stored, {})
    if is_kernel_and_bias(stored) or len(stored) > len(FLOAT8_STATE):
        return weights_of("dense", stored, {})
    return None


def is_kernel_and_bias(stored: Sequence[TensorType]) -> bool:
    if len(stored) != 2:
        return False
    kernel, bias = stored
    return len(kernel.shape) > 1 and bias.shape == kernel.shape[-1:]


def _shapes_fit(weights: list[Weight], stored: Sequence[TensorType]) -> bool:
    shapes = {weight.name: tensor.shape for weight, tensor in zip(weights, stored, strict=True)}
    for name, shape in shapes.items():
        if name.endswith(("kernel", "embeddings")) and len(shape) < 2:
            return False
        if name in _SCALARS and shape:
            return False
    if "recurrent_kernel" in shapes and shapes["recurrent_kernel"][-1] != shapes["kernel"][-1]:
        return False
    return len({shape for name, shape in shapes.items() if name in _PER_CHANNEL}) <= 1


def _quantized(main: Weight, stored: Sequence[TensorType]) -> list[Weight] | None:
    """Only the bias still trains."""
    names = None
    if main == _KERNEL:
        names = quantized.projection_names(stored)
    elif main.name == "embeddings":
        names = quantized.embedding_names(stored)
    return None if names is None else [Weight(name, trains=name == "bias") for name in names]


def without_missing(weights: list[Weight], count: int, *, first_goes_first: bool) -> list[Weight]:
    """Without a config, what is missing is an optional variable: batch norm's `gamma`, or otherwise the last."""
    optional = [weight for weight in weights if weight.option is not None]
    if not first_goes_first:
        optional.reverse()
    missing = optional[: max(len(weights) - count, 0)]
    return [weight for weight in weights if weight not in missing]
