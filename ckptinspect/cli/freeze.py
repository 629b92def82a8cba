from typing import Any

import click

from ckptinspect.api.shipping import freeze
from ckptinspect.cli import options
from ckptinspect.cli.output import emit, warn
from ckptinspect.runtime import tensorflow_logs_hidden


@click.command("freeze")
@click.argument("path", type=options.ANY_PATH, required=False)
@options.making("The .pb file to write.", "--output_graph")
@options.names(
    "--output-node",
    "--output_node_names",
    "output_nodes",
    help="The node to freeze up to. Default: the model's output, if it has only one.",
)
@options.executing("--input_graph", "--input_meta_graph")
@click.option(
    "--input_checkpoint",
    "--input_saved_model_dir",
    "alias",
    metavar="PATH",
    help="The same as PATH, for compatibility with freeze_graph.",
)
@click.option(
    "--input_binary",
    is_flag=False,
    flag_value="true",
    expose_value=False,
    help="Ignored; accepted for compatibility with freeze_graph. Text and binary graphs are detected automatically.",
)
@click.option("--clear_devices", is_flag=False, flag_value="true", expose_value=False, hidden=True)
@options.form()
@tensorflow_logs_hidden()
def command(path: str | None, alias: str | None, const: options.Pairs, form: str, **arguments: Any) -> None:
    """Write one .pb file that contains the graph and its weights.

    PATH is a checkpoint with a graph, or a SavedModel. This command needs TensorFlow, which checks the result
    by loading it and running its table initializers.

    \b
    Examples:
      ckptinspect freeze runs/mnist -o mnist.pb --const is_training=false
      ckptinspect freeze model.ckpt --graph model.pbtxt --output-node probabilities -o model.pb
    """
    from ckptinspect.render.deployed import frozen_view

    if path and alias:
        raise click.UsageError("Give PATH or --input_checkpoint, not both.")
    frozen = freeze(path or alias or ".", const=dict(const), **arguments)
    warn(frozen.warnings)
    emit(frozen_view(frozen), form)
