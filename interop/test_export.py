"""What `export` writes from PyTorch checkpoints, against `load_state_dict`."""

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn

from ckptinspect import diff, export, show, size


def trained_net():
    net = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 9, bias=False))
    net[3].weight = net[0].weight
    net.register_buffer("mask", torch.rand(3) > 0.5)
    net.register_buffer("step", torch.randint(99, ()))
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.arange(5)).square().mean().backward()
    optimizer.step()
    return net, optimizer


def assert_loads_as(net, weights):
    assert weights.keys() == net.state_dict().keys()
    fresh, _ = trained_net()
    fresh.load_state_dict(weights, strict=True)
    torch.testing.assert_close(fresh.state_dict(), net.state_dict(), rtol=0, atol=0)


LAYOUTS = {
    "state dict": lambda net, optimizer: net.state_dict(),
    "training dict": lambda net, optimizer: {
        "model_state_dict": net.state_dict(),
        "optimizer_state_dict": optimizer.state_dict(),
        "loss": torch.rand(()),
    },
    "module": lambda net, optimizer: net,
    "module in a dict": lambda net, optimizer: {"net": net, "optimizer": optimizer.state_dict()},
}


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_export_loads_strictly(layout, is_zip, tmp_path):
    net, optimizer = trained_net()
    path, out = tmp_path / "in.pt", tmp_path / "out.safetensors"
    torch.save(LAYOUTS[layout](net, optimizer), path, _use_new_zipfile_serialization=is_zip)
    export(path, out)
    assert_loads_as(net, load_file(out))
    assert safe_open(out, "pt").metadata() == {"format": "pt"}
    difference = diff(path, out, values=True)
    assert (len(difference.unchanged), difference.changed, difference.added) == (len(net.state_dict()), [], [])
    assert size(path).sets["trainable"].elements == sum(weight.numel() for weight in net.parameters())


def test_two_models_keep_their_names(tmp_path):
    nets = {"actor": trained_net()[0], "critic": trained_net()[0]}
    torch.save({name: net.state_dict() for name, net in nets.items()}, tmp_path / "in.pt")
    export(tmp_path / "in.pt", tmp_path / "out.safetensors")
    weights = load_file(tmp_path / "out.safetensors")
    torch.testing.assert_close(weights, dict(nn.ModuleDict(nets).state_dict()), rtol=0, atol=0)


def test_each_name_of_a_tied_weight_gets_the_average(tmp_path):
    (net, optimizer), (average, _) = trained_net(), trained_net()
    state = {"model": net.state_dict(), "ema": average.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save(state, tmp_path / "in.pt")
    export(tmp_path / "in.pt", tmp_path / "out.safetensors", ema="use")
    assert_loads_as(average, load_file(tmp_path / "out.safetensors"))


def test_scales_give_what_dequantize_does(tmp_path):
    values = torch.randn(3, 5)
    tensors = {
        "whole": torch.quantize_per_tensor(values, 0.05, 7, torch.quint8),
        "columns": torch.quantize_per_channel(values, torch.rand(5) + 0.1, torch.arange(5), 1, torch.qint8),
    }
    torch.save(tensors, tmp_path / "in.pt")
    for name, tensor in tensors.items():
        [shown] = show(tmp_path / "in.pt", name)
        real = (shown.values - shown.quantization.zero_points) * shown.quantization.scales
        torch.testing.assert_close(torch.tensor(real).float(), tensor.dequantize())
