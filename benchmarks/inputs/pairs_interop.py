"""Inputs of any size for the scaling section, written by INTEROP_PYTHON."""

from benchmarks.inputs.large import small_weights
from benchmarks.inputs.large_interop import after_a_step_of_adam, gguf, onnx, pytorch
from benchmarks.inputs.pairs import small_arrays


def trainer(folder, count):
    """The files of a Trainer's checkpoint that grow with the model, and its state."""
    import torch
    from safetensors.torch import save_file
    from transformers import TrainerState

    folder /= "checkpoint-1"
    folder.mkdir()
    model, optimizer = after_a_step_of_adam(small_weights(count))
    save_file(model, folder / "model.safetensors", {"format": "pt"})
    torch.save(optimizer, folder / "optimizer.pt")
    TrainerState(global_step=1).save_to_json(folder / "trainer_state.json")


def distributed(folder, count):
    import torch
    from torch.distributed import checkpoint

    model = {name: torch.from_numpy(array) for name, array in small_arrays(count, ".").items()}
    checkpoint.save({"model": model}, checkpoint_id=folder, no_dist=True)


def orbax(folder, count):
    import optax
    from flax.traverse_util import unflatten_dict
    from orbax.checkpoint import PyTreeCheckpointer

    params = unflatten_dict(small_arrays(count), sep="/")
    PyTreeCheckpointer().save(folder / "checkpoint", {"params": params, "opt_state": optax.adam(0.1).init(params)})


WRITERS = {
    "pair_pytorch": lambda folder, count: pytorch(folder, small_weights(count)),
    "pair_trainer": trainer,
    "pair_distributed": distributed,
    "pair_orbax": orbax,
    "pair_gguf": lambda folder, count: gguf(folder, small_weights(count)),
    "pair_onnx": lambda folder, count: onnx(folder, small_weights(count)),
}
