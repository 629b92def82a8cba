"""What frameworks call the weights that need special care."""

import re

# Batch norm's statistics, in a name that is spelt with slashes.
STATISTIC = re.compile(r"(?:^|/)(?:moving|running|renorm)_(?:mean|var|variance|stddev)(?:$|[/_:])")
# The two of them that start at 0 and at 1, with any separator.
MOVING_MEAN = re.compile(r"(?:moving|running)_mean(?:$|[/.:])")
MOVING_VARIANCE = re.compile(r"(?:moving|running)_var(?:iance)?(?:$|[/.:])")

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
