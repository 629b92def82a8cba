"""Find the TensorFlow graph at a path, or next to it."""

from ckptinspect.choices import NATIVE_ENGINE
from ckptinspect.discovery.opening import classified, open_source, scan
from ckptinspect.errors import CkptError, NotFoundError
from ckptinspect.formats.probe import Probe
from ckptinspect.formats.registry import EXPECTATION, identify
from ckptinspect.graphs.load import read_graph
from ckptinspect.graphs.nodes import VARIABLE_OPS, Graph
from ckptinspect.graphs.source import graph_of
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.storage.lfs import refuse_lfs_pointer
from ckptinspect.storage.location import Location, PathLike
from ckptinspect.storage.paths import location_of


def is_graph_file(location: Location) -> bool:
    if not location.is_file():
        return False
    try:
        return location.name.endswith(".meta") or identify(Probe(location)).is_graph
    except CkptError:
        return False


def read_graph_file(path: PathLike | Location, *, large_values: bool = True) -> Graph:
    location = location_of(path)
    if location.info() is None:
        location.confirm_absent()
        raise NotFoundError("no such file", where=location, hint="Check the path.")
    if not location.name.endswith((".pb", ".pbtxt")) and not is_graph_file(location):
        raise CkptError("is not a graph", where=location, hint="Use a .meta, .pb or .pbtxt file.")
    refuse_lfs_pointer(location)
    return read_graph(location, large_values=large_values)


def open_graph(path: PathLike, step: int | None = None, signature: str | None = None) -> Graph:
    """A graph file needs no checkpoint beside it."""
    if step is None and is_graph_file(location_of(path)):
        return read_graph_file(path, large_values=False)
    with open_source(path, step) as source:
        return graph_of(source, signature)


def scan_side(path: PathLike, step: int | None = None, engine: str = NATIVE_ENGINE) -> Checkpoint:
    """One side of a comparison. For a graph with variables, this is what the graph will restore."""
    location = location_of(path)
    if step is None and is_graph_file(location):
        expectation = EXPECTATION.open(location)
        if location.name.endswith(".meta") or graph_of(expectation).named(VARIABLE_OPS):
            return classified(expectation, EXPECTATION)
    return scan(location, step, engine)
