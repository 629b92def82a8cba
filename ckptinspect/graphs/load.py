"""Reading graph files, binary or text."""

import codecs
import re
from contextlib import suppress

from google.protobuf.message import DecodeError

from ckptinspect.errors import DamagedError, damage_in
from ckptinspect.graphs.large_values import GraphWithoutValues, without_large_values
from ckptinspect.graphs.nodes import Graph
from ckptinspect.graphs.outline import meta_graph_outline, text_graph_outline
from ckptinspect.model import limits
from ckptinspect.protos.messages import parse, parse_text
from ckptinspect.protos.tensorflow_pb2 import GraphDef, MetaGraphDef, SavedModel
from ckptinspect.rules import Rule
from ckptinspect.storage.location import Location

# White space and comments, and then the opening of a field of a GraphDef or a MetaGraphDef.
_TEXT_GRAPH_START = re.compile(
    r"(?:\s|#[^\n]*\n)*+(?P<field>node|library|versions|meta_info_def|graph_def)\s*:?\s*[{<]", re.ASCII
)
_META_GRAPH_FIELDS = ("meta_info_def", "graph_def")
_HEAD_BYTES = 4096
# A smaller binary file is read whole even if its constants are not wanted.
_OUTLINE_FROM_BYTES = 8 << 20
_NOT_A_GRAPH_DEF = "it does not parse as a GraphDef protobuf: it is truncated or in another format"


def is_text_graph(text: str) -> bool:
    """Whether a file that starts with `text` is a GraphDef or a MetaGraphDef in protobuf's text format."""
    return _TEXT_GRAPH_START.match(text) is not None


def read_graph(location: Location, *, outline: bool = False, large_values: bool = True) -> Graph:
    """Read a `.meta`, `.pb` or `.pbtxt`. An outline is faster to read, and may lack attributes and large constants.

    Without `large_values`, those of a binary GraphDef may stay in the file. See `Graph.values_in_file`.
    """
    with damage_in(location, Rule.DAMAGED_GRAPH):
        head = _read_head(location)
        if is_text_graph(head):
            graph = _read_text(location, head, outline)
        elif location.name.endswith(".meta"):
            graph = _read_meta(location, outline)
        else:
            graph = _read_binary(location, large_values and not outline)
        # Unrelated bytes can parse as a graph, which then has no nodes, or nodes without an op.
        if not graph.ops or not all(graph.ops.values()):
            raise DamagedError("it does not contain a graph")
        return graph


def read_saved_model(location: Location) -> SavedModel:
    """Read a `saved_model.pb` or `saved_model.pbtxt`."""
    with damage_in(location, Rule.DAMAGED_GRAPH):
        data = _read_whole(location)
        is_text = location.name.endswith(".pbtxt")
        saved_model = parse_text(SavedModel, data) if is_text else parse(SavedModel, data)
        if not saved_model.meta_graphs:
            raise DamagedError("it does not contain a graph")
        return saved_model


def _read_head(location: Location) -> str:
    """The start of a file, decoded just well enough to find ASCII words in it."""
    head = location.read(0, _HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    return head.replace(b"\0", b"").decode("latin-1")


def _read_text(location: Location, head: str, outline: bool) -> Graph:
    """A text file, whose first field tells which of the two messages it holds."""
    data = _read_whole(location)
    start = _TEXT_GRAPH_START.match(head)
    if start and start["field"] in _META_GRAPH_FIELDS:
        return Graph(parse_text(MetaGraphDef, data), str(location))
    graph_def = text_graph_outline(data) if outline else None
    if graph_def is None:
        graph_def = parse_text(GraphDef, data)
    return Graph.bare(graph_def, str(location))


def _read_meta(location: Location, outline: bool) -> Graph:
    skip_constants = outline and location.size > _OUTLINE_FROM_BYTES
    _check_size(location)
    data = meta_graph_outline(location) if skip_constants else _read_whole(location)
    return Graph(parse(MetaGraphDef, data), str(location))


def _read_binary(location: Location, large_values: bool) -> Graph:
    """A binary file that may hold either a GraphDef or a MetaGraphDef."""
    data, values = _read_binary_data(location, large_values)
    meta = MetaGraphDef()
    with suppress(DecodeError):
        meta.graph_def.ParseFromString(data)  # in place, which saves a copy
        # A MetaGraphDef can parse as a GraphDef too, but its ops then come out as nonsense.
        if _has_plausible_ops(meta.graph_def):
            graph = Graph(meta, str(location))
            # Of nodes with the same name, the last one counts.
            positions = {node.name: position for position, node in enumerate(meta.graph_def.node)} if values else {}
            graph.values_in_file = {name: values[at] for name, at in positions.items() if at in values}
            return graph
    try:
        meta = parse(MetaGraphDef, data)
    except DamagedError:
        raise DamagedError(_NOT_A_GRAPH_DEF) from None
    return Graph(meta, str(location))


def _read_binary_data(location: Location, large_values: bool) -> GraphWithoutValues:
    # Walking a remote file would take a request for each constant, one after another.
    if large_values or location.remote or location.size <= _OUTLINE_FROM_BYTES:
        return GraphWithoutValues(_read_whole(location), values={})
    _check_size(location)
    try:
        return without_large_values(location)
    except DamagedError:
        raise DamagedError(_NOT_A_GRAPH_DEF) from None


def _has_plausible_ops(graph_def: GraphDef) -> bool:
    ops = {node.op for node in graph_def.node}
    # A library's ops can have a namespace, as in `Addons>GatherTree`.
    return all(part.isidentifier() for op in ops for part in op.split(">"))


def _read_whole(location: Location) -> bytes:
    _check_size(location)
    return location.read()


def _check_size(location: Location) -> None:
    """This bound is protobuf's, so TensorFlow cannot load such a file either."""
    if location.size > limits.MESSAGE_BYTES:
        raise DamagedError("it exceeds the 2 GB limit of a protobuf")
