"""What a checkpoint weighs."""

from collections.abc import Sequence
from typing import NamedTuple

from ckptinspect.analysis.groups import Group, group, set_total, total
from ckptinspect.analysis.size_summary import SizeSummary
from ckptinspect.analysis.trained import trained_parameters
from ckptinspect.choices import Grouping
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.constants import GraphConstant
from ckptinspect.model.disk import DiskPart
from ckptinspect.model.displayable import Displayable, with_context
from ckptinspect.model.roles import SET_ROLES, Role
from ckptinspect.model.selector import Filters

_OUTSIDE_VARIABLES = "assets and constants"


class SetSize(NamedTuple):
    """The totals of one set. `source` is `recorded` or `derived`."""

    variables: int
    elements: int
    bytes: int
    source: str
    # With packed weights at their real count. None if one of those is not known.
    parameters: int | None = None


class _SizesFields(NamedTuple):
    checkpoint: str
    format: str
    warnings: list[str]
    disk_bytes: int | None
    disk: list[DiskPart]
    sets: dict[str, SetSize]
    overhead: float | None
    overhead_by_role: dict[str, float]
    optimizers: list[str]
    resumable: bool | None
    summary: list[str]
    groups: list[Group]
    # What inference needs outside the variables.
    asset_bytes: int = 0
    constant_bytes: int = 0
    constants: Sequence[GraphConstant] = ()
    # Second copies of weights, which count under the role `bookkeeping`.
    duplicate_bytes: int = 0
    # What the framework would count as trainable. None where the files do not tell.
    trained_parameters: int | None = None


class Sizes(Displayable, _SizesFields):
    """The result of `size`. The fields are the keys of `size --format json`."""


def measure(
    checkpoint: Checkpoint,
    filters: Filters,
    by: Grouping | None = None,
    depth: int | None = None,
    top: int | None = None,
) -> Sizes:
    """The filters narrow the sets and the groups. The files and the summary describe the whole checkpoint."""
    chosen = set(checkpoint.select_rows(filters)) if any(filters) else None

    def members(name: str) -> list[int]:
        rows = checkpoint.rows_in_set(name)
        return rows if chosen is None else [row for row in rows if row in chosen]

    def set_size(totals: Group) -> SetSize:
        is_packed = bool(checkpoint.columns.parameters)
        parameters = checkpoint.parameters_of(members(totals.key)) if is_packed else totals.elements
        return SetSize(totals.variables, totals.elements, totals.bytes, checkpoint.set_sources[totals.key], parameters)

    if chosen is None:
        totals = {name: set_total(checkpoint, name) for name in SET_ROLES}
    else:
        totals = {name: total(checkpoint, name, members(name)) for name in SET_ROLES}
    summary = SizeSummary(checkpoint)
    needed = totals["inference"].bytes
    by_role = totals["global"].bytes_by_role
    shares: dict[str, int] = {role: by_role[role] for role in Role if role in by_role}
    if needed and summary.lives_outside_variables and not any(filters):
        needed += summary.outside_bytes
        shares[_OUTSIDE_VARIABLES] = summary.outside_bytes
    sizes = Sizes(
        checkpoint=checkpoint.path,
        format=checkpoint.format,
        warnings=checkpoint.warnings,
        disk_bytes=checkpoint.source.disk_bytes if checkpoint.source.has_values else None,
        disk=checkpoint.source.disk(),
        sets={name: set_size(totals[name]) for name in SET_ROLES},
        overhead=sum(shares.values()) / needed if needed else None,
        overhead_by_role={part: size / needed for part, size in shares.items()} if needed else {},
        optimizers=list(checkpoint.optimizers),
        resumable=summary.resuming().is_possible,
        summary=summary.sentences(),
        groups=group(checkpoint, members("global"), by, depth, top) if by else [],
        asset_bytes=checkpoint.source.asset_bytes,
        constant_bytes=summary.constant_bytes,
        constants=summary.constants,
        duplicate_bytes=checkpoint.bytes_of(summary.duplicates),
        trained_parameters=trained_parameters(checkpoint),
    )
    return with_context(sizes, by=by)
