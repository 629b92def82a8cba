"""What a stored tensor is for, and the sets that the roles make up."""

from enum import StrEnum


class Role(StrEnum):
    """What a tensor is for. Every stored tensor has exactly one role."""

    TRAINABLE = "trainable"
    STATE = "state"
    SLOT = "slot"
    OPTIMIZER = "optimizer"
    AVERAGE = "average"
    BOOKKEEPING = "bookkeeping"
    METADATA = "metadata"
    UNKNOWN = "unknown"


WEIGHT_ROLES = frozenset({Role.TRAINABLE, Role.STATE})
OPTIMIZER_ROLES = frozenset({Role.SLOT, Role.OPTIMIZER})
INFERENCE_ROLES = WEIGHT_ROLES | {Role.UNKNOWN}
# Each set's members, where the files record none.
SET_ROLES = {
    "global": frozenset(Role) - {Role.METADATA},
    "trainable": frozenset({Role.TRAINABLE}),
    "model": WEIGHT_ROLES,
    "optimizer-slot": frozenset({Role.SLOT}),
    "inference": INFERENCE_ROLES,
}
