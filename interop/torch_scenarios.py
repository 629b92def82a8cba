"""Random PyTorch models, trained and saved in the usual ways. The truth comes from the live objects."""

import copy
import random
from functools import partial
from itertools import chain

import torch
from torch import nn, optim

OPTIMIZERS = {
    "sgd+momentum": partial(optim.SGD, momentum=0.9),
    "adam": optim.Adam,
    "adam+amsgrad": partial(optim.Adam, amsgrad=True),
    "adamw": optim.AdamW,
    "radam": optim.RAdam,
    "nadam": optim.NAdam,
    "adamax": optim.Adamax,
    "rmsprop": optim.RMSprop,
    "rmsprop+centered+momentum": partial(optim.RMSprop, centered=True, momentum=0.9),
    "adagrad": optim.Adagrad,
    "adadelta": optim.Adadelta,
    "asgd": optim.ASGD,
    "rprop": optim.Rprop,
    "adafactor": optim.Adafactor,
}


class Gain(nn.Module):
    """Its weights are named like things that are no weights."""

    def __init__(self, width):
        super().__init__()
        self.step = nn.Parameter(torch.rand(()))
        self.ema_scale = nn.Parameter(torch.rand(width))
        self.register_buffer("offset", torch.rand(width))


def random_model(rng, *, repeats=None):
    """With `repeats`, many weights have the same shape."""
    repeats = rng.random() < 0.5 if repeats is None else repeats
    widths = rng.choices([3, 4], k=9) if repeats else rng.sample(range(2, 12), 9)
    makers = [
        lambda a, b: nn.Linear(a, b),
        lambda a, b: nn.Linear(a, b, bias=False),
        lambda a, b: nn.Sequential(nn.Conv1d(a, b, 2, bias=False), nn.BatchNorm1d(b)),
        lambda a, b: nn.Sequential(nn.Embedding(a, b), nn.LayerNorm(b)),
        lambda a, b: nn.GRUCell(a, b),
        lambda a, b: Gain(b),
    ]
    model = nn.Module()
    for number in range(rng.randint(2, 5)):
        model.add_module(f"block{number}", rng.choice(makers)(widths[number], widths[number + 1]))
    model.head = nn.Linear(widths[-2], widths[-1])
    return model


def place(tensor):
    return tensor.data_ptr(), tensor.shape


def tensors_in(value, name=""):
    prefix = f"{name}/" if name else ""
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, nn.Module):
        yield from ((prefix + key, tensor) for key, tensor in value.state_dict().items())
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from tensors_in(inner, f"{prefix}{key}")


class Run:
    """Makes the live objects, and notes the role and the owner of each tensor by its memory."""

    def __init__(self, seed):
        torch.manual_seed(seed)
        self.rng = random.Random(seed)
        self.optimizer = list(OPTIMIZERS)[seed % len(OPTIMIZERS)]
        self.known = {}

    def note(self, tensor, role, owner=None):
        self.known.setdefault(place(tensor), (role, owner, tensor))
        return tensor

    def train(self, params):
        optimizer = OPTIMIZERS[self.optimizer](params, lr=0.01)
        for group in optimizer.param_groups:
            for weight in group["params"]:
                weight.grad = torch.randn_like(weight) if weight.requires_grad else None
        optimizer.step()
        return self.note_optimizer(optimizer).state_dict()

    def note_optimizer(self, optimizer):
        for weight, state in optimizer.state.items():
            if state:
                self.note(weight, "trainable")
            for slot, tensor in state.items():
                if slot in ("step", "mu_product"):
                    self.note(tensor, "optimizer")
                else:
                    self.note(tensor, "slot", weight)
        return optimizer

    def average(self, model, averaged):
        for (key, mean), weight in zip(averaged.state_dict().items(), model.state_dict().values(), strict=True):
            if not key.endswith("num_batches_tracked"):
                self.note(mean, "average", weight)

    def truth(self, saved):
        """By name: the role, and the owner's name."""
        tensors = dict(tensors_in(saved))
        first = {place(tensors[name]): name for name in sorted(tensors, reverse=True)}
        rows = {}
        for name, tensor in tensors.items():
            default = "bookkeeping" if name.endswith("num_batches_tracked") else "state"
            role, owner, _ = self.known.get(place(tensor), (default, None, None))
            rows[name] = [role, None if owner is None else first[place(owner)]]
        return rows


def tutorial(run):
    model = random_model(run.rng)
    return {
        "model": model.state_dict(),
        "optimizer": run.train(model.parameters()),
        "val_loss": run.note(torch.rand(()), "bookkeeping"),
        "step": run.note(torch.tensor(3), "bookkeeping"),
        "rng_state": run.note(torch.ones(16, dtype=torch.uint8), "bookkeeping"),
    }


def frozen(run):
    model = random_model(run.rng)
    run.rng.choice(list(model.children())[:-1]).requires_grad_(False)
    return {"model": model.state_dict(), "optimizer": run.train(model.parameters())}


def withheld(run):
    model = random_model(run.rng)
    skipped = run.rng.choice(list(model.children()))
    weights = [weight for block in model.children() if block is not skipped for weight in block.parameters()]
    return {"optimizer": run.train(weights), "model": model.state_dict()}


def groups(run):
    model = random_model(run.rng)
    decays = run.rng.choice([lambda name, weight: weight.ndim > 1, lambda name, weight: "bias" not in name])
    split = [[weight for name, weight in model.named_parameters() if decays(name, weight) == side] for side in (1, 0)]
    return {"state_dict": model.state_dict(), "opt": run.train([{"params": weights} for weights in split])}


def named(run):
    model = random_model(run.rng)
    weights = list(model.named_parameters())
    run.rng.shuffle(weights)
    return {"model": nn.DataParallel(model).state_dict(), "optimizer": run.train(weights[1:])}


def tied(run):
    model = random_model(run.rng)
    model.decoder = nn.Linear(1, 1, bias=False)
    model.decoder.weight = model.head.weight
    return {"model": model.state_dict(), "optimizer": run.train(model.parameters())}


def gan(run):
    first = random_model(run.rng)
    second = copy.deepcopy(first) if run.rng.random() < 0.5 else random_model(run.rng)
    return {
        "generator": first.state_dict(),
        "discriminator": second.state_dict(),
        "optimizerD": run.train(second.parameters()),
        "optimizerG": run.train(first.parameters()),
    }


def unnamed_twins(run):
    first = random_model(run.rng)
    models = [first, copy.deepcopy(first)]
    optimizers = [run.train(model.parameters()) for model in run.rng.sample(models, 2)]
    return {"models": [model.state_dict() for model in models], "optimizers": optimizers}


def chained(run):
    encoder, decoder = random_model(run.rng), random_model(run.rng)
    weights = chain(*(model.parameters() for model in run.rng.sample([encoder, decoder], 2)))
    return {"encoder": encoder.state_dict(), "decoder": decoder.state_dict(), "optimizer": run.train(weights)}


def ema(run):
    model = random_model(run.rng)
    averaged = optim.swa_utils.AveragedModel(model)
    run.average(model, averaged.module)
    run.note(averaged.n_averaged, "bookkeeping")
    saved = {"model": model.state_dict(prefix="_orig_mod."), "optimizer": run.train(model.parameters())}
    return saved | {"model_ema": run.rng.choice([averaged, averaged.module]).state_dict()}


def teacher(run):
    model = random_model(run.rng)
    saved = {"ema_teacher": copy.deepcopy(model).state_dict(), "student": model.state_dict()}
    return saved | {"optimizer": run.train(model.parameters())}


def two_heads(run):
    head = nn.Linear(3, 2)
    other = copy.deepcopy(head)
    saved = {"max_head": head.state_dict(), "avg_head": other.state_dict()}
    return saved | {"optimizer": run.train([*head.parameters(), *other.parameters()])}


def plain_dict(run):
    weights = {"w": torch.rand(2, 3, requires_grad=True), "loss": torch.rand((), requires_grad=True)}
    return {"params": weights | {"step": torch.tensor(2)}, "optimizer": run.train(weights.values())}


SCENARIOS = [
    *(tutorial, frozen, withheld, groups, named, tied, gan, unnamed_twins, chained, ema, teacher),
    *(two_heads, plain_dict),
]
