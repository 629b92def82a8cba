"""Writes `fixtures/torch_distributed/` with PyTorch, from two processes. `truth.json` has the live tensors."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

FOLDER = Path(__file__).resolve().parents[1] / "fixtures" / "torch_distributed"


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Linear(5, 2, bias=False))


def trained(model, optimizer):
    model(torch.randn(4, 3)).sum().backward()
    optimizer.step()
    return model, optimizer


def sharded_training(mesh):
    """As the tutorial saves it, below one key. The weights have uneven columns."""
    model = network()
    model[1].requires_grad_(False)
    optimizer = torch.optim.AdamW(parameter for parameter in model.parameters() if parameter.requires_grad)
    weights, state = get_state_dict(*trained(model, optimizer))
    for name in ("0.weight", "2.weight"):
        weights[name] = distribute_tensor(weights[name], mesh, [Shard(1)])
    return {"app": {"model": weights, "optim": state}, "rng": torch.arange(8, dtype=torch.uint8), "epoch": 2}


def weights_only(mesh):
    torch.manual_seed(1)
    return {
        "rows.weight": distribute_tensor(torch.randn(5, 3).bfloat16(), mesh, [Shard(0)]),
        "conv.weight": distribute_tensor(torch.randn(2, 5, 3), mesh, [Shard(1)]),
        # The second process has an empty chunk.
        "head.weight": distribute_tensor(torch.randn(1, 4).half(), mesh, [Shard(0)]),
        "head.bias": distribute_tensor(torch.randn(1), mesh, [Replicate()]),
        "turned.weight": torch.randn(3, 4).T,
        "empty": torch.zeros(0, 2),
    }


def numbered_state(_):
    """An optimizer's own state dict goes by the parameters' numbers."""
    model = network()
    model, optimizer = trained(model, torch.optim.SGD(model.parameters(), 0.1, momentum=0.9))
    return {"net": model.state_dict(), "opt": optimizer.state_dict()}


def live_values(tree, prefix=""):
    values = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            values |= live_values(value, f"{prefix}{key}.")
        elif isinstance(value, torch.Tensor):
            whole = value.full_tensor() if isinstance(value, DTensor) else value
            values[f"{prefix}{key}"] = whole.contiguous().flatten().view(torch.uint8).numpy().tobytes().hex()
    return values


def save(rank, meeting_file):
    dist.init_process_group("gloo", f"file://{meeting_file}", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    # The metadata records the path as it is given.
    os.chdir(FOLDER)
    truth = {}
    for make in (sharded_training, weights_only, numbered_state):
        state = make(mesh)
        dcp.save(state, checkpoint_id=make.__name__)
        truth[make.__name__] = live_values(state)
    if rank == 0:
        Path("truth.json").write_text(json.dumps(truth, indent=1) + "\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    if Path("/sys/class/net/lo").exists():
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(save, (f"{scratch}/meeting",), nprocs=2)
