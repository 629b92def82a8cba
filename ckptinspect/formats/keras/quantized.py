"""What a quantized Keras layer stores, and how many parameters its packed integers stand for."""

from collections.abc import Sequence
from math import prod
from typing import Any

from ckptinspect.formats.keras.config import settings
from ckptinspect.model.dtypes import Shape
from ckptinspect.model.table import TensorType

# Whole bytes, 4 bits, 2 bits, and ternary digits.
_VALUES_PER_BYTE = (1, 2, 4, 5)
_PACKED_MODES = ("int4", "ternary", "gptq", "awq")
_EMBEDDING_PARTS = ["embeddings", "embeddings_scale", "embeddings_zero", "g_idx"]
_REVERSE_PARTS = ["reverse_embeddings", "reverse_embeddings_scale", "reverse_embeddings_zero"]


def _holds_codes(tensor: TensorType) -> bool:
    return tensor.dtype.name in ("int8", "uint8") and len(tensor.shape) > 1


def is_quantized(stored: Sequence[TensorType]) -> bool:
    return len(stored) > 1 and any(map(_holds_codes, stored[:2]))


def projection_names(stored: Sequence[TensorType]) -> list[str] | None:
    """For a Dense or an EinsumDense. The places of the integers show the scheme, and whether there is a bias."""
    codes = [place for place, tensor in enumerate(stored) if _holds_codes(tensor)]
    if codes == [0] and len(stored) <= 3:
        return ["kernel", "bias", "kernel_scale"] if len(stored) == 3 else ["kernel", "kernel_scale"]
    if len(codes) != 2:
        return None
    kernel, zero = codes
    # GPTQ and AWQ use unsigned bytes, and store their bias first.
    names = ["quantized_kernel" if stored[kernel].dtype.name == "uint8" else "kernel"]
    if kernel == 1:
        names.insert(0, "bias")
    elif zero == 3:
        names.append("bias")
    names += ["kernel_scale", "kernel_zero"]
    if len(names) != zero + 1:
        return None
    if len(stored) == len(names) + 2:
        names.append("awq_scales")
    names.append("g_idx")
    return names if len(names) == len(stored) else None


def embedding_names(stored: Sequence[TensorType]) -> list[str] | None:
    """An embedding has a scale for each row. A reversible one that is not tied has a second table."""
    table, scale = stored[:2]
    if len(table.shape) != 2 or scale.shape[:1] != table.shape[:1]:
        return None
    is_grouped = len(scale.shape) == 2
    own = _EMBEDDING_PARTS if is_grouped else _EMBEDDING_PARTS[:2]
    reverse = _REVERSE_PARTS if is_grouped else _REVERSE_PARTS[:2]
    for names in (own, own + reverse):
        is_integer = [name.endswith(("embeddings", "_zero")) for name in names]
        if is_integer == list(map(_holds_codes, stored)):
            return names
    return None


def scales_its_columns(stored: Sequence[TensorType]) -> bool:
    """Whether it is a projection by its shapes alone, where `embedding_names` fits too."""
    return stored[0].shape[-1] == stored[1].elements


def real_counts(stored: dict[str, TensorType], layer: Any) -> dict[str, int | None]:
    """The parameters in each tensor of codes, by its name in the layer. None where the file does not tell."""
    counts: dict[str, int | None] = {}
    for name in ("kernel", "quantized_kernel", "embeddings"):
        if name in stored and _holds_codes(stored[name]) and _scale_name(name) in stored:
            counts[name] = _real_count(stored, name, layer)
    if "embeddings" in counts and "reverse_embeddings" in stored:
        counts["reverse_embeddings"] = counts["embeddings"]
    return counts


def _scale_name(name: str) -> str:
    return f"{name.removeprefix('quantized_')}_scale"


def _real_count(stored: dict[str, TensorType], name: str, layer: Any) -> int | None:
    codes = stored[name]
    mode = mode_of(layer)
    if mode.startswith("int8"):
        return codes.elements
    is_packed = mode.startswith(_PACKED_MODES) or codes.dtype.name == "uint8" or "g_idx" in stored
    configured = configured_shape(layer)
    if configured and codes.elements <= prod(configured) <= codes.elements * max(_VALUES_PER_BYTE):
        return prod(configured)
    scale = stored[_scale_name(name)]
    if "g_idx" in stored:
        return _grouped_count(codes.shape, scale.shape, stored["g_idx"].elements)
    # There is a scale for each column, or else a bias.
    per_column = scale if scale.shape else stored.get("bias")
    if name == "kernel" and len(codes.shape) == 2 and per_column is not None and len(per_column.shape) == 1:
        real = (codes.shape[0], per_column.elements)
        if real != codes.shape and _is_packing_of(codes.shape, real):
            return prod(real)
    return None if is_packed else codes.elements


def _grouped_count(codes: Shape, scale: Shape, inputs: int) -> int | None:
    """`g_idx` has an item for each input, and the scales have an axis for the outputs. Releases differ in which."""
    if len(scale) != 2:
        return None
    shapes = [(inputs, scale[1]), (scale[0], inputs)]
    counts = {prod(shape) for shape in shapes if _is_packing_of(codes, shape)}
    return counts.pop() if len(counts) == 1 else None


def _is_packing_of(codes: Shape, real: tuple[int, int]) -> bool:
    rows, columns = real
    for per_byte in _VALUES_PER_BYTE:
        if codes in ((rows, -(-columns // per_byte)), (-(-rows // per_byte), columns)):
            return True
    return False


def mode_of(layer: Any) -> str:
    """Such as `int4/128` or `int8_from_float32`."""
    policy = settings(layer).get("dtype")
    return policy if isinstance(policy, str) else str(settings(policy).get("mode", ""))


def configured_shape(layer: Any) -> Shape | None:
    """The shape of the layer's kernel or table before quantizing."""
    config = settings(layer)
    built = layer.get("build_config") if isinstance(layer, dict) else None
    inputs = built.get("input_shape") if isinstance(built, dict) else None
    if "output_dim" in config:
        sizes = [config.get("input_dim"), config["output_dim"]]
    elif not isinstance(inputs, list) or not inputs:
        return None
    elif "equation" in config:
        sizes = _einsum_sizes(str(config["equation"]), inputs, config.get("output_shape"))
    else:
        sizes = [inputs[-1], config.get("units")]
    known = [size for size in sizes if isinstance(size, int)]
    return tuple(known) if known and known == sizes else None


def _einsum_sizes(equation: str, inputs: list[Any], outputs: Any) -> list[Any]:
    """The kernel's axes. `outputs` lacks the batch axis, so letters are matched from the end."""
    operands, _, result = equation.partition("->")
    given, _, kernel = operands.partition(",")
    if given.endswith("...") or not isinstance(outputs, list):
        return []
    sizes = dict(zip(reversed(result), reversed(outputs), strict=False))
    sizes.update(zip(reversed(given), reversed(inputs), strict=False))
    return [sizes.get(letter) for letter in kernel]
