"""The roles, owners, labels and estimates of PyTorch files, against the live objects that wrote them."""

import copy

import lightning
import pytest
import safetensors.torch
import torch
from torch import nn

from ckptinspect import estimate, export, scan
from interop.torch_scenarios import OPTIMIZERS, SCENARIOS, Run, ema, named, random_model, tensors_in, tutorial

WEIGHTS = ("trainable", "state")
# In these, no weights are of the same shape by design.
MOSTLY_DECIDABLE = [scenario for scenario in SCENARIOS if scenario.__name__ not in ("unnamed_twins", "two_heads")]


def check(path, truth):
    """Nothing is wrong unless it is marked as assumed. Returns whether each slot has an owner."""
    variables = scan(path).variables
    assert {variable.name for variable in variables} == set(truth)
    for variable in variables:
        role, owner = truth[variable.name]
        assert variable.role == role or (variable.evidence == "assumed" and role in WEIGHTS), variable
        assert variable.slot_of in (owner, None), variable
    return [variable.slot_of is not None for variable in variables if variable.role == "slot"]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_roles_and_owners_are_right_or_left_open(scenario, tmp_path):
    has_owner = []
    for seed in range(3 * len(OPTIMIZERS)):
        run = Run(seed)
        saved = scenario(run)
        path = tmp_path / f"{seed}.pt"
        torch.save(saved, path, _use_new_zipfile_serialization=seed % 5 > 0)
        has_owner += check(path, run.truth(saved))
        assert scan(path).optimizers == (run.optimizer.partition("+")[0],)
    if scenario is named:
        assert all(has_owner)
    elif scenario in MOSTLY_DECIDABLE:
        assert sum(has_owner) > 0.6 * len(has_owner)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_estimate_for_the_optimizer_in_use_is_exact(scenario, tmp_path):
    for seed in range(len(OPTIMIZERS)):
        run = Run(seed)
        saved = scenario(run)
        torch.save(saved, tmp_path / f"{seed}.pt")
        [row] = [row for row in estimate(tmp_path / f"{seed}.pt").estimates if row.in_use]
        distinct = {tensor.data_ptr(): tensor.nbytes for _, tensor in tensors_in(saved)}
        assert row.checkpoint_bytes == sum(distinct.values()), run.optimizer


@pytest.mark.parametrize("seed", range(5))
def test_an_export_loads_into_the_model(seed, tmp_path):
    model = random_model(Run(seed).rng)
    saved = tutorial(Run(seed))
    torch.save(saved | {"ema": copy.deepcopy(saved["model"])}, tmp_path / "in.pt")
    export(tmp_path / "in.pt", tmp_path / "out.safetensors")
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "out.safetensors"))
    torch.testing.assert_close(model.state_dict(), saved["model"], rtol=0, atol=0)


def test_an_export_can_use_the_averages(tmp_path):
    saved = ema(Run(1))
    for tensor in saved["model_ema"].values():
        tensor.fill_(7)
    torch.save(saved, tmp_path / "in.pt")
    export(tmp_path / "in.pt", tmp_path / "out.safetensors", ema="use")
    written = safetensors.torch.load_file(tmp_path / "out.safetensors")
    assert set(written) == set(saved["model"])
    assert all((tensor == 7).all() for tensor in written.values() if tensor.is_floating_point())


def test_a_module_and_an_optimizer_that_were_pickled_whole(tmp_path):
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 3), nn.BatchNorm1d(3))
    model[1].requires_grad_(False)
    optimizer = torch.optim.Adam(list(model.parameters())[::-1])
    model(torch.rand(4, 3)).sum().backward()
    optimizer.step()
    torch.save({"model": model, "optimizer": optimizer}, tmp_path / "whole.pt")
    checkpoint = scan(tmp_path / "whole.pt")
    trained = {f"model/{key}" for key, weight in model.named_parameters() if weight.requires_grad}
    assert {v.name for v in checkpoint.variables if v.role == "trainable"} == trained
    slots = [v for v in checkpoint.variables if v.label.endswith(".exp_avg")]
    assert len(slots) == len(trained)
    for slot in slots:
        live = optimizer.state[model.get_parameter(slot.slot_of.removeprefix("model/"))]["exp_avg"]
        assert (checkpoint.get_tensor(slot.name) == live.numpy()).all()


@pytest.mark.parametrize("name", ["SGD", "Muon", "SparseAdam", "LBFGS"])
def test_optimizers_with_unusual_state(name, tmp_path):
    model = nn.Sequential(nn.Embedding(5, 3, sparse=name == "SparseAdam"))
    optimizer = getattr(torch.optim, name)(model.parameters(), lr=0.1)

    def loss():
        optimizer.zero_grad()
        value = model(torch.arange(3)).square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, tmp_path / "in.pt")
    checkpoint = scan(tmp_path / "in.pt")
    assert checkpoint.optimizers == (name.lower(),)
    assert [(v.label, v.role) for v in checkpoint.variables if "inference" in v.sets] == [("0.weight", "trainable")]


class Adversaries(lightning.LightningModule):
    def __init__(self, rng):
        super().__init__()
        self.automatic_optimization = False
        self.generator = random_model(rng, repeats=False)
        self.critic = random_model(rng, repeats=False)

    def training_step(self, batch):
        loss = sum(weight.square().sum() for weight in self.parameters())
        self.manual_backward(loss)
        self.log("loss", loss)
        for optimizer in self.optimizers():
            optimizer.step()

    def configure_optimizers(self):
        return [torch.optim.RMSprop(self.critic.parameters()), torch.optim.AdamW(self.generator.parameters())]


@pytest.mark.parametrize("seed", range(3))
def test_lightning_with_two_optimizers(seed, tmp_path):
    run = Run(seed)
    module = Adversaries(run.rng)
    keeper = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, monitor="loss")
    trainer = lightning.Trainer(max_epochs=1, callbacks=[keeper], logger=False, accelerator="cpu")
    trainer.fit(module, torch.utils.data.DataLoader([0]))
    optimizers = [run.note_optimizer(optimizer).state_dict() for optimizer in trainer.optimizers]
    truth = run.truth({"state_dict": module.state_dict(), "optimizer_states": optimizers})
    scores = tensors_in(torch.load(keeper.best_model_path)["callbacks"], "callbacks")
    assert any(check(keeper.best_model_path, truth | {name: ["bookkeeping", None] for name, _ in scores}))
    assert scan(keeper.best_model_path).optimizers == ("rmsprop", "adamw")
