"""The shapes of the variables that a layer's config calls for."""

import re
from collections.abc import Callable
from typing import Any

from ckptinspect.formats.keras.config import kind_of, settings
from ckptinspect.formats.keras.layers import possible_weights
from ckptinspect.model.dtypes import Shape

# None stands for a size that the config does not give.
Sizes = tuple[int | None, ...]
# One for each variable, and None where even the rank is not known.
Shapes = list[Sizes | None]
Settings = dict[str, Any]

_PLAIN_DTYPE = re.compile(r"(?:mixed_)?b?float(?:16|32|64)")
# With any of these a layer stores other variables, which differ between releases.
_RESHAPING_SETTINGS = ("quantization_config", "lora_rank", "renorm", "rms_scaling")
_GATES = {"simple_rnn": 1, "gru": 3, "lstm": 4}


def expected_shapes(layer: Any) -> Shapes | None:
    """None unless the class is familiar, and its variables are the ordinary ones."""
    config = settings(layer)
    if any(map(config.get, _RESHAPING_SETTINGS)) or not _is_unquantized(config.get("dtype")):
        return None
    # An activation that is a layer can have weights, which a legacy file lists with this layer's.
    if isinstance(config.get("activation"), dict):
        return None
    # Without these it is from Keras 1, or a custom class that has the name of one of Keras's.
    if not any(setting.endswith("_initializer") for setting in config):
        return None
    kind = kind_of(layer)
    for pattern, shapes_of in _SHAPES.items():
        if re.fullmatch(pattern, kind):
            return shapes_of(kind, config, _input_width(layer))
    return None


def fits(shape: Shape, wanted: Sizes) -> bool:
    if len(shape) != len(wanted):
        return False
    return all(size in (None, found) for found, size in zip(shape, wanted, strict=True))


def _is_unquantized(policy: Any) -> bool:
    name = settings(policy).get("name") if isinstance(policy, dict) else policy
    return policy is None or _PLAIN_DTYPE.fullmatch(str(name)) is not None


def _size(value: Any) -> int | None:
    return value if isinstance(value, int) else None


def _input_width(layer: Any) -> int | None:
    build = layer.get("build_config")
    shape = build.get("input_shape") if isinstance(build, dict) else None
    return _size(shape[-1]) if isinstance(shape, list) and shape else None


def _with_bias(config: Settings, kernels: Shapes, bias: Sizes | None) -> Shapes:
    return [*kernels, bias] if config.get("use_bias", True) else kernels


def _dense(kind: str, config: Settings, width: int | None) -> Shapes:
    units = _size(config.get("units"))
    return _with_bias(config, [(width, units)], (units,))


def _convolution(kind: str, config: Settings, width: int | None) -> Shapes:
    filters = _size(config.get("filters"))
    window = config.get("kernel_size")
    channels = (filters, None) if kind.endswith("transpose") else (None, filters)
    kernel = (*map(_size, window), *channels) if isinstance(window, list) else None
    return _with_bias(config, [kernel], (filters,))


def _embedding(kind: str, config: Settings, width: int | None) -> Shapes:
    return [(_size(config.get("input_dim")), _size(config.get("output_dim")))]


def _recurrent(kind: str, config: Settings, width: int | None) -> Shapes:
    units = _size(config.get("units"))
    columns = None if units is None else units * _GATES[kind]
    return _with_bias(config, [(width, columns), (units, columns)], None)


def _count_only(kind: str, config: Settings, width: int | None) -> Shapes:
    return [None for _ in possible_weights(kind, config)]


# By a pattern for the class's name in snake case.
_SHAPES: dict[str, Callable[[str, Settings, int | None], Shapes]] = {
    r"dense": _dense,
    r"conv\dd(_transpose)?": _convolution,
    r"embedding": _embedding,
    r"simple_rnn|gru|lstm": _recurrent,
    r"(batch|layer|group)_normalization|(separable|depthwise)_conv\dd|p_re_lu": _count_only,
}
