"""What the optimizers of PyTorch and Optax keep, with a row for each choice of options."""

from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import NamedTuple

from ckptinspect.model.style import Style


class State(NamedTuple):
    """PyTorch keeps the scalars for each weight, and Optax once."""

    title: str
    slots: tuple[str, ...]
    scalars: tuple[str, ...]
    options: frozenset[str]

    @property
    def name(self) -> str:
        return self.title.lower()

    @property
    def label(self) -> str:
        return "+".join([self.name, *sorted(self.options)])


def _rows(titles: str, slots: str, scalars: str = "", *, always: str = "", **optional: str) -> list[State]:
    """Each text is a list of words. `optional` has the slot that each option adds."""
    return [
        State(
            title,
            (*slots.split(), *(optional[option] for option in chosen)),
            tuple(scalars.split()),
            frozenset([*always.split(), *chosen]),
        )
        for title in titles.split()
        for count in range(len(optional) + 1)
        for chosen in combinations(optional, count)
    ]


# Where several fit the same slots, the earlier row is the guess.
STATES = {
    Style.PYTORCH: [
        *_rows("SGD", "", momentum="momentum_buffer"),
        *_rows("Adam AdamW", "exp_avg exp_avg_sq", "step", amsgrad="max_exp_avg_sq"),
        *_rows("RAdam", "exp_avg exp_avg_sq", "step"),
        *_rows("Nadam", "exp_avg exp_avg_sq", "step mu_product"),
        *_rows("SparseAdam", "exp_avg exp_avg_sq"),
        *_rows("Adamax", "exp_avg exp_inf", "step"),
        *_rows("RMSprop", "square_avg", "step", momentum="momentum_buffer", centered="grad_avg"),
        *_rows("Adagrad", "sum", "step"),
        *_rows("Adadelta", "square_avg acc_delta", "step"),
        *_rows("ASGD", "ax", "step eta mu"),
        *_rows("Rprop", "prev step_size", "step"),
        *_rows("Muon", "momentum_buffer"),
        *_rows("LBFGS", "d prev_flat_grad"),
        *_rows("Adafactor", "row_var col_var variance", "step"),
        *_rows(
            "Adafactor", "exp_avg_sq_row exp_avg_sq_col exp_avg_sq", "RMS", always="transformers", momentum="exp_avg"
        ),
    ],
    Style.OPTAX: [
        *_rows("SGD", "", momentum="trace"),
        *_rows("Adam", "mu nu", "count", amsgrad="nu_max"),
        *_rows("AdamW Nadam NadamW Adamax AdamaxW RAdam LAMB AdaBelief Yogi", "mu nu", "count"),
        *_rows("Lion", "mu", "count"),
        *_rows("RMSprop", "nu", momentum="trace", centered="mu"),
        *_rows("Adagrad", "sum_of_squares"),
        *_rows("Adadelta", "e_g e_x"),
        *_rows("Adafactor", "v_row v_col v", "count", momentum="ema"),
        *_rows("LARS", "trace"),
        *_rows("Rprop", "step_sizes prev_updates"),
        *_rows("Adan", "m v n g", "t"),
    ],
}
TITLES = {state.name: state.title for states in STATES.values() for state in states}

# Keys of a param group that tell apart PyTorch's optimizers with the same slots.
_GROUP_KEYS = {"momentum_decay": "nadam", "ns_steps": "muon", "history_size": "lbfgs"}


def name_optimizer(style: Style, slots: Iterable[str], group: Mapping[str, object] | None = None) -> str | None:
    """The likeliest optimizer to keep these slots, with or without its scalars. `group` is a PyTorch param group."""
    names = set(slots) - {"step", "count"}
    group = group or {}
    for key, name in _GROUP_KEYS.items():
        if key in group:
            return name
    if not names:
        return "sgd" if "dampening" in group else None
    fitting = [state.name for state in STATES[style] if _fits(state, names)]
    if not fitting:
        return None
    if fitting[0] != "adam" or not group:
        return fitting[0]
    if "amsgrad" in group:
        return "adamw" if group.get("decoupled_weight_decay") else "adam"
    if "decoupled_weight_decay" in group:
        return "radam"
    return "sparseadam" if "maximize" in group and "weight_decay" not in group else "adam"


def _fits(state: State, names: set[str]) -> bool:
    slots = set(state.slots)
    # In PyTorch's Adafactor, a weight has either the factors or the whole slot.
    lacks_factors = state.name == "adafactor" and not names.isdisjoint({"row_var", "variance", "exp_avg_sq_row"})
    return names <= slots.union(state.scalars) and (slots <= names or lacks_factors)
