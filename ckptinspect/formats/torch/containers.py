"""One file from `torch.save`: its pickle, and where its storages lie. `torch/serialization.py` defines both kinds."""

import io
from collections.abc import Iterator

from ckptinspect.errors import COPY_AGAIN, DamagedError, ForeignError, damage_in
from ckptinspect.formats.archive import Archive
from ckptinspect.formats.probe import Probe
from ckptinspect.formats.torch.marks import PICKLE_MEMBER, is_legacy, record_folder
from ckptinspect.formats.torch.pickles import Pickle, read_pickle, require_small_pickle
from ckptinspect.formats.torch.records import Record, ZipRecord
from ckptinspect.formats.torch.storages import Storage, storage_of, width_of
from ckptinspect.formats.torch.walk import Found, find_tensors
from ckptinspect.model.problem import Problem
from ckptinspect.rules import Rule
from ckptinspect.storage.lfs import refuse_lfs_pointer
from ckptinspect.storage.location import Location, RangeFile

STORAGE_FOLDER = "data/"
_LEGACY_VERSION = 1001
COUNT_BYTES = 8
_READ_AHEAD_BYTES = 64 << 10


class Container:
    """It holds no open file.

    Attributes:
        pickle: The saved object.
        storages: By key, every storage that the pickle refers to.
        records: By key, the bytes of the storages. In a damaged file some are absent, or pass its end.
        other_records: By name, the members of a zip that are not among `records`.
        tensors: The tensors in the pickle.
    """

    is_legacy = False
    is_big_endian = False
    has_crcs = False

    def __init__(self, location: Location, pickle: Pickle) -> None:
        self.location = location
        self.pickle = pickle
        self.storages: dict[str, Storage] = {}
        for storage in filter(None, map(storage_of, pickle.persistent)):
            # As in PyTorch, the first mention gives the size.
            self.storages.setdefault(storage.key, storage)
        self.records: dict[str, Record] = {}
        self.other_records: dict[str, Record] = {}
        self.tensors: list[Found] = find_tensors(pickle)

    def check_framing(self) -> Iterator[Problem]:
        """Faults around the storages, which reading them does not show."""
        return iter(())


def open_container(location: Location) -> Container:
    """For a file inside another, give a `ByteRange`.

    Raises:
        DamagedError: It is too damaged to list, or was not written by `torch.save`.
        ForeignError: It is TorchScript.
        LimitError: Its pickle is beyond our limits.
    """
    refuse_lfs_pointer(location)
    with damage_in(location):
        return LegacyContainer(location) if is_legacy(Probe(location)) else ZipContainer(location)


class ZipContainer(Container):
    """The default since PyTorch 1.6. `folder` is the one that holds all its members, with its slash."""

    def __init__(self, location: Location) -> None:
        with Archive(location) as archive:
            infos = archive.members
        folder = record_folder(infos)
        if folder is None:
            raise DamagedError("is a zip that was not written by torch.save")
        self.folder = folder
        if archive.start > 0:
            hint = "If it is part of a torch.distributed checkpoint, use the checkpoint's folder."
            raise DamagedError("has other data before the start of the zip, so torch.load would not read it", hint=hint)
        # PyTorch ignores case, and might run another pickle than the one that we read.
        if sum(name.lower() == (folder + PICKLE_MEMBER).lower() for name in archive.names) > 1:
            raise DamagedError(f"has more than one {PICKLE_MEMBER}", hint="Do not load it: torch.save writes only one.")
        if f"{folder}constants.pkl" in infos:
            hint = "Save its weights with torch.save(torch.jit.load(path).state_dict(), 'weights.pt')."
            raise ForeignError("is a TorchScript program, not a checkpoint", "TorchScript", where=location, hint=hint)
        # After `set_crc32_options(False)`, every CRC is 0.
        self.has_crcs = any(info.CRC for info in infos.values())
        members: dict[str, Record] = {}
        for full_name, info in infos.items():
            name = full_name.removeprefix(folder)
            members[name] = ZipRecord(location, name, info, has_crc=self.has_crcs)
        require_small_pickle(members[PICKLE_MEMBER].size)
        with damage_in(location, Rule.DAMAGED_INDEX):
            data = _read_index_record(members[PICKLE_MEMBER])
            super().__init__(location, read_pickle(io.BytesIO(data), len(data)))
        byte_order = members.get("byteorder")
        if byte_order is not None and byte_order.size == len(b"big"):
            self.is_big_endian = _read_index_record(byte_order) == b"big"
        for key in self.storages:
            if STORAGE_FOLDER + key in members:
                self.records[key] = members.pop(STORAGE_FOLDER + key)
        self.other_records = members


def _read_index_record(record: Record) -> bytes:
    try:
        return record.read()
    except DamagedError as error:
        raise DamagedError(error.cause) from None


class LegacyContainer(Container):
    """Five pickles, and then each storage after the count of its elements. It is always little-endian.

    `pickle_span` has the first byte of the saved object's pickle, and the byte after its last.
    """

    is_legacy = True

    def __init__(self, location: Location) -> None:
        file = io.BufferedReader(RangeFile(location.read, location.size), _READ_AHEAD_BYTES)
        pickles = []
        ends = []
        with damage_in(location, Rule.DAMAGED_INDEX):
            for _ in range(5):
                pickles.append(read_pickle(file, location.size - file.tell()))
                ends.append(file.tell())
            _magic, version, _system, saved, keys = pickles
            is_list_of_keys = isinstance(keys.root, list) and all(isinstance(key, str) for key in keys.root)
            if version.root != _LEGACY_VERSION or not is_list_of_keys:
                raise DamagedError("its header is malformed")
            # A loader runs all five pickles, so the globals of each count.
            named = dict.fromkeys(name for pickle in pickles for name in pickle.globals)
            super().__init__(location, saved._replace(globals=list(named)))
            self.pickle_span = (ends[2], ends[3])
            self._place_storages(keys.root, ends[4])

    def _place_storages(self, keys: list[str], position: int) -> None:
        for key in keys:
            if key not in self.storages:
                raise DamagedError("it lists a storage that its pickle does not describe")
            size = self.storages[key].size
            self.records[key] = Record(self.location, key, size, position + COUNT_BYTES)
            position += COUNT_BYTES + size

    def check_framing(self) -> Iterator[Problem]:
        for key, record in self.records.items():
            if record.start > self.location.size:
                return
            count = int.from_bytes(self.location.read(record.start - COUNT_BYTES, COUNT_BYTES), "little")
            if count * width_of(self.storages[key].dtype) != record.size:
                message = f"{self.location}: the storage {key} does not have the length that the pickle specifies."
                yield Problem(Rule.BAD_ENTRY, message, fix=COPY_AGAIN)
