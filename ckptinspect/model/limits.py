"""Limits that are well above real use. They bound the time and memory that a malformed file can cost.

Exceeding one of our own raises `LimitError`. Exceeding TensorFlow's or protobuf's is damage: no loader accepts it.
"""

ENTRIES = 20_000_000
RANK = 254  # TensorFlow's own bound
ELEMENTS = 2**63 - 1
NAME_BYTES = 16_384
NESTING = 100
SHARDS = 99_999  # five digits in the file name
DECOMPRESSED_BYTES = 512 << 20
EXPANSION = 200  # keys share prefixes, so a small index could spell out far more text than it holds
MESSAGE_BYTES = 2**31 - 1  # protobuf's own bound
CONSTANT_BYTES = 16 << 30  # a Const can repeat one value to fill any shape
# The most axes that every supported version of NumPy allows.
NUMPY_AXES = 32
