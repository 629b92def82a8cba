"""One `.pb` with the graph and its weights."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ckptinspect.analysis.plan import averages_warning
from ckptinspect.analysis.values import widened
from ckptinspect.deploy import session
from ckptinspect.deploy.assemble import Request, assemble
from ckptinspect.deploy.draft import become_constant
from ckptinspect.deploy.model import open_model
from ckptinspect.deploy.stored import Stored
from ckptinspect.errors import CkptError
from ckptinspect.formats import dtypes
from ckptinspect.graphs.ports import Port, is_switch
from ckptinspect.model import Checkpoint, limits
from ckptinspect.runtime import require_tensorflow
from ckptinspect.storage.atomic import staged
from ckptinspect.storage.location import PathLike
from ckptinspect.storage.paths import location_of
from ckptinspect.text import format_bytes, some_of


class Frozen(NamedTuple):
    out: str
    warnings: list[str]
    disk_bytes: int
    nodes: int
    inputs: list[Port]
    outputs: list[Port]
    # To be run once, before the outputs.
    init_op: str | None
    notes: list[str]


def freeze(
    checkpoint: Checkpoint | PathLike,
    out: PathLike,
    *,
    graph: PathLike | None = None,
    signature: str | None = None,
    output_nodes: Sequence[str] = (),
    input_nodes: Sequence[str] = (),
    const: Mapping[str, Any] | None = None,
    ema: str | None = None,
    allow_unsafe_ops: bool = False,
    force: bool = False,
) -> Frozen:
    """Write the graph that the outputs need, with its variables as constants. TensorFlow loads it first."""
    require_tensorflow("freeze")
    checkpoint, original = open_model(checkpoint, graph, signature)
    has_values = checkpoint.format != "frozen-graph"
    stored = Stored(original, checkpoint if has_values or ema == "use" else None, ema)
    inputs = [*checkpoint.source.inputs, *([location_of(graph)] if graph else [])]
    with staged(out, force=force, inputs=inputs) as path:
        built = assemble(original, stored, Request(output_nodes, signature, input_nodes, const or {}, allow_unsafe_ops))
        draft = built.draft
        size = sum(w.bytes for w in built.weights.values()) + sum(node.ByteSize() for node in draft.nodes.values())
        if size > limits.MESSAGE_BYTES - (1 << 20):
            raise CkptError(
                f"{checkpoint.path}: frozen, it would take {format_bytes(size)}, past the 2 GB limit of a "
                "protobuf. Serve it as a SavedModel, after `ckptinspect strip`."
            )
        spoilt = []
        for name, weight in sorted(built.weights.items(), key=lambda item: item[1].key):
            value = stored.value(weight)
            if (
                weight.dtype in dtypes.DIFFERENTIABLE
                and np.isnan(value if value.itemsize > 2 else widened(value)).any()
            ):
                spoilt.append(weight.key)
            become_constant(draft.nodes[name], value, weight.dtype)
        if spoilt:
            names = some_of(dict.fromkeys(spoilt))
            raise CkptError(
                f"{checkpoint.path}: {names} holds NaN. `ckptinspect audit` shows where; use an earlier step."
            )
        consumed = {
            reference.lstrip("^").partition(":")[0] for node in draft.nodes.values() for reference in node.input
        }
        ends = draft.nodes.keys() - consumed | {port.tensor for port in built.outputs}
        if session.embed_vocabularies(draft):
            draft.keep(draft.needed(ends))
            built.notes.append("Vocabulary files are embedded, so it needs none beside it.")
        path.write_bytes(draft.serialized())
        count = len(draft.nodes)
        draft.nodes.clear()  # TensorFlow is about to make copies of its own
        loaded, size = session.load(path.read_bytes(), checkpoint.path), path.stat().st_size
    ports = session.described(loaded, built.inputs), session.described(loaded, built.outputs)
    if switches := [port.name for port in ports[0] if is_switch(port) and not port.optional and port.dtype == "bool"]:
        built.notes.append(f"--const {switches[0]}=false would pin that input, and remove the branch not taken.")
    warnings = [*checkpoint.warnings, *averages_warning(checkpoint, ema), *built.warnings]
    return Frozen(str(out), warnings, size, count, *ports, built.init_op, built.notes)
