"""The files in a SavedModel's `assets` folder, such as vocabularies."""

import os
from tempfile import TemporaryDirectory

import numpy as np

from ckptinspect.deploy.draft import Draft
from ckptinspect.deploy.loading import Model
from ckptinspect.deploy.node_edits import set_constant, set_op
from ckptinspect.graphs.file_names import FILE_NAME_INPUT
from ckptinspect.graphs.lookup_tables import FILE_TABLE_OPS
from ckptinspect.graphs.nodes import attr, data_inputs, node_name, origin, origin_node
from ckptinspect.graphs.ports import assets
from ckptinspect.model import dtypes
from ckptinspect.protos.tensorflow_pb2 import NodeDef
from ckptinspect.storage.location import Location


class Assets:
    """A local path for each of a model's assets. Copies of remote files last as long as this object does."""

    def __init__(self, model: Model) -> None:
        self._downloads: list[TemporaryDirectory[str]] = []
        self._paths_by_node: dict[str, bytes] = {}
        graph = model.graph
        files = model.asset_files()
        for name, file_name in assets(graph).items():
            if file_name in files:
                self._paths_by_node[name] = self._local_path(files[file_name])

        # A loader feeds each path into the graph, and TensorFlow 2 then keeps it in a variable.
        for name in graph.named({"AssignVariableOp"}):
            inputs = data_inputs(graph.nodes[name])
            variable = node_name(inputs[0])
            value = node_name(origin(inputs[-1], graph.nodes))
            if value in self._paths_by_node:
                self._paths_by_node[variable] = self._paths_by_node[value]

    def _local_path(self, file: Location) -> bytes:
        if not file.remote:
            return os.fsencode(os.path.abspath(file.path))
        folder = TemporaryDirectory()
        self._downloads.append(folder)
        path = os.path.join(folder.name, "asset")
        with open(path, "wb") as copy:
            copy.writelines(file.stream(0, file.size))
        return os.fsencode(path)

    def insert_paths(self, draft: Draft) -> None:
        """Turn each node that holds the path of an asset into a constant."""
        for name, path in self._paths_by_node.items():
            if name not in draft.nodes:
                continue
            was_variable = draft.nodes[name].op == "VarHandleOp"
            set_constant(draft.nodes[name], np.array(path, object), dtypes.STRING)
            if was_variable:
                _bypass_reads(draft, name)

    def is_read_by(self, draft: Draft, node: NodeDef) -> bool:
        """Whether a node fills a table from one of these assets, and so opens no other file."""
        if node.op not in FILE_TABLE_OPS:
            return False
        # A node inside a function can have the name of a top-level node.
        is_top_level = node.name in draft.nodes and draft.nodes[node.name].input == node.input
        if not is_top_level:
            return False
        source = origin_node(node.input[FILE_NAME_INPUT], draft.nodes)
        if source is None or source.op != "Const":
            return False
        strings = attr(source, "value").tensor.string_val
        return bool(strings) and strings[0] in self._paths_by_node.values()


def _bypass_reads(draft: Draft, former_variable: str) -> None:
    for node in draft.nodes.values():
        if node.op == "ReadVariableOp" and node_name(node.input[0]) == former_variable:
            set_op(node, "Identity", [former_variable], T=attr(node, "dtype"))
