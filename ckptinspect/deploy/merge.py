"""Writing several frozen graphs as one."""

import os
import re
from collections.abc import Mapping, Sequence

from ckptinspect.deploy.draft import exceeds_protobuf_limit, mark_outputs
from ckptinspect.deploy.freeze import Frozen
from ckptinspect.deploy.merged_graph import MergedGraph
from ckptinspect.deploy.soundness import require_known_ops
from ckptinspect.discovery.graph_files import read_graph_file
from ckptinspect.discovery.opening import open_source
from ckptinspect.errors import CkptError
from ckptinspect.graphs.lookup_tables import TABLE_INIT_OPS
from ckptinspect.graphs.nodes import VARIABLE_OPS, Graph
from ckptinspect.graphs.ports import inputs_of, port
from ckptinspect.runtime import has_tensorflow
from ckptinspect.storage.atomic import output_path, staged
from ckptinspect.storage.location import Location, PathLike
from ckptinspect.storage.paths import location_of
from ckptinspect.text import format_bytes

_VALID_PREFIX = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./-]*")
# What is replaced when a file's name is made into a prefix.
_INVALID_IN_STEM = re.compile(r"^[^A-Za-z0-9]+|[^A-Za-z0-9_.-]")


def merge(
    files: Mapping[str, PathLike],
    out: PathLike,
    share_inputs: Sequence[str],
    connect: Sequence[tuple[str, str]],
    force: bool,
) -> Frozen:
    """Write several frozen graphs as one, each under its key as a prefix."""
    if len(files) < 2:
        raise CkptError("merge needs at least two graphs.")
    locations = {prefix: location_of(path) for prefix, path in files.items()}
    merged = MergedGraph({prefix: _read_frozen_graph(prefix, file) for prefix, file in locations.items()})
    for name in share_inputs:
        merged.share_input(name)
    for output_name, input_name in connect:
        merged.connect(output_name, input_name)

    draft = merged.draft
    init_op = draft.add_init_op([name for name, node in draft.nodes.items() if node.op in TABLE_INIT_OPS])
    size = draft.node_bytes()
    if exceeds_protobuf_limit(size):
        raise CkptError(
            f"The merged graph would take {format_bytes(size)}, which exceeds the 2 GB limit of a protobuf."
        )
    mark_outputs(draft, merged.outputs)
    graph = draft.snapshot()
    with staged(out, force=force, inputs=locations.values()) as path:
        disk_bytes = path.write_bytes(draft.serialized())
    return Frozen(
        out=str(output_path(out)),
        warnings=merged.warnings,
        disk_bytes=disk_bytes,
        nodes=len(graph.nodes),
        inputs=inputs_of(graph, merged.outputs),
        outputs=[port(graph, name) for name in merged.outputs],
        init_op=init_op,
        notes=[],
    )


def by_prefix(models: Sequence[tuple[str | None, PathLike]]) -> dict[str, PathLike]:
    """Each file by its prefix: the name that is paired with it, or else one made from the file's name."""
    files: dict[str, PathLike] = {}
    for name, path in models:
        prefix = name or _prefix_from_file_name(path)
        if prefix in files:
            hint = "Give each model its own prefix, as NAME=FILE."
            raise CkptError(f"the prefix '{prefix}' is already in use", where=location_of(path), hint=hint)
        files[prefix] = path
    return files


def _prefix_from_file_name(path: PathLike) -> str:
    stem, _ = os.path.splitext(location_of(path).name)
    return _INVALID_IN_STEM.sub("_", stem).lstrip("_") or "model"


def _is_checkpoint(location: Location) -> bool:
    """False for a graph, and for a file that cannot be opened."""
    try:
        with open_source(location) as source:
            return not source.holds_constants
    except CkptError:
        return False


def _read_frozen_graph(prefix: str, location: Location) -> Graph:
    if not _VALID_PREFIX.fullmatch(prefix):
        raise CkptError(f"'{prefix}' is not a valid prefix for node names", hint="Use letters, digits, _ and -.")
    try:
        graph = None if location.is_dir() else read_graph_file(location)
    except CkptError:
        if not _is_checkpoint(location):
            raise
        graph = None
    if graph is None or graph.named(VARIABLE_OPS):
        hint = "Run `ckptinspect freeze` on it first."
        if _is_checkpoint(location):
            hint += " To average the weights of several checkpoints, use `ckptinspect average`."
        raise CkptError("the model is not frozen, and `merge` joins only frozen graphs", where=location, hint=hint)
    if has_tensorflow():
        require_known_ops(graph)
    return graph
