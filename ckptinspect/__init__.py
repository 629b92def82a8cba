"""Inspect, size, audit, shrink and freeze TensorFlow and Keras checkpoints, without the model's code."""

from typing import TYPE_CHECKING

from ckptinspect.api.checking import audit, verify
from ckptinspect.api.looking import diff, du, estimate, inspect_graph, report, show, size
from ckptinspect.api.opening import load_checkpoint, scan
from ckptinspect.api.reader import CheckpointReader
from ckptinspect.api.shipping import export, freeze, merge, run, strip
from ckptinspect.errors import AccessError, CkptError, DamagedError, ForeignError, NotFoundError, TransferError
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style
from ckptinspect.model.variable import Variable
from ckptinspect.rules import Rule, Severity
from ckptinspect.version import VERSION

__version__ = VERSION

__all__ = [
    "AccessError",
    "Checkpoint",
    "CheckpointReader",
    "CkptError",
    "DamagedError",
    "Difference",
    "Estimate",
    "Estimates",
    "Evidence",
    "Exported",
    "Finding",
    "ForeignError",
    "Frozen",
    "GraphSummary",
    "Group",
    "NotFoundError",
    "Outputs",
    "Report",
    "Result",
    "Role",
    "Rule",
    "Severity",
    "Sizes",
    "Skipped",
    "Stripped",
    "Style",
    "Tensor",
    "TransferError",
    "Usage",
    "Variable",
    "audit",
    "diff",
    "du",
    "estimate",
    "export",
    "freeze",
    "inspect_graph",
    "load_checkpoint",
    "merge",
    "report",
    "run",
    "scan",
    "show",
    "size",
    "strip",
    "verify",
]

# The types of results are imported on first use, so that a listing does not wait for NumPy and the rest.
# A type checker must not see `__getattr__`, or it would accept any misspelt name.
if TYPE_CHECKING:
    from ckptinspect.api.results import (
        Difference,
        Estimate,
        Estimates,
        Exported,
        Finding,
        Frozen,
        GraphSummary,
        Group,
        Outputs,
        Report,
        Result,
        Sizes,
        Skipped,
        Stripped,
        Tensor,
        Usage,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'ckptinspect' has no attribute '{name}'")
        from ckptinspect.api import results

        return getattr(results, name)


def __dir__() -> list[str]:
    return __all__
