"""What a checkpoint would weigh under each optimizer."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from math import prod
from typing import NamedTuple

from ckptinspect.classify.optimizers import LOSS_SCALE, OPTIMIZERS, STYLES, Shape, named, slot_shape
from ckptinspect.classify.saved_listing import in_keras_file
from ckptinspect.errors import CkptError
from ckptinspect.formats import dtypes
from ckptinspect.model import INFERENCE_ROLES, Checkpoint, Role, Variable, limits, total_bytes
from ckptinspect.scanner import scanned
from ckptinspect.storage.location import PathLike
from ckptinspect.text import format_bytes, parse_count, suggestion

CASTS = ("float16", "bfloat16", "int8", "float32", "float64")
_COMMON = ("sgd", "momentum", "adam", "adamw", "rmsprop", "adagrad", "adafactor", "lion")
_OPTIONS = ("momentum", "amsgrad", "centered")
_STEP_BYTES, _SCALAR_BYTES = 8, 4


class Estimate(NamedTuple):
    optimizer: str
    style: str
    in_use: bool
    exact: bool
    checkpoint_bytes: int
    inference_bytes: int
    training_bytes: int
    overhead: float | None
    run_bytes: int | None


class Estimates(NamedTuple):
    checkpoint: str | None
    warnings: list[str]
    style: str
    trainable_elements: int
    assumed_elements: int
    notes: list[str]
    estimates: list[Estimate]


class _Choice(NamedTuple):
    """A row of the optimizer table, in one style and with its options. `label` is how it was asked for."""

    label: str
    name: str
    style: str
    options: frozenset[str]

    def slots(self) -> list[str]:
        return [slot for slots in OPTIMIZERS[self.name].passes(self.style, self.options) for slot in slots]


def estimate(
    checkpoint: Checkpoint | PathLike | None = None,
    *,
    params: int | str | None = None,
    optimizers: Sequence[str] = (),
    style: str | None = None,
    with_ema: bool = False,
    cast: str | None = None,
    mixed_precision: bool = False,
    frozen: Sequence[str] = (),
    max_to_keep: int | None = None,
) -> Estimates:
    """Sizes under each optimizer, from a checkpoint's weights or from a count of float32 parameters."""
    for given, known, what in ((cast, CASTS, "dtype to cast to"), (style, STYLES, "style")):
        if given is not None and given not in known:
            raise CkptError(f"'{given}' is no {what}. The known ones are {', '.join(known)}.")
    if max_to_keep is not None and max_to_keep < 1:
        raise CkptError("max_to_keep must be 1 or more.")
    if params is not None and (checkpoint is not None or frozen):
        raise CkptError("--params takes the place of a checkpoint, and has no names for --frozen. Give one of them.")
    inventory = scanned(checkpoint or ".") if params is None else None
    model = _Model(inventory, params, frozen, with_ema)
    style = style or (inventory.style if inventory else "keras3")
    in_use = [model.variant_of(name, style) for name in model.optimizers if name in OPTIMIZERS]
    choices = [_parse(text, style) for text in optimizers or _COMMON]
    if not optimizers:
        choices += [mine for mine in in_use if not any(_alike(mine, other) for other in choices)]
    served = model.served_bytes(cast)
    rows = []
    for choice in choices:
        state = model.state_bytes(choice)
        saved = model.weight_bytes + model.bookkeeping_bytes + model.average_bytes + state
        if mixed_precision or (LOSS_SCALE in model.optimizers and any(_alike(choice, c) for c in in_use)):
            saved += model.loss_scale_bytes(choice.style, state)
        training = model.weight_bytes + model.gradient_bytes + model.average_bytes + state
        rows.append(
            Estimate(
                optimizer=choice.label,
                style=choice.style,
                in_use=any(_alike(choice, mine) for mine in in_use),
                exact=inventory is not None or not {"r", "muon_velocity"} & set(choice.slots()),
                checkpoint_bytes=saved,
                inference_bytes=served,
                training_bytes=training + (2 * model.float32_elements if mixed_precision else 0),
                overhead=saved / served if served else None,
                run_bytes=max_to_keep and saved * max_to_keep,
            )
        )
    warnings = inventory.warnings if inventory else []
    if served > limits.MESSAGE_BYTES:
        warnings.append(f"A frozen graph would hold {format_bytes(served)}, past the 2 GB limit of a protobuf.")
    trained = sum(weight.elements for weight in model.trained)
    assumed = sum(weight.elements for weight in model.trained if weight.evidence == "assumed")
    notes = _notes(rows, style, trained, assumed if inventory else 0, model, cast, mixed_precision)
    now = total_bytes(inventory.select(["global"])) if inventory else 0
    mine = [row for row in rows if row.in_use and len(in_use) == 1 and not (frozen or with_ema or mixed_precision)]
    if mine and mine[0].checkpoint_bytes != now:
        stock = f"a stock {mine[0].optimizer} would make it {mine[0].checkpoint_bytes:,}"
        notes.insert(0, f"The checkpoint holds {now:,} bytes now; {stock}.")
    return Estimates(inventory.path if inventory else None, warnings, style, trained, assumed, notes, rows)


def _parse(text: str, style: str) -> _Choice:
    """`adam`, `adam+amsgrad` or `rmsprop+centered+momentum`, in the style wanted or the nearest that has it."""
    words = [word for word in re.split(r"[-+:,_ ]+", text.strip().lower()) if word]
    options = {word for word in words if word in _OPTIONS}
    rest = "".join(word for word in words if word not in _OPTIONS)
    name = named(rest) if rest else {"momentum": "sgd", "amsgrad": "adam"}.get("".join(options))
    known = [row.name for row in OPTIMIZERS.values() if row.styles]
    if name is None or name not in known:
        raise CkptError(f"'{text}' is no optimizer.{suggestion(text, known)} The known ones are {', '.join(known)}.")
    label = "+".join([name, *sorted(options)]) if rest else words[0]
    if style == "tf1" and name == "sgd" and options == {"momentum"}:
        return _Choice(label, "momentum", style, frozenset())
    if style == "tf1" and name == "rmsprop":
        options.discard("momentum")  # its momentum slot is always there
    if (name, style) == ("sgd", "keras2"):
        options.discard("momentum")  # likewise
    row = OPTIMIZERS[name]
    for candidate in (style, *reversed(STYLES)):
        if candidate in row.styles and options <= set(row.options(candidate)):
            return _Choice(label, name, candidate, frozenset(options))
    variants = sorted({f"{name}+{option}" for known_style in row.styles for option in row.options(known_style)})
    raise CkptError(f"'{text}' is no variant of {row.title}. It has {', '.join(variants) or 'none'}.")


def _alike(one: _Choice, other: _Choice) -> bool:
    return one[1:] == other[1:]


class _Model:
    """The weights, and the container that decides which of an optimizer's scalars get saved."""

    def __init__(
        self, checkpoint: Checkpoint | None, params: int | str | None, frozen: Sequence[str], with_ema: bool
    ) -> None:
        variables = checkpoint.variables if checkpoint else [_one_vector(params or 0)]
        held = {v.name for pattern in frozen for v in checkpoint.find(pattern)} if checkpoint else set()
        self.shapes_known = checkpoint is not None
        self.optimizers = checkpoint.optimizers if checkpoint else ()
        self.format = checkpoint.format if checkpoint else "tf-bundle"
        if checkpoint and checkpoint.source.recorded:
            self.format = in_keras_file(checkpoint.source.entries) or self.format
        self.weights = [v for v in variables if v.role in INFERENCE_ROLES]
        self.trained = [v for v in self.weights if v.role is Role.TRAINABLE and v.name not in held]
        self.slots = [v for v in variables if v.role is Role.SLOT]
        self.weight_bytes, self.gradient_bytes = total_bytes(self.weights), total_bytes(self.trained)
        self.bookkeeping_bytes = total_bytes(v for v in variables if v.role is Role.BOOKKEEPING)
        self.float32_elements = sum(v.elements for v in self.weights if v.dtype == "float32")
        averages = [v for v in variables if v.role is Role.AVERAGE and v.slot_of not in held]
        averaged = {v.slot_of for v in averages}
        fresh = [v for v in self.trained if with_ema and v.name not in averaged and None not in averaged]
        self.average_bytes = total_bytes(averages + fresh)
        # Alike weights get alike slots, and a huge checkpoint has few kinds.
        self.kinds: Counter[tuple[Shape, int, str]] = Counter(
            (v.shape, dtypes.width(v.dtype), "embedding" if "embedding" in v.label.lower() else "")
            for v in self.trained
            if not re.search(r"(?:^|/)(?:inputs|kernel|outputs_grad)_(?:scale|amax_history)$", v.label)
        )

    def served_bytes(self, cast: str | None) -> int:
        floats = [v for v in self.weights if cast and v.dtype in dtypes.FLOATS]
        return self.weight_bytes - total_bytes(floats) + sum(v.elements for v in floats) * dtypes.width(cast or "")

    def state_bytes(self, choice: _Choice) -> int:
        scalars = OPTIMIZERS[choice.name].scalars(choice.style)
        if self._is_list_only(choice.style):
            scalars = ("iter", "momentum_cache") if "momentum_cache" in scalars else ("iter",)
        return self._slot_bytes(choice) + sum(_STEP_BYTES if s == "iter" else _SCALAR_BYTES for s in scalars)

    def _is_list_only(self, style: str) -> bool:
        """Keras 2 writes only the optimizer's list of weights to HDF5, without its settings and stubs."""
        return style.startswith("keras2") and self.format.startswith("keras")

    def _slot_bytes(self, choice: _Choice) -> int:
        size, slots = 0, choice.slots()
        if not self.shapes_known:
            # Large matrices are nearly all of a large model, and what they need is a lower bound.
            return 0 if "r" in slots else self.gradient_bytes * (len(slots) - ("muon_velocity" in slots))
        for (weight, width, label), count in self.kinds.items():
            for slot in slots:
                shape = slot_shape(slot, weight, label, not self._is_list_only(choice.style))
                if shape is not None:
                    is_stub = slot in ("r", "c") and not shape
                    size += count * (_SCALAR_BYTES if is_stub else prod(shape) * width)
        return size

    def loss_scale_bytes(self, style: str, state: int) -> int:
        own = 0 if self._is_list_only(style) else (_STEP_BYTES + _SCALAR_BYTES) * (2 if style == "keras3" else 1)
        return own + state * self._stores_state_twice(style)

    def _stores_state_twice(self, style: str) -> bool:
        """In these files the wrapper's list repeats its inner optimizer's."""
        return style in ("keras2", "keras3") and self.format in ("keras-v3", "keras-weights-h5")

    def variant_of(self, name: str, style: str) -> _Choice:
        """The options under which this optimizer keeps as many slots as the checkpoint has for most weights."""
        row = OPTIMIZERS[name]
        if not row.styles:
            return _parse("momentum", style)._replace(label=name)  # each of these keeps one slot
        style = _parse(name, style).style
        name, options = (row := OPTIMIZERS[_parse(name, style).name]).name, row.options(style)
        counts = Counter(Counter(slot.slot_of for slot in self.slots).values()).most_common(1)
        doubled = LOSS_SCALE in self.optimizers and self._stores_state_twice(style)
        kept = counts[0][0] // (1 + doubled) if counts and len(set(self.optimizers) - {LOSS_SCALE}) == 1 else 0
        variants = [
            _Choice("+".join([name, *sorted(chosen)]), name, style, frozenset(chosen))
            for count in range(len(options) + 1)
            for chosen in combinations(options, count)
        ]
        words = {slot.label.rpartition("/")[2] for slot in self.slots}
        return min(variants, key=lambda v: (len(v.slots()) != kept, len(v.options), -len(words & set(v.slots()))))


def _one_vector(params: int | str) -> Variable:
    count = parse_count(params) if isinstance(params, str) else params
    if count < 1:
        raise CkptError(f"'{params}' is not a count of parameters. Give one such as 125M or 7B.")
    return Variable(
        "", "", "float32", (count,), count, 4 * count, None, Role.TRAINABLE, (), "", None, "assumed", None, None
    )


def _notes(
    rows: list[Estimate], style: str, trained: int, assumed: int, model: _Model, cast: str | None, mixed: bool
) -> list[str]:
    everything = sum(weight.elements for weight in model.weights)
    slots = f"Slots are counted for {'all' if trained == everything else f'{trained:,} of'} {everything:,} parameters"
    if assumed:
        slots += f"; {'all' if assumed == trained else f'{assumed:,}'} of them are only assumed to train"
    notes = [f"Optimizers are laid out as in {STYLES[style]}.", f"{slots}."]
    for other in dict.fromkeys(row.style for row in rows if row.style != style):
        names = ", ".join(row.optimizer for row in rows if row.style == other)
        notes[0] += f" It has no {names}; {STYLES[other]} stands in."
    if rough := [row.optimizer for row in rows if not row.exact]:
        notes.append(f"The slots of {' and '.join(rough)} depend on shapes, so a count gives only a lower bound.")
    if model.average_bytes:
        notes.append(f"Moving averages take {format_bytes(model.average_bytes)} of each checkpoint.")
    if cast:
        extra = ", before the scales that quantizing adds" if cast == "int8" else ""
        notes.append(f"Inference is with floats cast to {cast}{extra}; training keeps their own types.")
    if mixed:
        notes.append("Mixed precision saves float32 weights and a loss scale, and trains with a float16 copy.")
    notes.append("Training memory is weights, gradients and slots. Activations come on top.")
    return notes
