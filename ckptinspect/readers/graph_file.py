"""From a path to the graph that it holds or that lies beside it."""

from ckptinspect.errors import CkptError
from ckptinspect.graphs.load import read_graph
from ckptinspect.graphs.nodes import Graph
from ckptinspect.readers.detect import detect
from ckptinspect.readers.folder import SAVED_MODEL_FILES
from ckptinspect.readers.registry import open_source
from ckptinspect.readers.source import Source, refuse_lfs_pointer
from ckptinspect.storage.location import Location, PathLike
from ckptinspect.storage.paths import location_of


def is_graph_file(location: Location) -> bool:
    if not location.is_file() or location.name in SAVED_MODEL_FILES:
        return False
    try:
        return location.name.endswith(".meta") or (not location.name.endswith(".index") and detect(location) == "graph")
    except CkptError:
        return False


def read_graph_file(path: PathLike) -> Graph:
    location = location_of(path)
    location.size  # noqa: B018 - raises for a missing file
    if not location.name.endswith((".meta", ".pb", ".pbtxt")) and not is_graph_file(location):
        raise CkptError(f"{location}: is no graph. Give a .meta, .pb or .pbtxt file.")
    refuse_lfs_pointer(location)
    return read_graph(location)


def open_graph(path: PathLike, step: int | None = None, signature: str | None = None) -> Graph:
    """A graph file needs no checkpoint beside it."""
    if step is None and is_graph_file(location_of(path)):
        return read_graph_file(path)
    return graph_of(open_source(path, step), signature)


def graph_of(source: Source, signature: str | None = None) -> Graph:
    """Of a SavedModel's several graphs, the first that has the signature."""
    graphs = source.graphs()
    if graphs:
        return next((graph for graph in graphs if (signature or "") in graph.meta.signature_def), graphs[0])
    if source.keras:
        advice = "Load it in Keras and call model.export(folder), then give that folder."
    elif "object-based" in source.description:
        advice = "Restore it into the model's code and call tf.saved_model.save, then give that SavedModel."
    else:
        advice = (
            "Copy its .meta here, or build the model and write its graph with tf.io.write_graph; "
            "`freeze --graph FILE` takes that."
        )
    raise CkptError(f"{source.location}: holds values, but no TensorFlow graph. {advice}")
