"""Trained weights that a checkpoint does not store as such."""

from math import prod
from typing import NamedTuple

from ckptinspect.model.dtypes import Shape


class Adapter(NamedTuple):
    """The two small matrices that LoRA trains in place of a kernel. Keras saves only the kernel with both added in."""

    down: Shape
    up: Shape
    # The key of that kernel, if the files tell which it is.
    kernel: str | None = None
    # The shape of its layer's bias, if that trains and we cannot tell which stored tensor it is.
    bias: Shape | None = None

    @classmethod
    def for_kernel(cls, shape: Shape, rank: int, key: str) -> "Adapter":
        return cls((*shape[:-1], rank), (rank, shape[-1]), key)

    @property
    def rank(self) -> int:
        return self.up[0]

    @property
    def kernel_shape(self) -> Shape:
        return (*self.down[:-1], self.up[-1])

    @property
    def trained_shapes(self) -> list[Shape]:
        """What trains, beyond the tensors that have the role `trainable`."""
        return [self.down, self.up] if self.bias is None else [self.bias, self.down, self.up]

    @property
    def elements(self) -> int:
        return sum(map(prod, self.trained_shapes))
