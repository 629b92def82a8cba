"""Checkpoints of many architectures from the real Trainer: our roles and owners, and our copies in the real loaders."""

import json
from pathlib import Path

import peft
import pytest
import safetensors.torch
import torch
import transformers
from write_huggingface import TEXT, TOKENS, llama, lora, randomised, train, true_owners

from ckptinspect import audit, diff, export, scan, strip, verify

SMALL = {"vocab_size": 40, "hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "pad_token_id": 0}
# More than ten, so that the order of the numbers is not that of their text.
DEEP = {**SMALL, "num_hidden_layers": 12}
DECODER = {**DEEP, "num_key_value_heads": 1}
SHALLOW = {**DECODER, "num_hidden_layers": 2}
PAIR = {"vocab_size": 40, "d_model": 16, "encoder_layers": 2, "decoder_layers": 3, "encoder_ffn_dim": 24}
IMAGE = {"pixel_values": torch.randn(3, 32, 32), "labels": 1}
CLASSIFIED = {"input_ids": TOKENS, "labels": 1}
CAUSAL = transformers.AutoModelForCausalLM
SEQUENCES = transformers.AutoModelForSeq2SeqLM
TEXTS = transformers.AutoModelForSequenceClassification
IMAGES = transformers.AutoModelForImageClassification
ARCHITECTURES = {
    "llama": (CAUSAL, DECODER, TEXT),
    "qwen3": (CAUSAL, {**DECODER, "head_dim": 4}, TEXT),
    "gemma2": (CAUSAL, {**SHALLOW, "head_dim": 4}, TEXT),
    "phi3": (CAUSAL, DECODER, TEXT),
    "mixtral": (CAUSAL, {**SHALLOW, "num_local_experts": 3}, TEXT),
    "gpt2": (CAUSAL, {"vocab_size": 40, "n_embd": 16, "n_layer": 11, "n_head": 2, "n_positions": 20}, TEXT),
    "gpt_neox": (CAUSAL, DEEP, TEXT),
    "opt": (CAUSAL, {**DEEP, "ffn_dim": 24, "word_embed_proj_dim": 8}, TEXT),
    "bert": (TEXTS, DEEP, CLASSIFIED),
    "roberta": (transformers.AutoModelForMaskedLM, DEEP, TEXT),
    "albert": (TEXTS, DEEP, CLASSIFIED),
    "t5": (SEQUENCES, {"vocab_size": 40, "d_model": 16, "d_ff": 24, "d_kv": 4, "decoder_start_token_id": 0}, TEXT),
    "bart": (SEQUENCES, {**PAIR, "decoder_ffn_dim": 20}, TEXT),
    "vit": (IMAGES, {**DEEP, "image_size": 32}, IMAGE),
    "resnet": (IMAGES, {"embedding_size": 4, "hidden_sizes": [8, 16], "depths": [3, 2]}, IMAGE),
    "convnext": (IMAGES, {"num_stages": 2, "hidden_sizes": [4, 6], "depths": [3, 2]}, IMAGE),
    "swin": (
        IMAGES,
        {"image_size": 32, "embed_dim": 4, "depths": [2, 2], "num_heads": [1, 2], "window_size": 2},
        IMAGE,
    ),
}
FOLDER = Path("checkpoint-2")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def check_roles(parameters):
    """No owner is wrong, and no parameter that the optimizer updates is called anything but trainable."""
    owners = true_owners(FOLDER, parameters)
    checkpoint = scan(FOLDER)
    assert (checkpoint.format, checkpoint.warnings) == ("hf-trainer", [])
    slots = checkpoint.select(roles="slot")
    for slot in slots:
        if slot.slot_of is not None:
            assert checkpoint.by_name[slot.slot_of].label == owners[int(slot.name.split("/")[2])]
    assert set(filter(None, owners)) <= {weight.label for weight in checkpoint.select(roles="trainable")}
    print(f"{sum(slot.slot_of is not None for slot in slots)} of {len(slots)} slots have an owner")
    assert verify(FOLDER).ok and audit(FOLDER).ok
    return checkpoint


def assert_same_weights(loaded, model):
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture(name):
    auto, sizes, example = ARCHITECTURES[name]
    model = randomised(auto.from_config(transformers.AutoConfig.for_model(name, **sizes)))
    assert check_roles(train(model, example)).optimizers == ("adamw",)
    assert_same_weights(auto.from_pretrained(strip(FOLDER, "copy").out), model)
    assert not [file for file in Path("copy").iterdir() if file.suffix in (".pt", ".pth", ".bin")]


@pytest.mark.parametrize("optimizer", ["adafactor", "sgd", "adagrad", "rmsprop"])
def test_an_optimizer(optimizer):
    assert check_roles(train(randomised(llama()), TEXT, optim=optimizer)).optimizers == (optimizer,)


def test_frozen_layers_get_no_slots_of_others():
    model = randomised(llama())
    model.model.layers[0].requires_grad_(False)
    model.model.embed_tokens.requires_grad_(False)
    checkpoint = check_roles(train(model, TEXT))
    assert [weight.label for weight in checkpoint.select(roles="state")] == ["model.embed_tokens.weight"]


def test_an_adapter_loads_from_its_copy():
    model = randomised(lora())
    check_roles(train(model, TEXT))
    loaded = peft.PeftModel.from_pretrained(llama(), strip(FOLDER, "copy").out)
    torch.testing.assert_close(peft.get_peft_model_state_dict(loaded), peft.get_peft_model_state_dict(model))


def _save_as_pickles(model, shard_count):
    """As transformers did before it turned to safetensors."""
    weights = model.state_dict()
    if shard_count == 1:
        torch.save(weights, FOLDER / "pytorch_model.bin")
        return
    shards = {key: f"pytorch_model-0000{1 + ('layers.1' in key)}-of-00002.bin" for key in weights}
    for shard in set(shards.values()):
        torch.save({key: value for key, value in weights.items() if shards[key] == shard}, FOLDER / shard)
    (FOLDER / "pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))


@pytest.mark.parametrize("form", ["shards", "one pickle", "sharded pickles"])
def test_other_forms_of_weights(form):
    model = randomised(llama())
    train(model, TEXT)
    (FOLDER / "model.safetensors").unlink()
    if form == "shards":
        model.save_pretrained(FOLDER, max_shard_size="3KB")
    else:
        _save_as_pickles(model, 1 if form == "one pickle" else 2)
    assert not scan(FOLDER).select(roles="state")
    assert_same_weights(CAUSAL.from_pretrained(strip(FOLDER, "copy").out), model)
    assert diff(FOLDER, "copy", values=True, sets="inference").equal
    loaded = llama()
    loaded.load_state_dict(safetensors.torch.load_file(export(FOLDER, "weights.safetensors").out), strict=False)
    assert_same_weights(loaded, model)
