"""Finding what inference needs beside the variables, and recording it in a listing."""

from typing import Any

from ckptinspect.errors import CkptError
from ckptinspect.graphs.source import GraphSource
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.constants import constants_of
from ckptinspect.model.serving import Serving, SignatureTensor
from ckptinspect.model.source import Source
from ckptinspect.rules import INTEGRITY_RULES


def serving_of(checkpoint: Checkpoint) -> Serving:
    source = checkpoint.source
    if source.listed_serving is not None:
        return source.listed_serving
    return Serving(
        constant_bytes=sum(constant.bytes for constant in constants_of(checkpoint)),
        asset_bytes=source.asset_bytes,
        signatures=_signatures(source),
        knows_sharing=True,
        is_complete=not any(problem.rule in INTEGRITY_RULES for problem in source.problems),
    )


def _signatures(source: Source) -> list[SignatureTensor] | None:
    if not isinstance(source, GraphSource) or not source.is_servable:
        return []
    from ckptinspect.graphs.ports import signature_ports, signatures

    try:
        graphs = source.graphs()
    except CkptError:
        return None
    # Of several graphs, the first that has a signature defines it.
    holders = {key: graph for graph in reversed(graphs) for key in signatures(graph)}
    return [
        SignatureTensor(key, side, port.name, port.dtype, port.shape)
        for key in sorted(holders)
        for side, ports in zip(("input", "output"), signature_ports(holders[key], key), strict=True)
        for port in ports
    ]


def listing_keys(checkpoint: Checkpoint, listed: int) -> dict[str, Any]:
    """The keys of `ls --format json` that let it stand in for the checkpoint. `listed` is its number of rows."""
    serving = serving_of(checkpoint)
    table = checkpoint.source.entries
    shared = [
        {"name": table.names[row], "relation": relation, "other": table.names[other]}
        for relation, links in (("same_as", table.same_as), ("within", table.within))
        for row, other in sorted(links.items())
    ]
    return {
        "complete": listed == len(table) and serving.is_complete,
        "tensors": len(table),
        "holds_constants": checkpoint.source.holds_constants,
        "constant_bytes": serving.constant_bytes,
        "asset_bytes": serving.asset_bytes,
        "shared": shared if serving.knows_sharing else None,
        "signatures": serving.signatures,
    }
