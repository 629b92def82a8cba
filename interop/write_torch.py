"""Writes fixtures/torch/ with PyTorch. truth.json has each tensor as the live object held it."""

import argparse
import collections
import json
import shutil
import warnings
from pathlib import Path

import torch
from torch import nn

FOLDER = Path("fixtures/torch")
Pair = collections.namedtuple("Pair", "low high")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 4)
        self.body = nn.Sequential(nn.Linear(4, 7), nn.BatchNorm1d(7), nn.ReLU(), nn.Linear(7, 4))
        self.head = nn.Linear(4, 11, bias=False)
        self.register_buffer("scale", torch.rand(4))

    def forward(self, ids):
        return self.head(self.body(self.embed(ids)) * self.scale)


def trained(model):
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        optimizer.zero_grad()
        loss = model(torch.arange(6)).square().mean()
        loss.backward()
        optimizer.step()
    return {"epoch": 2, "model": model.state_dict(), "optimizer": optimizer.state_dict(), "loss": loss.detach()}


def tensors_in(value, name=""):
    """By the names that we promise. Any tensors in objects of other kinds are left out."""
    prefix = f"{name}/" if name else ""
    if isinstance(value, torch.Tensor):
        yield name or "tensor", value
    elif isinstance(value, nn.Module):
        yield from ((prefix + key, tensor) for key, tensor in value.state_dict().items())
    elif isinstance(value, dict | list | tuple):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from tensors_in(inner, f"{prefix}{key}")


def bytes_of(tensor):
    if tensor.is_quantized:
        tensor = tensor.int_repr()
    flat = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach()).reshape(-1)
    return flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""


def described(tensor):
    row = {"dtype": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape)}
    if tensor.is_meta or tensor.layout != torch.strided:
        return row | {"dtype": f"{'meta' if tensor.is_meta else 'sparse'}({row['dtype']})"}
    if tensor.dtype == torch.complex32:
        return row
    return row | {"hex": bytes_of(tensor).hex()}


def views():
    grid = torch.randn(6, 8)
    waves = torch.randn(3, 4, dtype=torch.complex64)
    return {
        "grid": grid,
        "tied": grid.detach(),
        "transposed": grid.t(),
        "columns": grid[:, 2:7:2],
        "slice": torch.randn(100)[40:50],
        "repeated": torch.randn(3, 1).expand(3, 5),
        "channels_last": torch.randn(2, 3, 2, 3).contiguous(memory_format=torch.channels_last),
        "conjugated": waves.conj(),
        "negated": waves.clone().conj().imag,
        "empty": torch.zeros(0, 3),
        "scalar": grid[2, 3],
    }


def kinds():
    names = (
        "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 uint16 uint32 uint64 bool complex64 complex128 "
        "complex32 float8_e5m2 float8_e4m3fn float8_e5m2fnuz float8_e4m3fnuz float8_e8m0fnu"
    )
    saved = {name: (torch.rand(2, 3) * 9 + 1).to(getattr(torch, name)) for name in names.split()}
    tagged = nn.Parameter(torch.randn(3))
    tagged.note = "kept"
    marked = torch.randn(3)
    marked.note = "kept"
    return saved | {
        "coo": torch.eye(5).to_sparse(),
        "csr": torch.eye(5).to_sparse_csr(),
        "meta": torch.empty(30, 20, device="meta"),
        "per_tensor": torch.quantize_per_tensor(torch.randn(2, 3), 0.1, 3, torch.quint8),
        "per_channel": torch.quantize_per_channel(
            torch.randn(2, 3), torch.rand(2), torch.zeros(2).long(), 0, torch.qint8
        ),
        "tagged": tagged,
        "marked": marked,
        "nested": [{7: torch.randn(2)}, (torch.randn(1),)],
        "pair": Pair(torch.randn(2), torch.randn(2)),
        "arguments": argparse.Namespace(rate=0.5, tags={"small"}),
    }


def write_shards(state):
    (FOLDER / "sharded").mkdir()
    files = {name: f"pytorch_model-0000{1 + (place > 3)}-of-00002.bin" for place, name in enumerate(state)}
    for file in set(files.values()):
        torch.save({name: state[name] for name in state if files[name] == file}, FOLDER / "sharded" / file)
    index = {"metadata": {"total_size": sum(tensor.nbytes for tensor in state.values())}, "weight_map": files}
    (FOLDER / "sharded/pytorch_model.bin.index.json").write_text(json.dumps(index, indent=2))


def main():
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    truth = {}

    def note(name, value):
        truth[name] = {key: described(tensor) for key, tensor in tensors_in(value)}

    def save(name, value, **options):
        torch.save(value, FOLDER / name, **options)
        note(name, value)

    model = Net()
    training = trained(model)
    save("state_dict.pt", model.state_dict())
    save("training.pt", training)
    save("legacy.pth", training, _use_new_zipfile_serialization=False)
    save("protocol4.pt", {"model": model, "tags": {"small"}}, pickle_protocol=4)
    save("views.pt", views())
    save("kinds.pt", kinds())
    write_shards(model.state_dict())
    note("sharded/pytorch_model.bin.index.json", model.state_dict())
    torch.serialization.set_crc32_options(False)
    save("no_crc.pt", model.state_dict())
    torch.serialization.set_crc32_options(True)

    tied = Net()
    tied.head.weight = tied.embed.weight
    save("tied.pt", trained(tied))
    tied.body[0].requires_grad_(False)
    save("module.pt", tied)

    lines = []
    for name, rows in truth.items():
        body = ",\n".join(f"  {json.dumps(key)}: {json.dumps(row)}" for key, row in rows.items())
        lines.append(f" {json.dumps(name)}: {{\n{body}\n }}")
    (FOLDER / "truth.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
