"""Stripped copies of TensorFlow's own formats: checkpoints and SavedModels."""

import os
from collections.abc import Sequence
from pathlib import Path

from ckptinspect.analysis.plan import Item
from ckptinspect.errors import COPY_AGAIN, CkptError, DamagedError
from ckptinspect.formats import protos
from ckptinspect.formats.bundle import OBJECT_GRAPH_KEY, SHARD_NAME
from ckptinspect.formats.state import STATE_NAME, latest_path, state_text
from ckptinspect.graphs.load import read_saved_model
from ckptinspect.graphs.nodes import Graph
from ckptinspect.model import INFERENCE_ROLES, Checkpoint
from ckptinspect.progress import Meter
from ckptinspect.readers.folder import checkpoints_in, is_saved_model
from ckptinspect.readers.source import Source
from ckptinspect.rewrite.bundle import write_bundle
from ckptinspect.rewrite.savers import amend_graph, amended_object_graph
from ckptinspect.runtime import tensorflow
from ckptinspect.storage.atomic import copy_file, staged
from ckptinspect.storage.location import LocalPath


def _changes(source: Source, items: Sequence[Item]) -> tuple[set[str], dict[str, str]]:
    gone = source.entries.keys() - {item.variable.name for item in items}
    return gone, {item.variable.name: item.name for item in items if item.name != item.variable.name}


def _write_variables(prefix: Path, checkpoint: Checkpoint, items: Sequence[Item], meter: Meter) -> None:
    source, strings = checkpoint.source, {}
    if OBJECT_GRAPH_KEY in source.entries:
        if (objects := source.object_graph) is None:
            raise DamagedError(
                f"{source.location}: its object graph cannot be read, so no copy would load. {COPY_AGAIN}"
            )
        needed = {variable.name for variable in checkpoint.with_role(*INFERENCE_ROLES)}
        strings[OBJECT_GRAPH_KEY] = amended_object_graph(objects, _changes(source, items)[0], needed)
    write_bundle(prefix, source, items, strings, meter)


def write_checkpoint(out: Path, checkpoint: Checkpoint, items: Sequence[Item], force: bool, meter: Meter) -> list[str]:
    """Returns notes for the user."""
    source = checkpoint.source
    has_meta = source.graph_file is not None and source.graph_file.name.endswith(".meta")
    graph = source.read_graph() if has_meta else None
    beside = LocalPath(str(out.parent)).listing()
    shards = [name for name in beside if (match := SHARD_NAME.fullmatch(name)) and match[1] == out.name]
    # A V1 file of the same name would be read in place of the bundle by some loaders, or be the input.
    companions = [*shards, f"{out.name}.meta", *([out.name] if out.is_file() else [])]
    with staged(f"{out}.index", force=force, inputs=source.inputs, companions=companions) as index:
        _write_variables(index.with_name(out.name), checkpoint, items, meter)
        if graph:
            amend_graph(graph, source.entries, *_changes(source, items))
            index.with_name(f"{out.name}.meta").write_bytes(graph.meta.SerializeToString())
    return _write_state(out)


def _write_state(prefix: Path) -> list[str]:
    folder, state = LocalPath(str(prefix.parent)), prefix.with_name(STATE_NAME)
    if os.path.lexists(state):
        try:
            if state.is_file() and Path(latest_path(state.read_bytes())).name == prefix.name:
                return []
        except DamagedError:
            pass
    elif all(
        t.location.name == prefix.name for t in checkpoints_in(folder, folder.listing()) if t.kind in ("bundle", "v1")
    ):
        with staged(state) as path:
            path.write_text(state_text(prefix.name), "ascii")
        return []
    return ["The folder holds another run, so its state file is left alone. Give loaders the full prefix."]


def write_saved_model(out: Path, checkpoint: Checkpoint, items: Sequence[Item], force: bool, meter: Meter) -> list[str]:
    source = checkpoint.source
    assert source.graph_file
    if out.is_dir() and (members := LocalPath(str(out)).listing()) and not is_saved_model(members):
        raise CkptError(f"{out}: is a folder that holds other things, and is never replaced. Choose a new name.")
    is_text = source.graph_file.name.endswith(".pbtxt")
    message = _whole_text_saved_model(source) if is_text else read_saved_model(source.graph_file)
    for meta in message.meta_graphs:
        amend_graph(Graph(meta, str(source.graph_file)), source.entries, *_changes(source, items))
    with staged(out, force=force, inputs=source.inputs, folder=True) as folder:
        (folder / "variables").mkdir(parents=True)
        if source.entries:
            _write_variables(folder / "variables" / "variables", checkpoint, items, meter)
        (folder / "saved_model.pb").write_bytes(message.SerializeToString())
        # The fingerprint is left out: it would vouch for files that are no longer these.
        for file in source.files:
            if file.part in ("assets", "Keras metadata", "debug information"):
                copy_file(file.location, folder / file.location.path.removeprefix(source.location.path).lstrip("/\\"))
    return []


def _whole_text_saved_model(source: Source) -> protos.Message:
    """Our schema would lose the text's fields that it does not declare, so TensorFlow's own parses it."""
    from google.protobuf import text_format

    assert source.graph_file
    tensorflow("Rewriting a saved_model.pbtxt")
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    whole = text_format.Parse(source.graph_file.read(), SavedModel())
    return protos.parse("SavedModel", whole.SerializeToString())
