"""What frameworks call the weights that need special care."""

from collections.abc import Collection

from ckptinspect.model.patterns import lazy_pattern

# Batch norm's statistics, in a name that is spelt with slashes.
STATISTIC = lazy_pattern(r"(?:^|/)(?:moving|running|renorm)_(?:mean|var|variance|stddev)(?:$|[/_:])")
# The two of them that start at 0 and at 1, with any separator.
MOVING_MEAN = lazy_pattern(r"(?:moving|running)_mean(?:$|[/.:])")
MOVING_VARIANCE = lazy_pattern(r"(?:moving|running)_var(?:iance)?(?:$|[/.:])")
# What authors call a batch norm.
BATCH_NORM_NAME = lazy_pattern(r"(?i)norm|(?<![a-z])bn")
_PRUNING_MASK = lazy_pattern(r"(?s)(.*)mask(_\d+)?")

# What a Keras layer that trains in float8 keeps, in order. The gradient overwrites these, so they get no slots.
FLOAT8_STATE = (
    "inputs_scale",
    "inputs_amax_history",
    "kernel_scale",
    "kernel_amax_history",
    "outputs_grad_scale",
    "outputs_grad_amax_history",
)

# Attributes are saved in alphabetical order. Keras made these, and gave them their slots, in this one.
_CREATION_ORDER = [
    *("query_dense", "key_dense", "value_dense", "gate_dense", "output_dense", "forward_layer", "backward_layer"),
    *("embeddings", "kernel", "depthwise_kernel", "pointwise_kernel", "recurrent_kernel", "bias", "gamma", "beta"),
]


def creation_rank(attribute: str) -> int:
    """Sorts the attributes of a Keras layer as they were made. Unfamiliar ones come last."""
    name = attribute.lstrip("_")
    return _CREATION_ORDER.index(name) if name in _CREATION_ORDER else len(_CREATION_ORDER)


def is_standard_weight(attribute: str) -> bool:
    return attribute.lstrip("_") in _CREATION_ORDER


def pruning_state(names: Collection[str]) -> set[str]:
    """The masks that have a threshold beside them, with those thresholds and their `pruning_step`."""
    found = set()
    for name in names:
        match = _PRUNING_MASK.fullmatch(name) if "mask" in name else None
        if match is None:
            continue
        threshold = f"{match[1]}threshold{match[2] or ''}"
        if threshold in names:
            found.update([name, threshold, f"{match[1]}pruning_step"])
    return found.intersection(names) if found else found
