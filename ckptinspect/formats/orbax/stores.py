"""The two ways in which Orbax keeps Zarr's files: each as a file, or packed into an OCDBT database."""

from typing import Any, NamedTuple
from urllib.parse import unquote

from ckptinspect.errors import COPY_AGAIN, DamagedError, LimitError, damage_in
from ckptinspect.formats.finder import below
from ckptinspect.formats.orbax.decoding import decode_manifest, decode_node
from ckptinspect.formats.orbax.file_names import MANIFEST
from ckptinspect.model import limits
from ckptinspect.rules import Rule
from ckptinspect.storage.lfs import refuse_lfs_pointer
from ckptinspect.storage.location import Location


class Value(NamedTuple):
    """A byte range of a file. A small OCDBT value has no file, because it is stored in the index."""

    file: Location | None
    offset: int
    size: int
    inline: bytes = b""

    def require_present(self) -> None:
        if self.file is None:
            return
        if not self.file.is_file():
            self.file.confirm_absent()
            raise DamagedError("is missing", Rule.MISSING_SHARD, where=self.file, hint=COPY_AGAIN)
        if self.offset + self.size > self.file.size:
            refuse_lfs_pointer(self.file)
            cause = f"is truncated: it has {self.file.size:,} bytes, but needs {self.offset + self.size:,}"
            raise DamagedError(cause, Rule.SHORT_SHARD, where=self.file, hint=COPY_AGAIN)

    def read(self) -> bytes:
        self.require_present()
        return self.inline if self.file is None else self.file.read(self.offset, self.size)

    def read_record(self) -> bytes:
        """For a header or a part of an index, which is never large."""
        self.require_present()
        if self.size > limits.DECOMPRESSED_BYTES:
            raise LimitError(f"contains a record of {self.size:,} bytes, which exceeds the size limit", where=self.file)
        return self.read()


def whole(file: Location) -> Value:
    return Value(file, 0, file.size if file.is_file() else 0)


def inside(folder: Location, path: str) -> Location:
    """The place at a path that comes from a file."""
    if any(part in ("", ".", "..") for part in path.replace("\\", "/").split("/")) or path[1:2] == ":":
        cause = f"refers to the path {path!r}, which may be outside its folder"
        raise DamagedError(cause, Rule.BAD_ENTRY, where=folder, hint="Do not load it unless you trust it.")
    return below(folder, path)


class FolderStore:
    """Each key is the path of a file."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        # The files that have been used, by their paths. A web server cannot list them for us.
        self.files: dict[str, Location] = {}

    def get(self, key: str) -> Value | None:
        file = self._file(key)
        return whole(file) if file.is_file() else None

    def _file(self, path: str) -> Location:
        if path not in self.files:
            self.files[path] = inside(self.folder, path)
        return self.files[path]


class _Reference(NamedTuple):
    value: Value
    # What the paths in the node that it leads to start from.
    base_path: str


class OcdbtStore(FolderStore):
    """The keys are in a B+tree. Only the top manifest is read: the per-process ones are merged into it."""

    def __init__(self, folder: Location) -> None:
        super().__init__(folder)
        self._values: dict[bytes, Value] = {}
        manifest = self._file(MANIFEST)
        with damage_in(manifest):
            data = whole(manifest).read_record()
            refuse_lfs_pointer(manifest)
            versions = decode_manifest(data).get("versions")
        if versions and "location" in versions[-1]["root"]:
            self._read_tree(self._follow(versions[-1]["root"]["location"], ""))

    def get(self, key: str) -> Value | None:
        return self._values.get(key.encode(errors="surrogatepass"))

    def _read_tree(self, root: _Reference) -> None:
        pending = [(root, b"")]
        seen = set()
        while pending:
            node, prefix = pending.pop()
            with damage_in(node.value.file):
                place = (str(node.value.file), node.value.offset)
                if place in seen:
                    raise DamagedError("the OCDBT index uses a node twice", Rule.DAMAGED_INDEX)
                seen.add(place)
                entries = decode_node(node.value.read_record())["entries"]
            for entry in entries:
                if "location" in entry:
                    child = self._follow(entry["location"], node.base_path)
                    pending.append((child, prefix + entry["subtree_common_prefix"]))
                else:
                    self._values[prefix + entry["key"]] = self._value_of(entry, node.base_path)
            if len(self._values) > limits.ENTRIES:
                raise LimitError(f"has more than {limits.ENTRIES:,} chunks", where=self.folder)

    def _value_of(self, entry: Any, base_path: str) -> Value:
        if "indirect_value" in entry:
            return self._follow(entry["indirect_value"], base_path).value
        return Value(None, 0, len(entry["inline_value"]), entry["inline_value"])

    def _follow(self, reference: str, base_path: str) -> _Reference:
        _, base, path, offset, size = reference.split(":")
        base_path += unquote(base)
        return _Reference(Value(self._file(base_path + unquote(path)), int(offset), int(size)), base_path)
