"""The calls into TensorFlow: importing a graph and running it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ckptinspect.deploy.draft import Draft
from ckptinspect.deploy.stored import become_import
from ckptinspect.errors import CkptError
from ckptinspect.graphs.graph import node_name, origin
from ckptinspect.graphs.hazards import FILE_TABLE_OPS
from ckptinspect.graphs.ports import Port
from ckptinspect.runtime import quietly, tensorflow


@contextmanager
def _asking_tensorflow(path: str, job: str) -> Iterator[Any]:
    tf = tensorflow("Running a graph")
    try:
        with quietly():
            yield tf
    except (tf.errors.OpError, ValueError, TypeError, KeyError, RuntimeError) as error:
        text = getattr(error, "message", None) or str(error)
        lines = [line.strip() for line in text.split("Original stack trace")[0].splitlines() if line.strip()]
        telling = [line for line in lines if not re.match(r"Graph execution error|Detected at|File |Node: |===", line)]
        raise CkptError(f"{path}: TensorFlow cannot {job}: {' '.join(telling[:2])[:400]}") from None


def load(data: bytes, path: str) -> Any:
    with _asking_tensorflow(path, "load the graph") as tf, tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(data), name="")
    return graph


def load_draft(draft: Draft) -> Any:
    return load(draft.serialized(), draft.path)


def described(graph: Any, ports: Sequence[Port]) -> list[Port]:
    """With the dtype and shape that TensorFlow infers."""
    tensors = [graph.get_tensor_by_name(port.tensor) for port in ports]
    return [
        port._replace(dtype=t.dtype.base_dtype.name, shape=None if t.shape.rank is None else t.shape.as_list())
        for port, t in zip(ports, tensors, strict=True)
    ]


def execute(
    graph: Any, path: str, init_op: str | None, fetches: Any, feeds: Mapping[str, Any], weights: Mapping[str, Any]
) -> Any:
    with _asking_tensorflow(path, "run it on these inputs") as tf, tf.compat.v1.Session(graph=graph) as session:
        if init_op:
            session.run(init_op, {**feeds, **weights})
        return session.run(fetches, dict(feeds))


def embed_vocabularies(draft: Draft) -> bool:
    """Tables read from a file get their contents as constants, so that the frozen graph is one file."""
    readers = [node for node in draft.nodes.values() if node.op in FILE_TABLE_OPS]
    graph = load_draft(draft) if readers else None
    for node in readers:
        assert graph is not None
        table = draft.nodes[node_name(origin(node.input[0], draft.nodes))]
        with _asking_tensorflow(draft.path, "read its vocabulary") as tf, graph.as_default():
            export = tf.raw_ops.LookupTableExportV2 if node.op.endswith("V2") else tf.raw_ops.LookupTableExport
            handle = graph.get_tensor_by_name(f"{table.name}:0")
            contents = export(
                table_handle=handle, Tkeys=table.attr["key_dtype"].type, Tvalues=table.attr["value_dtype"].type
            )
        keys, values = execute(graph, draft.path, node.name, list(contents), {}, {})
        order = keys.argsort()  # a hash table's own order changes from run to run
        become_import(draft, node, table.name, keys[order], values[order])
    return bool(readers)
