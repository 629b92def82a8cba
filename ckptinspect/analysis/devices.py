"""Training memory on one device, and the change that would make it fit."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

# The stages of ZeRO. Each divides one more part among the devices: the optimizer's state, gradients, then weights.
STAGES = ("none", "zero1", "zero2", "zero3")
MOST_DEVICES = 65_536


class Memory(NamedTuple):
    """The bytes that training holds, without activations."""

    weights: int
    master: int
    gradients: int
    slots: int
    averages: int

    @property
    def total(self) -> int:
        return sum(self)

    def on_one_of(self, devices: int, sharding: str) -> "Memory":
        def share(size: int, first_stage: str) -> int:
            is_divided = STAGES.index(sharding) >= STAGES.index(first_stage)
            return -(-size // devices) if is_divided else size

        return Memory(
            weights=share(self.weights, "zero3"),
            master=share(self.master, "zero1"),
            gradients=share(self.gradients, "zero2"),
            slots=share(self.slots, "zero1"),
            averages=share(self.averages, "zero1"),
        )


class Setup(NamedTuple):
    """The settings that save memory and leave the model and its optimizer alone. A cheaper one sorts first."""

    devices: int
    # The 16-bit type that gradients change to, or empty if they stay as they are.
    gradient_dtype: str
    sharding: str

    def flags_from(self, now: "Setup") -> str:
        """What to add to the command line that gave `now`."""
        changed = [(field, new) for field, new, old in zip(self._fields, self, now, strict=True) if new != old]
        return " ".join(f"--{field.replace('_', '-')} {new}" for field, new in changed)


def cheapest_fit(memories: dict[str, Memory], now: Setup, limit: int) -> Setup | None:
    """The fewest devices, then unchanged gradients, then the least sharding. None if nothing fits.

    `memories` has the undivided memory for each `Setup.gradient_dtype` that may be chosen.
    """

    def fitting(devices: int) -> Iterator[Setup]:
        for gradient_dtype, memory in memories.items():
            for sharding in STAGES[STAGES.index(now.sharding) :]:
                if memory.on_one_of(devices, sharding).total <= limit:
                    yield Setup(devices, gradient_dtype, sharding)

    counts = range(now.devices, max(now.devices, MOST_DEVICES) + 1)
    fewest = bisect_left(counts, True, key=lambda devices: any(fitting(devices)))
    return min(fitting(counts[fewest])) if fewest < len(counts) else None
