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
@click.option("--params", metavar="COUNT", help="A count of parameters, such as 7B, in place of PATH.")
@click.option("--dtype", type=options.choice(FloatType), help="The weights' type, with --params. Default: float32.")
@click.option("--trainable", metavar="COUNT", help="How many of --params train. Default: all.")
@click.option(
    "--optimizer",
    "optimizers",
    multiple=True,
    metavar="NAME",
    help="An optimizer, with any variants: adam, adam+amsgrad, sgd+momentum, rmsprop+centered.",
)
@click.option(
    "--style",
    type=options.choice(StyleName),
    help="The framework whose optimizers to assume. Default: the checkpoint's.",
)
@click.option("--with-ema", is_flag=True, help="Keep a moving average of each trained weight.")
@options.cast(EstimateCast)
@click.option("--mixed-precision", is_flag=True, help="Compute in 16 bits, with a float32 master copy and slots.")
@click.option(
    "--gradient-dtype",
    type=options.choice(FloatType),
    help="The gradients' type. Default: that of the weights, or of their master copy.",
)
@click.option("--frozen", multiple=True, metavar="GLOB", help="Weights that will not train.")
@click.option("--lora-rank", type=options.POSITIVE, metavar="R", help="Freeze the weights, and train LoRA adapters.")
@click.option(
    "--lora-target",
    "lora_targets",
    multiple=True,
    metavar="GLOB",
    help="Layers to adapt, such as q_proj or 'encoder/*'. Default: the linear ones.",
)
@click.option("--devices", type=options.POSITIVE, metavar="N", help="The number of devices that train together.")
@click.option("--sharding", type=options.choice(Sharding), help="How they divide the memory. fsdp means zero3.")
@click.option("--device-memory", metavar="SIZE", help="One device's memory, as 80GB or 80GiB. Exit 1 if no row fits.")
@click.option("--max-to-keep", type=options.POSITIVE, metavar="N", help="Add the disk that N checkpoints take.")
@click.option(
    "--quantize",
    type=options.choice(QuantizeScheme),
    multiple=True,
    help="Give the size and the weight error after quantizing. This reads the values.",
)
@options.opening
@options.printing()
def command(
    path: str | None, step: int | None, engine: Engine, form: str, out: str | None, force: bool, **arguments: Any
) -> None:
    """Predict the size under each optimizer, whether training fits, and what quantizing costs.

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
