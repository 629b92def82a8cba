"""Calling tensorstore. It decodes bytes that we have read, so it never opens a file or a connection itself."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from ckptinspect.errors import DamagedError, missing_extra
from ckptinspect.formats.orbax.file_names import MANIFEST
from ckptinspect.rules import Rule

_MEMORY = "memory://"


def decode_manifest(data: bytes) -> Any:
    return _dump({MANIFEST: data}, None)


def decode_node(data: bytes) -> Any:
    """The paths in the result lack the base path by which the node was reached."""
    return _dump({"node": data}, f"btreenode::node:0:{len(data)}")


def decode_array(driver: str, files: Mapping[str, bytes]) -> Any:
    """The Zarr array that these files make up, as NumPy holds it."""
    tensorstore = _tensorstore()
    context = tensorstore.Context()
    spec = {"driver": driver, "kvstore": _MEMORY, "fill_missing_data_reads": False}
    try:
        _store_with(files, context)
        return tensorstore.open(spec, read=True, context=context).result().read().result()
    except (ValueError, IndexError) as error:
        raise DamagedError(f"cannot be decoded ({_reason(error)})", Rule.DAMAGED_TENSOR) from None


def _dump(files: Mapping[str, bytes], node: str | None) -> Any:
    tensorstore = _tensorstore()
    try:
        return tensorstore.ocdbt.dump(_store_with(files, tensorstore.Context()), node).result()
    except (ValueError, IndexError) as error:
        raise DamagedError(f"the OCDBT index is damaged ({_reason(error)})", Rule.DAMAGED_INDEX) from None


def _store_with(files: Mapping[str, bytes], context: Any) -> Any:
    store = _tensorstore().KvStore.open(_MEMORY, context=context).result()
    for name, data in files.items():
        store.write(name, data).result()
    return store


def _reason(error: Exception) -> str:
    """The last clause of the message. The rest describes tensorstore's internals."""
    return str(error).partition(" [")[0].rpartition(": ")[2]


def _tensorstore() -> Any:
    if find_spec("tensorstore") is None:
        raise missing_extra("Reading Orbax", "orbax", "tensorstore")
    import tensorstore

    return tensorstore
