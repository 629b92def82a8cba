"""What TensorFlow calls the files of a checkpoint, and its own key among the tensors."""

import re

from ckptinspect.model.patterns import lazy_pattern

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"

STATE_NAME = "checkpoint"
SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
KERAS_METADATA = "keras_metadata.pb"
FINGERPRINT = "fingerprint.pb"
VARIABLES = "variables"

SHARD_NAME = lazy_pattern(r"(?P<prefix>.*)\.data-[0-9]{5}-of-[0-9]{5}", re.DOTALL)
MEMBER_ENDING = lazy_pattern(r"\.(?:index|meta|data-[0-9]{5}-of-[0-9]{5})$")
# What a save writes before it is complete.
UNFINISHED_NAME = lazy_pattern(
    r"(?P<prefix>.*?)(?:_temp(?:_[0-9a-f]{32})?|(?:\.index|\.data-\d{5}-of-\d{5})?\.tempstate\d+)", re.DOTALL
)
# A shard of a V1 checkpoint, or the pattern by which TensorFlow opens all of them.
V1_SHARD_NAME = lazy_pattern(r"(?P<prefix>.*)(?<!\.data)-(?:[0-9]{5}|\?{5})-of-(?P<count>[0-9]{5})", re.DOTALL)


def shard_suffix(number: int, count: int) -> str:
    return f".data-{number:05d}-of-{count:05d}"


def v1_prefix(name: str) -> str:
    """The name without a V1 shard's numbers."""
    match = V1_SHARD_NAME.fullmatch(name)
    return match["prefix"] if match else name
