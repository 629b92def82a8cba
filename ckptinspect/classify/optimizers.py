"""What is known about optimizers: their slots, shapes, scalars and names in each generation of the API."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

Shape = tuple[int, ...]
# The slots of one pass are created together for each weight in turn; then the next pass starts.
Passes = tuple[tuple[str, ...], ...]

STYLES = {"tf1": "TensorFlow 1", "keras2-legacy": "Keras 2 legacy", "keras2": "Keras 2", "keras3": "Keras 3"}
# Every optimizer of a style has these. The step counter is an int64 and every other scalar a float32.
STYLE_SCALARS = {
    "tf1": (),
    "keras2-legacy": ("iter", "learning_rate", "decay"),
    "keras2": ("iter", "learning_rate"),
    "keras3": ("iter", "learning_rate"),
}


class Optimizer(NamedTuple):
    """`styles` holds "slots; scalars" for each style that ships it.

    A comma starts a new pass, and `option:slot` is a slot that only that option adds.
    """

    name: str
    title: str
    styles: dict[str, str]
    update_ops: tuple[str, ...] = ()
    # What hand-written and third-party versions call their slots.
    suffixes: tuple[str, ...] = ()

    def _slots(self, style: str) -> list[list[tuple[str, str, str]]]:
        groups = self.styles[style].partition(";")[0].split(",")
        return [[word.rpartition(":") for word in group.split()] for group in groups]

    def passes(self, style: str, options: Collection[str] = ()) -> Passes:
        chosen = (tuple(slot for o, _, slot in group if not o or o in options) for group in self._slots(style))
        return tuple(filter(None, chosen))

    def options(self, style: str) -> list[str]:
        return [option for group in self._slots(style) for option, _, _ in group if option]

    def slot_names(self, style: str) -> set[str]:
        return {slot for group in self._slots(style) for _, _, slot in group}

    def scalars(self, style: str) -> tuple[str, ...]:
        return *STYLE_SCALARS[style], *self.styles[style].partition(";")[2].split()


def _row(
    name: str, title: str, ops: str = "", suffixes: str = "", *, keras: str | None = None, **styles: str
) -> Optimizer:
    spelt = {{"legacy": "keras2-legacy"}.get(style, style): slots for style, slots in styles.items()}
    both = {} if keras is None else {"keras2": keras, "keras3": keras}
    return Optimizer(name, title, spelt | both, tuple(ops.split()), tuple(suffixes.split()))


# Where several fit the same slots, the earlier row is the guess.
OPTIMIZERS = {
    row.name: row
    for row in (
        _row("sgd", "SGD", "GradientDescent KerasMomentum", tf1="", legacy="momentum:momentum; momentum",
             keras2="m", keras3="momentum:momentum"),
        _row("momentum", "Momentum", "Momentum", tf1="Momentum"),
        _row("adam", "Adam", "Adam AdamWithAmsgrad", "exp_avg exp_avg_sq",
             tf1="Adam Adam_1; beta1_power beta2_power", legacy="m, v, amsgrad:vhat; beta_1 beta_2",
             keras2="m v, amsgrad:vhat", keras3="momentum velocity, amsgrad:velocity_hat"),
        _row("adamw", "AdamW", "", "adam_m adam_v AdamW AdamWeightDecayOptimizer",
             keras2="m v, amsgrad:vhat", keras3="momentum velocity, amsgrad:velocity_hat"),
        _row("rmsprop", "RMSprop", "RMSProp CenteredRMSProp", tf1="RMSProp centered:RMSProp_2 RMSProp_1",
             legacy="rms, momentum:momentum, centered:mg; momentum rho",
             keras="velocity, momentum:momentum, centered:average_gradient"),
        _row("adagrad", "Adagrad", "Adagrad", tf1="Adagrad", legacy="accumulator", keras="accumulator"),
        _row("adadelta", "Adadelta", "Adadelta", tf1="Adadelta Adadelta_1", legacy="accum_grad, accum_var; rho",
             keras="accumulated_grad accumulated_delta_var"),
        _row("ftrl", "Ftrl", "Ftrl", tf1="Ftrl Ftrl_1", keras="accumulator linear",
             legacy="accumulator, linear; beta l1_regularization_strength l2_regularization_strength "
                    "learning_rate_power"),
        _row("adafactor", "Adafactor", "", "Adafactor slot_v slot_vr slot_vc slot_m adafactor_v adafactor_vr "
             "adafactor_vc adafactor_m", keras="r c v"),
        _row("adamax", "Adamax", "AdaMax", "AdaMax", legacy="m, v; beta_1 beta_2", keras2="m u",
             keras3="momentum norm"),
        _row("nadam", "Nadam", "", "Nadam", legacy="m, v; beta_1 beta_2 momentum_cache", keras2="m v; u_product",
             keras3="momentum velocity; u_product"),
        _row("lamb", "LAMB", "", "LAMB LAMBOptimizer lamb_m lamb_v", keras3="momentum velocity"),
        _row("lion", "Lion", "", "Lion", keras2="m", keras3="momentum"),
        _row("muon", "Muon", keras3="momentum muon_velocity"),
        _row("schedulefreeadamw", "ScheduleFreeAdamW", keras3="momentum velocity"),
        _row("adagradda", "AdagradDA", "AdagradDA", tf1="AdagradDA AdagradDA_1"),
        _row("proximaladagrad", "ProximalAdagrad", "ProximalAdagrad", tf1="ProximalAdagrad"),
        _row("proximalgradientdescent", "ProximalGradientDescent", "ProximalGradientDescent", tf1=""),
        _row("addsign", "AddSign", "AddSign", "AddSignOptimizer"),
        _row("powersign", "PowerSign", "PowerSign", "PowerSignOptimizer"),
        _row("lars", "LARS", "", "LARSOptimizer"),
    )
}  # fmt: skip
LOSS_SCALE = "loss_scale"
UNKNOWN = "unknown"
BY_UPDATE_OP = {op: row.name for row in OPTIMIZERS.values() for op in row.update_ops}
# Suffixes that name an optimizer, and so are rarely a weight's name.
BY_SUFFIX = {
    suffix: row.name
    for row in OPTIMIZERS.values()
    for suffix in (*row.suffixes, *(row.slot_names("tf1") if "tf1" in row.styles else ()))
}
# Keras's slot names, which are also common names for weights.
SLOT_WORDS = frozenset(
    slot for row in OPTIMIZERS.values() for style in row.styles.keys() - {"tf1"} for slot in row.slot_names(style)
)
AVERAGE_WORD = re.compile(r"(?i)(?:ExponentialMovingAverage|ema|average|avg|shadow|moving_?average|polyak)(?:_\d+)?")
# Scalars of optimizers that TensorFlow does not ship, which tell them from the Adam that they resemble.
_THIRD_PARTY_SCALARS = {"weight_decay_rate": "lamb", "weight_decay": "adamw"}


def slot_shape(slot: str, weight: Shape, label: str = "", placeholders: bool = True) -> Shape | None:
    """None where the weight gets no such slot."""
    if slot in ("r", "c"):
        if len(weight) < 2:
            return () if placeholders else None
        return weight[:-1] if slot == "r" else weight[:-2] + weight[-1:]
    if slot == "muon_velocity":
        return weight if len(weight) != 2 or "embedding" in label.lower() else None
    return (1,) if slot == "unused" else weight


def fits(slot: Shape, weight: Shape) -> bool:
    """Whether a factored slot of this shape can belong to the weight: it lacks one of its dimensions."""
    return slot == weight or any(slot == weight[:axis] + weight[axis + 1 :] for axis in range(len(weight)))


def named(text: str) -> str | None:
    """The optimizer behind a class or instance name, such as `Custom>Adam`, `rm_sprop` or `adam_1`."""
    word = re.sub(r"_\d+$", "", text.rpartition(">")[2]).lower().replace("_", "").removesuffix("v3")
    word = word.removesuffix("optimizer")
    word = {"gradientdescent": "sgd", "adamweightdecay": "adamw"}.get(word, word)
    return LOSS_SCALE if word == "lossscale" else word if word in OPTIMIZERS else None


def identify(slots: Iterable[str], scalars: Iterable[str] = (), style: str = "keras2-legacy") -> str:
    """The likeliest optimizer to keep exactly these slots and scalars."""
    slots, scalars = set(slots), {scalar.lstrip("_") for scalar in scalars}
    if slots == {"m", "v"} and (marks := scalars & _THIRD_PARTY_SCALARS.keys()):
        return _THIRD_PARTY_SCALARS[min(marks)]
    fitting = [
        row
        for row in OPTIMIZERS.values()
        if style in row.styles and {s for group in row.passes(style) for s in group} <= slots <= row.slot_names(style)
    ]
    best = max(fitting, key=lambda row: len(scalars & set(row.scalars(style))), default=None)
    return best.name if best else UNKNOWN


def title(name: str) -> str:
    return OPTIMIZERS[name].title if name in OPTIMIZERS else name


def can_be_slotless(name: str) -> bool:
    return name in OPTIMIZERS and any(not OPTIMIZERS[name].passes(style) for style in OPTIMIZERS[name].styles)
