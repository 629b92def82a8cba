"""TensorFlow's own formats: bundles, V1 checkpoints, SavedModels and frozen graphs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ckptinspect.classify.ledger import Ledger
from ckptinspect.errors import ForeignError
from ckptinspect.formats.base import Format, Rank
from ckptinspect.formats.probe import Probe
from ckptinspect.formats.tensorflow.finders import BundleFinder, SavedModelFinder, V1Finder, is_v1_file
from ckptinspect.formats.tensorflow.state_file import StateFile
from ckptinspect.formats.writers import Rewriter
from ckptinspect.graphs.source import GraphSource
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.storage.location import Location

if TYPE_CHECKING:
    from ckptinspect.formats.tensorflow.checkpoint import TensorFlowSource

_SAVED_MODEL_BYTES = rb"\x08\x01\x12.{1,5}\x0a"
_SAVED_MODEL_TEXT = r"(?m)^(saved_model_schema_version:|meta_graphs \{)"
# The first field of a GraphDef or of a MetaGraphDef.
_GRAPH_BYTES = rb"[\x0a\x12][\x80-\xff]{0,4}[\0-\x7f][\x0a\x12\x22]|\x12\0|\x22.\x08"


def _open_bundle(prefix: Location) -> TensorFlowSource:
    from ckptinspect.formats.tensorflow.bundle import Bundle
    from ckptinspect.formats.tensorflow.checkpoint import CheckpointSource

    return CheckpointSource(Bundle(prefix))


def _open_v1(path: Location) -> TensorFlowSource:
    from ckptinspect.formats.tensorflow.checkpoint import CheckpointSource
    from ckptinspect.formats.tensorflow.v1 import V1Tables

    return CheckpointSource(V1Tables(path))


def _open_saved_model(folder: Location) -> TensorFlowSource:
    from ckptinspect.formats.tensorflow.bundle import Bundle
    from ckptinspect.formats.tensorflow.saved_model import SavedModelSource

    return SavedModelSource(folder, Bundle)


def _open_bundle_with_tensorflow(prefix: Location) -> TensorFlowSource:
    from ckptinspect.formats.tensorflow.checkpoint import CheckpointSource
    from ckptinspect.formats.tensorflow.engine import bundle_by_tensorflow

    return CheckpointSource(bundle_by_tensorflow(prefix))


def _open_v1_with_tensorflow(path: Location) -> TensorFlowSource:
    from ckptinspect.formats.tensorflow.checkpoint import CheckpointSource
    from ckptinspect.formats.tensorflow.engine import v1_by_tensorflow

    return CheckpointSource(v1_by_tensorflow(path))


def _open_saved_model_with_tensorflow(folder: Location) -> TensorFlowSource:
    from ckptinspect.formats.tensorflow.engine import bundle_by_tensorflow
    from ckptinspect.formats.tensorflow.saved_model import SavedModelSource

    return SavedModelSource(folder, bundle_by_tensorflow)


def _open_frozen_graph(file: Location) -> GraphSource:
    from ckptinspect.formats.tensorflow.frozen_graph import FrozenGraphSource

    return FrozenGraphSource(file)


def _open_expectation(file: Location) -> GraphSource:
    from ckptinspect.formats.tensorflow.expectation import ExpectationSource

    return ExpectationSource(file)


def _is_graph(probe: Probe) -> bool:
    if probe.starts_with(_SAVED_MODEL_BYTES) or probe.text_has(_SAVED_MODEL_TEXT):
        hint = "Rename it to saved_model.pb, and put it next to its variables folder."
        raise ForeignError("is a SavedModel's graph", where=probe.location, hint=hint)
    if probe.text is None:
        return probe.starts_with(_GRAPH_BYTES)
    from ckptinspect.graphs.load import is_text_graph

    return is_text_graph(probe.text)


def _read_graph_evidence(source: GraphSource, ledger: Ledger) -> None:
    if source.graph is not None:
        from ckptinspect.formats.tensorflow.graph_evidence import read_training_graph

        read_training_graph(ledger, source.graph)


def _read_evidence(source: TensorFlowSource, ledger: Ledger) -> None:
    _read_graph_evidence(source, ledger)
    if source.is_object_based:
        from ckptinspect.formats.tensorflow.key_evidence import read_object_keys
        from ckptinspect.formats.tensorflow.object_evidence import read_object_graph

        read_object_graph(ledger, source)
        read_object_keys(ledger)


def _read_frozen_evidence(source: GraphSource, ledger: Ledger) -> None:
    from ckptinspect.formats.tensorflow.frozen_graph import read_constants

    read_constants(ledger)


def _checkpoint_rewriter(checkpoint: Checkpoint) -> Rewriter:
    from ckptinspect.formats.tensorflow.rewriters import CheckpointRewriter

    return CheckpointRewriter(checkpoint)


def _saved_model_rewriter(checkpoint: Checkpoint) -> Rewriter:
    from ckptinspect.formats.tensorflow.rewriters import SavedModelRewriter

    return SavedModelRewriter(checkpoint)


def _frozen_graph_rewriter(checkpoint: Checkpoint) -> Rewriter:
    from ckptinspect.formats.tensorflow.rewriters import FrozenGraphRewriter

    return FrozenGraphRewriter(checkpoint)


BUNDLE = Format(
    name="tf-bundle",
    open=_open_bundle,
    weak_suffixes=(".ckpt",),
    finder=BundleFinder(),
    evidence=_read_evidence,
    rewriter=_checkpoint_rewriter,
    engines={"tensorflow": _open_bundle_with_tensorflow},
    rank=Rank.TRAINING,
)
V1 = Format(
    name="tf-v1",
    open=_open_v1,
    recognises=is_v1_file,
    weak_suffixes=(".ckpt",),
    finder=V1Finder(),
    evidence=_read_evidence,
    rewriter=_checkpoint_rewriter,
    engines={"tensorflow": _open_v1_with_tensorflow},
    rank=Rank.OLD_TRAINING,
)
SAVED_MODEL = Format(
    name="saved-model",
    open=_open_saved_model,
    finder=SavedModelFinder(),
    evidence=_read_evidence,
    rewriter=_saved_model_rewriter,
    engines={"tensorflow": _open_saved_model_with_tensorflow},
)
FROZEN_GRAPH = Format(
    name="frozen-graph",
    open=_open_frozen_graph,
    recognises=_is_graph,
    weak_suffixes=(".pb",),
    evidence=_read_frozen_evidence,
    rewriter=_frozen_graph_rewriter,
    is_graph=True,
)
EXPECTATION = Format(name="graph", open=_open_expectation, evidence=_read_graph_evidence, rank=None)
STATE_FILE = StateFile(BUNDLE)
