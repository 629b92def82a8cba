"""The table of optimizers: their slots and scalars in each generation of the API."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from ckptinspect.model.style import Style

# An optimizer makes the slots of one pass together, for each weight in turn. Then the next pass starts.
Passes = tuple[tuple[str, ...], ...]

# Every optimizer of a style has these. The step counter is an int64 and every other scalar a float32.
_COMMON_SCALARS: dict[Style, tuple[str, ...]] = {
    Style.TF1: (),
    Style.KERAS2_LEGACY: ("iter", "learning_rate", "decay"),
    Style.KERAS2: ("iter", "learning_rate"),
    Style.KERAS3: ("iter", "learning_rate"),
}


class Layout(NamedTuple):
    """What an optimizer keeps in one style."""

    passes: list[list[str]]
    scalars: tuple[str, ...] = ()
    # The slots that only an option adds, each with that option.
    optional: Mapping[str, str] = {}


class Optimizer(NamedTuple):
    """A row of the table. One without layouts can be recognised, but not estimated."""

    name: str
    title: str
    layouts: Mapping[Style, Layout] = {}
    # Its `Apply...` ops in a graph, without that word.
    update_ops: tuple[str, ...] = ()
    # What hand-written and third-party versions call their slots.
    suffixes: tuple[str, ...] = ()

    @property
    def keras_styles(self) -> list[Style]:
        return [style for style in self.layouts if style.is_keras]

    def passes(self, style: Style, options: Collection[str] = ()) -> Passes:
        layout = self.layouts[style]
        unused = {slot for slot, option in layout.optional.items() if option not in options}
        passes = [tuple(slot for slot in slots if slot not in unused) for slots in layout.passes]
        return tuple(slots for slots in passes if slots)

    def slots(self, style: Style, options: Collection[str] = ()) -> list[str]:
        return [slot for slots in self.passes(style, options) for slot in slots]

    def options(self, style: Style) -> list[str]:
        return list(self.layouts[style].optional.values())

    def possible_slots(self, style: Style) -> set[str]:
        """Under any options."""
        return set(self.slots(style, self.options(style)))

    def scalars(self, style: Style) -> tuple[str, ...]:
        return _COMMON_SCALARS[style] + self.layouts[style].scalars


def _in_keras_2_and_3(layout: Layout) -> dict[Style, Layout]:
    return {Style.KERAS2: layout, Style.KERAS3: layout}


_KERAS2_ADAM = Layout([["m", "v"], ["vhat"]], optional={"vhat": "amsgrad"})
_KERAS3_ADAM = Layout([["momentum", "velocity"], ["velocity_hat"]], optional={"velocity_hat": "amsgrad"})

# Where several fit the same slots, the earlier row is the guess.
_ROWS = (
    Optimizer(
        "sgd",
        "SGD",
        {
            Style.TF1: Layout([]),
            Style.KERAS2_LEGACY: Layout([["momentum"]], ("momentum",), optional={"momentum": "momentum"}),
            Style.KERAS2: Layout([["m"]]),
            Style.KERAS3: Layout([["momentum"]], optional={"momentum": "momentum"}),
        },
        update_ops=("GradientDescent", "KerasMomentum"),
    ),
    Optimizer("momentum", "Momentum", {Style.TF1: Layout([["Momentum"]])}, update_ops=("Momentum",)),
    Optimizer(
        "adam",
        "Adam",
        {
            Style.TF1: Layout([["Adam", "Adam_1"]], ("beta1_power", "beta2_power")),
            Style.KERAS2_LEGACY: Layout([["m"], ["v"], ["vhat"]], ("beta_1", "beta_2"), optional={"vhat": "amsgrad"}),
            Style.KERAS2: _KERAS2_ADAM,
            Style.KERAS3: _KERAS3_ADAM,
        },
        update_ops=("Adam", "AdamWithAmsgrad"),
        suffixes=("exp_avg", "exp_avg_sq"),
    ),
    Optimizer(
        "adamw",
        "AdamW",
        {Style.KERAS2: _KERAS2_ADAM, Style.KERAS3: _KERAS3_ADAM},
        suffixes=("adam_m", "adam_v", "AdamW", "AdamWeightDecayOptimizer"),
    ),
    Optimizer(
        "rmsprop",
        "RMSprop",
        {
            Style.TF1: Layout([["RMSProp", "RMSProp_2", "RMSProp_1"]], optional={"RMSProp_2": "centered"}),
            Style.KERAS2_LEGACY: Layout(
                [["rms"], ["momentum"], ["mg"]],
                ("momentum", "rho"),
                optional={"momentum": "momentum", "mg": "centered"},
            ),
            **_in_keras_2_and_3(
                Layout(
                    [["velocity"], ["momentum"], ["average_gradient"]],
                    optional={"momentum": "momentum", "average_gradient": "centered"},
                )
            ),
        },
        update_ops=("RMSProp", "CenteredRMSProp"),
    ),
    Optimizer(
        "adagrad",
        "Adagrad",
        {
            Style.TF1: Layout([["Adagrad"]]),
            Style.KERAS2_LEGACY: Layout([["accumulator"]]),
            **_in_keras_2_and_3(Layout([["accumulator"]])),
        },
        update_ops=("Adagrad",),
    ),
    Optimizer(
        "adadelta",
        "Adadelta",
        {
            Style.TF1: Layout([["Adadelta", "Adadelta_1"]]),
            Style.KERAS2_LEGACY: Layout([["accum_grad"], ["accum_var"]], ("rho",)),
            **_in_keras_2_and_3(Layout([["accumulated_grad", "accumulated_delta_var"]])),
        },
        update_ops=("Adadelta",),
    ),
    Optimizer(
        "ftrl",
        "Ftrl",
        {
            Style.TF1: Layout([["Ftrl", "Ftrl_1"]]),
            Style.KERAS2_LEGACY: Layout(
                [["accumulator"], ["linear"]],
                ("beta", "l1_regularization_strength", "l2_regularization_strength", "learning_rate_power"),
            ),
            **_in_keras_2_and_3(Layout([["accumulator", "linear"]])),
        },
        update_ops=("Ftrl",),
    ),
    Optimizer(
        "adafactor",
        "Adafactor",
        _in_keras_2_and_3(Layout([["r", "c", "v"]])),
        suffixes=(
            "Adafactor",
            *("slot_v", "slot_vr", "slot_vc", "slot_m"),
            *("adafactor_v", "adafactor_vr", "adafactor_vc", "adafactor_m"),
        ),
    ),
    Optimizer(
        "adamax",
        "Adamax",
        {
            Style.KERAS2_LEGACY: Layout([["m"], ["v"]], ("beta_1", "beta_2")),
            Style.KERAS2: Layout([["m", "u"]]),
            Style.KERAS3: Layout([["momentum", "norm"]]),
        },
        update_ops=("AdaMax",),
        suffixes=("AdaMax",),
    ),
    Optimizer(
        "nadam",
        "Nadam",
        {
            Style.KERAS2_LEGACY: Layout([["m"], ["v"]], ("beta_1", "beta_2", "momentum_cache")),
            Style.KERAS2: Layout([["m", "v"]], ("u_product",)),
            Style.KERAS3: Layout([["momentum", "velocity"]], ("u_product",)),
        },
        suffixes=("Nadam",),
    ),
    Optimizer(
        "lamb",
        "LAMB",
        {Style.KERAS3: Layout([["momentum", "velocity"]])},
        suffixes=("LAMB", "LAMBOptimizer", "lamb_m", "lamb_v"),
    ),
    Optimizer(
        "lion", "Lion", {Style.KERAS2: Layout([["m"]]), Style.KERAS3: Layout([["momentum"]])}, suffixes=("Lion",)
    ),
    Optimizer("muon", "Muon", {Style.KERAS3: Layout([["momentum", "muon_velocity"]])}),
    Optimizer("schedulefreeadamw", "ScheduleFreeAdamW", {Style.KERAS3: Layout([["momentum", "velocity"]])}),
    Optimizer("adagradda", "AdagradDA", {Style.TF1: Layout([["AdagradDA", "AdagradDA_1"]])}, update_ops=("AdagradDA",)),
    Optimizer(
        "proximaladagrad",
        "ProximalAdagrad",
        {Style.TF1: Layout([["ProximalAdagrad"]])},
        update_ops=("ProximalAdagrad",),
    ),
    Optimizer(
        "proximalgradientdescent",
        "ProximalGradientDescent",
        {Style.TF1: Layout([])},
        update_ops=("ProximalGradientDescent",),
    ),
    Optimizer("addsign", "AddSign", update_ops=("AddSign",), suffixes=("AddSignOptimizer",)),
    Optimizer("powersign", "PowerSign", update_ops=("PowerSign",), suffixes=("PowerSignOptimizer",)),
    Optimizer("lars", "LARS", suffixes=("LARSOptimizer",)),
)
OPTIMIZERS = {row.name: row for row in _ROWS}
