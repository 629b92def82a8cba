"""What a seed stands for: a model's parts, and how it is trained. Nothing here needs Keras."""

import random
from dataclasses import dataclass, field, fields
from enum import StrEnum


class Library(StrEnum):
    """The Keras that builds the model."""

    KERAS_3 = "keras"
    TF_KERAS = "tf-keras"


class Kind(StrEnum):
    """What a part is. All but the embedding and the head keep their input's shape, so many weights have one shape."""

    DENSE = "dense"
    DENSE_WITHOUT_BIAS = "dense-without-bias"
    EINSUM = "einsum"
    CONVOLUTION = "convolution"
    LAYER_NORM = "layer-norm"
    BATCH_NORM = "batch-norm"
    DROPOUT = "dropout"
    ATTENTION = "attention"
    AFFINE = "affine"
    # Two layers that hold one kernel.
    TIED = "tied"
    # The layer before it, called again.
    REPEAT = "repeat"
    EMBEDDING = "embedding"
    HEAD = "head"
    FUNCTIONAL = "functional"
    SEQUENTIAL = "sequential"
    SUBCLASSED = "subclassed"


MODELS = (Kind.FUNCTIONAL, Kind.SEQUENTIAL, Kind.SUBCLASSED)
LAYER_ODDS = {
    Kind.DENSE: 6,
    Kind.LAYER_NORM: 5,
    Kind.BATCH_NORM: 2,
    Kind.DENSE_WITHOUT_BIAS: 1,
    Kind.EINSUM: 1,
    Kind.CONVOLUTION: 1,
    Kind.DROPOUT: 1,
    Kind.ATTENTION: 0.5,
    Kind.AFFINE: 2,
    Kind.TIED: 1,
}
# The layers that take LoRA and quantization.
ADAPTABLE = (Kind.DENSE, Kind.DENSE_WITHOUT_BIAS, Kind.EINSUM, Kind.EMBEDDING, Kind.HEAD)
ATTRIBUTES = (
    *("encoder", "decoder", "first", "last", "body", "projection", "block", "top"),
    *("geometric_scale", "metric_head", "cell", "embedding", "dense", "batch_normalization", "layer_normalization"),
    *("optimizer_net", "loss_scale", "momentum", "ema", "step", "average", "replay_buffer", "seed_net", "adam"),
)
WEIGHT_NAMES = ("scale", "shift", "momentum", "velocity", "total", "count", "m", "v", "step_size", "average")
SECOND_OPTIMIZER_NAMES = ("optimizer_g", "d_optimizer", "opt2", "tuner")
OPTIMIZERS = (
    ("SGD", {}),
    ("SGD", {"momentum": 0.9}),
    ("Adam", {}),
    ("Adam", {"amsgrad": True}),
    ("AdamW", {}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.9, "centered": True}),
    ("Adagrad", {}),
    ("Adamax", {}),
    ("Nadam", {}),
    ("Lion", {}),
    ("Adafactor", {}),
)


@dataclass
class Part:
    """A layer, or a model with its own parts. A subclassed model holds a part under `attribute`."""

    kind: Kind
    attribute: str = ""
    name: str | None = None
    frozen: bool = False
    lora_rank: int | None = None
    quantized: str | None = None
    weight_names: list[str] = field(default_factory=list)
    parts: list["Part"] = field(default_factory=list)

    @classmethod
    def from_dict(cls, entries: dict) -> "Part":
        parts = [cls.from_dict(part) for part in entries["parts"]]
        return cls(**{**entries, "kind": Kind(entries["kind"]), "parts": parts})

    def lines(self) -> list[str]:
        lines = [f"{self.kind} {_settings(self, without=('kind', 'parts'))}"]
        for part in self.parts:
            lines += [f"  {line}" for line in part.lines()]
        return lines


@dataclass
class OptimizerRecipe:
    """An optimizer. The model holds it under `attribute`, and `optimizer` is the one that `compile` takes."""

    attribute: str
    name: str
    options: dict
    loss_scale: bool


@dataclass
class Recipe:
    """Everything that a seed decides."""

    seed: int
    library: Library
    width: int
    randomised_weights: bool
    real_gradients: bool
    updates: int
    saved_model: bool
    # Keras 3 trains the sublayers that a frozen layer makes later, as it is built.
    freezes_after_building: bool
    model: Part
    optimizers: list[OptimizerRecipe]

    def __str__(self) -> str:
        lines = [_settings(self, without=("model", "optimizers")), *self.model.lines()]
        lines += [_settings(optimizer) for optimizer in self.optimizers]
        return "\n".join(lines)


def _settings(record: object, without: tuple[str, ...] = ()) -> str:
    values = {each.name: getattr(record, each.name) for each in fields(record) if each.name not in without}
    return " ".join(f"{name}={value}" for name, value in values.items() if value)


def recipe_for(seed: int) -> Recipe:
    return _Chooser(seed).recipe()


class _Chooser:
    """Makes one seed's choices. Only some models have each feature, so that one refusal does not hide the rest."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.random = random.Random(seed)
        self.is_keras_3 = self.chance(0.65)
        self.has_lora = self.is_keras_3 and self.chance(0.25)
        self.has_quantized = self.is_keras_3 and self.chance(0.25)
        self.has_frozen = self.chance(0.5)
        self.names_given = 0

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def recipe(self) -> Recipe:
        optimizers = [self.optimizer("optimizer")]
        if self.chance(0.3):
            optimizers.append(self.optimizer(self.random.choice(SECOND_OPTIMIZER_NAMES)))
        return Recipe(
            seed=self.seed,
            library=Library.KERAS_3 if self.is_keras_3 else Library.TF_KERAS,
            width=self.random.choice((4, 6, 8, 16)),
            randomised_weights=self.chance(0.4),
            # Keras fails to take eager gradients through some quantized layers.
            real_gradients=self.chance(0.5) and not self.has_quantized,
            updates=self.random.randint(2, 3),
            saved_model=self.chance(0.1),
            model=self.model(depth=0),
            optimizers=optimizers,
            freezes_after_building=self.chance(0.7),
        )

    def optimizer(self, attribute: str) -> OptimizerRecipe:
        name, variant = self.random.choice(OPTIMIZERS)
        options = {**variant, "learning_rate": self.random.choice((0.001, 0.01))}
        if self.chance(0.65):
            options.update(use_ema=True, ema_momentum=self.random.choice((0.5, 0.9, 0.99)))
        if self.is_keras_3 and self.chance(0.2):
            options["gradient_accumulation_steps"] = 2
        return OptimizerRecipe(attribute, name, options, loss_scale=self.chance(0.2))

    def model(self, depth: int) -> Part:
        kind = self.random.choice(MODELS)
        parts = []
        if depth == 0 and self.chance(0.3):
            parts.append(self.layer(Kind.EMBEDDING))
        for _ in range(self.random.randint(2, 4)):
            if depth < 2 and self.chance(0.2 / (depth + 1)):
                parts.append(self.model(depth + 1))
            else:
                parts.append(self.layer(self.random.choices(list(LAYER_ODDS), list(LAYER_ODDS.values()))[0]))
            # A Sequential takes each layer once.
            if kind is not Kind.SEQUENTIAL and self.chance(0.08):
                parts.append(Part(Kind.REPEAT))
        if depth == 0 and self.chance(0.5):
            parts.append(self.layer(Kind.HEAD))
        if kind is Kind.SUBCLASSED:
            for part, attribute in zip(parts, self.random.sample(ATTRIBUTES, len(parts)), strict=True):
                part.attribute = attribute
        frozen = depth > 0 and self.has_frozen and self.chance(0.3)
        return Part(kind, name=self.name(), frozen=frozen, parts=parts)

    def layer(self, kind: Kind) -> Part:
        part = Part(kind, name=self.name(), frozen=self.has_frozen and self.chance(0.3))
        if kind is Kind.AFFINE:
            part.weight_names = self.random.sample(WEIGHT_NAMES, 3)
        if kind not in ADAPTABLE:
            return part
        # Never both: Keras rounds such a kernel as it saves, so no file would give the live outputs.
        if self.has_lora and self.chance(0.6):
            part.lora_rank = self.random.choice((1, 2, 4))
        elif self.has_quantized and self.chance(0.6):
            modes = ("int8", "int4") if kind is Kind.EMBEDDING else ("int8", "int4", "float8")
            part.quantized = self.random.choice(modes)
        return part

    def name(self) -> str | None:
        if self.chance(0.5):
            return None
        self.names_given += 1
        return f"{self.random.choice(ATTRIBUTES)}{self.names_given}"
