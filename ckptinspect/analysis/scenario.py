"""How a model would be trained, as the user describes it."""

from collections.abc import Sequence
from typing import NamedTuple

from ckptinspect.errors import CkptError
from ckptinspect.model.style import Style


class Scenario(NamedTuple):
    """The fields are the arguments of `estimate`."""

    optimizers: Sequence[str] = ()
    style: Style | None = None
    with_ema: bool = False
    cast: str | None = None
    mixed_precision: bool = False
    frozen: Sequence[str] = ()
    max_to_keep: int | None = None
    dtype: str | None = None
    gradient_dtype: str | None = None
    lora_rank: int | None = None
    lora_targets: Sequence[str] = ()
    trainable: int | None = None
    devices: int | None = None
    sharding: str | None = None
    device_memory: int | None = None

    def check(self, params: int | None) -> None:
        """Raise if the options contradict each other. `params` is None if the model is a checkpoint."""
        if self.lora_targets and self.lora_rank is None:
            raise CkptError("--lora-target needs --lora-rank. Add one, such as --lora-rank 8.")
        if self.sharding not in (None, "none") and self.devices is None:
            raise CkptError("--sharding divides memory among devices. Set their number with --devices.")
        if params is None:
            if self.dtype is not None:
                raise CkptError(
                    "--dtype can only be used with --params, because a checkpoint has its own dtypes. Use "
                    "--mixed-precision for training, or --cast for inference."
                )
            if self.trainable is not None:
                raise CkptError(
                    "--trainable can only be used with --params. For a checkpoint, use --frozen or --lora-rank."
                )
        elif self.lora_rank is not None:
            raise CkptError(
                "--lora-rank needs the shapes of the layers, which --params does not provide. Use a "
                "checkpoint or its listing, or set --trainable to the number of adapter parameters."
            )
        elif self.trainable is not None and self.trainable > params:
            raise CkptError(f"--trainable ({self.trainable:,}) cannot be more than --params ({params:,}).")
