"""The sizes of one model in one scenario, optimizer by optimizer."""

from typing import NamedTuple

from ckptinspect.analysis.devices import MOST_DEVICES, Setup, cheapest_fit
from ckptinspect.analysis.optimizer_choice import OptimizerChoice, parse_choice
from ckptinspect.analysis.scenario import Scenario
from ckptinspect.analysis.training_state import TrainingState
from ckptinspect.classify.optimizers import LOSS_SCALE
from ckptinspect.classify.state_table import STATES
from ckptinspect.discovery.opening import format_of
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.naming import DOTS
from ckptinspect.model.style import Style

_COMMON_OPTIMIZERS = ("sgd", "momentum", "adam", "adamw", "rmsprop", "adagrad", "adafactor", "lion")
_DEFAULT_STYLE = Style.KERAS3


class Estimate(NamedTuple):
    """The sizes under one optimizer. If it is not `exact`, they are lower bounds, or rough for a converted model."""

    optimizer: str
    style: Style
    in_use: bool
    exact: bool
    checkpoint_bytes: int
    inference_bytes: int
    training_bytes: int
    overhead: float | None
    run_bytes: int | None
    # Training memory on one device, whether that fits, and its five parts.
    device_bytes: int = 0
    fits: bool | None = None
    weight_bytes: int = 0
    master_bytes: int = 0
    gradient_bytes: int = 0
    slot_bytes: int = 0
    average_bytes: int = 0
    # What is left for activations. Negative if it does not fit.
    free_bytes: int | None = None
    # If it does not fit, the flags to add so that it would.
    change: str | None = None
    # LoRA's adapters with the optimizer's state, and no base weights.
    adapter_checkpoint_bytes: int | None = None


class Estimator:
    """One model in one scenario."""

    def __init__(self, model: Checkpoint | int, scenario: Scenario) -> None:
        self.checkpoint = model if isinstance(model, Checkpoint) else None
        self.scenario = scenario
        self.style = scenario.style or (self.checkpoint.style if self.checkpoint else _DEFAULT_STYLE)
        self.layout = self.style
        if self.style is Style.UNKNOWN and self.checkpoint is not None:
            self.layout = _likely_layout(self.checkpoint)
        self.is_converted = self.checkpoint is not None and format_of(self.checkpoint.source).is_converted
        self.state = TrainingState(model, scenario, self.is_converted)
        self.in_use = self.state.optimizers_in_use(self.layout)
        self.served_bytes = self.state.served_bytes(scenario.cast)
        self.trained = sum(weight.elements for weight in self.state.trained)
        self.assumed = sum(weight.elements for weight in self.state.trained if weight.evidence is Evidence.ASSUMED)
        self.setup = Setup(scenario.devices or 1, "", scenario.sharding or "none")
        # bfloat16 has the range of float32, and so needs no loss scale.
        computes_in_float16 = scenario.mixed_precision and self.state.half_dtype == "float16"
        self.has_loss_scale = computes_in_float16 or LOSS_SCALE in self.state.optimizers

    def choices(self) -> list[OptimizerChoice]:
        choices = [parse_choice(text, self.layout) for text in self.scenario.optimizers or _COMMON_OPTIMIZERS]
        if not self.scenario.optimizers:
            if self.layout in STATES:
                choices = [choice for choice in choices if choice.style is self.layout]
            choices += [choice for choice in self.in_use if choice not in choices]
        return choices

    def can_be_frozen(self) -> bool:
        """Only TensorFlow freezes graphs, so the file or the user must say that the model is one of its own."""
        style = self.style if self.checkpoint else self.scenario.style
        return style is not None and (style is Style.TF1 or style.is_keras) and not self.is_converted

    def row(self, choice: OptimizerChoice) -> Estimate:
        state = self.state
        scenario = self.scenario
        memory = state.memory(choice, scenario.gradient_dtype)
        optimizer_state = memory.slots + memory.averages
        if self.has_loss_scale:
            optimizer_state += state.loss_scale_bytes(choice)
        saved = state.weight_bytes + optimizer_state + state.bookkeeping_bytes
        if scenario.lora_rank and not self.layout.is_keras:  # Keras saves each adapter merged into its kernel
            saved += state.adapter_bytes
        device = memory.on_one_of(self.setup.devices, self.setup.sharding)
        free = None if scenario.device_memory is None else scenario.device_memory - device.total
        change = self._cheapest_fit(choice)
        return Estimate(
            optimizer=choice.label,
            style=choice.style,
            in_use=choice in self.in_use,
            exact=state.is_exact(choice) and not self.is_converted,
            checkpoint_bytes=saved,
            inference_bytes=self.served_bytes,
            training_bytes=memory.total,
            overhead=saved / self.served_bytes if self.served_bytes else None,
            run_bytes=saved * scenario.max_to_keep if scenario.max_to_keep else None,
            device_bytes=device.total,
            fits=None if free is None else free >= 0,
            weight_bytes=device.weights,
            master_bytes=device.master,
            gradient_bytes=device.gradients,
            slot_bytes=device.slots,
            average_bytes=device.averages,
            free_bytes=free,
            change=None if change is None or change == self.setup else change.flags_from(self.setup),
            adapter_checkpoint_bytes=state.adapter_bytes + optimizer_state if state.adapter_bytes else None,
        )

    def _cheapest_fit(self, choice: OptimizerChoice) -> Setup | None:
        scenario = self.scenario
        if scenario.device_memory is None:
            return None
        memories = {"": self.state.memory(choice, scenario.gradient_dtype)}
        if scenario.mixed_precision:  # otherwise gradients must have their weights' type
            memories[self.state.half_dtype] = self.state.memory(choice, self.state.half_dtype)
        return cheapest_fit(memories, self.setup, scenario.device_memory)

    def advice(self, choices: list[OptimizerChoice]) -> str:
        options = [(setup, choice) for choice in choices if (setup := self._cheapest_fit(choice))]
        if not options:
            return (
                f"Nothing fits, even with sharding across up to {max(MOST_DEVICES, self.setup.devices):,} "
                "devices. Check the unit of --device-memory, or train a smaller model."
            )
        setup, choice = min(options, key=lambda option: option[0])
        return (
            f"Nothing fits. The smallest change that makes {choice.label} fit is to add: {setup.flags_from(self.setup)}"
        )


def _likely_layout(checkpoint: Checkpoint) -> Style:
    """For a file that does not name its framework: PyTorch if it names weights as PyTorch does."""
    leaves = {checkpoint.naming.leaf_of(label) for label in checkpoint.columns.labels}
    if checkpoint.naming == DOTS and "kernel" not in leaves and leaves & {"weight", "bias"}:
        return Style.PYTORCH
    return _DEFAULT_STYLE
