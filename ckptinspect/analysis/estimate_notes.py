"""The assumptions behind a table of estimates, each stated once."""

from ckptinspect.analysis.estimator import Estimate, Estimator
from ckptinspect.classify.optimizers import LOSS_SCALE
from ckptinspect.model.roles import Role
from ckptinspect.model.style import Style
from ckptinspect.text import format_bytes, plural, some_of

_DIVIDED = {
    "none": "Without sharding, each device has a full copy of everything.",
    "zero1": "zero1 divides the master copy and the optimizer's state evenly among the devices.",
    "zero2": "zero2 divides the master copy, the optimizer's state and the gradients evenly among the devices.",
    "zero3": "zero3 divides everything evenly among the devices. Each device also needs memory for the whole layer "
    "that is running.",
}


def notes_on(estimator: Estimator, rows: list[Estimate]) -> list[str]:
    notes = [
        *_difference_from_now(estimator, rows),
        _layout(estimator, rows),
        *_what_trains(estimator),
        *_exactness(estimator, rows),
        *_types(estimator),
        *_loss_scale(estimator),
    ]
    if estimator.setup.devices > 1:
        notes.append(_DIVIDED[estimator.setup.sharding])
    return [*notes, "Training memory counts weights, gradients and slots. Activations are not included."]


def _difference_from_now(estimator: Estimator, rows: list[Estimate]) -> list[str]:
    scenario = estimator.scenario
    checkpoint = estimator.checkpoint
    changes_training = scenario.frozen or scenario.with_ema or scenario.mixed_precision or scenario.lora_rank
    row = next((row for row in rows if row.in_use), None)
    if checkpoint is None or row is None or len(estimator.in_use) != 1 or changes_training:
        return []
    now = checkpoint.bytes_of(checkpoint.rows_in_set("global"))
    if row.checkpoint_bytes == now:
        return []
    return [
        f"The checkpoint has {now:,} bytes now; with a standard {row.optimizer} it would have {row.checkpoint_bytes:,}."
    ]


def _layout(estimator: Estimator, rows: list[Estimate]) -> str:
    layout = estimator.layout
    note = f"Optimizer sizes follow {layout.framework}."
    if estimator.style is Style.UNKNOWN:
        reason = "because the tensor names match it" if layout is Style.PYTORCH else "which is the default"
        note = (
            f"The file does not say which framework trained it. {note[:-1]}, {reason}. Use --style to choose another."
        )
    for other in dict.fromkeys(row.style for row in rows if row.style is not layout):
        names = ", ".join(row.optimizer for row in rows if row.style is other)
        note += f" It does not have {names}, so {other.framework} is used instead."
    return note


def _what_trains(estimator: Estimator) -> list[str]:
    state = estimator.state
    scenario = estimator.scenario
    trained = estimator.trained
    everything = sum(weight.elements for weight in state.weights)
    if scenario.lora_rank and estimator.checkpoint is not None:
        by_name = estimator.checkpoint.by_name
        kernels = some_of(by_name[adapter.kernel].label for adapter in state.adapters if adapter.kernel)
        notes = [
            f"LoRA of rank {scenario.lora_rank} trains {trained:,} float32 parameters on "
            f"{plural(len(state.adapters), 'layer')}: {kernels}.",
            f"All {everything:,} parameters of the base model are frozen, biases included.",
            f"The adapters alone take {format_bytes(state.adapter_bytes)}; an adapter checkpoint also "
            "includes their slots.",
        ]
        if not scenario.lora_targets:
            notes.append(
                "No --lora-target was given, so every layer whose name and shape look like a linear layer gets "
                "an adapter."
            )
        return notes
    if state.adapter_bytes:
        return [f"Slots are counted for the {trained:,} parameters that train with LoRA, of {everything:,}."]
    share = "all" if trained == everything else f"{trained:,} of"
    counted = f"Slots are counted for {share} {everything:,} parameters"
    if estimator.assumed and estimator.checkpoint is not None:
        assumed = "all" if estimator.assumed == trained else f"{estimator.assumed:,}"
        counted += f"; {assumed} of them are assumed to be trainable"
    return [f"{counted}."]


def _exactness(estimator: Estimator, rows: list[Estimate]) -> list[str]:
    state = estimator.state
    rough = " and ".join(row.optimizer for row in rows if not row.exact)
    if estimator.checkpoint is None:
        return (
            [f"Some state of {rough} depends on the number and shapes of the weights, so this is a lower bound."]
            if rough
            else []
        )
    notes = []
    if estimator.is_converted:
        notes.append(
            "This model was converted for inference, which can merge layers, reduce precision and hide which "
            "weights were frozen. These sizes are therefore approximate. For exact sizes, use the original "
            "checkpoint."
        )
    elif rough:
        notes.append(f"Some state of {rough} cannot be computed from the weights, so its size is a lower bound.")
    if state.quantized:
        count = plural(len(state.quantized), "quantized weight")
        notes.append(f"Training needs floats, so the checkpoint and training columns count {count} as float32.")
    source = estimator.checkpoint.source
    integers = sum(1 for v in state.weights if v.role is Role.STATE and source.quantization_of(v.name))
    if integers:
        notes.append(
            f"No slots are counted for {plural(integers, 'quantized tensor')}, because integers are not trainable."
        )
    return notes


def _types(estimator: Estimator) -> list[str]:
    scenario = estimator.scenario
    state = estimator.state
    notes = []
    if state.average_bytes:
        notes.append(f"Moving averages take {format_bytes(state.average_bytes)} of each checkpoint.")
    if scenario.cast:
        scales = ", which is approximate (see --quantize)" if scenario.cast == "int8" else ""
        notes.append(
            f"The inference size assumes that floats are cast to {scenario.cast}{scales}. Training uses the "
            "original dtypes."
        )
    if scenario.mixed_precision:
        notes.append(
            f"Mixed precision computes with {state.half_dtype} weights. It keeps and saves a float32 master "
            f"copy and float32 slots, and has {scenario.gradient_dtype or 'float32'} gradients. A "
            "non-trainable weight is stored once, in its own dtype."
        )
        return notes
    if scenario.gradient_dtype:
        notes.append(f"Gradients are {scenario.gradient_dtype}.")
    if any(weight.dtype in ("float16", "bfloat16") for weight in state.trained):
        notes.append("Slots use the same 16-bit dtype as their weights; --mixed-precision makes them float32.")
    return notes


def _loss_scale(estimator: Estimator) -> list[str]:
    if not estimator.has_loss_scale or not estimator.layout.is_keras:
        return []
    note = "Every row includes a loss scale"
    if LOSS_SCALE in estimator.state.optimizers and not estimator.scenario.mixed_precision:
        note += ", as the checkpoint does; --mixed-precision adds the 16-bit weights to training memory"
    if estimator.state.repeats_inner(estimator.layout):
        note += (
            ". With a loss scale, Keras writes the slots twice in .keras and .weights.h5 files, and both copies "
            "are counted"
        )
        if estimator.checkpoint is None:
            note += "; other frameworks write them once (see --style pytorch)"
    return [f"{note}."]
