"""Reading a Keras config, which can hold anything."""

import re
from typing import Any, NamedTuple

from ckptinspect.classify import optimizers
from ckptinspect.classify.slot_lists import ACCUMULATOR, AVERAGE

_OPTION_NAMES = {"use_ema": AVERAGE, "gradient_accumulation_steps": ACCUMULATOR}


class Compiled(NamedTuple):
    """The optimizer that a model was compiled with."""

    name: str | None = None
    # The settings that are switched on. None if they are not known.
    options: set[str] | None = None
    wrapper: str | None = None
    # The optimizers inside a `MultiOptimizer`.
    parts: "tuple[Compiled, ...]" = ()
    # The name that its author gave it.
    own_name: str = ""


def settings(serialized: Any) -> dict[str, Any]:
    """The `config` of a serialized object."""
    config = serialized.get("config") if isinstance(serialized, dict) else None
    if isinstance(config, list):
        return {"layers": config}  # the first Sequential models stored a bare list of layers
    return config if isinstance(config, dict) else {}


def class_of(serialized: Any) -> str:
    return str(serialized.get("class_name", "")) if isinstance(serialized, dict) else ""


def kind_of(serialized: Any) -> str:
    """Its class, as Keras names a class's groups: `Conv2DTranspose` is `conv2d_transpose`, and `PReLU` `p_re_lu`."""
    name = re.sub(r"\W+", "", class_of(serialized))
    name = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", name)
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", name).lower()


def inner_layers(serialized: Any) -> list[Any]:
    layers = settings(serialized).get("layers")
    return [layer for layer in layers if class_of(layer)] if isinstance(layers, list) else []


def compiled_optimizer(training_config: Any) -> Compiled:
    if not isinstance(training_config, dict):
        return Compiled()
    return _described_optimizer(training_config.get("optimizer") or training_config.get("optimizer_config"))


def _described_optimizer(serialized: Any) -> Compiled:
    if isinstance(serialized, str):
        return Compiled(optimizers.named(serialized), set())
    wrapper = None
    inner = settings(serialized).get("inner_optimizer") or settings(serialized).get("optimizer")
    if inner:
        wrapper = _optimizer_name(serialized)
        serialized = inner
    if not class_of(serialized):
        return Compiled(wrapper=wrapper)
    options = {_OPTION_NAMES.get(option, option) for option, value in settings(serialized).items() if value}
    by_weight = settings(settings(serialized).get("optimizer_map"))
    by_pattern = by_weight.get("optimizer_map")
    inner = [by_weight.get("default_optimizer"), *(by_pattern.values() if isinstance(by_pattern, dict) else ())]
    parts = tuple(_described_optimizer(part) for part in inner if class_of(part))
    return Compiled(_optimizer_name(serialized), options, wrapper, parts, str(settings(serialized).get("name", "")))


def _optimizer_name(serialized: Any) -> str:
    class_name = class_of(serialized)
    return optimizers.named(class_name) or class_name.rpartition(">")[2].lower()
