"""What a graph takes from outside itself: variables and tables from the checkpoint, and a SavedModel's assets."""

import os
import tempfile
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from ckptinspect.analysis.plan import averages_by_owner
from ckptinspect.deploy.draft import Draft, become, become_constant
from ckptinspect.deploy.variables import thaw, unreference
from ckptinspect.errors import CkptError
from ckptinspect.formats import dtypes, protos
from ckptinspect.formats.protos import Message
from ckptinspect.graphs.graph import VARIABLE_OPS, Graph, attr, data_inputs, declared_type, node_name, origin
from ckptinspect.graphs.hazards import FILE_TABLE_OPS, TABLE_INIT_OPS, table_of
from ckptinspect.graphs.ports import assets
from ckptinspect.graphs.saver import CALL_OPS, RESTORE_OPS, restored, variable_keys
from ckptinspect.model import Checkpoint
from ckptinspect.protos import slices
from ckptinspect.storage.location import Location
from ckptinspect.text import format_shape, some_of


class Weight(NamedTuple):
    key: str
    dtype: str
    shape: tuple[int, ...]
    box: slices.Box | None
    bytes: int


def _become_placeholder(node: Message, weight: Weight) -> Message:
    number, shape = dtypes.BY_NAME[weight.dtype].as_datatype_enum, protos.shape_message(weight.shape)
    return become(node, "Placeholder", dtype={"type": number}, shape={"shape": shape})


def become_import(draft: Draft, node: Message, table: str, keys: Any, values: Any) -> None:
    """Make `node` fill a table from constants."""
    holder, inputs, types = draft.nodes[node_name(table)], [table], {}
    for part, array, name in (("keys", keys, "Tin"), ("values", values, "Tout")):
        dtype = "string" if array.dtype == object else array.dtype.name
        constant = become_constant(draft.add(f"{node.name}/{part}"), array, dtype)
        types[name] = constant.attr["dtype"]
        if "Dense" in holder.op:  # its buckets have a shape that the op takes, and its shape check does not
            unknown = {"shape": protos.shape_message(None)}
            hidden = draft.add(f"{constant.name}/any_shape")
            constant = become(hidden, "PlaceholderWithDefault", [constant.name], dtype=types[name], shape=unknown)
        inputs.append(constant.name)
    is_reference = holder.op in ("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
    become(node, "LookupTableImport" if is_reference else "LookupTableImportV2", inputs, **types)


class Stored:
    def __init__(self, graph: Graph, checkpoint: Checkpoint | None, ema: str | None) -> None:
        self.graph, self.checkpoint = graph, checkpoint
        self.entries = checkpoint.source.entries if checkpoint else {}
        self.averages = averages_by_owner(checkpoint) if checkpoint and ema == "use" else {}
        self.asset_paths: set[bytes] = set()
        self._downloads: list[tempfile.TemporaryDirectory[str]] = []
        self._last: tuple[str, Any] | None = None

    def value(self, weight: Weight) -> Any:
        assert self.checkpoint
        if self._last is None or self._last[0] != weight.key:  # the parts of one variable come in a row
            value = self.checkpoint.source.get_tensor(weight.key)
            self._last = weight.key, np.asarray(value, object if weight.dtype == "string" else None)
        return self._last[1][slices.index_of(weight.box)] if weight.box else self._last[1]

    def table_initializers(self, draft: Draft, needed: set[str], initializing: set[str] | None) -> list[str]:
        """One op to fill each table that is needed. A mutable table is filled from the checkpoint."""
        graph, found = draft.graph(), dict[str, str]()
        tables = {table_of(graph, name) for name in needed if "Table" in graph.ops.get(name, "")}
        for name in graph.named(TABLE_INIT_OPS | CALL_OPS) if tables else ():
            ops = {node.op for node in graph.with_functions(graph.ancestors([name]))}
            if (
                ops & TABLE_INIT_OPS
                and not ops & RESTORE_OPS
                and name not in needed
                and (initializing is None or name in initializing)
            ):
                for table in tables & {table_of(graph, reference) for reference in graph.producers[name]}:
                    found.setdefault(table, name)
        saved = defaultdict(list)
        for item in restored(self.graph) if tables else ():
            if item.node in needed and "Table" in graph.ops[item.node] and item.key in self.entries:
                saved[item.node].append(self.value(Weight(item.key, item.dtype, (), None, 0)))
        for table, arrays in saved.items():
            node = draft.add(f"{table}/import")
            become_import(draft, node, table, *arrays[:2])
            found[table_of(graph, table)] = node.name
        return sorted(set(found.values()))

    def point_at_assets(self, draft: Draft) -> None:
        """A loader feeds each asset's path into the graph, and TF2 keeps it in a variable."""
        files = self.checkpoint.source.files if self.checkpoint else []
        own = {file.location.name: file.location for file in files if file.part == "assets"}
        paths = {node: self._local_path(own[name]) for node, name in assets(self.graph).items() if name in own}
        for node in self.graph.nodes.values():
            inputs = data_inputs(node)
            if node.op == "AssignVariableOp" and (path := paths.get(node_name(origin(inputs[-1], self.graph.nodes)))):
                paths[node_name(inputs[0])] = path
        for name in paths.keys() & draft.nodes.keys():
            was_variable = draft.nodes[name].op == "VarHandleOp"
            become_constant(draft.nodes[name], np.array(paths[name], object), "string")
            for reader in draft.nodes.values() if was_variable else ():
                if reader.op == "ReadVariableOp" and node_name(reader.input[0]) == name:
                    become(reader, "Identity", [name], T=attr(reader, "dtype"))
        self.asset_paths = set(paths.values())

    def _local_path(self, file: Location) -> bytes:
        if not file.remote:
            return os.fsencode(os.path.abspath(file.path))
        self._downloads.append(folder := tempfile.TemporaryDirectory())
        with open(path := os.path.join(folder.name, "asset"), "wb") as copy:
            copy.writelines(file.stream(0, file.size))
        return os.fsencode(path)

    def reads_own_asset(self, draft: Draft, node: Message) -> bool:
        if node.op not in FILE_TABLE_OPS or node.name not in draft.nodes or draft.nodes[node.name].input != node.input:
            return False
        source = draft.nodes.get(node_name(origin(node.input[1], draft.nodes)))
        return (
            source is not None
            and source.op == "Const"
            and set(attr(source, "value").tensor.string_val[:1] or [b""]) <= self.asset_paths
        )

    def replace_variables(self, draft: Draft) -> dict[str, Weight]:
        """Each variable becomes a placeholder for its stored value."""
        weights = self._weights(draft)
        handles = {name for name in weights if draft.nodes[name].op == "VarHandleOp"}
        for name, weight in weights.items():
            _become_placeholder(draft.nodes[name], weight)
        unreference(draft, weights.keys() - handles)
        thaw(draft, {name: draft.nodes[name].attr["dtype"].type for name in sorted(handles)})
        return weights

    def load_variables(self, draft: Draft) -> tuple[dict[str, Weight], list[str]]:
        """A placeholder for each variable's stored value, and the ops that assign them."""
        weights, loaders = {}, []
        for name, weight in self._weights(draft).items():
            value = _become_placeholder(draft.add(f"{name}/stored"), weight)
            op, key = ("AssignVariableOp", "dtype") if draft.nodes[name].op == "VarHandleOp" else ("Assign", "T")
            loaders.append(become(draft.add(f"{name}/load"), op, [name, value.name], **{key: value.attr["dtype"]}).name)
            weights[value.name] = weight
        return weights, loaders

    def _weights(self, draft: Draft) -> dict[str, Weight]:
        variables = {name: node for name, node in draft.nodes.items() if node.op in VARIABLE_OPS}
        keys = variable_keys(self.graph, self.entries)
        # Handles that share a name are one variable.
        shared = {attr(self.graph.nodes[name], "shared_name").s: item for name, item in keys.items()}
        shared.pop(b"", None)
        weights, absent = {}, []
        for name, node in variables.items():
            if (item := keys.get(name) or shared.get(attr(node, "shared_name").s)) is None:
                absent.append(name)
                continue
            entry, (dtype, declared) = self.entries[item.key], declared_type(node)
            shape = slices.shape_of(item.box) if item.box else entry.shape
            fits = declared is None or (
                len(declared) == len(shape) and all(d in (None, n) for d, n in zip(declared, shape, strict=True))
            )
            if entry.dtype != dtype or not fits or (item.box and item.shape != entry.shape):
                raise CkptError(
                    f"{draft.path}: expects {item.key} as {dtype} {format_shape(item.shape or declared)}, but it is "
                    f"saved as {entry.dtype} {format_shape(entry.shape)}. `ckptinspect diff` lists every mismatch."
                )
            size = dtypes.byte_size(dtype, shape, entry.bytes) or 0
            weights[name] = Weight(self.averages.get(item.key, item.key), dtype, shape, item.box, size)
        if absent and self.checkpoint is None:
            raise CkptError(
                f"{draft.path}: its variables have no values here. Give the checkpoint, and this as --graph."
            )
        if local := sorted(set(absent).intersection(self.graph.collection("local_variables") or ())):
            raise CkptError(
                f"{draft.path}: no checkpoint holds the local variable {some_of(local)}. Pin it with --const."
            )
        if absent and self.checkpoint:
            raise CkptError(
                f"{self.checkpoint.path}: lacks {some_of(absent)}, which the outputs need. "
                "`ckptinspect diff CHECKPOINT GRAPH` lists every mismatch, and finds renames."
            )
        return weights
