"""The table of rules, and what their findings look like."""

from typing import NamedTuple

ERROR, WARNING, NOTE = SEVERITIES = "error", "warning", "note"


class Rule(NamedTuple):
    severity: str
    summary: str


# Those that `verify` applies: are the bytes intact?
INTEGRITY = {
    "unreadable": Rule(ERROR, "The checkpoint could not be checked."),
    "damaged-index": Rule(ERROR, "The index or header is damaged."),
    "damaged-file": Rule(ERROR, "A zip or HDF5 file is damaged."),
    "damaged-graph": Rule(ERROR, "The graph does not parse."),
    "damaged-tensor": Rule(ERROR, "A tensor fails its checksum."),
    "bad-entry": Rule(ERROR, "An entry overlaps another, or does not fit its shape."),
    "missing-shard": Rule(ERROR, "A data file is missing."),
    "missing-asset": Rule(ERROR, "A file that a SavedModel names is missing."),
    "short-shard": Rule(ERROR, "A download or copy stopped early."),
    "mismatched-shard": Rule(ERROR, "The index and a shard come from different saves."),
    "lfs-pointer": Rule(ERROR, "A Git LFS pointer stands in for a file."),
    "unfinished-save": Rule(ERROR, "The save never finished."),
    "extra-bytes": Rule(ERROR, "A shard is longer than its index says."),
}
RULES = INTEGRITY | {
    "non-finite": Rule(ERROR, "A tensor holds NaN or Inf."),
    "missing-variable": Rule(ERROR, "The graph restores a variable that the checkpoint lacks."),
    "shape-mismatch": Rule(ERROR, "The graph restores a variable in another shape or dtype."),
    "negative-variance": Rule(ERROR, "A moving variance is negative."),
    "budget": Rule(ERROR, "A budget of the policy is passed."),
    "forbidden-dtype": Rule(ERROR, "A weight has a dtype that the policy does not allow."),
    "required-name": Rule(ERROR, "A variable that the policy requires is absent."),
    "forbidden-name": Rule(ERROR, "A variable that the policy forbids is present."),
    "optimizer-state": Rule(WARNING, "Optimizer state is shipped."),
    "averaged-weights": Rule(WARNING, "Averaged weights are present, and may be the ones to serve."),
    "stale-batch-norm": Rule(WARNING, "Batch-norm statistics were never updated."),
    "constant-weights": Rule(WARNING, "A weight matrix is all one value."),
    "stale-state": Rule(WARNING, "The state file does not lead to the checkpoint."),
    "swollen-meta": Rule(WARNING, "The .meta holds big constants or repeated savers."),
    "unsafe-op": Rule(WARNING, "The graph touches files or calls Python."),
    "lambda-layer": Rule(WARNING, "A Keras Lambda layer carries code."),
    "outside-reference": Rule(WARNING, "A config module or an HDF5 link leads outside the file."),
    "training-ops": Rule(WARNING, "Updates or dropout always run on the inference path."),
    "no-input": Rule(WARNING, "The model has no input to feed."),
    "uninitialized-table": Rule(WARNING, "A lookup table is never initialized."),
    "frozen-size": Rule(WARNING, "A frozen graph would pass the 2 GB limit."),
    "training-switch": Rule(NOTE, "An input can switch updates or dropout on."),
    "float64-weights": Rule(NOTE, "Weights are float64."),
    "float16-overflow": Rule(NOTE, "Values lie beyond the range of float16."),
    "duplicate-tensor": Rule(NOTE, "A large tensor is stored twice."),
}


class Finding(NamedTuple):
    rule: str
    severity: str
    message: str
    variables: tuple[str, ...]
    fix: str


class Skipped(NamedTuple):
    rule: str
    reason: str


class Result(NamedTuple):
    checkpoint: str
    ok: bool
    findings: list[Finding]
    skipped: list[Skipped]
    files: list[str]
    tensors: int = 0
    bytes_read: int = 0
    checksums: str | None = None
    ignored: int = 0
    warnings: tuple[str, ...] = ()


class Report(NamedTuple):
    ok: bool
    strict: bool
    results: list[Result]

    @property
    def complete(self) -> bool:
        """False if some checkpoint could not be checked at all, which says nothing of its bytes."""
        return not any(finding.rule == "unreadable" for result in self.results for finding in result.findings)
