"""Opening a graph together with its values."""

from ckptinspect.errors import CkptError
from ckptinspect.graphs.graph import Graph
from ckptinspect.model import Checkpoint
from ckptinspect.readers.graph_file import graph_of, read_graph_file
from ckptinspect.scanner import scanned
from ckptinspect.storage.location import PathLike


def open_model(model: Checkpoint | PathLike, graph: PathLike | None, signature: str | None) -> tuple[Checkpoint, Graph]:
    checkpoint = scanned(model)
    if not checkpoint.source.has_values:
        raise checkpoint.source.no_values()
    if graph is not None and checkpoint.format == "frozen-graph":
        raise CkptError(f"{checkpoint.path}: is a graph itself. With --graph, give a checkpoint.")
    return checkpoint, graph_of(checkpoint.source, signature) if graph is None else read_graph_file(graph)
