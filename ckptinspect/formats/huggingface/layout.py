"""The names that the Hugging Face libraries give to the files of a folder."""

from ckptinspect.model.patterns import lazy_pattern

TRAINER_FORMAT = "hf-trainer"
MODEL_CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
TRAINER_STATE = "trainer_state.json"
ARGUMENTS = "training_args.bin"
INDEX_ENDING = ".index.json"
CONFIGS = (MODEL_CONFIG, ADAPTER_CONFIG, "generation_config.json")
# In the order in which the loaders prefer them.
MODEL_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
WEIGHTS = (*MODEL_WEIGHTS, *ADAPTER_WEIGHTS)
# The second is what Accelerate writes for FSDP.
OPTIMIZERS = ("optimizer.pt", "optimizer.bin")
SCALER = "scaler.pt"
STATE_FILES = (*OPTIMIZERS, "scheduler.pt", SCALER, "rng_state.pth")
# What prepares a model's inputs.
PREPROCESSING = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"),
    *("vocab.txt", "vocab.json", "merges.txt", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model"),
    *("preprocessor_config.json", "processor_config.json"),
)

_RANDOM_STATE = lazy_pattern(r"rng_state_\d+\.pth")
_SHARD = lazy_pattern(r"(model|pytorch_model)-\d{5}-of-\d{5}(\.safetensors|\.bin)")


class FolderMark:
    """Tells a folder's source from that of a lone file, which can report the same format."""


def is_state_file(name: str) -> bool:
    """With several processes, each saves its own random state."""
    return name in STATE_FILES or _RANDOM_STATE.fullmatch(name) is not None


def index_of_shard(name: str) -> str | None:
    match = _SHARD.fullmatch(name)
    return match[1] + match[2] + INDEX_ENDING if match else None
