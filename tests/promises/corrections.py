"""The released results that were wrong, and so may differ. Add a row only with a reason that a user would accept."""

import re
from dataclasses import dataclass

from tests.promises.comparison import MISSING, Change

ANY_VALUE = object()


@dataclass(frozen=True)
class Correction:
    """`cases` is searched for in a case's name, and `fields` must match a change's whole field."""

    reason: str
    cases: str
    fields: str
    corrected: object = ANY_VALUE
    # If given, it must match the whole released value.
    released: str | None = None

    def explains(self, case: str, change: Change) -> bool:
        if self.released is not None and not re.fullmatch(self.released, str(change.released)):
            return False
        if not re.search(self.cases, case) or not re.fullmatch(self.fields, change.field):
            return False
        if self.corrected is ANY_VALUE:
            return change.today != MISSING
        return change.today == self.corrected


CORRECTIONS = [
    Correction(
        reason="A label had TensorFlow's `/.ATTRIBUTES/VARIABLE_VALUE` in JSON and CSV, and not in tables or exports.",
        cases=r"",
        fields=r".*\.label",
        released=r".*/\.ATTRIBUTES/VARIABLE_VALUE",
    ),
    Correction(
        reason="A variable whose own name has no scope was given none, though its place among the objects says one.",
        cases=r"^(ls|size) fixtures/keras2/saved_model ",
        fields=r"output\.(variables\.\d+\.scope|groups\.\d+\.key)",
        released=r"|\(no scope\)",
    ),
    Correction(
        reason="Dotted names had no scopes, and their optimizer state and statistics were taken for trainable weights.",
        cases=r"^ls .*dotted\.safetensors",
        fields=r"output\.(optimizers|(variables|rows)\.\d+\.(scope|role|sets|slot_of|evidence))",
    ),
    Correction(
        reason="Dotted names all fell into one group, with no scope.",
        cases=r"^size .*dotted-weights\.safetensors --by-scope",
        fields=r"output\.(groups|rows)(\..*)?",
    ),
    Correction(
        reason="Safetensors and NumPy files do not say which framework wrote them, and were called TensorFlow 1's.",
        cases=r"\.(safetensors|npz|npy)\b(?!.*--style)",
        fields=r"output\.((estimates|rows)\.\d+\.)?style",
        corrected="unknown",
    ),
    Correction(
        reason="Estimates for safetensors and NumPy files assumed TensorFlow 1's optimizer layout.",
        cases=r"^estimate \S+\.(safetensors|npz|npy)\b(?!.*--style)",
        fields=r"output\.(estimates|rows)\.\d+\.(style|exact|checkpoint_bytes|training_bytes|overhead)",
    ),
    Correction(
        reason="Mixed precision counted a second copy of weights that do not train, such as moving statistics.",
        cases=r"^estimate fixtures/keras3/model\.keras .*--mixed-precision",
        fields=r"output\.(estimates|rows)\.\d+\.training_bytes",
    ),
    Correction(
        reason="An audit that reads no values now lists the newer rule `huge-weights` as skipped too.",
        cases=r"^audit$",
        fields=r"result\.results\.0\.skipped",
        corrected=[
            {"rule": rule, "reason": "<str>"}
            for rule in (
                *("damaged-tensor", "non-finite", "negative-variance", "stale-batch-norm", "constant-weights"),
                *("huge-weights", "float16-overflow"),
            )
        ],
    ),
    Correction(
        reason="A failed report was true, like any tuple, so `assert audit(...)` could never fail.",
        cases=r"^bool of a failed",
        fields=r"result",
        corrected=False,
    ),
]


def is_correction(case: str, change: Change) -> bool:
    return any(correction.explains(case, change) for correction in CORRECTIONS)
