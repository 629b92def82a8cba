"""What a comparison of two releases needs to know beside their variables."""

from typing import NamedTuple


class SignatureTensor(NamedTuple):
    """One input or output of a serving signature. `side` is `input` or `output`."""

    signature: str
    side: str
    name: str
    dtype: str | None
    shape: list[int | None] | None


class Serving(NamedTuple):
    """None means unknown, as in a listing that does not record the value."""

    constant_bytes: int | None = None
    asset_bytes: int | None = None
    signatures: list[SignatureTensor] | None = None
    # Whether the table says which tensors share their bytes.
    knows_sharing: bool = False
    # Whether the table has every tensor of a sound checkpoint.
    is_complete: bool | None = None
