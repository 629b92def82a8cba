"""Telling an optimizer from its name or its slots, and the shapes of those slots."""

import re
from collections.abc import Iterable

from ckptinspect.classify.optimizer_table import OPTIMIZERS
from ckptinspect.classify.state_table import TITLES
from ckptinspect.model.dtypes import Shape
from ckptinspect.model.patterns import lazy_pattern
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style

LOSS_SCALE = "loss_scale"
UNKNOWN = "unknown"
# Adafactor's slots for the rows and the columns of a matrix.
FACTORED_SLOTS = ("r", "c")
# Muon keeps this slot only for the weights that it leaves to AdamW.
MUON_VELOCITY = "muon_velocity"
# Keras 2.1 to 2.3 kept a stub in place of each amsgrad slot.
UNUSED_SLOT = "unused"
AVERAGE_WORD = lazy_pattern(r"(?i)(?:ExponentialMovingAverage|ema|average|avg|shadow|moving_?average|polyak)(?:_\d+)?")

_OTHER_NAMES = {"gradientdescent": "sgd", "adamweightdecay": "adamw", "lossscale": LOSS_SCALE}
# Scalars that distinguish some third-party optimizers from Adam.
_THIRD_PARTY_SCALARS = {"weight_decay": "adamw", "weight_decay_rate": "lamb"}


def _by_suffix() -> dict[str, str]:
    names = {}
    for row in OPTIMIZERS.values():
        suffixes = set(row.suffixes)
        if Style.TF1 in row.layouts:
            suffixes |= row.possible_slots(Style.TF1)
        names.update(dict.fromkeys(suffixes, row.name))
    return names


BY_UPDATE_OP = {op: row.name for row in OPTIMIZERS.values() for op in row.update_ops}
# Suffixes that name an optimizer, and so are rarely a weight's name.
BY_SUFFIX = _by_suffix()
# Keras's slot names, which are also common names for weights.
SLOT_WORDS = {slot for row in OPTIMIZERS.values() for style in row.keras_styles for slot in row.possible_slots(style)}
SCALAR_NAMES = {scalar for row in OPTIMIZERS.values() for style in row.layouts for scalar in row.scalars(style)}


def slot_shape(slot: str, weight: Shape, *, is_embedding: bool, has_stubs: bool) -> Shape | None:
    """None where the weight gets no such slot. With `has_stubs`, a scalar stands in for a factor of a vector."""
    if slot in FACTORED_SLOTS:
        if len(weight) < 2:
            return () if has_stubs else None
        return weight[:-1] if slot == "r" else weight[:-2] + weight[-1:]
    if slot == MUON_VELOCITY:
        return weight if len(weight) != 2 or is_embedding else None
    if slot == UNUSED_SLOT:
        return (1,)
    return weight


def is_embedding(label: str) -> bool:
    """As Muon tells one."""
    return "embedding" in label.lower()


def fits(slot: Shape, weight: Shape) -> bool:
    """Whether a slot of this shape can belong to the weight. A factored slot lacks one of its dimensions."""
    return slot == weight or any(slot == weight[:axis] + weight[axis + 1 :] for axis in range(len(weight)))


def role_of_slot(slot: str) -> Role:
    return Role.AVERAGE if AVERAGE_WORD.fullmatch(slot) else Role.SLOT


def named(text: str) -> str | None:
    """The optimizer behind a class or instance name, such as `Custom>Adam`, `rm_sprop` or `adam_1`."""
    word = re.sub(r"_\d+$", "", text.rpartition(">")[2])
    word = word.lower().replace("_", "").removesuffix("v3").removesuffix("optimizer")
    return word if word in OPTIMIZERS else _OTHER_NAMES.get(word)


def first_named(words: Iterable[str]) -> str | None:
    """The first optimizer that one of the words names."""
    for word in words:
        name = named(word)
        if name:
            return name
    return None


def identify(slots: Iterable[str], scalars: Iterable[str] = (), style: Style = Style.KERAS2_LEGACY) -> str:
    """The likeliest optimizer to keep exactly these slots and scalars."""
    slots = set(slots)
    scalars = {scalar.lstrip("_") for scalar in scalars}
    if slots == {"m", "v"}:
        for scalar, name in _THIRD_PARTY_SCALARS.items():
            if scalar in scalars:
                return name
    rows = [row for row in OPTIMIZERS.values() if style in row.layouts]
    fitting = [row for row in rows if set(row.slots(style)) <= slots <= row.possible_slots(style)]
    if not fitting:
        return UNKNOWN
    return max(fitting, key=lambda row: len(scalars.intersection(row.scalars(style)))).name


def title(name: str) -> str:
    return OPTIMIZERS[name].title if name in OPTIMIZERS else TITLES.get(name, name)


def can_be_slotless(name: str) -> bool:
    row = OPTIMIZERS.get(name)
    return row is not None and any(not row.slots(style) for style in row.layouts)


def is_placeholder(slot_label: str) -> bool:
    """Early Keras kept one number in place of each AMSGrad slot, when that option was off."""
    return slot_label.endswith(f"/{UNUSED_SLOT}")
