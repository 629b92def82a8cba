"""The framework that wrote a checkpoint, which decides how its optimizers lay out their variables."""

from enum import StrEnum


class Style(StrEnum):
    """A family of optimizers. Those of TensorFlow and Keras come first, from the oldest to the newest."""

    TF1 = "tf1"
    KERAS2_LEGACY = "keras2-legacy"
    KERAS2 = "keras2"
    KERAS3 = "keras3"
    PYTORCH = "pytorch"
    OPTAX = "optax"
    UNKNOWN = "unknown"

    @property
    def framework(self) -> str:
        """Its name in a sentence."""
        return _FRAMEWORKS[self]

    @property
    def is_keras(self) -> bool:
        return self in (Style.KERAS2_LEGACY, Style.KERAS2, Style.KERAS3)


_FRAMEWORKS = {
    Style.TF1: "TensorFlow 1",
    Style.KERAS2_LEGACY: "Keras 2 legacy",
    Style.KERAS2: "Keras 2",
    Style.KERAS3: "Keras 3",
    Style.PYTORCH: "PyTorch",
    Style.OPTAX: "Optax",
    Style.UNKNOWN: "an unknown framework",
}
