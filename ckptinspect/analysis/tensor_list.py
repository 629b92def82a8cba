"""What `show` returns."""

from collections.abc import Iterable, Mapping, Sequence

from ckptinspect.analysis.tensor_details import Tensor
from ckptinspect.model.displayable import Displayable


class Tensors(Displayable, list[Tensor]):
    """The result of `show`: a list with a `Tensor` for each match.

    Attributes:
        checkpoint: The path of the checkpoint.
        warnings: Problems found while opening it.
    """

    def __init__(self, tensors: Iterable[Tensor] = (), checkpoint: str = "", warnings: Sequence[str] = ()) -> None:
        super().__init__(tensors)
        self.checkpoint = checkpoint
        self.warnings = list(warnings)

    def _main_facts(self) -> Mapping[str, object]:
        return {"checkpoint": self.checkpoint, "labels": [tensor.variable.label for tensor in self]}
