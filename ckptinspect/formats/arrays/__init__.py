"""Plain collections of arrays: safetensors, `.npz` and `.npy`. No pickle is ever loaded."""

from ckptinspect.formats.base import Format, Rank
from ckptinspect.formats.probe import Probe
from ckptinspect.formats.shards import WEIGHT_MAP_START, ShardFinder
from ckptinspect.formats.writers import Exporter, Rewriter
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.model.source import Source
from ckptinspect.storage.location import Location

# The length of the header, which is far below 4 GB, and then the header itself.
_SAFETENSORS_START = rb"....\0\0\0\0\{"


def _is_safetensors(probe: Probe) -> bool:
    return probe.starts_with(_SAFETENSORS_START) or probe.text_has(WEIGHT_MAP_START + r'[^}]*?\.safetensors"')


def _is_npz(probe: Probe) -> bool:
    return probe.zip_members is not None and all(name.endswith(".npy") for name in probe.zip_members)


def _is_npy(probe: Probe) -> bool:
    return probe.starts_with(rb"\x93NUMPY")


def _open_safetensors(file: Location) -> Source:
    from ckptinspect.formats.arrays.safetensors import SafetensorsSource

    return SafetensorsSource(file, is_index=not Probe(file).starts_with(_SAFETENSORS_START))


def _open_npz(file: Location) -> Source:
    from ckptinspect.formats.arrays.numpy_files import NpzSource

    return NpzSource(file)


def _open_npy(file: Location) -> Source:
    from ckptinspect.formats.arrays.numpy_files import NpySource

    return NpySource(file)


def _safetensors_exporter(framework: str | None) -> Exporter:
    from ckptinspect.formats.arrays.exporters import SafetensorsExporter

    return SafetensorsExporter(framework)


def _npz_exporter(framework: str | None) -> Exporter:
    from ckptinspect.formats.arrays.exporters import NpzExporter

    return NpzExporter(framework)


def _npy_exporter(framework: str | None) -> Exporter:
    from ckptinspect.formats.arrays.exporters import NpyFolderExporter

    return NpyFolderExporter(framework)


def _safetensors_rewriter(checkpoint: Checkpoint) -> Rewriter:
    from ckptinspect.formats.arrays.rewriters import SafetensorsRewriter

    return SafetensorsRewriter(checkpoint)


def _npz_rewriter(checkpoint: Checkpoint) -> Rewriter:
    from ckptinspect.formats.arrays.rewriters import NpzRewriter

    return NpzRewriter(checkpoint)


SAFETENSORS = Format(
    name="safetensors",
    open=_open_safetensors,
    recognises=_is_safetensors,
    suffixes=(".safetensors",),
    weak_suffixes=(".safetensors.index.json", ".index.json"),
    finder=ShardFinder(r"(.*)-\d{5}-of-\d{5}\.safetensors", ".safetensors.index.json"),
    rewriter=_safetensors_rewriter,
    exporter=_safetensors_exporter,
)
NPZ = Format(
    name="npz",
    open=_open_npz,
    recognises=_is_npz,
    suffixes=(".npz",),
    rewriter=_npz_rewriter,
    exporter=_npz_exporter,
    rank=Rank.ARRAYS,
)
NPY = Format(
    name="npy",
    open=_open_npy,
    recognises=_is_npy,
    weak_suffixes=(".npy",),
    exporter=_npy_exporter,
    rank=Rank.ARRAYS,
    # A lone array in a store is far likelier to be data than a model.
    is_searched=False,
)
