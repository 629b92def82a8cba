"""Distributed checkpoints that PyTorch saves here, held to the live model, and our exports loaded into it."""

import copy

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict

from ckptinspect import CkptError, audit, export, scan, verify

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def network():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4), nn.Linear(4, 2))


def trained(kind="AdamW", *, named=False, **options):
    model = network()
    optimizer = getattr(torch.optim, kind)(model.named_parameters() if named else model.parameters(), **options)
    model(torch.randn(5, 4)).sum().backward()
    optimizer.step()
    return model, optimizer


def saved(state, tmp_path):
    dcp.save(state, checkpoint_id=tmp_path / "ckpt")
    return scan(tmp_path / "ckpt")


def names_with(checkpoint, role):
    return {variable.name for variable in checkpoint.variables if variable.role == role}


def assert_export_loads(checkpoint, model, tmp_path):
    fresh = network()
    fresh.load_state_dict(load_file(export(checkpoint, tmp_path / "out.safetensors").out))
    torch.testing.assert_close(fresh.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("kind", ["Adam", "AdamW", "RMSprop", "Adagrad", "NAdam", "RAdam", "Adafactor", "Adamax"])
def test_slots_go_to_their_weights_by_name(kind, flat, tmp_path):
    model, optimizer = trained(kind)
    weights, state = get_state_dict(model, optimizer, options=StateDictOptions(flatten_optimizer_state_dict=flat))
    checkpoint = saved({"state": {"net": weights, "o": state}, "step": torch.tensor(3)}, tmp_path)
    assert checkpoint.optimizers == (kind.lower(),)
    assert names_with(checkpoint, "trainable") == {f"state.net.{name}" for name, _ in model.named_parameters()}
    for slot in checkpoint.select(sets="optimizer-slot"):
        assert slot.slot_of == slot.name.replace("state.o.state.", "state.net.").rpartition(".")[0]
    assert_export_loads(checkpoint, model, tmp_path)


@pytest.mark.parametrize("named", [False, True])
def test_numbered_slots_and_an_average(named, tmp_path):
    model, optimizer = trained("SGD", named=named, momentum=0.9)
    average = torch.optim.swa_utils.AveragedModel(model)
    checkpoint = saved({"m": model, "optimizer": optimizer, "ema": average}, tmp_path)
    owners = {slot.name: slot.slot_of for slot in checkpoint.variables if slot.role == "slot"}
    names = enumerate(dict(model.named_parameters()))
    assert owners == {f"optimizer.state.{number}.momentum_buffer": f"m.{name}" for number, name in names}
    assert_export_loads(checkpoint, model, tmp_path)


def test_weights_at_the_top_with_progress_beside_them(tmp_path):
    model, optimizer = trained()
    weights, state = get_state_dict(model, optimizer)
    checkpoint = saved({**weights, "optimizer": state, "train_state": {"step": torch.tensor(1)}}, tmp_path)
    assert_export_loads(checkpoint, model, tmp_path)


def test_a_twin_of_the_model_leaves_the_owners_open(tmp_path):
    model, optimizer = trained()
    weights, state = get_state_dict(model, optimizer)
    checkpoint = saved({"teacher": copy.deepcopy(weights), "student": weights, "optim": state}, tmp_path)
    assert {slot.slot_of for slot in checkpoint.variables if slot.role == "slot"} == {None}
    assert len(export(checkpoint, tmp_path / "out.safetensors").names) == 2 * len(weights)


def test_chunks_saved_as_safetensors_are_listed_and_not_misread(tmp_path):
    from torch.distributed.checkpoint.filesystem import SerializationFormat

    writer = dcp.FileSystemWriter(tmp_path, serialization_format=SerializationFormat.SAFETENSORS)
    dcp.save({"w": torch.ones(3)}, storage_writer=writer)
    with pytest.raises(CkptError, match="default options"):
        scan(tmp_path).get_tensor("w")


def test_many_types_verify_and_audit(tmp_path):
    types = [torch.bool, torch.float8_e4m3fn, torch.complex64, torch.uint16, torch.float64]
    checkpoint = saved({f"t{number}": torch.arange(3).to(dtype) for number, dtype in enumerate(types)}, tmp_path)
    assert verify(checkpoint).ok and audit(checkpoint)
    assert checkpoint.source.pickled_globals() == []
