"""What release 0.1.0 called the variables of a layer. It is often wrong, and users' patterns still hold it."""

import re
from collections.abc import Sequence
from typing import Any

from ckptinspect.classify.weight_names import FLOAT8_STATE
from ckptinspect.formats.keras.layers import is_kernel_and_bias, possible_weights, without_missing
from ckptinspect.model.table import TensorType

_UNKNOWN_THEN = ("reversible_embedding", "prune_low_magnitude")


def was_metric(path: str, stored: Sequence[TensorType]) -> bool:
    """The variables of a metric had no labels."""
    if re.search(r"(?:^|/)_?(?:metrics|compile_metrics|compiled_\w+)/", f"{path}/"):
        return True
    has_two_scalars = [tensor.shape for tensor in stored] == [(), ()]
    return has_two_scalars and "layers/" not in path and re.search(r"tracker|metric|accuracy", path) is not None


def released_names(kinds: list[str], stored: Sequence[TensorType], config: dict[str, Any]) -> list[str] | None:
    """By the first of `kinds` with the right number of variables, whatever their shapes."""
    if not config and is_kernel_and_bias(stored):
        kinds = [*kinds, "dense"]
    for kind in kinds:
        names = _names(kind, stored, config)
        if len(names) == len(stored):
            return names
    return None


def _names(kind: str, stored: Sequence[TensorType], config: dict[str, Any]) -> list[str]:
    weights = possible_weights(kind, config)
    if not weights or kind in _UNKNOWN_THEN:
        return []
    count = len(stored)
    main = weights[0].name
    if count > 1 and not stored[0].dtype.is_real_or_complex:
        names = [main]
        if len(weights) > 1 and (config or count in (3, 5)):
            names.append("bias")
        return [*names, f"{main}_scale", f"{main}_zero", "g_idx"][:count]
    if main == "kernel" and count > len(FLOAT8_STATE):
        return [*["kernel", "bias"][: count - len(FLOAT8_STATE)], *FLOAT8_STATE]
    return [weight.name for weight in without_missing(weights, count, first_goes_first="batch" in kind)]
