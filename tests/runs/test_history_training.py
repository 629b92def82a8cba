"""A few of the real training runs of `history_training.py`, with the loss as the truth."""

import pytest

from ckptinspect.api.history import history
from tests.runs.history_training import KerasTrainer, data, train, truth


@pytest.mark.parametrize(
    ("kind", "optimizer", "healthy_rate", "high_rate", "schedule"),
    [
        ("cnn", "sgd", 0.01, 30, "uneven"),
        ("lora", "sgd", 0.1, 3, "warmup"),
        ("embedding", "rmsprop", 0.01, 10, "uneven"),
    ],
)
def test_statuses_follow_the_loss(tmp_path, kind, optimizer, healthy_rate, high_rate, schedule):
    trainer = KerasTrainer(kind, optimizer, seed=0)
    assert truth(train(trainer, data(kind, 0), tmp_path / "healthy", healthy_rate, schedule)) == "healthy"
    healthy = history(tmp_path / "healthy")
    assert healthy.ok
    assert not healthy.warnings

    assert truth(train(trainer, data(kind, 0), tmp_path / "high", high_rate, schedule)) == "diverged"
    diverged = history(tmp_path / "high")
    assert diverged.last_good
    assert diverged.steps[-1].status != "ok"
    assert "moving" not in diverged.first_bad.variables[0].label
