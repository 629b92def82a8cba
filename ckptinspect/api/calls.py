"""The public calls, and the types that they take and raise."""

from ckptinspect.api.averaging import average
from ckptinspect.api.checking import audit, verify
from ckptinspect.api.history import history
from ckptinspect.api.looking import diff, du, inspect_graph, report, show, size, stats
from ckptinspect.api.opening import load_checkpoint, scan
from ckptinspect.api.planning import estimate
from ckptinspect.api.pruning import prune
from ckptinspect.api.reader import CheckpointReader
from ckptinspect.api.shipping import export, freeze, merge, run, strip
from ckptinspect.errors import AccessError, CkptError, DamagedError, ForeignError, NotFoundError, TransferError
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style
from ckptinspect.model.variable import Variable
from ckptinspect.rules import Rule, Severity

__all__ = [
    "AccessError",
    "Checkpoint",
    "CheckpointReader",
    "CkptError",
    "DamagedError",
    "Evidence",
    "ForeignError",
    "NotFoundError",
    "Role",
    "Rule",
    "Severity",
    "Style",
    "TransferError",
    "Variable",
    "audit",
    "average",
    "diff",
    "du",
    "estimate",
    "export",
    "freeze",
    "history",
    "inspect_graph",
    "load_checkpoint",
    "merge",
    "prune",
    "report",
    "run",
    "scan",
    "show",
    "size",
    "stats",
    "strip",
    "verify",
]
