"""What a Keras file says about its model."""

from dataclasses import dataclass, field
from typing import Any

from ckptinspect.model.style import Style


@dataclass
class KerasRecord:
    """For the evidence, the audit and the rewriter."""

    is_legacy: bool = False
    version: str = ""
    model_config: Any = None
    training_config: Any = None
    # The `name` attribute of each `vars` group.
    group_names: dict[str, str] = field(default_factory=dict)
    # Groups and datasets by when they were written, which is the model's order.
    order: dict[str, int] = field(default_factory=dict)
    # Legacy files: each group's datasets, in the order of its `weight_names`, and the names without a dataset.
    weight_names: dict[str, list[str]] = field(default_factory=dict)
    absent: list[str] = field(default_factory=list)
    # The owner of each dataset that has our own `AVERAGE_MARK`.
    averages: dict[str, str] = field(default_factory=dict)

    @property
    def style(self) -> Style:
        return Style.KERAS3 if self.version.startswith("3") else Style.KERAS2
