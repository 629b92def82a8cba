"""What a checkpoint would weigh under each optimizer."""

from collections.abc import Sequence
from typing import NamedTuple

from ckptinspect.analysis.optimizer_choice import OptimizerChoice, parse_choice
from ckptinspect.analysis.training_state import TrainingState
from ckptinspect.classify.optimizers import LOSS_SCALE
from ckptinspect.classify.state_table import STATES
from ckptinspect.discovery.opening import format_of
from ckptinspect.model import limits
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style
from ckptinspect.text import format_bytes, plural

_COMMON_OPTIMIZERS = ("sgd", "momentum", "adam", "adamw", "rmsprop", "adagrad", "adafactor", "lion")
_DEFAULT_STYLE = Style.KERAS3
_FLOAT16_BYTES = 2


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


class Estimates(NamedTuple):
    """The result of `estimate`. The fields are the keys of `estimate --format json`."""

    checkpoint: str | None
    warnings: list[str]
    style: Style
    trainable_elements: int
    assumed_elements: int
    notes: list[str]
    estimates: list[Estimate]
    # The model was converted for inference, so every estimate is rough.
    converted: bool = False


class Scenario(NamedTuple):
    """How the model would be trained. The fields are the arguments of `estimate`."""

    optimizers: Sequence[str] = ()
    style: Style | None = None
    with_ema: bool = False
    cast: str | None = None
    mixed_precision: bool = False
    frozen: Sequence[str] = ()
    max_to_keep: int | None = None


def predict(model: Checkpoint | int, scenario: Scenario) -> Estimates:
    """From a checkpoint's weights, or from a count of float32 parameters."""
    return _Estimator(model, scenario).result()


class _Estimator:
    """One model in one scenario."""

    def __init__(self, model: Checkpoint | int, scenario: Scenario) -> None:
        self.checkpoint = model if isinstance(model, Checkpoint) else None
        self.scenario = scenario
        frozen: set[str] = set()
        self.style = scenario.style or _DEFAULT_STYLE
        if self.checkpoint is not None:
            frozen = {variable.name for pattern in scenario.frozen for variable in self.checkpoint.find(pattern)}
            self.style = scenario.style or self.checkpoint.style
        # Where the framework is unknown, the newest layout serves.
        self.layout = _DEFAULT_STYLE if self.style is Style.UNKNOWN else self.style
        self.is_converted = self.checkpoint is not None and format_of(self.checkpoint.source).is_converted
        self.state = TrainingState(model, frozen, scenario.with_ema, self.is_converted)
        self.in_use = self.state.optimizers_in_use(self.layout)
        self.served_bytes = self.state.served_bytes(scenario.cast)
        self.trained = sum(weight.elements for weight in self.state.trained)
        self.assumed = sum(weight.elements for weight in self.state.trained if weight.evidence is Evidence.ASSUMED)

    def result(self) -> Estimates:
        choices = [parse_choice(text, self.layout) for text in self.scenario.optimizers or _COMMON_OPTIMIZERS]
        if not self.scenario.optimizers:
            if self.layout in STATES:
                choices = [choice for choice in choices if choice.style is self.layout]
            choices += [choice for choice in self.in_use if choice not in choices]
        rows = [self._row(choice) for choice in choices]
        warnings = self.checkpoint.warnings if self.checkpoint else []
        can_be_frozen = self.layout not in STATES and not self.is_converted
        if can_be_frozen and self.served_bytes > limits.MESSAGE_BYTES:
            size = format_bytes(self.served_bytes)
            warnings.append(f"A frozen graph would hold {size}, which exceeds the 2 GB limit of a protobuf.")
        return Estimates(
            checkpoint=self.checkpoint.path if self.checkpoint else None,
            warnings=warnings,
            style=self.style,
            trainable_elements=self.trained,
            assumed_elements=self.assumed,
            notes=[*self._difference_from_now(rows), self._layout_note(rows), *self._assumptions(rows)],
            estimates=rows,
            converted=self.is_converted,
        )

    def _row(self, choice: OptimizerChoice) -> Estimate:
        state = self.state
        scenario = self.scenario
        is_in_use = choice in self.in_use
        kept = state.weight_bytes + state.average_bytes + state.optimizer_bytes(choice)
        saved = kept + state.bookkeeping_bytes
        training = kept + state.adapter_bytes + state.gradient_bytes
        if scenario.mixed_precision or (is_in_use and LOSS_SCALE in state.optimizers):
            saved += state.loss_scale_bytes(choice)
        if scenario.mixed_precision:
            training += _FLOAT16_BYTES * state.float32_elements
        return Estimate(
            optimizer=choice.label,
            style=choice.style,
            in_use=is_in_use,
            exact=state.is_exact(choice) and not self.is_converted,
            checkpoint_bytes=saved,
            inference_bytes=self.served_bytes,
            training_bytes=training,
            overhead=saved / self.served_bytes if self.served_bytes else None,
            run_bytes=saved * scenario.max_to_keep if scenario.max_to_keep else None,
        )

    def _difference_from_now(self, rows: list[Estimate]) -> list[str]:
        scenario = self.scenario
        changes_training = scenario.frozen or scenario.with_ema or scenario.mixed_precision
        row = next((row for row in rows if row.in_use), None)
        if self.checkpoint is None or row is None or len(self.in_use) != 1 or changes_training:
            return []
        now = self.checkpoint.bytes_of(self.checkpoint.rows_in_set("global"))
        if row.checkpoint_bytes == now:
            return []
        return [
            f"The checkpoint holds {now:,} bytes now; a stock {row.optimizer} would make it {row.checkpoint_bytes:,}."
        ]

    def _layout_note(self, rows: list[Estimate]) -> str:
        note = f"Optimizers are laid out as in {self.layout.framework}."
        if self.style is Style.UNKNOWN:
            note = f"The file does not say which framework wrote it. {note[:-1]}; --style picks another."
        for other in dict.fromkeys(row.style for row in rows if row.style is not self.layout):
            names = ", ".join(row.optimizer for row in rows if row.style is other)
            note += f" It has no {names}; {other.framework} stands in."
        return note

    def _assumptions(self, rows: list[Estimate]) -> list[str]:
        scenario = self.scenario
        everything = sum(weight.elements for weight in self.state.weights)
        share = "all" if self.trained == everything else f"{self.trained:,} of"
        counted = f"Slots are counted for {share} {everything:,} parameters"
        if self.assumed and self.checkpoint is not None:
            assumed = "all" if self.assumed == self.trained else f"{self.assumed:,}"
            counted += f"; {assumed} of them are only assumed to train"
        if self.state.adapter_bytes:
            counted = f"Slots are counted for the {self.trained:,} parameters that train with LoRA, of {everything:,}"
        notes = [f"{counted}."]
        rough = [row.optimizer for row in rows if not row.exact]
        if self.is_converted:
            notes += self._conversion_notes()
        elif rough and self.checkpoint is not None:
            notes.append(f"The weights do not decide all the state of {' and '.join(rough)}, so that is a lower bound.")
        elif rough:
            notes.append(f"The slots of {' and '.join(rough)} depend on shapes, so a count gives only a lower bound.")
        notes += self._untrained_note()
        if self.state.average_bytes:
            notes.append(f"Moving averages take {format_bytes(self.state.average_bytes)} of each checkpoint.")
        if scenario.cast:
            scales = ", before the scales that quantizing adds" if scenario.cast == "int8" else ""
            notes.append(f"Inference is with floats cast to {scenario.cast}{scales}; training keeps their own types.")
        if scenario.mixed_precision:
            notes.append("Mixed precision saves float32 weights and a loss scale, and trains with a float16 copy.")
        notes.append("Training memory is weights, gradients and slots. Activations come on top.")
        return notes

    def _untrained_note(self) -> list[str]:
        if self.checkpoint is None:
            return []
        source = self.checkpoint.source
        count = sum(1 for v in self.state.weights if v.role is Role.STATE and source.quantization_of(v.name))
        if not count:
            return []
        return [f"No slots are counted for {plural(count, 'quantized tensor')}, as integers do not train."]

    def _conversion_notes(self) -> list[str]:
        notes = [
            "This model was converted for inference, which can fold layers, narrow types and hide which weights were "
            "frozen. So these sizes are rough; estimate from the checkpoint that it was made from."
        ]
        if self.state.quantized:
            count = plural(len(self.state.quantized), "quantized weight")
            notes.append(f"Training needs floats, so checkpoint and training count {count} as float32.")
        return notes
