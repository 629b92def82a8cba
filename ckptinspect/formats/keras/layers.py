"""What Keras's own layers store, and in which order."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ckptinspect.classify.weight_names import FLOAT8_STATE
from ckptinspect.model.dtypes import DType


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
    r"p_re_lu": [Weight("alpha")],
    r"normalization": [Weight("mean", trains=False), Weight("variance", trains=False), Weight("count", trains=False)],
    r"spectral_normalization": [Weight("vector_u", trains=False)],
    r"(additive_)?attention": [Weight("scale")],
}
# Layers whose config speaks for the layers inside them.
COMPOSITE = re.compile(r"(conv_)?lstm(\dd)?|gru|simple_rnn|bidirectional|multi_head_attention|grouped_query_attention")


def weights_of(kind: str, stored: Sequence[DType], config: dict[str, Any]) -> list[Weight] | None:
    """Names for a layer's variables. None if the layer is unfamiliar, or they are not what it stores."""
    possible = next((weights for pattern, weights in _WEIGHTS.items() if re.fullmatch(pattern, kind)), None)
    if possible is None:
        return None
    weights = [weight for weight in possible if weight.option is None or config.get(weight.option, True)]
    if config.get("rms_scaling"):
        weights = weights[:1]
    if not weights:
        return None
    if len(stored) > 1 and not stored[0].is_real_or_complex:
        weights = _quantized(weights, len(stored), has_config=bool(config))
    elif weights[0] == _KERNEL and len(stored) > len(FLOAT8_STATE):
        own = [_KERNEL, _BIAS][: len(stored) - len(FLOAT8_STATE)]
        weights = own + [Weight(name) for name in FLOAT8_STATE]
    else:
        weights = _without_missing(weights, len(stored), first_goes_first="batch" in kind)
    return weights if len(weights) == len(stored) else None


def _quantized(weights: list[Weight], count: int, *, has_config: bool) -> list[Weight]:
    """The integers, any bias, the scales, and for grouped schemes the zero points and the groups."""
    main = weights[0].name
    quantized = [Weight(main, trains=False)]
    if len(weights) > 1 and (has_config or count in (3, 5)):
        quantized.append(_BIAS)
    quantized += [Weight(name, trains=False) for name in (f"{main}_scale", f"{main}_zero", "g_idx")]
    return quantized[:count]


def _without_missing(weights: list[Weight], count: int, *, first_goes_first: bool) -> list[Weight]:
    """Without a config, what is missing is an optional variable: batch norm's `gamma`, or otherwise the last."""
    optional = [weight for weight in weights if weight.option is not None]
    if not first_goes_first:
        optional.reverse()
    missing = optional[: max(len(weights) - count, 0)]
    return [weight for weight in weights if weight not in missing]
