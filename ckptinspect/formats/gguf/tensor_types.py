"""ggml's tensor types by number. Their sizes are listed here, so that only their values need the gguf package."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from ckptinspect.errors import CkptError, missing_extra
from ckptinspect.model import dtypes
from ckptinspect.model.dtypes import DType, Kind

if TYPE_CHECKING:
    from ckptinspect.model.dtypes import Array


def _decode(name: str, data: bytes) -> Array:
    import numpy as np

    if not data:
        return np.empty(0, np.float32)
    try:
        import gguf
    except ImportError:
        raise missing_extra(f"Reading values of type {name}", "gguf", "gguf") from None
    try:
        # A scale that is NaN or Inf is for `audit` to report.
        with np.errstate(all="ignore"):
            values: Array = gguf.dequantize(np.frombuffer(data, np.uint8), gguf.GGMLQuantizationType[name.upper()])
    except (KeyError, NotImplementedError):
        raise CkptError(f"The installed gguf package cannot decode {name}", hint="Run: pip install -U gguf") from None
    return values


def _block(name: str, *, elements: int, size: int, decodable: bool = True) -> DType:
    return DType(name, Kind.QUANTIZED, size, elements, partial(_decode, name) if decodable else None)


BY_NUMBER = {
    0: dtypes.named("float32"),
    1: dtypes.named("float16"),
    2: _block("q4_0", elements=32, size=18),
    3: _block("q4_1", elements=32, size=20),
    6: _block("q5_0", elements=32, size=22),
    7: _block("q5_1", elements=32, size=24),
    8: _block("q8_0", elements=32, size=34),
    9: _block("q8_1", elements=32, size=40, decodable=False),
    10: _block("q2_k", elements=256, size=84),
    11: _block("q3_k", elements=256, size=110),
    12: _block("q4_k", elements=256, size=144),
    13: _block("q5_k", elements=256, size=176),
    14: _block("q6_k", elements=256, size=210),
    15: _block("q8_k", elements=256, size=292, decodable=False),
    16: _block("iq2_xxs", elements=256, size=66),
    17: _block("iq2_xs", elements=256, size=74),
    18: _block("iq3_xxs", elements=256, size=98),
    19: _block("iq1_s", elements=256, size=50),
    20: _block("iq4_nl", elements=32, size=18),
    21: _block("iq3_s", elements=256, size=110),
    22: _block("iq2_s", elements=256, size=82),
    23: _block("iq4_xs", elements=256, size=136),
    24: dtypes.named("int8"),
    25: dtypes.named("int16"),
    26: dtypes.named("int32"),
    27: dtypes.named("int64"),
    28: dtypes.named("float64"),
    29: _block("iq1_m", elements=256, size=56),
    30: dtypes.named("bfloat16"),
    34: _block("tq1_0", elements=256, size=54),
    35: _block("tq2_0", elements=256, size=66),
    39: _block("mxfp4", elements=32, size=17),
    40: _block("nvfp4", elements=64, size=36),
    41: _block("q1_0", elements=128, size=18, decodable=False),
}
