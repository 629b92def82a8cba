"""What Keras's own layers store, in which order, and how a config describes them."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from ckptinspect.classify import optimizers, positional
from ckptinspect.classify.ledger import Ledger
from ckptinspect.formats.dtypes import DIFFERENTIABLE
from ckptinspect.model import Entry

_FLOAT8_STATE = [f"{of}_{kind}" for of in ("inputs", "kernel", "outputs_grad") for kind in ("scale", "amax_history")]
# By class in snake case. `!` marks what never trains, and `?option` what that option's being false leaves out.
_VARIABLES = (
    (r"dense|einsum_dense|conv\dd(_transpose)?|locally_connected\dd|\w+_dense", "kernel bias?use_bias"),
    (r"depthwise_conv\dd", "kernel bias?use_bias"),
    (r"separable_conv\dd", "depthwise_kernel pointwise_kernel bias?use_bias"),
    (r"(lstm_|gru_|simple_rnn_|conv_lstm_)?cell", "kernel recurrent_kernel bias?use_bias"),
    (r"(sync_)?batch_normalization", "gamma?scale beta?center !moving_mean !moving_variance"),
    (r"(layer|group|instance)_normalization", "gamma?scale beta?center"),
    (r"rms_normalization", "scale"),
    (r"embedding", "embeddings"),
    (r"p_re_lu", "alpha"),
    (r"normalization", "!mean !variance !count"),
    (r"spectral_normalization", "!vector_u"),
    (r"(additive_)?attention", "scale"),
)
# Layers whose config speaks for the layers inside them.
COMPOSITE = re.compile(r"(conv_)?lstm(\dd)?|gru|simple_rnn|bidirectional|multi_head_attention|grouped_query_attention")
# Attributes are saved in alphabetical order. These were made, and got their slots, in this one.
_CREATION_ORDER = [
    *("query_dense", "key_dense", "value_dense", "gate_dense", "output_dense", "forward_layer", "backward_layer"),
    *("embeddings", "kernel", "depthwise_kernel", "pointwise_kernel", "recurrent_kernel", "bias", "gamma", "beta"),
]
STATISTIC = re.compile(r"(?:^|/)(?:moving|running|renorm)_(?:mean|var|variance|stddev)(?:$|[/_:])")


class Weight(NamedTuple):
    name: str
    trains: bool


def snake_case(class_name: str) -> str:
    """As Keras names a class's groups: `Conv2DTranspose` is `conv2d_transpose`, and `PReLU` `p_re_lu`."""
    name = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W+", "", class_name))
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", name).lower()


def creation_rank(attribute: str) -> int:
    name = attribute.lstrip("_")
    return _CREATION_ORDER.index(name) if name in _CREATION_ORDER else len(_CREATION_ORDER)


def weights_of(kind: str, stored: Sequence[Entry], config: dict[str, Any]) -> list[Weight] | None:
    """Names for a layer's variables, or None if the layer is unfamiliar or they are not what it stores."""
    spec = next((spec for pattern, spec in _VARIABLES if re.fullmatch(pattern, kind)), None)
    if spec is None:
        return None
    words = [word.partition("?") for word in spec.split()]
    kept = [(name, option) for name, _, option in words if config.get(option, True)]
    if config.get("rms_scaling"):
        kept = kept[:1]
    if len(stored) > 1 and stored[0].dtype not in DIFFERENTIABLE:
        has_bias = len(kept) > 1 and (bool(config) or len(stored) in (3, 5))
        extras = (f"!{kept[0][0]}_scale", f"!{kept[0][0]}_zero", "!g_idx")
        names = [f"!{kept[0][0]}", *["bias"] * has_bias, *extras][: len(stored)]
    elif kept[0][0] == "kernel" and len(stored) > len(_FLOAT8_STATE):
        names = [*("kernel", "bias")[: len(stored) - len(_FLOAT8_STATE)], *_FLOAT8_STATE]
    else:
        # Without a config, what is missing is the last optional variable.
        while len(kept) > len(stored) and (optional := [item for item in kept if item[1]]):
            kept.remove(optional[0 if "batch" in kind else -1])
        names = [name for name, _ in kept]
    return [Weight(name.lstrip("!"), name[0] != "!") for name in names] if len(names) == len(stored) else None


def takes_slots(name: str) -> bool:
    """The float8 scales train, but the gradient overwrites them, so they get no slots."""
    return name not in _FLOAT8_STATE


def group_into_layers(ledger: Ledger, keys: Sequence[str]) -> list[list[str]]:
    """The keys of an object-based checkpoint that could train, layer by layer."""

    def path(key: str) -> tuple[str, str, str]:
        return key.partition("/.ATTRIBUTES/")[0].rpartition("/")

    weights = [key for key in keys if ledger.can_train(key) and not STATISTIC.search(key)]
    layers = groupby(weights, lambda key: path(key)[0])
    return [sorted(layer, key=lambda key: creation_rank(path(key)[2])) for _, layer in layers]


def settings(serialized: Any) -> dict[str, Any]:
    """The `config` of a serialized object. The first Sequential models stored a bare list of layers."""
    config = serialized.get("config") if isinstance(serialized, dict) else None
    return config if isinstance(config, dict) else {"layers": config} if isinstance(config, list) else {}


def class_of(serialized: Any) -> str:
    return str(serialized.get("class_name", "")) if isinstance(serialized, dict) else ""


def inner_layers(serialized: Any) -> list[Any]:
    layers = settings(serialized).get("layers")
    return [layer for layer in layers if class_of(layer)] if isinstance(layers, list) else []


def configured_optimizer(ledger: Ledger, training_config: Any) -> tuple[str | None, set[str] | None]:
    """The optimizer that a model was compiled with, and those of its options that add variables."""
    config = training_config if isinstance(training_config, dict) else {}
    serialized = config.get("optimizer") or config.get("optimizer_config")
    if isinstance(serialized, str):
        return optimizers.named(serialized), set()
    if inner := settings(serialized).get("inner_optimizer") or settings(serialized).get("optimizer"):
        ledger.add_optimizer(optimizers.named(class_of(serialized)) or class_of(serialized).lower())
        serialized = inner
    if not class_of(serialized):
        return None, None
    switches = {"use_ema": positional.AVERAGE, "gradient_accumulation_steps": positional.ACCUMULATOR}
    options = {switches.get(option, option) for option, value in settings(serialized).items() if value}
    return optimizers.named(class_of(serialized)) or class_of(serialized).rpartition(">")[2].lower(), options
