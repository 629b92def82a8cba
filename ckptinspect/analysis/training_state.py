"""A model's weights, and the bytes that an optimizer would keep for them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from ckptinspect.analysis.devices import Memory
from ckptinspect.analysis.lora import plan_adapters
from ckptinspect.analysis.optimizer_choice import OptimizerChoice, parse_choice
from ckptinspect.analysis.scenario import Scenario
from ckptinspect.analysis.state_bytes import state_bytes
from ckptinspect.classify import optimizers
from ckptinspect.classify.optimizer_table import OPTIMIZERS
from ckptinspect.classify.state_table import STATES
from ckptinspect.classify.weight_names import FLOAT8_STATE
from ckptinspect.model import dtypes
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.dtypes import Kind, Shape
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.naming import SLASHES
from ckptinspect.model.roles import INFERENCE_ROLES, Role
from ckptinspect.model.source import OptimizerStorage
from ckptinspect.model.style import Style
from ckptinspect.model.variable import Variable, total_bytes

_STEP_BYTES = 8
_SCALAR_BYTES = 4


class _WeightKind(NamedTuple):
    """Weights of one kind get the same slots, and even a huge checkpoint has few kinds."""

    shape: Shape
    width: int
    is_embedding: bool


class TrainingState:
    """Made from a checkpoint, or from a count of parameters.

    Args:
        is_converted: Whether it is a copy for inference, whose quantized weights were floats in training.

    Attributes:
        trained: What gets gradients and slots, in the type that the optimizer updates.
        quantized: The trained weights that are stored quantized. They train, and are saved, as float32.
        weight_bytes: The weights as a checkpoint of this training would hold them.
        half_dtype: The type that mixed precision would compute in.
    """

    def __init__(self, model: Checkpoint | int, scenario: Scenario, is_converted: bool = False) -> None:
        self.has_shapes = isinstance(model, Checkpoint)
        self._is_mixed = scenario.mixed_precision
        frozen: set[str] = set()
        # Keras 3, which is the default, saves only .keras and .weights.h5 files.
        self._storage = OptimizerStorage(repeats_inner=scenario.style in (None, Style.KERAS3))
        if isinstance(model, Checkpoint):
            variables: Sequence[Variable] = model.distinct(model.variables)
            self.weights = model.distinct(model.with_role(*INFERENCE_ROLES))
            frozen = model.with_tied(v.name for pattern in scenario.frozen for v in model.find(pattern))
            self.optimizers = model.optimizers
            if model.style is not Style.UNKNOWN or model.source.optimizer_storage.repeats_inner:
                self._storage = model.source.optimizer_storage
            self._naming = model.naming
            self.adapters = [adapter for adapter in model.columns.adapters if adapter.kernel not in frozen]
            if scenario.lora_rank:
                self.adapters = plan_adapters(model, scenario.lora_rank, scenario.lora_targets, frozen)
                frozen = {weight.name for weight in self.weights}
        else:
            variables = self.weights = _counted_weights(model, scenario)
            self.adapters = []
            self.optimizers = ()
            self._naming = SLASHES
        trained = [v for v in self.weights if v.role is Role.TRAINABLE and v.name not in frozen]
        self._untrained_bytes = total_bytes(self.weights) - total_bytes(trained)
        self.quantized = [v for v in trained if is_converted and not dtypes.named(v.dtype).is_real_or_complex]
        widened = {v.name for v in self.quantized}
        if self._is_mixed:
            widened |= {v.name for v in trained if _is_float(v) and dtypes.named(v.dtype).width < dtypes.FLOAT32.width}
        self.trained = [_as_float32(v) if v.name in widened else v for v in trained]
        self.weight_bytes = self._untrained_bytes + total_bytes(self.trained)
        has_bfloat16 = scenario.gradient_dtype == "bfloat16" or any(v.dtype == "bfloat16" for v in self.weights)
        self.half_dtype = "bfloat16" if has_bfloat16 else "float16"

        slots = [v for v in variables if v.role is Role.SLOT]
        self._slots = [slot for slot in slots if not optimizers.is_placeholder(slot.label)]
        # LoRA's adapters get slots and gradients, and take memory in training, though no checkpoint holds them.
        shapes = [shape for adapter in self.adapters for shape in adapter.trained_shapes]
        unstored = [_unstored_weight(shape, Evidence.LORA) for shape in shapes]
        self.trained += unstored
        self.adapter_bytes = total_bytes(unstored)
        # New adapters say nothing about the slots that the file holds.
        self._slots_are_adapters = bool(unstored) and not scenario.lora_rank
        self._trained_bytes = total_bytes(self.trained)
        floats = [weight for weight in self.trained if _is_float(weight)]
        self._float_bytes = total_bytes(floats)
        self._float_elements = sum(weight.elements for weight in floats)
        self.bookkeeping_bytes = total_bytes(v for v in variables if v.role is Role.BOOKKEEPING)

        averages = [v for v in variables if v.role is Role.AVERAGE and v.slot_of not in frozen]
        averaged = {average.slot_of for average in averages}
        self.average_bytes = total_bytes(averages)
        # An average without an owner could be any weight's.
        if scenario.with_ema and None not in averaged:
            self.average_bytes += total_bytes(v for v in self.trained if v.name not in averaged)

        self._kinds: Counter[_WeightKind] = Counter()
        for weight in self.trained:
            if self._naming.leaf_of(weight.label) not in FLOAT8_STATE:
                # A block type has no width, and its slots would be floats.
                width = dtypes.named(weight.dtype).width or dtypes.FLOAT32.width
                self._kinds[_WeightKind(weight.shape, width, optimizers.is_embedding(weight.label))] += 1

    def memory(self, choice: OptimizerChoice, gradient_dtype: str | None) -> Memory:
        return Memory(
            weights=self._untrained_bytes + self._trained_bytes_as(self.half_dtype if self._is_mixed else None),
            master=self._float_bytes if self._is_mixed else 0,
            gradients=self._trained_bytes_as(gradient_dtype),
            slots=self.optimizer_bytes(choice),
            averages=self.average_bytes,
        )

    def _trained_bytes_as(self, dtype: str | None) -> int:
        if dtype is None:
            return self._trained_bytes
        return self._trained_bytes - self._float_bytes + dtypes.named(dtype).bytes_for(self._float_elements)

    def served_bytes(self, cast: str | None) -> int:
        stored = total_bytes(self.weights)
        if cast is None:
            return stored
        floats = [weight for weight in self.weights if _is_float(weight)]
        cast_bytes = dtypes.named(cast).bytes_for(sum(weight.elements for weight in floats))
        return stored - total_bytes(floats) + cast_bytes

    def is_exact(self, choice: OptimizerChoice) -> bool:
        if choice.state is not None:
            if choice.name == "muon":
                return all(len(kind.shape) == 2 for kind in self._kinds)
            has_steps = choice.style is Style.PYTORCH and bool(choice.state.scalars)
            return choice.name != "lbfgs" and (self.has_shapes or not (has_steps or choice.name == "adafactor"))
        depends_on_shapes = {*optimizers.FACTORED_SLOTS, optimizers.MUON_VELOCITY}
        return self.has_shapes or depends_on_shapes.isdisjoint(choice.slots)

    def optimizer_bytes(self, choice: OptimizerChoice) -> int:
        if choice.state is not None:
            if choice.name == "adafactor" and not self.has_shapes:
                return 0
            weights = [(kind.shape, kind.width, count) for kind, count in self._kinds.items()]
            return state_bytes(choice.state, choice.style, weights)
        scalars: Sequence[str] = choice.scalars
        if self._saves_list_only(choice.style):
            scalars = [scalar for scalar in scalars if scalar in ("iter", "momentum_cache")]
        return self._slot_bytes(choice) + sum(_STEP_BYTES if name == "iter" else _SCALAR_BYTES for name in scalars)

    def loss_scale_bytes(self, choice: OptimizerChoice) -> int:
        """What wrapping the optimizer adds to a checkpoint."""
        if choice.state is not None:
            return 0  # the scale is not part of these optimizers
        # A counter and the scale. In Keras 3 the wrapper has a step and a learning rate as well.
        own = _STEP_BYTES + _SCALAR_BYTES
        if choice.style is Style.KERAS3:
            own *= 2
        elif self._saves_list_only(choice.style):
            own = 0
        return own + self.optimizer_bytes(choice) if self.repeats_inner(choice.style) else own

    def _saves_list_only(self, style: Style) -> bool:
        """Keras 2 writes only the optimizer's list of weights to HDF5, without its settings and stubs."""
        return self._storage.list_only and style in (Style.KERAS2, Style.KERAS2_LEGACY)

    def repeats_inner(self, style: Style) -> bool:
        return self._storage.repeats_inner and style in (Style.KERAS2, Style.KERAS3)

    def _slot_bytes(self, choice: OptimizerChoice) -> int:
        slots = choice.slots
        if not self.has_shapes:
            # Large matrices are nearly all of a large model, and what they need is a lower bound.
            if any(slot in optimizers.FACTORED_SLOTS for slot in slots):
                return 0
            return self._trained_bytes * sum(1 for slot in slots if slot != optimizers.MUON_VELOCITY)
        has_stubs = not self._saves_list_only(choice.style)
        size = 0
        for kind, count in self._kinds.items():
            for slot in slots:
                shape = optimizers.slot_shape(slot, kind.shape, is_embedding=kind.is_embedding, has_stubs=has_stubs)
                if shape is None:
                    continue
                is_stub = slot in optimizers.FACTORED_SLOTS and not shape
                size += count * (_SCALAR_BYTES if is_stub else prod(shape) * kind.width)
        return size

    def optimizers_in_use(self, style: Style) -> list[OptimizerChoice]:
        if style in STATES:
            return [choice for name in self.optimizers for choice in self._closest_state(name, style)]
        return [self._variant_in_use(name, style) for name in self.optimizers if name in OPTIMIZERS]

    def _closest_state(self, name: str, style: Style) -> list[OptimizerChoice]:
        """The variant whose slots best match the words in the names of the stored ones, if the style has any."""
        words = {word for slot in self._slots for word in re.split(r"[/.]", f"{slot.name}/{slot.label}")}
        states = [state for state in STATES[style] if state.name == name]
        states.sort(key=lambda state: (-len(words.intersection(state.slots)), len(state.options)))
        return [parse_choice(state.label, style) for state in states[:1]]

    def _variant_in_use(self, name: str, style: Style) -> OptimizerChoice:
        """The options under which the optimizer keeps as many slots as the checkpoint has for most weights."""
        if not OPTIMIZERS[name].layouts:
            return replace(parse_choice("momentum", style), label=name)  # each of these keeps one slot
        plain = parse_choice(name, style)
        usual_count = self._usual_slot_count(plain.style)
        slot_names = {self._naming.leaf_of(slot.label) for slot in self._slots}

        def misfit(variant: OptimizerChoice) -> tuple[bool, int, int]:
            return len(variant.slots) != usual_count, len(variant.options), -len(slot_names.intersection(variant.slots))

        return min(plain.variants(), key=misfit)

    def _usual_slot_count(self, style: Style) -> int:
        """0 where several optimizers share the slots."""
        if not self._slots or len(set(self.optimizers) - {optimizers.LOSS_SCALE}) != 1:
            return 0
        slots_by_owner = Counter(slot.slot_of for slot in self._slots)
        [(count, _)] = Counter(slots_by_owner.values()).most_common(1)
        if self._slots_are_adapters:
            count = len(self._slots) // len(self.trained)
        is_doubled = optimizers.LOSS_SCALE in self.optimizers and self.repeats_inner(style)
        return count // 2 if is_doubled else count


def _is_float(weight: Variable) -> bool:
    return dtypes.named(weight.dtype).kind is Kind.FLOAT


def _counted_weights(count: int, scenario: Scenario) -> list[Variable]:
    """One weight for the parameters that train, and one for the rest."""
    dtype = dtypes.named(scenario.dtype or dtypes.FLOAT32.name)
    trained = scenario.trainable or count
    rest = _unstored_weight((count - trained,), Evidence.ASSUMED, dtype)._replace(role=Role.STATE)
    return [_unstored_weight((trained,), Evidence.ASSUMED, dtype), rest]


def _as_float32(weight: Variable) -> Variable:
    return weight._replace(dtype=dtypes.FLOAT32.name, bytes=dtypes.FLOAT32.bytes_for(weight.elements))


def _unstored_weight(shape: Shape, evidence: Evidence, dtype: dtypes.DType = dtypes.FLOAT32) -> Variable:
    count = prod(shape)
    return Variable(
        name="",
        label="",
        dtype=dtype.name,
        shape=shape,
        elements=count,
        bytes=dtype.bytes_for(count),
        stored_bytes=None,
        role=Role.TRAINABLE,
        sets=(),
        scope="",
        slot_of=None,
        evidence=evidence,
        device=None,
        shard=None,
        parameters=count,
    )
