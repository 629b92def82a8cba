"""The calls into TensorFlow: importing a graph and running it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ckptinspect.deploy.draft import Draft, is_bulk_data
from ckptinspect.deploy.node_edits import Array
from ckptinspect.deploy.soundness import require_loadable, require_sound_constants
from ckptinspect.errors import CkptError
from ckptinspect.graphs.nodes import Graph, attr
from ckptinspect.graphs.ports import Port
from ckptinspect.protos.messages import shape_of
from ckptinspect.protos.tensorflow_pb2 import NodeDef
from ckptinspect.runtime import quietly, tensorflow

# The lines of TensorFlow's errors that tell where it happened, and not what.
_LOCATION_LINE = re.compile(r"Graph execution error|Detected at|File |Node: |===")
_MAX_ERROR_LINES = 2
_MAX_ERROR_CHARACTERS = 400


class LoadedGraph:
    """One of TensorFlow's own GraphDef messages, imported. `path` names it in messages."""

    def __init__(self, graph_def: Any, path: str) -> None:
        self._path = path
        with _calling_tensorflow(path, "load the graph") as tf, tf.Graph().as_default() as graph:
            tf.import_graph_def(graph_def, name="")
        self._graph = graph

    def describe(self, port: Port) -> Port:
        """The port with the dtype and shape that TensorFlow infers. Raises KeyError if there is no such tensor."""
        tensor = self._graph.get_tensor_by_name(port.tensor)
        shape = None if tensor.shape.rank is None else tensor.shape.as_list()
        return port._replace(dtype=tensor.dtype.base_dtype.name, shape=shape)

    def run(
        self,
        fetches: Sequence[str],
        feeds: Mapping[str, Array],
        *,
        init_op: str | None,
        init_feeds: Mapping[str, Array],
        where: str,
    ) -> list[Any]:
        """Compute these tensors in a new session, after running `init_op` with both kinds of feeds.

        `where` is the path that an error names.
        """
        with (
            _calling_tensorflow(where, "run the graph on these inputs") as tf,
            tf.compat.v1.Session(graph=self._graph) as session,
        ):
            if init_op:
                session.run(init_op, {**feeds, **init_feeds})
            return list(session.run(fetches, dict(feeds)))

    def table_contents(self, table: NodeDef, initializer: NodeDef) -> tuple[Array, Array]:
        """The keys and the values of a lookup table, once its initializer has run."""
        with _calling_tensorflow(self._path, "read the model's vocabulary") as tf, self._graph.as_default():
            is_v2 = initializer.op.endswith("V2")
            export = tf.raw_ops.LookupTableExportV2 if is_v2 else tf.raw_ops.LookupTableExport
            tensors = export(
                table_handle=self._graph.get_tensor_by_name(f"{table.name}:0"),
                Tkeys=attr(table, "key_dtype").type,
                Tvalues=attr(table, "value_dtype").type,
            )
        fetches = [tensor.name for tensor in tensors]
        keys, values = self.run(fetches, feeds={}, init_op=initializer.name, init_feeds={}, where=self._path)
        return keys, values


def load_draft(draft: Draft) -> LoadedGraph:
    require_loadable(draft)
    return LoadedGraph(_parse(draft.serialized(), draft.path), draft.path)


def load_unedited(graph: Graph) -> LoadedGraph:
    require_sound_constants(graph)
    return LoadedGraph(_parse(graph.meta.graph_def.SerializeToString(), graph.path), graph.path)


def load_to_check(file: Path, path: str) -> LoadedGraph:
    """Parse a whole file and import all its nodes. The result can describe tensors, but cannot run.

    Importing would copy each constant several times, and use only the dtype and shape of a large one. So those are
    imported as placeholders.
    """
    graph_def = _parse(file.read_bytes(), path)
    for node in graph_def.node:
        if node.op == "Const" and "value" in node.attr:
            tensor = node.attr["value"].tensor
            if is_bulk_data(tensor.dtype, shape_of(tensor.tensor_shape)):
                node.op = "Placeholder"
                node.attr["shape"].shape.CopyFrom(tensor.tensor_shape)
                del node.attr["value"]
    return LoadedGraph(graph_def, path)


def _parse(data: bytes, path: str) -> Any:
    with _calling_tensorflow(path, "load the graph") as tf:
        return tf.compat.v1.GraphDef.FromString(data)


@contextmanager
def _calling_tensorflow(path: str, job: str) -> Iterator[Any]:
    """Yield the `tensorflow` module, with its logs silenced and its errors turned into ours."""
    tf = tensorflow("Running a graph")
    try:
        with quietly():
            yield tf
    except (tf.errors.OpError, ValueError, TypeError, KeyError, RuntimeError) as error:
        raise CkptError(f"TensorFlow cannot {job}: {_summary(error)}", where=path) from None
    except MemoryError:
        # A damaged graph can ask for any amount.
        raise CkptError(f"TensorFlow cannot {job}: it needs more memory than there is", where=path) from None


def _summary(error: Exception) -> str:
    """The first lines of TensorFlow's message that say what went wrong, without a final full stop."""
    text = getattr(error, "message", None) or str(error)
    message, _, _ = text.partition("Original stack trace")
    lines = [line.strip() for line in message.splitlines()]
    informative = [line for line in lines if line and not _LOCATION_LINE.match(line)]
    return " ".join(informative[:_MAX_ERROR_LINES])[:_MAX_ERROR_CHARACTERS].removesuffix(".")
