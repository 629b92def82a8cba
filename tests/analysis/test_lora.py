"""Planned adapters against those that Keras makes. `interop/test_lora.py` does the same for PEFT."""

import keras
import numpy as np
import pytest

from ckptinspect import estimate, size
from tests.support import FIXTURES


def build():
    tokens = keras.Input((6,), dtype="int32")
    x = keras.layers.Embedding(50, 8, name="words")(tokens)
    x = keras.layers.MultiHeadAttention(2, 5, name="attention")(x, x)
    x = keras.layers.Conv1D(7, 3, name="conv")(x)
    x = keras.layers.GRU(4, name="gru")(x)
    # Keras stores `first` under the key `dense`, which is the other layer's name.
    x = keras.layers.Dense(9, name="first")(x)
    return keras.Model(tokens, keras.layers.Dense(3, name="dense")(x))


@pytest.mark.parametrize("ending", [".keras", ".weights.h5"])
@pytest.mark.parametrize(
    ("targets", "layers"),
    [
        (["words", "conv"], {"words", "conv"}),
        (["query", "attention_output"], {"query", "attention_output"}),
        (["dense"], {"dense"}),
        ([], {"query", "key", "value", "attention_output", "conv", "first", "dense"}),
    ],
)
def test_counts_and_checkpoints_equal_those_of_keras(tmp_path, ending, targets, layers):
    model = build()
    path = tmp_path / f"model{ending}"
    save = model.save if ending == ".keras" else model.save_weights
    save(path)
    result = estimate(path, optimizers="adam", lora_rank=3, lora_targets=targets)
    for weight in model.weights:
        weight.trainable = False
    for layer in model._flatten_layers():
        if layer.name in layers:
            layer.enable_lora(3)
    assert result.trainable_elements == sum(np.prod(weight.shape) for weight in model.trainable_weights)

    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_weights)
    save(path)
    (row,) = result.estimates
    assert row.checkpoint_bytes == size(path).sets["global"].bytes
    kept = [*model.trainable_weights, *model.optimizer.variables]
    assert row.adapter_checkpoint_bytes == sum(variable.numpy().nbytes for variable in kept)


def test_the_base_gets_no_gradients_master_copy_or_slots():
    path = FIXTURES / "huggingface/llama"
    result = estimate(path, optimizers="momentum", lora_rank=4, lora_targets="q_proj", mixed_precision=True)
    (row,) = result.estimates
    assert result.trainable_elements == 2 * 4 * (8 + 8)
    assert row.master_bytes == row.gradient_bytes == row.slot_bytes == result.adapter_bytes == 4 * 128
    assert row.weight_bytes == row.inference_bytes + 2 * 128
