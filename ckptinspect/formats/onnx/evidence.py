"""Roles and scopes, from the exporter's marks and from what the nodes do with each tensor."""

import re

from ckptinspect.classify.ledger import Ledger, Verdict
from ckptinspect.classify.weight_names import STATISTIC
from ckptinspect.formats.onnx.model import Model, Use
from ckptinspect.formats.onnx.ops import LINEAR_OPS, PASSING_OPS, STATE_INPUTS, WEIGHT_INPUTS
from ckptinspect.formats.onnx.scales import scaling_of
from ckptinspect.model.dtypes import Kind
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role

# What torch.export notes of each tensor that it took from the module.
_KIND_MARK = "pkg.torch.export.graph_signature.InputSpec.kind"
_ROLE_OF_KIND = {"PARAMETER": Role.TRAINABLE, "BUFFER": Role.STATE, "CONSTANT_TENSOR": Role.STATE}
# A Python list of the names that a folded tensor was computed from.
_FOLDED_MARK = "pkg.onnxscript.optimizer.folded_from"
_QUOTED_NAME = re.compile(r"'([^']*)'")
# Exporters put a few layout ops, at most, between a weight and its layer.
_MOST_PASSING_STEPS = 8


def read_graph_evidence(model: Model, ledger: Ledger) -> None:
    """Every tensor gets its verdict here, so that none is taken for a slot or a counter by its name."""
    ledger.slots_are_known = True
    ledger.weights.update(model.tensors)
    scalings = {key: scaling for key in model.tensors if (scaling := scaling_of(model, key))}
    for scaling in scalings.values():
        ledger.decide(scaling.scale, Role.STATE, Evidence.GRAPH)
    for key in model.tensors:
        uses = _final_uses(model, key)
        ledger.decide(key, *_verdict(model, ledger, key, uses, is_quantized=key in scalings))
        scope = _scope(model, ledger, key, uses)
        if scope is not None:
            ledger.scopes[key] = scope
        _count_packed_weights(ledger, key, uses)


def _final_uses(model: Model, key: str) -> list[Use]:
    """Its uses, followed through the nodes that only pass it on."""
    final = []
    keys = [key]
    for _ in range(_MOST_PASSING_STEPS):
        uses = [use for passed in keys for use in model.uses.get(passed, ())]
        keys = []
        for use in uses:
            if use.place == 0 and use.node.op in PASSING_OPS:
                keys += use.node.outputs
            else:
                final.append(use)
    return final


def _verdict(model: Model, ledger: Ledger, key: str, uses: list[Use], *, is_quantized: bool) -> Verdict:
    marked = _ROLE_OF_KIND.get(model.marks[key].get(_KIND_MARK, ""))
    if marked is not None:
        return Verdict(marked, Evidence.GRAPH)
    if ledger.is_scalar(key):
        return Verdict(Role.STATE, Evidence.GRAPH)
    tensor = model.tensors[key]
    holds_reals = is_quantized or ledger.can_train(key) or tensor.dtype.kind in (Kind.OPAQUE, Kind.UNKNOWN)
    # The exporter made these in tracing, such as the ones and zeros that turn an instance norm into a group norm.
    is_traced_constant = key in model.constants and key.startswith("/")
    if is_traced_constant:
        return Verdict(Role.STATE, Evidence.GRAPH)
    if any(use.place in WEIGHT_INPUTS.get(use.node.op, ()) for use in uses):
        return Verdict(Role.TRAINABLE, Evidence.GRAPH)
    if not holds_reals:
        return Verdict(Role.STATE, Evidence.DTYPE)
    if any(use.place in STATE_INPUTS.get(use.node.op, ()) for use in uses):
        return Verdict(Role.STATE, Evidence.GRAPH)
    if any(_is_bias(model, use) or (len(tensor.shape) == 2 and _is_lookup(use)) for use in uses):
        return Verdict(Role.TRAINABLE, Evidence.GRAPH)
    if STATISTIC.search(ledger.plain_name(key)):
        return Verdict(Role.STATE, Evidence.NAME)
    # Subtracting and dividing is how inputs are normalized.
    only_normalizes = bool(uses) and all(use.node.op in ("Sub", "Div") for use in uses)
    if only_normalizes or key in model.constants:
        return Verdict(Role.STATE, Evidence.ASSUMED)
    return Verdict(Role.TRAINABLE, Evidence.ASSUMED)


def _is_bias(model: Model, use: Use) -> bool:
    if use.node.op != "Add":
        return False
    return any(model.producers[key].op in LINEAR_OPS for key in use.node.inputs if key in model.producers)


def _is_lookup(use: Use) -> bool:
    return use.node.op == "Gather" and use.place == 0


def _scope(model: Model, ledger: Ledger, key: str, uses: list[Use]) -> str | None:
    """For a tensor whose name the exporter made up, such as `val_0` or `onnx::MatMul_7`."""
    naming = ledger.source.naming
    if key.startswith("/"):
        return naming.join(key.split("/")[1:-1])
    if naming.scope_of(key):
        return None
    scopes = {naming.scope_of(name) for name in _QUOTED_NAME.findall(model.marks[key].get(_FOLDED_MARK, ""))}
    # The TorchScript exporter calls each node after its module: /encoder/fc/MatMul.
    if not scopes and key.startswith("onnx::"):
        scopes = {naming.join(use.node.name.split("/")[1:-1]) for use in uses if use.node.name.startswith("/")}
    scopes.discard("")
    return scopes.pop() if len(scopes) == 1 else None


def _count_packed_weights(ledger: Ledger, key: str, uses: list[Use]) -> None:
    """MatMulNBits keeps a matrix of K by N weights in plain bytes, several to each."""
    for node, place in uses:
        if node.op == "MatMulNBits" and place == 1:
            rows = node.integers.get("K", 0)
            columns = node.integers.get("N", 0)
            ledger.parameters[key] = rows * columns if min(rows, columns) > 0 else None
