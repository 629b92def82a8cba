"""Trains small models at sane and at too-high learning rates, and holds `history` to what their losses say.

python tests/runs/history_training.py keras FOLDER [SEED]
.interop/bin/python tests/runs/history_training.py torch FOLDER [SEED]
python tests/runs/history_training.py score FOLDER
"""

import json
import math
import sys
from collections import Counter
from pathlib import Path

import numpy as np

RATES = {"sgd": (0.01, 0.1, 0.5, 3, 30), "adam": (0.001, 0.01, 0.1, 1, 10), "rmsprop": (0.001, 0.01, 0.1, 1, 10)}
# The steps that are saved, and the length of the warm-up.
SCHEDULES = {
    "even": (range(20, 121, 20), 0),
    "uneven": ((0, 1, 2, 5, 20, 200), 0),
    "warmup": (range(0, 101, 10), 80),
}
# `tiny` starts near zero, and `offset` has targets far from zero.
KINDS = ("mlp", "tiny", "cnn", "transformer", "lora", "embedding", "offset")
BATCH = 32


def data(kind, seed):
    """Inputs, and targets to regress on. The CNN's inputs are not scaled, so its statistics are large."""
    random = np.random.default_rng(seed)
    if kind in ("transformer", "embedding"):
        tokens = random.integers(0, 50, (256, 6))
        return tokens, (random.normal(size=(50, 4))[tokens].mean(1) * 2).astype("float32")
    inputs = random.normal(size=(256, 16)).astype("float32")
    targets = (np.tanh(inputs @ random.normal(size=(16, 4)) / 2) + (100 if kind == "offset" else 1)).astype("float32")
    return (inputs.reshape(-1, 4, 4, 1) * 100 + 128 if kind == "cnn" else inputs), targets


class KerasTrainer:
    suffix = ".weights.h5"

    def __init__(self, kind, optimizer, seed):
        import keras

        keras.utils.set_random_seed(seed)
        self.model = self._model(keras, kind)
        optimizers = {
            "sgd": keras.optimizers.SGD(momentum=0.9),
            "adam": keras.optimizers.Adam(),
            "rmsprop": keras.optimizers.RMSprop(),
        }
        self.model.compile(optimizers[optimizer], "mse", jit_compile=False)
        self.model.optimizer.build(self.model.trainable_variables)
        self.start = [(variable, variable.numpy()) for variable in self.model.weights + self.model.optimizer.variables]
        self.update = self._compiled()

    @staticmethod
    def _model(keras, kind):
        layers = keras.layers
        if kind in ("transformer", "embedding"):
            inputs = keras.Input((6,), dtype="int64")
            x = layers.Embedding(50, 16)(inputs)
            if kind == "transformer":
                x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8)(x, x))
                x = x + layers.Dense(16)(layers.Dense(32, "relu")(x))
            x = layers.GlobalAveragePooling1D()(x)
        elif kind == "cnn":
            inputs = keras.Input((4, 4, 1))
            x = layers.BatchNormalization(momentum=0.9)(layers.Conv2D(8, 3)(inputs))
            x = layers.Flatten()(layers.ReLU()(x))
        else:
            inputs = x = keras.Input((16,))
            for _ in range(0 if kind == "offset" else 2):
                start = keras.initializers.RandomNormal(stddev=1e-4) if kind == "tiny" else "glorot_uniform"
                x = layers.Dense(32, "relu", kernel_initializer=start, lora_rank=2 if kind == "lora" else None)(x)
        return keras.Model(inputs, layers.Dense(4)(x))

    def _compiled(self):
        import tensorflow as tf

        @tf.function(autograph=False)
        def update(inputs, targets, rate):
            self.model.optimizer.learning_rate.assign(rate)
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((self.model(inputs, training=True) - targets) ** 2)
            self.model.optimizer.apply(tape.gradient(loss, self.model.trainable_variables))
            return loss

        return lambda inputs, targets, rate: float(update(inputs, targets, np.array(rate, "float32")))

    def reset(self):
        for variable, value in self.start:
            variable.assign(value)

    def save(self, path):
        self.model.save_weights(path)


class TorchTrainer:
    suffix = ".pt"

    def __init__(self, kind, optimizer, seed):
        self.kind, self.optimizer_name, self.seed = kind, optimizer, seed

    def reset(self):
        import torch

        torch.set_num_threads(1)
        torch.manual_seed(self.seed)
        self.model = self._model(torch, torch.nn)
        trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizer = {
            "sgd": torch.optim.SGD(trained, momentum=0.9),
            "adam": torch.optim.AdamW(trained),
            "rmsprop": torch.optim.RMSprop(trained),
        }[self.optimizer_name]

    def _model(self, torch, nn):
        class Lora(nn.Module):
            def __init__(self, inputs, outputs):
                super().__init__()
                self.base = nn.Linear(inputs, outputs).requires_grad_(False)
                self.lora_A = nn.Linear(inputs, 2, bias=False)
                self.lora_B = nn.Linear(2, outputs, bias=False)
                nn.init.zeros_(self.lora_B.weight)

            def forward(self, x):
                return self.base(x) + self.lora_B(self.lora_A(x))

        if self.kind == "cnn":
            return nn.Sequential(nn.Conv2d(4, 8, (3, 1)), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(16, 4))
        if self.kind in ("transformer", "embedding"):
            embedding = nn.Embedding(50, 16)
            nn.init.normal_(embedding.weight, std=0.02)
            block = nn.TransformerEncoderLayer(16, 2, 32, 0, batch_first=True)
            middle = block if self.kind == "transformer" else nn.Identity()
            return nn.Sequential(embedding, middle, nn.Flatten(), nn.Linear(96, 4))
        if self.kind == "offset":
            return nn.Sequential(nn.Linear(16, 4))
        dense = Lora if self.kind == "lora" else nn.Linear
        model = nn.Sequential(dense(16, 32), nn.ReLU(), dense(32, 32), nn.ReLU(), dense(32, 4))
        if self.kind == "tiny":
            for weight in model.parameters():
                nn.init.normal_(weight, std=1e-4)
        return model

    def update(self, inputs, targets, rate):
        import torch

        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.zero_grad()
        loss = ((self.model(torch.from_numpy(inputs)) - torch.from_numpy(targets)) ** 2).mean()
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def save(self, path):
        import torch

        torch.save({"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}, path)


def train(trainer, examples, folder, rate, schedule):
    """Saves the schedule's steps, and returns the loss before each update."""
    saved, warmup = SCHEDULES[schedule]
    inputs, targets = examples
    folder.mkdir(parents=True)
    trainer.reset()
    losses = []
    for step in range(max(saved) + 1):
        if step in saved:
            trainer.save(folder / f"step_{step}{trainer.suffix}")
            if losses and math.isnan(losses[-1]):
                break
        batch = slice(step * BATCH % len(inputs), step * BATCH % len(inputs) + BATCH)
        losses.append(trainer.update(inputs[batch], targets[batch], rate * min((step + 1) / (warmup + 1), 1)))
    return losses


def truth(losses):
    """What the loss says. A run that spiked and came back, or that stalled, is neither healthy nor diverged."""
    final = np.mean(losses[-8:])
    if not final < 100 * losses[0]:
        return "diverged"
    return "healthy" if max(losses) < 3 * losses[0] and final < 0.7 * losses[0] else "unclear"


def train_all(framework, root, seed):
    trainer_class = {"keras": KerasTrainer, "torch": TorchTrainer}[framework]
    count = seed
    for optimizer, rates in RATES.items():
        for kind in KINDS:
            trainer = trainer_class(kind, optimizer, seed)
            count += 1
            for place, rate in enumerate(rates):
                schedule = list(SCHEDULES)[(count + place) % len(SCHEDULES)]
                folder = root / f"{framework}-{kind}-{optimizer}-{rate}-{schedule}-{seed}"
                losses = train(trainer, data(kind, seed), folder, rate, schedule)
                (folder / "losses.json").write_text(json.dumps(losses))


def score(root):
    from ckptinspect.api.history import history

    counts = Counter()
    for file in sorted(root.glob("*/losses.json")):
        losses = json.loads(file.read_text())
        found = history(file.parent)
        outcome = truth(losses), "ok" if found.ok else "flagged"
        counts[outcome] += 1
        if outcome in (("healthy", "flagged"), ("diverged", "ok")):
            reason = next((step.reason for step in found.steps if step.reason), "")
            print(*outcome, file.parent.name, f"loss {losses[0]:.3g} to {np.mean(losses[-8:]):.3g}", reason)
    for outcome, count in sorted(counts.items()):
        print(*outcome, count)


if __name__ == "__main__":
    action, folder, *seed = sys.argv[1:]
    if action == "score":
        score(Path(folder))
    else:
        train_all(action, Path(folder), int(seed[0]) if seed else 0)
