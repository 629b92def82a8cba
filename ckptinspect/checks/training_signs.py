"""Whether a checkpoint was saved after some training."""

from ckptinspect.checks.context import Context
from ckptinspect.classify.weight_names import MOVING_MEAN, MOVING_VARIANCE
from ckptinspect.discovery.steps import split_step
from ckptinspect.errors import DamagedError
from ckptinspect.graphs.updates import ignored_by_training, updates
from ckptinspect.model.dtypes import Kind
from ckptinspect.model.roles import Role


def counts_steps(context: Context) -> bool:
    """Whether a counter or the file's name gives a step after the first."""
    if any(_counters(context, "step", "iter").values()):
        return True
    name = context.source.location.name
    if context.is_servable and name.isdecimal():
        return False  # a version for TensorFlow Serving
    step = split_step(name).step
    # `tf.train.Checkpoint` numbers its files by saves, from 1.
    is_first_save = step == 1 and bool(_counters(context, "save_counter"))
    return bool(step) and not is_first_save


def ignores_batch_norm_updates(context: Context) -> bool:
    """Whether the graph trains without updating its statistics, unless its own counter shows that it never ran."""
    unused_counters = {name for name, value in _counters(context, "step", "iter").items() if value == 0}
    for graph in context.graphs:
        if any(update.variable in unused_counters for update in updates(graph)):
            continue
        for update in ignored_by_training(graph):
            if MOVING_MEAN.search(update.variable) or MOVING_VARIANCE.search(update.variable):
                return True
    return False


def _counters(context: Context, *words: str) -> dict[str, int]:
    """The value of each integer scalar that has one of these words in its label."""
    values = {}
    for variable in context.checkpoint.with_role(Role.BOOKKEEPING, Role.OPTIMIZER):
        is_integer = context.source.entries.dtype(variable.name).kind is Kind.INTEGER
        if is_integer and not variable.shape and any(word in variable.label for word in words):
            try:
                values[variable.name] = int(context.source.get_tensor(variable.name))
            except DamagedError:
                continue  # reported by the rules of `verify`
    return values
