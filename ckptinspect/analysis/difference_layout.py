"""Comparing two checkpoints of one layout, such as two steps of a run, by their columns and without pairing."""

from itertools import repeat

from ckptinspect.analysis.difference_results import Difference, Pair, RoleChange
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.roles import Role
from ckptinspect.text import natural_key


def have_one_layout(a: Checkpoint, b: Checkpoint) -> bool:
    """Whether they have the same tensors in the same order, with the same roles and labels."""
    if a.format != b.format or a.naming != b.naming or not a.source.entries.has_same_tensors(b.source.entries):
        return False
    if a.columns.recorded_sets.get("global") != b.columns.recorded_sets.get("global"):
        return False
    return a.columns.roles == b.columns.roles and a.columns.labels == b.columns.labels


def no_difference(a: Checkpoint, b: Checkpoint) -> Difference:
    """What `Comparison.of_structure` finds for two checkpoints that have one layout."""
    rows = a.rows_in_set("global")
    return Difference(
        a=a.path,
        b=b.path,
        equal=True,
        values_compared=False,
        warnings=a.warnings + b.warnings,
        added=[],
        removed=[],
        changed=[],
        renamed=[],
        unchanged=_pairs(a, rows),
        rename=None,
        fix=None,
        sizes=_sizes(a, rows),
        notes=[],
    )


def _pairs(checkpoint: Checkpoint, rows: list[int]) -> list[Pair]:
    table = checkpoint.source.entries
    columns = checkpoint.columns
    labels = list(map(checkpoint.naming.tidy, columns.labels))
    dtypes = [tensor_type.dtype.name for tensor_type in table.types]
    shapes = [tensor_type.shape for tensor_type in table.types]
    described = (table.names, table.names, labels, columns.roles, columns.scopes)
    unmeasured = [repeat(None)] * len(Pair._field_defaults)
    fields = zip(*described, repeat(()), dtypes, dtypes, shapes, shapes, *unmeasured, strict=False)
    # This is what `Pair._make` does, without a Python call for each row.
    pairs: list[Pair] = list(map(tuple.__new__, repeat(Pair), fields))
    keys = list(map(natural_key, labels))
    return [pairs[row] for row in sorted(rows, key=keys.__getitem__)]


def _sizes(checkpoint: Checkpoint, rows: list[int]) -> list[RoleChange]:
    sizes = checkpoint.source.entries.sizes
    counted = set(rows) - checkpoint.repeats(rows)
    changes = []
    for role in Role:
        members = counted.intersection(checkpoint.rows_with_role(role))
        if members:
            size = sum([sizes[row] or 0 for row in members])
            changes.append(RoleChange(role, size, size))
    return changes
