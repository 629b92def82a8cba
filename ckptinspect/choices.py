"""The words that an argument can be. Each list serves the type checker, the command line and the check at run time."""

from collections.abc import Sequence
from typing import Literal, get_args

from ckptinspect.errors import CkptError
from ckptinspect.text import suggestion

Engine = Literal["native", "tensorflow"]
Ema = Literal["keep", "use", "drop"]
Grouping = Literal["scope", "role", "dtype", "shard"]
NodeGrouping = Literal["op", "scope"]
DiffOrder = Literal["name", "change"]
ExportFormat = Literal["safetensors", "npz", "npy"]
ExportCast = Literal["float16", "bfloat16", "float32", "float64"]
EstimateCast = Literal["float16", "bfloat16", "int8", "float32", "float64"]
FloatType = Literal["float16", "bfloat16", "float32", "float64"]
Sharding = Literal["none", "zero1", "zero2", "zero3", "fsdp"]
QuantizeScheme = Literal["float16", "bfloat16", "keras-int8", "keras-int4", "tflite-int8", "q8_0", "q4_0"]
StyleName = Literal["tf1", "keras2-legacy", "keras2", "keras3", "pytorch", "optax"]

NATIVE_ENGINE: Engine = "native"


def words_of(choice: object) -> tuple[str, ...]:
    """The words of one of the `Literal` types above."""
    return get_args(choice)


def require_one_of(word: str | None, known: Sequence[str], what: str) -> None:
    """Raise unless `word` is None or among the known ones. `what` names the argument, such as `engine`."""
    if word is not None and word not in known:
        hint = f"{suggestion(str(word), known)} The choices are {', '.join(known)}."
        raise CkptError(f"Unknown {what} '{word}'", hint=hint.strip())
