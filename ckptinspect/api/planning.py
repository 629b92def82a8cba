"""The call that predicts sizes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptinspect.api.arguments import CheckpointOrPath, Strings, opened, require_choice, require_positive
from ckptinspect.choices import EstimateCast, FloatType, QuantizeScheme, Sharding, StyleName
from ckptinspect.errors import CkptError
from ckptinspect.model.selector import as_list
from ckptinspect.model.style import Style
from ckptinspect.text import parse_bytes, parse_count

if TYPE_CHECKING:
    from ckptinspect.api.results import Estimates
    from ckptinspect.progress import Progress


def estimate(
    checkpoint: CheckpointOrPath | None = None,
    *,
    params: int | str | None = None,
    optimizers: Strings = (),
    style: StyleName | None = None,
    with_ema: bool = False,
    cast: EstimateCast | None = None,
    mixed_precision: bool = False,
    frozen: Strings = (),
    max_to_keep: int | None = None,
    step: int | None = None,
    dtype: FloatType | None = None,
    gradient_dtype: FloatType | None = None,
    lora_rank: int | None = None,
    lora_targets: Strings = (),
    trainable: int | str | None = None,
    devices: int | None = None,
    sharding: Sharding | None = None,
    device_memory: int | str | None = None,
    quantize: Strings = (),
    progress: Progress | None = None,
) -> Estimates:
    """Predict the size of a checkpoint, and of training, under each optimizer.

    Args:
        checkpoint: A `Checkpoint` or a path, whose weights are taken. Default: the current folder.
        params: A count of parameters, such as `"7B"`, in place of a checkpoint.
        optimizers: Names with any variants, such as `"adam+amsgrad"`. Default: the common ones, and the one in use.
        style: The framework whose optimizer layout is assumed. Default: the checkpoint's own, or else Keras 3's.
        with_ema: Add a moving average of each trained weight.
        cast: The type that floats are cast to for inference.
        mixed_precision: Compute in 16 bits, with a float32 master copy and float32 slots.
        frozen: Keys, labels or globs of weights that will not train.
        max_to_keep: Also report the disk space for this many checkpoints.
        step: The step to take, if the path is a run.
        dtype: The weights' type, with `params`. Default: float32.
        gradient_dtype: The gradients' type. Default: that of the weights, or of their master copy.
        lora_rank: Freeze the checkpoint's weights, and train LoRA adapters of this rank.
        lora_targets: The layers to adapt: globs, or the ends of their names, as `"q_proj"`. Default: the linear ones.
        trainable: How many of `params` train. Default: all.
        devices: The number of devices that train together. Default: 1.
        sharding: The stage of ZeRO that divides memory among the devices. `"fsdp"` means `"zero3"`.
        device_memory: One device's memory, in bytes or as `"80GB"`. It decides `fits`.
        quantize: Schemes such as `"keras-int8"`. `quantized` then has each one's bytes and error. It reads the values.
        progress: Called with the bytes read so far and the total, while values are read.

    Returns:
        `Estimates`, with an `Estimate` for each optimizer. Its `fits` says whether any of them fits.

    Raises:
        CkptError: The checkpoint cannot be opened, or an argument is invalid.

    Example:
        (adam,) = estimate(params="7B", optimizers="adam").estimates
    """
    from ckptinspect.analysis.estimates import predict
    from ckptinspect.analysis.scenario import Scenario

    require_choice(cast, EstimateCast, "dtype to cast to")
    require_choice(style, StyleName, "style")
    require_choice(dtype, FloatType, "dtype")
    require_choice(gradient_dtype, FloatType, "gradient dtype")
    require_choice(sharding, Sharding, "sharding")
    schemes = as_list(quantize)
    for scheme in schemes:
        require_choice(scheme, QuantizeScheme, "scheme")
    if schemes and cast:
        raise CkptError("--cast and --quantize both say how the deployed weights are stored. Give one of them.")
    memory = parse_bytes(device_memory) if isinstance(device_memory, str) else device_memory
    require_positive(max_to_keep=max_to_keep, lora_rank=lora_rank, devices=devices, device_memory=memory)
    scenario = Scenario(
        optimizers=as_list(optimizers),
        style=None if style is None else Style(style),
        with_ema=with_ema,
        cast=cast,
        mixed_precision=mixed_precision,
        frozen=as_list(frozen),
        max_to_keep=max_to_keep,
        dtype=dtype,
        gradient_dtype=gradient_dtype,
        lora_rank=lora_rank,
        lora_targets=as_list(lora_targets),
        trainable=None if trainable is None else _count_of(trainable),
        devices=devices,
        sharding="zero3" if sharding == "fsdp" else sharding,
        device_memory=memory,
    )
    if params is None:
        scenario.check(None)
        with opened(checkpoint or ".", step) as scanned:
            result = predict(scanned, scenario)
            if not schemes:
                return result
            from ckptinspect.analysis.quantizing import quantize_weights

            quantized, warnings = quantize_weights(scanned, schemes, progress)
            return result._replace(quantized=quantized, warnings=result.warnings + warnings)
    if checkpoint is not None or scenario.frozen:
        raise CkptError("--params takes the place of a checkpoint, and has no names for --frozen. Give one of them.")
    if step is not None:
        raise CkptError("--step needs a checkpoint, and cannot be used with --params. Give one of them.")
    count = _count_of(params)
    scenario.check(count)
    result = predict(count, scenario)
    if not schemes:
        return result
    from ckptinspect.analysis.quantizing import quantize_count

    return result._replace(quantized=quantize_count(count, dtype or "float32", schemes))


def _count_of(params: int | str) -> int:
    count = parse_count(params) if isinstance(params, str) else params
    if count < 1:
        raise CkptError(f"'{params}' is not a count of parameters. Give one such as 125M or 7B.")
    return count
