from typing import Any

import click

from ckptinspect.api.opening import scan
from ckptinspect.api.planning import estimate
from ckptinspect.choices import Engine, EstimateCast, FloatType, QuantizeScheme, Sharding, StyleName
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, progress_bar, verdict, warn

# Any of these asks for the table of memory per device.
_ABOUT_MEMORY = ("gradient_dtype", "lora_rank", "trainable", "devices", "sharding", "device_memory", "mixed_precision")
# With --quantize, the tables about training are shown only if one of these is given, or one of those above.
_ABOUT_TRAINING = ("optimizers", "style", "with_ema", "frozen", "max_to_keep")


@click.command("estimate")
@click.argument("path", type=options.ANY_PATH, required=False)
@click.option(
    "--params", metavar="COUNT", help="Estimate for this number of parameters, such as 7B, instead of for PATH."
)
@click.option(
    "--dtype", type=options.choice(FloatType), help="The dtype of the weights, with --params. Default: float32."
)
@click.option("--trainable", metavar="COUNT", help="How many of the --params are trainable. Default: all.")
@click.option(
    "--optimizer",
    "optimizers",
    multiple=True,
    metavar="NAME",
    help="The optimizer to estimate, with optional variants, such as adam, adam+amsgrad, sgd+momentum or "
    "rmsprop+centered. Can be repeated. Default: the common optimizers.",
)
@click.option(
    "--style",
    type=options.choice(StyleName),
    help="The framework whose optimizers to assume. Default: the checkpoint's framework, or keras3 if it is unknown.",
)
@click.option("--with-ema", is_flag=True, help="Include a moving average of each trainable weight.")
@options.cast(EstimateCast)
@click.option(
    "--mixed-precision",
    is_flag=True,
    help="Assume 16-bit computation, with a float32 master copy and float32 optimizer slots.",
)
@click.option(
    "--gradient-dtype",
    type=options.choice(FloatType),
    help="The dtype of the gradients. Default: the dtype of the weights, or of their master copy.",
)
@click.option(
    "--frozen", multiple=True, metavar="GLOB", help="Treat the weights that match as frozen. Can be repeated."
)
@click.option(
    "--lora-rank",
    type=options.POSITIVE,
    metavar="R",
    help="Assume that the weights are frozen, and that LoRA adapters of rank R are trained.",
)
@click.option(
    "--lora-target",
    "lora_targets",
    multiple=True,
    metavar="GLOB",
    help="The layers that get LoRA adapters, such as q_proj or 'encoder/*'. Can be repeated. Default: the linear "
    "layers.",
)
@click.option(
    "--devices", type=options.POSITIVE, metavar="N", help="The number of devices used for training. Default: 1."
)
@click.option(
    "--sharding",
    type=options.choice(Sharding),
    help="How training memory is divided among the devices. fsdp is the same as zero3. Default: none.",
)
@click.option(
    "--device-memory",
    metavar="SIZE",
    help="The memory of one device, such as 80GB or 80GiB. The exit code is 1 if no optimizer fits.",
)
@click.option(
    "--max-to-keep", type=options.POSITIVE, metavar="N", help="Also show the disk space that N checkpoints need."
)
@click.option(
    "--quantize",
    type=options.choice(QuantizeScheme),
    multiple=True,
    help="Show the size and the weight error after quantizing with this scheme. Reads the values. Can be repeated.",
)
@options.opening
@options.printing()
def command(
    path: str | None, step: int | None, engine: Engine, form: str, out: str | None, force: bool, **arguments: Any
) -> None:
    """Estimate checkpoint size, training memory and quantization error.

    \b
    Examples:
      ckptinspect estimate --params 7B --max-to-keep 5
      ckptinspect estimate --params 7B --mixed-precision --devices 8 --device-memory 80GB
      ckptinspect estimate model.keras --quantize keras-int8 --quantize tflite-int8
      ckptinspect estimate params.txt --optimizer adam --frozen 'bert/embeddings/*'
    """
    from ckptinspect.render.estimates import estimates_view
    from ckptinspect.render.quantized import quantized_view

    checkpoint = None
    if path or arguments["params"] is None:
        checkpoint = scan(path or ".", step=step, engine=engine)
    with progress_bar("Reading") as progress:
        result = estimate(checkpoint, progress=progress, **arguments)
    warn(result.warnings)
    inputs = checkpoint.source.inputs if checkpoint else ()
    with_memory = any(arguments[name] for name in _ABOUT_MEMORY)
    view = estimates_view(result, arguments["max_to_keep"], arguments["dtype"] or "float32", with_memory)
    if result.quantized:
        with_training = with_memory or any(arguments[name] for name in _ABOUT_TRAINING)
        view = quantized_view(result, view if with_training else None)
    with verdict(result.fits is not False):
        emit(view, form, out, force, inputs)
