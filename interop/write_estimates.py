"""Record the bytes of state that the live optimizers of PyTorch, Transformers and Optax keep."""

import json
from functools import partial
from pathlib import Path

import jax
import optax
import torch
from transformers.optimization import Adafactor

from ckptinspect.classify.state_table import STATES
from ckptinspect.model.style import Style

SHAPES = ([[3, 5], [130, 128], [127, 140]], [[], [7], [2, 3, 4], [129, 2, 131]])
SETTINGS = {"momentum": 0.9, "amsgrad": True, "centered": True}
CLASSES = {
    name.lower(): value
    for name, value in vars(torch.optim).items()
    if isinstance(value, type) and torch.optim.Optimizer in value.__mro__[1:]
}


def torch_bytes(state, shapes, dtype):
    weights = [torch.ones(shape, dtype=getattr(torch, dtype), requires_grad=True) for shape in shapes]
    if "transformers" in state.options:
        optimizer = Adafactor(weights, beta1=0.9 if "momentum" in state.options else None)
    else:
        optimizer = CLASSES[state.name](weights, **{option: SETTINGS[option] for option in state.options})
    for weight in weights:
        gradient = torch.ones_like(weight)
        weight.grad = gradient.to_sparse() if state.name == "sparseadam" else gradient
    optimizer.step()
    return sum(value.nbytes for kept in optimizer.state.values() for value in kept.values() if torch.is_tensor(value))


def optax_bytes(state, shapes, dtype):
    if "amsgrad" in state.options:
        make = optax.amsgrad
    else:
        make = partial(getattr(optax, state.name), **{option: SETTINGS[option] for option in state.options})
    kept = jax.eval_shape(make(0.1).init, [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes])
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(kept))


def main():
    missing = CLASSES.keys() - {state.name for state in STATES[Style.PYTORCH]}
    if missing:
        raise SystemExit(f"The table lacks these optimizers of torch.optim: {sorted(missing)}")
    cases = []
    for style, measure in ((Style.PYTORCH, torch_bytes), (Style.OPTAX, optax_bytes)):
        for shapes in SHAPES:
            # L-BFGS grows as it trains, and these two refuse the shapes of the second set.
            skipped = {"lbfgs"} if shapes is SHAPES[0] else {"lbfgs", "muon", "sparseadam"}
            for dtype in ("float32", "bfloat16"):
                sizes = {s.label: measure(s, shapes, dtype) for s in STATES[style] if s.name not in skipped}
                cases.append({"style": style, "shapes": shapes, "dtype": dtype, "bytes": sizes})
    Path("fixtures/estimates/state_bytes.json").write_text(json.dumps(cases, indent=1) + "\n")


if __name__ == "__main__":
    main()
