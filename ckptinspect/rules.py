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
    DAMAGED_GRAPH = "damaged-graph", Severity.ERROR, "The graph cannot be parsed, or fails its checksum."
    DAMAGED_TENSOR = "damaged-tensor", Severity.ERROR, "A tensor fails its checksum."
    BAD_ENTRY = "bad-entry", Severity.ERROR, "A tensor overlaps another, or has the wrong size for its shape."
    MISSING_SHARD = "missing-shard", Severity.ERROR, "A data file is missing."
    MISSING_ASSET = "missing-asset", Severity.ERROR, "A file that the model needs is missing."
    SHORT_SHARD = "short-shard", Severity.ERROR, "A download or copy stopped early."
    MISMATCHED_SHARD = "mismatched-shard", Severity.ERROR, "The index and a shard come from different saves."
    LFS_POINTER = "lfs-pointer", Severity.ERROR, "A file is only a Git LFS pointer."
    UNFINISHED_SAVE = "unfinished-save", Severity.ERROR, "The save never finished."
    EXTRA_BYTES = "extra-bytes", Severity.ERROR, "A shard is longer than its index says."
    WINDOWS_SEPARATORS = "windows-separators", Severity.ERROR, "HDF5 groups are named with backslashes."

    # The tensors and their values
    NON_FINITE = "non-finite", Severity.ERROR, "A tensor contains NaN or Inf."
    NEGATIVE_VARIANCE = "negative-variance", Severity.ERROR, "A moving variance is negative."
    OPTIMIZER_STATE = "optimizer-state", Severity.WARNING, "The checkpoint contains optimizer state."
    AVERAGED_WEIGHTS = (
        "averaged-weights",
        Severity.WARNING,
        "The checkpoint contains averaged weights, which may be the ones to use for inference.",
    )
    STALE_BATCH_NORM = "stale-batch-norm", Severity.WARNING, "Batch-norm statistics were never updated."
    CONSTANT_WEIGHTS = "constant-weights", Severity.WARNING, "A weight matrix has the same value everywhere."
    HUGE_WEIGHTS = "huge-weights", Severity.WARNING, "A weight is so large that training has likely diverged."
    STALE_STATE = "stale-state", Severity.WARNING, "The state file does not point to the latest checkpoint."
    WRONG_SUFFIX = "wrong-suffix", Severity.WARNING, "Keras cannot load the file with this file extension."
    FLOAT64_WEIGHTS = "float64-weights", Severity.NOTE, "Weights are float64."
    FLOAT16_OVERFLOW = "float16-overflow", Severity.NOTE, "Values are outside the range of float16."
    DUPLICATE_TENSOR = "duplicate-tensor", Severity.NOTE, "A large tensor is stored twice."

    # What the policy sets
    BUDGET = "budget", Severity.ERROR, "A size budget is exceeded."
    FORBIDDEN_DTYPE = "forbidden-dtype", Severity.ERROR, "A weight has a dtype that the policy does not allow."
    REQUIRED_NAME = "required-name", Severity.ERROR, "A variable that the policy requires is missing."
    FORBIDDEN_NAME = "forbidden-name", Severity.ERROR, "A variable that the policy forbids is present."

    # The graph
    MISSING_VARIABLE = "missing-variable", Severity.ERROR, "A variable that the model needs is not in the checkpoint."
    SHAPE_MISMATCH = "shape-mismatch", Severity.ERROR, "The model expects a different shape or dtype for a variable."
    INVALID_GRAPH = "invalid-graph", Severity.ERROR, "TensorFlow cannot import the graph."
    UNKNOWN_OP = "unknown-op", Severity.WARNING, "The graph uses an op that TensorFlow does not have."
    SWOLLEN_META = "swollen-meta", Severity.WARNING, "The .meta file contains large constants or too many Savers."
    UNSAFE_OP = "unsafe-op", Severity.WARNING, "The graph accesses files or calls Python."
    TRAINING_OPS = "training-ops", Severity.WARNING, "Variable updates or dropout always run during inference."
    TRAINING_SWITCH = "training-switch", Severity.NOTE, "An input can turn on variable updates or dropout."
    NO_INPUT = "no-input", Severity.WARNING, "The model has no input to feed."
    UNINITIALIZED_TABLE = "uninitialized-table", Severity.WARNING, "A lookup table is never initialized."
    FROZEN_SIZE = "frozen-size", Severity.WARNING, "A frozen graph would exceed the 2 GB limit."

    # The code that loading would run
    LAMBDA_LAYER = "lambda-layer", Severity.WARNING, "A Keras Lambda layer contains Python code."
    OUTSIDE_REFERENCE = (
        "outside-reference",
        Severity.WARNING,
        "A config or an HDF5 link refers to something outside the file.",
    )
    UNSAFE_PICKLE = "unsafe-pickle", Severity.ERROR, "A pickle refers to code that can run commands or access files."
    PICKLED_CODE = "pickled-code", Severity.WARNING, "A pickle refers to an unknown class or function."
    PICKLED_OBJECTS = "pickled-objects", Severity.NOTE, "torch.load refuses the file with weights_only=True."

    # The text that was saved with the tensors
    ACCESS_TOKEN = "access-token", Severity.WARNING, "The checkpoint contains an access token or password."
    HOME_PATH = "home-path", Severity.NOTE, "The checkpoint contains a path in a home folder."

    # What changed since the baseline
    GROWTH = "growth", Severity.ERROR, "The inference size grew by more than the limit."
    SIZE_CHANGE = "size-change", Severity.NOTE, "The inference size differs from the baseline."
    ADDED_WEIGHTS = "added-weights", Severity.NOTE, "Weights were added since the baseline."
    REMOVED_WEIGHTS = "removed-weights", Severity.NOTE, "Weights were removed since the baseline."
    RENAMED_WEIGHTS = "renamed-weights", Severity.NOTE, "Weights were renamed since the baseline."
    RETYPED_WEIGHTS = "retyped-weights", Severity.NOTE, "Weights changed dtype or shape since the baseline."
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
