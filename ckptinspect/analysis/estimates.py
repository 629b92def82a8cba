"""What a checkpoint would weigh under each optimizer, and whether its training would fit."""

from collections.abc import Sequence
from typing import NamedTuple

from ckptinspect.analysis.estimate_notes import notes_on
from ckptinspect.analysis.estimator import Estimate as Estimate
from ckptinspect.analysis.estimator import Estimator
from ckptinspect.analysis.quantized import Quantized
from ckptinspect.analysis.scenario import Scenario as Scenario
from ckptinspect.model import limits
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.displayable import Displayable, with_context
from ckptinspect.model.style import Style
from ckptinspect.text import format_bytes


class _EstimatesFields(NamedTuple):
    checkpoint: str | None
    warnings: list[str]
    style: Style
    trainable_elements: int
    assumed_elements: int
    notes: list[str]
    estimates: list[Estimate]
    # The model was converted for inference, so every estimate is rough.
    converted: bool = False
    # All the model's parameters, without adapters.
    elements: int = 0
    adapter_bytes: int | None = None
    devices: int = 1
    sharding: str = "none"
    device_memory: int | None = None
    # Whether any row fits, and what to do if none does.
    fits: bool | None = None
    advice: str | None = None
    # One for each scheme that was asked for.
    quantized: Sequence[Quantized] = ()


class Estimates(Displayable, _EstimatesFields):
    """The result of `estimate`. The fields are the keys of `estimate --format json`."""


def predict(model: Checkpoint | int, scenario: Scenario) -> Estimates:
    """From a checkpoint's weights, or from a count of parameters."""
    estimator = Estimator(model, scenario)
    choices = estimator.choices()
    rows = [estimator.row(choice) for choice in choices]
    warnings = estimator.checkpoint.warnings if estimator.checkpoint else []
    if estimator.can_be_frozen() and estimator.served_bytes > limits.MESSAGE_BYTES:
        size = format_bytes(estimator.served_bytes)
        warnings.append(f"A frozen graph would hold {size}, which exceeds the 2 GB limit of a protobuf.")
    fits = None if scenario.device_memory is None else any(row.fits for row in rows)
    result = Estimates(
        checkpoint=estimator.checkpoint.path if estimator.checkpoint else None,
        warnings=warnings,
        style=estimator.style,
        trainable_elements=estimator.trained,
        assumed_elements=estimator.assumed,
        notes=notes_on(estimator, rows),
        estimates=rows,
        converted=estimator.is_converted,
        elements=sum(weight.elements for weight in estimator.state.weights),
        adapter_bytes=estimator.state.adapter_bytes or None,
        devices=estimator.setup.devices,
        sharding=estimator.setup.sharding,
        device_memory=scenario.device_memory,
        fits=fits,
        advice=estimator.advice(choices) if fits is False else None,
    )
    return with_context(result, max_to_keep=scenario.max_to_keep, dtype=scenario.dtype)
