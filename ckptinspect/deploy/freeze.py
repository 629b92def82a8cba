"""Writing one `.pb` that holds a graph and its weights."""

from contextlib import suppress
from typing import NamedTuple

from ckptinspect.deploy.assemble import InferenceGraph, assemble
from ckptinspect.deploy.draft import is_bulk_data
from ckptinspect.deploy.graph_file import write_graph
from ckptinspect.deploy.loading import Model
from ckptinspect.deploy.node_edits import Array, set_constant
from ckptinspect.deploy.objections import Objection, errors_of, freeze_command, objections_from, objections_to, refusal
from ckptinspect.deploy.request import Request
from ckptinspect.deploy.session import load_draft, load_to_check
from ckptinspect.deploy.tables import embed_vocabularies
from ckptinspect.deploy.weights import read_weights_to_freeze
from ckptinspect.errors import CkptError
from ckptinspect.graphs.nodes import node_name
from ckptinspect.graphs.ports import Port, is_switch
from ckptinspect.model.displayable import Displayable
from ckptinspect.protos.dtype_numbers import number_of
from ckptinspect.storage.atomic import output_path, staged
from ckptinspect.storage.location import PathLike


class _FrozenFields(NamedTuple):
    out: str
    warnings: list[str]
    disk_bytes: int
    nodes: int
    inputs: list[Port]
    outputs: list[Port]
    init_op: str | None
    notes: list[str]


class Frozen(Displayable, _FrozenFields):
    """The result of `freeze` and `merge`.

    Attributes:
        out: The path of the file.
        warnings: Reasons why it may not compute what the user expects.
        disk_bytes: The size of the file.
        nodes: The number of top-level nodes.
        inputs: What to feed.
        outputs: What to fetch.
        init_op: The node to run once before fetching the outputs, if there is one.
        notes: The choices that were made for the user, and tips.
    """


def freeze(model: Model, request: Request, out: PathLike, force: bool) -> Frozen:
    """Write the graph that the outputs need, with its variables as constants, and check that TensorFlow loads it."""

    def rehearse(attempt: Request) -> None:
        inference = assemble(model, attempt)
        _fill_in_weights(model, inference)
        # TensorFlow must not be given ops that the user has yet to allow.
        if attempt.allow_unsafe_ops == request.allow_unsafe_ops:
            load_draft(inference.draft)

    output_errors = _output_errors(model, out, force)
    if output_errors:
        errors, remedy = objections_to(request, rehearse)
    else:
        try:
            return _write(model, request, out, force)
        except Objection as objection:
            errors, remedy = objections_from(objection, rehearse)

    command = None
    if errors and remedy is not None and not _output_errors(model, out, force=True):
        command = freeze_command(model, remedy, str(output_path(out)), force=force or bool(output_errors))
    raise refusal([*errors, *output_errors], model.path, command)


class _NothingToWrite(Exception):
    """Leaves `staged` before it moves anything into place."""


def _output_errors(model: Model, out: PathLike, force: bool) -> list[CkptError]:
    def try_output() -> None:
        with suppress(_NothingToWrite), staged(out, force=force, inputs=model.input_files()):
            raise _NothingToWrite

    return errors_of(try_output)


def _write(model: Model, request: Request, out: PathLike, force: bool) -> Frozen:
    with staged(out, force=force, inputs=model.input_files()) as path:
        inference = assemble(model, request)
        large_weights = _fill_in_weights(model, inference)
        notes = inference.notes + _embed_files(inference)
        disk_bytes = write_graph(path, inference.draft, large_weights)
        node_count = len(inference.draft.nodes)
        # Free the weights, since TensorFlow is about to read them again.
        inference.draft.nodes.clear()
        large_weights.clear()
        loaded = load_to_check(path, model.path)
    inputs = [loaded.describe(port) for port in inference.inputs]
    return Frozen(
        out=str(output_path(out)),
        warnings=model.warnings() + model.unused_average_warnings() + inference.warnings,
        disk_bytes=disk_bytes,
        nodes=node_count,
        inputs=inputs,
        outputs=[loaded.describe(port) for port in inference.outputs],
        init_op=inference.init_op,
        notes=notes + _notes_on_switches(inputs),
    )


def _fill_in_weights(model: Model, inference: InferenceGraph) -> dict[str, Array]:
    """Turn the placeholders of the weights into constants. Large arrays of numbers are returned instead."""
    large_weights = {}
    for name, value in read_weights_to_freeze(inference.draft, model, inference.weights):
        dtype = inference.weights[name].dtype
        if value.dtype != object and is_bulk_data(number_of(dtype), value.shape):
            large_weights[name] = value
        else:
            set_constant(inference.draft.nodes[name], value, dtype)
    return large_weights


def _embed_files(inference: InferenceGraph) -> list[str]:
    """Embed any vocabulary files, remove the nodes that held their paths, and return a note if there were some."""
    draft = inference.draft
    consumed = {node_name(reference) for node in draft.nodes.values() for reference in node.input}
    last_nodes = draft.nodes.keys() - consumed
    if not embed_vocabularies(draft):
        return []
    draft.keep_only(draft.needed_by([*last_nodes, *(port.tensor for port in inference.outputs)]))
    return ["Vocabulary files are embedded, so the graph needs no other files."]


def _notes_on_switches(inputs: list[Port]) -> list[str]:
    """A tip for the first input like `is_training` that the user would have to feed."""
    for port in inputs:
        is_flag = port.dtype == "bool" and is_switch(port)
        if is_flag and not port.optional:
            return [f"--const {port.name}=false would make that input a constant and remove the unused branch."]
    return []
