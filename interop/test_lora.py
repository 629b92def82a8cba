"""Planned adapters against those that PEFT makes."""

import peft
import pytest
import torch
import transformers

from ckptinspect import estimate

SMALL = {"vocab_size": 40, "hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 2}
MODELS = {
    "llama": (transformers.AutoModelForCausalLM, {**SMALL, "num_key_value_heads": 1}),
    "gpt2": (transformers.AutoModelForCausalLM, {"vocab_size": 40, "n_embd": 16, "n_layer": 2, "n_head": 2}),
    "bert": (transformers.AutoModel, SMALL),
    "resnet": (transformers.AutoModel, {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}),
}


@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("llama", []),
        ("llama", ["q_proj", "v_proj"]),
        ("llama", ["embed_tokens", "lm_head", "layers.1.mlp.up_proj"]),
        ("gpt2", []),
        ("gpt2", ["c_attn", "wte"]),
        ("bert", []),
        ("bert", ["query", "output.dense"]),
        ("resnet", ["convolution"]),
    ],
)
def test_counts_equal_those_of_peft(tmp_path, name, targets):
    kind, settings = MODELS[name]
    model = kind.from_config(transformers.AutoConfig.for_model(name, **settings)).to(torch.bfloat16)
    model.save_pretrained(tmp_path)
    result = estimate(tmp_path, lora_rank=3, lora_targets=targets)
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=3, target_modules=targets or "all-linear"))
    assert result.trainable_elements == adapted.get_nb_trainable_parameters()[0]
    assert result.adapter_bytes == sum(weight.nbytes for weight in adapted.parameters() if weight.requires_grad)
