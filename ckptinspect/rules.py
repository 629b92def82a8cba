"""What can be wrong with a checkpoint: the rules of `verify` and `audit`, and the caveats that are only warned of."""

from enum import StrEnum
from typing import Self


class Severity(StrEnum):
    """How much a finding matters, from most to least."""

    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"

    def fails(self, *, strict: bool) -> bool:
        """Whether a finding of this severity fails the check."""
        return self is Severity.ERROR or (strict and self is Severity.WARNING)


class Rule(StrEnum):
    """Each rule's id, default severity and summary. The ids are public, and never change. Checks run in this order."""

    severity: Severity
    summary: str

    def __new__(cls, rule_id: str, severity: Severity = Severity.ERROR, summary: str = "") -> Self:
        rule = str.__new__(cls, rule_id)
        rule._value_ = rule_id
        rule.severity = severity
        rule.summary = summary
        return rule

    # Are the bytes intact? `verify` applies these, and `audit` all that follow too.
    UNREADABLE = "unreadable", Severity.ERROR, "The checkpoint could not be checked."
    DAMAGED_INDEX = "damaged-index", Severity.ERROR, "The index or header is damaged."
    DAMAGED_FILE = "damaged-file", Severity.ERROR, "A zip or HDF5 file is damaged."
    DAMAGED_GRAPH = "damaged-graph", Severity.ERROR, "The graph does not parse, or fails its checksum."
    DAMAGED_TENSOR = "damaged-tensor", Severity.ERROR, "A tensor fails its checksum."
    BAD_ENTRY = "bad-entry", Severity.ERROR, "An entry overlaps another, or does not fit its shape."
    MISSING_SHARD = "missing-shard", Severity.ERROR, "A data file is missing."
    MISSING_ASSET = "missing-asset", Severity.ERROR, "A file that the model needs is missing."
    SHORT_SHARD = "short-shard", Severity.ERROR, "A download or copy stopped early."
    MISMATCHED_SHARD = "mismatched-shard", Severity.ERROR, "The index and a shard come from different saves."
    LFS_POINTER = "lfs-pointer", Severity.ERROR, "A Git LFS pointer stands in for a file."
    UNFINISHED_SAVE = "unfinished-save", Severity.ERROR, "The save never finished."
    EXTRA_BYTES = "extra-bytes", Severity.ERROR, "A shard is longer than its index says."
    WINDOWS_SEPARATORS = "windows-separators", Severity.ERROR, "HDF5 groups are named with backslashes."

    # The tensors and their values
    NON_FINITE = "non-finite", Severity.ERROR, "A tensor holds NaN or Inf."
    NEGATIVE_VARIANCE = "negative-variance", Severity.ERROR, "A moving variance is negative."
    OPTIMIZER_STATE = "optimizer-state", Severity.WARNING, "Optimizer state is shipped."
    AVERAGED_WEIGHTS = (
        "averaged-weights",
        Severity.WARNING,
        "Averaged weights are present, and may be the ones to serve.",
    )
    STALE_BATCH_NORM = "stale-batch-norm", Severity.WARNING, "Batch-norm statistics were never updated."
    CONSTANT_WEIGHTS = "constant-weights", Severity.WARNING, "A weight matrix is all one value."
    HUGE_WEIGHTS = "huge-weights", Severity.WARNING, "A weight is so large that training has likely diverged."
    STALE_STATE = "stale-state", Severity.WARNING, "The state file does not lead to the checkpoint."
    WRONG_SUFFIX = "wrong-suffix", Severity.WARNING, "Keras refuses the file under this name."
    FLOAT64_WEIGHTS = "float64-weights", Severity.NOTE, "Weights are float64."
    FLOAT16_OVERFLOW = "float16-overflow", Severity.NOTE, "Values lie beyond the range of float16."
    DUPLICATE_TENSOR = "duplicate-tensor", Severity.NOTE, "A large tensor is stored twice."

    # What the policy sets
    BUDGET = "budget", Severity.ERROR, "A size budget is exceeded."
    FORBIDDEN_DTYPE = "forbidden-dtype", Severity.ERROR, "A weight has a dtype that the policy does not allow."
    REQUIRED_NAME = "required-name", Severity.ERROR, "A variable that the policy requires is absent."
    FORBIDDEN_NAME = "forbidden-name", Severity.ERROR, "A variable that the policy forbids is present."

    # The graph
    MISSING_VARIABLE = "missing-variable", Severity.ERROR, "The graph restores a variable that the checkpoint lacks."
    SHAPE_MISMATCH = "shape-mismatch", Severity.ERROR, "The graph restores a variable in another shape or dtype."
    INVALID_GRAPH = "invalid-graph", Severity.ERROR, "TensorFlow refuses to import the graph."
    UNKNOWN_OP = "unknown-op", Severity.WARNING, "The graph uses an op that TensorFlow does not have."
    SWOLLEN_META = "swollen-meta", Severity.WARNING, "The .meta holds big constants or repeated savers."
    UNSAFE_OP = "unsafe-op", Severity.WARNING, "The graph touches files or calls Python."
    TRAINING_OPS = "training-ops", Severity.WARNING, "Updates or dropout always run on the inference path."
    TRAINING_SWITCH = "training-switch", Severity.NOTE, "An input can switch updates or dropout on."
    NO_INPUT = "no-input", Severity.WARNING, "The model has no input to feed."
    UNINITIALIZED_TABLE = "uninitialized-table", Severity.WARNING, "A lookup table is never initialized."
    FROZEN_SIZE = "frozen-size", Severity.WARNING, "A frozen graph would exceed the 2 GB limit."

    # The code that loading would run
    LAMBDA_LAYER = "lambda-layer", Severity.WARNING, "A Keras Lambda layer carries code."
    OUTSIDE_REFERENCE = "outside-reference", Severity.WARNING, "A config or an HDF5 link leads outside the file."
    UNSAFE_PICKLE = "unsafe-pickle", Severity.ERROR, "A pickle names code that can run commands or touch files."
    PICKLED_CODE = "pickled-code", Severity.WARNING, "A pickle names an unfamiliar class or function."
    PICKLED_OBJECTS = "pickled-objects", Severity.NOTE, "torch.load refuses the file with weights_only=True."

    # The text that was saved with the tensors
    ACCESS_TOKEN = "access-token", Severity.WARNING, "An access token or password is saved."
    HOME_PATH = "home-path", Severity.NOTE, "A path in a home folder is saved."

    # What changed since the baseline
    GROWTH = "growth", Severity.ERROR, "What inference needs grew by more than the limit."
    SIZE_CHANGE = "size-change", Severity.NOTE, "What inference needs has another size than in the baseline."
    ADDED_WEIGHTS = "added-weights", Severity.NOTE, "Weights were added since the baseline."
    REMOVED_WEIGHTS = "removed-weights", Severity.NOTE, "Weights were removed since the baseline."
    RENAMED_WEIGHTS = "renamed-weights", Severity.NOTE, "Weights have other keys than in the baseline."
    RETYPED_WEIGHTS = "retyped-weights", Severity.NOTE, "Weights have another dtype or shape than in the baseline."
    CHANGED_SIGNATURE = "changed-signature", Severity.NOTE, "A serving signature differs from the baseline's."


# The rules that need a baseline.
BASELINE_RULES = frozenset(list(Rule)[list(Rule).index(Rule.GROWTH) :])
# The rules of `verify`.
INTEGRITY_RULES = frozenset(list(Rule)[: list(Rule).index(Rule.NON_FINITE)])
# The rules which mean that some of the checkpoint's values are not in its files.
VALUES_MISSING = frozenset({Rule.MISSING_SHARD, Rule.SHORT_SHARD, Rule.LFS_POINTER})


class Caveat(StrEnum):
    """Something to warn of when a checkpoint is opened, which is not a rule of its own."""

    LATER_STEP = "later-step"
    OTHER_CHECKPOINTS = "other-checkpoints"
    STATE_ELSEWHERE = "state-elsewhere"
    UNSEEN_GRAPH = "unseen-graph"
    UNREADABLE_CONFIG = "unreadable-config"
    NOT_FROZEN = "not-frozen"
    INCOMPLETE_LISTING = "incomplete-listing"


# What `audit` reports under `stale-state`.
STALE_STATE_PROBLEMS = frozenset({Rule.STALE_STATE, Caveat.LATER_STEP, Caveat.STATE_ELSEWHERE})
