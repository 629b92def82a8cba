"""What only its name sets apart from the weights stays among them. These sentences let the user decide."""

import glob
from collections import defaultdict

from ckptinspect.classify.names import is_named_like_a_counter, may_name_a_replay_buffer, replay_buffer_path
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.dtypes import Kind
from ckptinspect.model.evidence import Evidence
from ckptinspect.model.roles import INFERENCE_ROLES, Role
from ckptinspect.text import format_bytes, some_of

_MOST_PATTERNS = 3


def exclusion_hints(checkpoint: Checkpoint) -> list[str]:
    if checkpoint.source.holds_constants:
        return []
    buffers = _replay_buffers(checkpoint)
    hints = [_buffer_hint(checkpoint, path, rows) for path, rows in buffers.items()]
    in_buffers = {row for rows in buffers.values() for row in rows}
    counters = [checkpoint.columns.labels[row] for row in _counters(checkpoint) if row not in in_buffers]
    if counters:
        hints.append(_counter_hint(checkpoint, counters))
    return hints


def _replay_buffers(checkpoint: Checkpoint) -> dict[str, list[int]]:
    """The rows of each, by its path."""
    names = checkpoint.source.entries.names
    columns = checkpoint.columns
    naming = checkpoint.naming
    buffers: dict[str, list[int]] = defaultdict(list)
    guess = Evidence.ASSUMED
    assumed = [row for row in checkpoint.rows_with_role(Role.TRAINABLE) if columns.evidence[row] is guess]
    rows = sorted(assumed + checkpoint.rows_with_role(*INFERENCE_ROLES - {Role.TRAINABLE}))
    spellings = [names] if columns.labels is names else [names, columns.labels]
    if not may_name_a_replay_buffer([column[row] for column in spellings for row in rows]):
        return buffers
    for row in rows:
        for name in (names[row], columns.labels[row]):
            # Changing the separator changes no length.
            path = name[: len(replay_buffer_path(naming.with_slashes(name)))]
            if path:
                buffers[path].append(row)
                break
    return buffers


def _buffer_hint(checkpoint: Checkpoint, path: str, rows: list[int]) -> str:
    size = checkpoint.bytes_of(rows)
    rest = checkpoint.bytes_of(checkpoint.rows_with_role(*INFERENCE_ROLES)) - size
    pattern = _quoted(checkpoint.naming.join([glob.escape(path), "*"]))
    return (
        f"{path} ({format_bytes(size)}) is named like a replay buffer. Nothing else confirms this, so it is "
        f"counted as needed. With --exclude {pattern}, inference needs {format_bytes(rest)}."
    )


def _quoted(pattern: str) -> str:
    import shlex

    return shlex.quote(pattern)


def _counters(checkpoint: Checkpoint) -> list[int]:
    rows = []
    for row in checkpoint.rows_with_role(Role.STATE, Role.UNKNOWN):
        tensor_type = checkpoint.source.entries.types[row]
        if tensor_type.shape or tensor_type.dtype.kind is not Kind.INTEGER:
            continue
        if is_named_like_a_counter(checkpoint.naming.with_slashes(checkpoint.columns.labels[row])):
            rows.append(row)
    return rows


def _counter_hint(checkpoint: Checkpoint, labels: list[str]) -> str:
    naming = checkpoint.naming
    patterns = [glob.escape(label) for label in labels]
    if len(patterns) > _MOST_PATTERNS:
        # Each layer has one, under the same name.
        patterns = sorted({naming.join(["*", naming.leaf_of(p)]) if naming.scope_of(p) else p for p in patterns})
    flags = " ".join(f"--exclude {_quoted(pattern)}" for pattern in patterns)
    return (
        f"These are named like step counters, but are counted as needed: {some_of(labels)}. To exclude them, add: "
        f"{flags}."
    )
