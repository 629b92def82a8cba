"""The adapters that LoRA would add to a checkpoint's layers."""

import re
from collections.abc import Collection, Sequence
from math import prod

from ckptinspect.errors import CkptError, NotFoundError
from ckptinspect.model.adapters import Adapter
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.roles import INFERENCE_ROLES
from ckptinspect.model.selector import Selector
from ckptinspect.model.variable import Variable
from ckptinspect.text import some_of, suggestion

# PEFT's name for the layers that we adapt by default.
_ALL_LINEAR = "all-linear"
_KERNEL = re.compile(r"(?i)_?kernel|weights?|w|(\w*_)?embeddings?")
_PYTORCH_KERNEL = "weight"
_EMBEDDING_OR_HEAD = re.compile(
    r"(?i)(\w*_)?(embed(dings?)?|embd?|wte|wpe|shared|lm_head|attention_bias)(_(tokens|positions|in|out|\d+))?"
)
_STORED_ADAPTER = re.compile(r"(?i)lora_(a|b|up|down)\b")


def plan_adapters(checkpoint: Checkpoint, rank: int, targets: Sequence[str], frozen: Collection[str]) -> list[Adapter]:
    """One for each kernel that a target names. Without targets, embeddings and a language model's head get none."""
    kernels = _Kernels(checkpoint)
    chosen = {kernel.name: kernel for target in targets or [_ALL_LINEAR] for kernel in kernels.named_by(target)}
    adapters = [kernels.adapter(kernel, rank) for name, kernel in chosen.items() if name not in frozen]
    if not adapters:
        raise CkptError(
            "--frozen matches every layer that LoRA would adapt. Use a narrower pattern, or remove --frozen."
        )
    return adapters


class _Kernels:
    """The weights that can take an adapter. Files do not record every layer's class, so names and shapes decide."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._naming = checkpoint.naming
        weights = checkpoint.with_role(*INFERENCE_ROLES)
        recurrent = {self._layer(weight) for weight in weights if self._leaf(weight) == "recurrent_kernel"}
        self._all = [weight for weight in weights if self._is_kernel(weight) and self._layer(weight) not in recurrent]

    def named_by(self, target: str) -> list[Variable]:
        """A target is a weight, a scope, or the end of a layer's name, as in PEFT."""
        if target == _ALL_LINEAR:
            found = [kernel for kernel in self._all if self._is_default(kernel)]
        else:
            separator = self._naming.separator
            whole = Selector([target], self._naming)
            layers = Selector(
                [target, f"*{separator}{target}", f"{target.rstrip(separator)}{separator}*"], self._naming
            )
            found = [
                kernel
                for kernel in self._all
                if whole.matches(kernel.name, kernel.label) or layers.matches(self._layer(kernel), self._layer(kernel))
            ]
        if found:
            return found
        names = list(dict.fromkeys(self._naming.leaf_of(self._layer(kernel)) or kernel.label for kernel in self._all))
        hint = "No weight is named like a kernel or an embedding. Use the base model, or use --params with --trainable."
        if names:
            hint = f"{suggestion(target, names)} The choices for --lora-target are {some_of(names, 12)}.".strip()
        raise NotFoundError(
            f"'{target}' does not match any layer that LoRA can adapt", where=self._checkpoint.path, hint=hint
        )

    def adapter(self, kernel: Variable, rank: int) -> Adapter:
        if kernel.parameters != kernel.elements:
            raise CkptError(
                f"{kernel.label} is packed, so the shape of its adapter is not known",
                where=self._checkpoint.path,
                hint="Use the model from before it was quantized.",
            )
        if self._leaf(kernel) != _PYTORCH_KERNEL:
            return Adapter.for_kernel(kernel.shape, rank, kernel.name)
        # PyTorch puts the outputs first. For a matrix, either order gives the same count.
        outputs, *inputs = kernel.shape
        return Adapter.for_kernel((prod(inputs), outputs), rank, kernel.name)

    def _is_kernel(self, weight: Variable) -> bool:
        if len(weight.shape) < 2 or _STORED_ADAPTER.search(weight.label):
            return False
        return _KERNEL.fullmatch(self._leaf(weight)) is not None

    def _is_default(self, kernel: Variable) -> bool:
        leaf = self._leaf(kernel)
        if leaf != _PYTORCH_KERNEL:
            return "embedding" not in leaf.lower()
        return len(kernel.shape) == 2 and not _EMBEDDING_OR_HEAD.fullmatch(self._naming.leaf_of(self._layer(kernel)))

    def _leaf(self, weight: Variable) -> str:
        return self._naming.leaf_of(weight.label).removesuffix(":0")

    def _layer(self, weight: Variable) -> str:
        # PEFT moves a layer that it has adapted one level down.
        return self._naming.scope_of(weight.label).removesuffix(f"{self._naming.separator}base_layer")
