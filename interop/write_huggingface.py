"""Writes `fixtures/huggingface/` with the real Trainer. `truth.json` holds the values as PyTorch loads them."""

import contextlib
import hashlib
import json
import shutil
import tempfile
from pathlib import Path

import peft
import safetensors.torch
import torch
import transformers

FIXTURES = Path(__file__).parent.parent / "fixtures" / "huggingface"
TOKENS = torch.arange(3, 11)
TEXT = {"input_ids": TOKENS, "labels": TOKENS}


def llama():
    sizes = {"vocab_size": 24, "hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2, num_key_value_heads=1, tie_word_embeddings=True)
    return transformers.LlamaForCausalLM(config)


def lora():
    return peft.get_peft_model(llama(), peft.LoraConfig(r=3, target_modules=["q_proj", "up_proj"]))


def train(model, example, **options):
    """Saves `checkpoint-2` in the current folder. Returns the optimizer's parameters, in the order of their numbers."""
    arguments = transformers.TrainingArguments(
        output_dir=".", max_steps=2, save_steps=2, report_to=[], use_cpu=True, disable_tqdm=True, **options
    )
    trainer = transformers.Trainer(model=model, args=arguments, train_dataset=[example] * 4)
    trainer.train()
    return [parameter for group in trainer.optimizer.param_groups for parameter in group["params"]]


def randomised(model):
    """With values that tell each parameter from every other."""
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return model


def true_owners(folder, parameters):
    """The stored key of each parameter, found by its values. None for one that was saved in another form."""
    stored = {}
    for file in folder.glob("*.safetensors"):
        stored |= {_digest(tensor): key for key, tensor in safetensors.torch.load_file(file).items()}
    return [stored.get(_digest(parameter)) for parameter in parameters]


def _digest(tensor):
    return hashlib.sha256(tensor.detach().contiguous().numpy().tobytes()).hexdigest()[:16]


def _digests(node, name):
    if isinstance(node, torch.Tensor):
        return {name: _digest(node)}
    found = {}
    for key, child in node.items() if isinstance(node, dict) else ():
        found |= _digests(child, f"{name}/{key}")
    return found


def _truth(folder, parameters):
    values = {}
    for file in sorted(folder.iterdir()):
        if file.suffix == ".safetensors":
            values |= _digests(safetensors.torch.load_file(file), file.name)
        elif file.suffix in (".pt", ".pth"):
            values |= _digests(torch.load(file, weights_only=False), file.name)
    return {"values": values, "owners": true_owners(folder, parameters)}


def main():
    shutil.rmtree(FIXTURES, ignore_errors=True)
    truth = {}
    for name, build, optimizer in [("llama", llama, "adamw_torch"), ("lora", lora, "adafactor")]:
        torch.manual_seed(0)
        model = randomised(build())
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            parameters = train(model, TEXT, optim=optimizer)
            Path("checkpoint-2/README.md").unlink(missing_ok=True)
            truth[name] = _truth(shutil.copytree("checkpoint-2", FIXTURES / name), parameters)
    llama().save_pretrained(FIXTURES / "sharded", max_shard_size="3KB")
    (FIXTURES / "truth.json").write_text(json.dumps(truth, indent=0) + "\n")


if __name__ == "__main__":
    main()
