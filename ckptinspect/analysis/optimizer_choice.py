"""An optimizer to estimate for: a row of the table, in one style and with its options."""

import re
from dataclasses import dataclass, field
from itertools import combinations

from ckptinspect.choices import require_one_of
from ckptinspect.classify.optimizer_table import OPTIMIZERS, Optimizer
from ckptinspect.classify.optimizers import named
from ckptinspect.classify.state_table import STATES, TITLES, State
from ckptinspect.errors import CkptError
from ckptinspect.model.style import Style

_OPTIONS = ("momentum", "amsgrad", "centered", "transformers")
# What an option means if it is given alone.
_OPTIMIZER_OF_OPTION = {"momentum": "sgd", "amsgrad": "adam"}
# These keep their momentum slot even if the momentum is zero.
_ALWAYS_WITH_MOMENTUM = {("rmsprop", Style.TF1), ("sgd", Style.KERAS2)}
_NEWEST_FIRST = (Style.KERAS3, Style.KERAS2, Style.KERAS2_LEGACY, Style.TF1)


@dataclass(frozen=True)
class OptimizerChoice:
    """Two are equal if they keep the same things, however they were asked for."""

    label: str = field(compare=False)
    name: str
    style: Style
    options: frozenset[str] = frozenset()
    # Its row, in the styles of PyTorch and Optax.
    state: State | None = None

    @property
    def slots(self) -> list[str]:
        return OPTIMIZERS[self.name].slots(self.style, self.options)

    @property
    def scalars(self) -> tuple[str, ...]:
        return OPTIMIZERS[self.name].scalars(self.style)

    def variants(self) -> list["OptimizerChoice"]:
        """The same optimizer under each choice of its options, the fewest first."""
        options = OPTIMIZERS[self.name].options(self.style)
        return [
            OptimizerChoice("+".join([self.name, *sorted(chosen)]), self.name, self.style, frozenset(chosen))
            for count in range(len(options) + 1)
            for chosen in combinations(options, count)
        ]


def parse_choice(text: str, style: Style) -> OptimizerChoice:
    """`adam`, `adam+amsgrad` or `rmsprop+centered+momentum`, in the style wanted or the newest that has it."""
    words = [word for word in re.split(r"[-+:,_ ]+", text.strip().lower()) if word]
    options = {word for word in words if word in _OPTIONS}
    rest = "".join(word for word in words if word not in _OPTIONS)
    name = (named(rest) if rest else _OPTIMIZER_OF_OPTION.get("".join(options))) or text
    name = rest if rest in TITLES else name
    estimable = [row.name for row in OPTIMIZERS.values() if row.layouts]
    require_one_of(name, list(dict.fromkeys([*estimable, *TITLES])), "optimizer")
    label = "+".join([name, *sorted(options)]) if rest else words[0]
    if style is Style.TF1 and name == "sgd" and options == {"momentum"}:
        return OptimizerChoice(label, "momentum", style)  # there it is an optimizer of its own
    if (name, style) in _ALWAYS_WITH_MOMENTUM:
        options.discard("momentum")
    row = OPTIMIZERS.get(name) or Optimizer(name, TITLES[name])
    for candidate in (style, *_NEWEST_FIRST, *STATES):
        for state in STATES.get(candidate, ()):
            if state.name == name and state.options == options:
                return OptimizerChoice(label, name, candidate, state.options, state)
        if candidate in row.layouts and options.issubset(row.options(candidate)):
            return OptimizerChoice(label, name, candidate, frozenset(options))
    variants = sorted({f"{name}+{option}" for known in row.layouts for option in row.options(known)})
    raise CkptError(
        f"'{text}' is not a variant of {row.title}", hint=f"Available variants: {', '.join(variants) or 'none'}."
    )
