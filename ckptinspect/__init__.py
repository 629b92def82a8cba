"""Inspect, size, audit, shrink and freeze TensorFlow and Keras checkpoints, without the model's code."""

from typing import TYPE_CHECKING

from ckptinspect.version import VERSION

__version__ = VERSION

__all__ = [
    "AccessError",
    "Averaged",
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
    "History",
    "NotChecked",
    "NotFoundError",
    "Outputs",
    "Pruned",
    "Report",
    "Result",
    "Role",
    "Rule",
    "Severity",
    "Sizes",
    "Skipped",
    "Stats",
    "Status",
    "Stripped",
    "Style",
    "Tensor",
    "TensorStats",
    "TransferError",
    "Usage",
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

# The names are imported on first use, so that a command loads only its own code, and a listing no NumPy.
# A type checker must not see `__getattr__`, or it would accept any misspelt name.
if TYPE_CHECKING:
    from ckptinspect.api.calls import (
        AccessError,
        Checkpoint,
        CheckpointReader,
        CkptError,
        DamagedError,
        Evidence,
        ForeignError,
        NotFoundError,
        Role,
        Rule,
        Severity,
        Style,
        TransferError,
        Variable,
        audit,
        average,
        diff,
        du,
        estimate,
        export,
        freeze,
        history,
        inspect_graph,
        load_checkpoint,
        merge,
        prune,
        report,
        run,
        scan,
        show,
        size,
        stats,
        strip,
        verify,
    )
    from ckptinspect.api.results import (
        Averaged,
        Difference,
        Estimate,
        Estimates,
        Exported,
        Finding,
        Frozen,
        GraphSummary,
        Group,
        History,
        NotChecked,
        Outputs,
        Pruned,
        Report,
        Result,
        Sizes,
        Skipped,
        Stats,
        Status,
        Stripped,
        Tensor,
        TensorStats,
        Usage,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'ckptinspect' has no attribute '{name}'")
        from ckptinspect.api import calls

        if name in calls.__all__:
            return calls.for_python(name)
        from ckptinspect.api import results

        return getattr(results, name)


def __dir__() -> list[str]:
    return __all__
