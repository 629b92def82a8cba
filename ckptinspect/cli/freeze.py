from typing import Any

import click

from ckptinspect.cli import options
from ckptinspect.cli.output import emit, warn
from ckptinspect.deploy.freeze import freeze
from ckptinspect.render.deployed import frozen_view
from ckptinspect.scanner import scan


@click.command("freeze")
@click.argument("path", type=options.ANY_PATH, required=False)
@options.making("The .pb to write.", "--output_graph")
@options.names("--output-node", "--output_node_names", "output_nodes", help="By default, the output that is clear.")
@options.executing("--input_graph", "--input_meta_graph")
@click.option(
    "--input_checkpoint", "--input_saved_model_dir", "alias", metavar="PATH", help="PATH, as freeze_graph spells it."
)
@click.option(
    "--input_binary", is_flag=False, flag_value="true", expose_value=False, help="Ignored: the content tells."
)
@click.option("--clear_devices", is_flag=False, flag_value="true", expose_value=False, hidden=True)
@options.form()
def command(
    path: str | None, alias: str | None, step: int | None, const: list[tuple[str, str]], form: str, **wanted: Any
) -> None:
    """Write one .pb with the graph and its weights.

    PATH is a checkpoint with a graph, or a SavedModel. TensorFlow loads the result, and runs its table
    initializers.

    \b
    Examples:
      ckptinspect freeze runs/mnist -o mnist.pb --const is_training=false
      ckptinspect freeze model.ckpt --graph model.pbtxt --output-node probabilities -o model.pb
    """
    if path and alias:
        raise click.UsageError("Give PATH or --input_checkpoint, not both.")
    frozen = freeze(scan(path or alias or ".", step=step), const=dict(const), **wanted)
    warn(frozen.warnings)
    emit(frozen_view(frozen), form)
