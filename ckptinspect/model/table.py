"""The tensors that a file stores, held in columns so that a million of them stay cheap."""

import builtins
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress
from typing import NamedTuple

from ckptinspect.errors import DamagedError
from ckptinspect.model.dtypes import DType, Shape, count_elements
from ckptinspect.storage.location import Location

# In a column of numbers: not known, or none.
_ABSENT = -1


class TensorType(NamedTuple):
    """A dtype with a shape. Even a large checkpoint has few, so its rows share them."""

    dtype: DType
    shape: Shape
    elements: int
    # None where the dtype has no fixed size.
    bytes: builtins.int | None


class Extent(NamedTuple):
    """A run of bytes in one file. `file` is its place in `TensorTable.files`."""

    file: int
    offset: int
    size: int


class Entry(NamedTuple):
    """One row of the table: a stored tensor, before anything is known of its purpose."""

    name: str
    dtype: DType
    shape: Shape
    elements: int
    bytes: builtins.int | None
    stored_bytes: int | None
    shard: str | None


class TensorTable(Mapping[str, Entry]):
    """Readers add rows. Others look a tensor up by name, or walk the columns where speed matters."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.types: list[TensorType] = []
        # The bytes of each tensor once it is loaded.
        self.sizes: list[int | None] = []
        self.shards: list[str | None] = []
        self.row_of: dict[str, int] = {}
        # The files that extents lie in.
        self.files: list[Location] = []
        # Tensors for which any shape will do, and tensors whose dtype the file does not give.
        self.assumed_shapes: set[str] = set()
        self.assumed_dtypes: set[str] = set()
        # By row: the first row that is the very same tensor, as a tied weight is.
        self.same_as: dict[int, int] = {}
        # By row: another tensor whose bytes include all of this one's, as a matrix does its slices.
        self.within: dict[int, int] = {}
        self._stored = array("q")
        self._file = array("i")
        self._offset = array("q")
        self._is_plain = bytearray()
        self._split: dict[int, Sequence[Extent]] = {}
        self._known_types: dict[tuple[str, Shape], TensorType] = {}
        # Rows of equal types hold the very same object, so `id` can stand for a type. It is much quicker to hash.
        self._shared_types: dict[TensorType, TensorType] = {}

    def type_of(self, dtype: DType, shape: Shape) -> TensorType:
        """Raises `DamagedError` for a shape that is impossible."""
        found = self._known_types.get((dtype.name, shape))
        if found is None:
            found = TensorType(dtype, shape, count_elements(shape), dtype.size_of(shape))
            found = self._known_types[dtype.name, shape] = self._shared_types.setdefault(found, found)
        return found

    def add_file(self, location: Location) -> int:
        """Returns the number by which extents name the file."""
        self.files.append(location)
        return len(self.files) - 1

    def add(
        self,
        name: str,
        tensor_type: TensorType,
        *,
        size: int | None = None,
        stored_bytes: int | None = None,
        shard: str | None = None,
        file: int | None = None,
        offset: int = 0,
        plain: bool = False,
    ) -> None:
        """Add a row.

        Args:
            size: The tensor's bytes once loaded. It counts only where the dtype has no fixed size.
            stored_bytes: What it takes in the file, if that is known.
            shard: What to call the file that holds it, where there are several.
            file: With `offset` and `stored_bytes`, the tensor's extent, if it lies in one run of bytes.
            plain: Whether that run is just the elements, little-endian and in row-major order. The reader then
                needs no code of its own to read the values.
        """
        try:
            self._stored.append(_ABSENT if stored_bytes is None else stored_bytes)
            self._offset.append(offset)
        except OverflowError:
            raise DamagedError(f"{name} has an invalid size or offset") from None
        if self._known_types.get((tensor_type.dtype.name, tensor_type.shape)) is not tensor_type:
            # It comes from another table.
            tensor_type = self._shared_types.setdefault(tensor_type, tensor_type)
        self.row_of[name] = len(self.names)
        self.names.append(name)
        self.types.append(tensor_type)
        self.sizes.append(size if tensor_type.bytes is None else tensor_type.bytes)
        self.shards.append(shard)
        self._file.append(_ABSENT if file is None else file)
        self._is_plain.append(plain)

    def add_many(
        self,
        names: Sequence[str],
        types: Sequence[TensorType],
        *,
        sizes: Sequence[int],
        shards: Iterable[str | None],
        files: Iterable[int],
        offsets: Sequence[int],
    ) -> None:
        """`add` in bulk, for tensors with one extent each, which is plain if the dtype has a fixed size.

        The types must come from this table's `type_of`.
        """
        try:
            self._stored += array("q", sizes)
            self._offset += array("q", offsets)
        except OverflowError:
            _, name = max(zip(map(max, sizes, offsets), names, strict=True))
            raise DamagedError(f"{name} has an invalid size or offset") from None
        self.row_of.update(zip(names, range(len(self), len(self) + len(names)), strict=True))
        self.names += names
        self.types += types
        fixed_sizes = [tensor_type.bytes for tensor_type in types]
        self.sizes += [size if fixed is None else fixed for fixed, size in zip(fixed_sizes, sizes, strict=True)]
        self.shards += shards
        self._file.extend(files)
        self._is_plain.extend([fixed is not None for fixed in fixed_sizes])

    def add_table(self, other: "TensorTable", names: Sequence[str], shard: str | None) -> None:
        """Add all the rows of another table under these names. Only its plain extents are kept.

        `shard` is for the rows that have none.
        """
        first_row = len(self)
        first_file = len(self.files)
        shared = {id(found): self._shared_types.setdefault(found, found) for found in other._shared_types}
        self.files += other.files
        self.row_of.update(zip(names, range(first_row, first_row + len(other)), strict=True))
        self.names += names
        self.types += map(shared.__getitem__, map(id, other.types))
        self.sizes += other.sizes
        self.shards += [own or shard for own in other.shards]
        self._stored += other._stored
        self._is_plain += other._is_plain
        files = zip(other._file, other._is_plain, strict=True)
        self._file.extend([first_file + file if is_plain else _ABSENT for file, is_plain in files])
        offsets = zip(other._offset, other._is_plain, strict=True)
        self._offset.extend([offset if is_plain else 0 for offset, is_plain in offsets])
        self.same_as |= {first_row + row: first_row + first for row, first in other.same_as.items()}
        self.within |= {first_row + row: first_row + whole for row, whole in other.within.items()}

    def set_extents(self, name: str, extents: Sequence[Extent]) -> None:
        """For a tensor that is stored in several runs of bytes."""
        self._split[self.row_of[name]] = extents

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __contains__(self, name: object) -> bool:
        return name in self.row_of

    def __getitem__(self, name: str) -> Entry:
        row = self.row_of[name]
        dtype, shape, elements, _ = self.types[row]
        return Entry(name, dtype, shape, elements, self.sizes[row], self.stored_bytes(row), self.shards[row])

    def names_where(self, test: Callable[[TensorType], bool]) -> set[str]:
        """The tensors whose type passes the test, which is run once for each type."""
        passing = {id(tensor_type) for tensor_type in self._shared_types if test(tensor_type)}
        if not passing:
            return set()
        return set(compress(self.names, map(passing.__contains__, map(id, self.types))))

    def row_numbers(self) -> Iterable[int]:
        """As `range(len(self))`, with the numbers that `row_of` holds already. New ones would take 32 bytes each."""
        return self.row_of.values() if len(self.row_of) == len(self) else range(len(self))

    def tensor_type(self, name: str) -> TensorType:
        return self.types[self.row_of[name]]

    def dtype(self, name: str) -> DType:
        return self.types[self.row_of[name]].dtype

    def shape(self, name: str) -> Shape:
        return self.types[self.row_of[name]].shape

    def size(self, name: str) -> int:
        """The tensor's bytes once loaded, or 0 where that is not known."""
        return self.sizes[self.row_of[name]] or 0

    def repeats(self, rows: Iterable[int], rank: Callable[[int], int] | None = None) -> set[int]:
        """Those of the rows that take no memory of their own, because another of them has their bytes.

        Of the names of one tensor, the first with the lowest `rank` is the one that counts.
        """
        if not self.same_as and not self.within:
            return set()
        first_rows: dict[int, int] = {}
        repeated = set()
        for row in sorted(sorted(rows), key=rank):
            if first_rows.setdefault(self.same_as.get(row, row), row) != row:
                repeated.add(row)
        return repeated | {row for tensor, row in first_rows.items() if self.within.get(tensor) in first_rows}

    def distinct(self, rows: Iterable[int]) -> list[int]:
        """The rows without their repeats. A total over these counts shared bytes once."""
        rows = list(rows)
        repeated = self.repeats(rows)
        return [row for row in rows if row not in repeated] if repeated else rows

    def stored_bytes(self, row: int) -> int | None:
        stored = self._stored[row]
        return None if stored == _ABSENT else stored

    def stored_column(self) -> list[int | None]:
        return [None if stored == _ABSENT else stored for stored in self._stored]

    def extents(self, row: int) -> Sequence[Extent]:
        """Where the tensor lies. Empty if the format does not say."""
        if self._file[row] == _ABSENT:
            return self._split.get(row, ())
        return (Extent(self._file[row], self._offset[row], self._stored[row]),)

    def plain_extent(self, row: int) -> Extent | None:
        """The tensor's extent, if its values can be read straight from there."""
        if self._is_plain[row]:
            return Extent(self._file[row], self._offset[row], self._stored[row])
        return None

    def has_same_tensors(self, other: "TensorTable") -> bool:
        shares_alike = self.same_as == other.same_as and self.within == other.within
        return shares_alike and self.names == other.names and self.types == other.types and self.sizes == other.sizes

    def storage_order(self) -> list[str]:
        """The names in the order in which the tensors lie in the files. Those without an extent come first."""
        starts = list(zip(self._file, self._offset, strict=True))
        for row, extents in self._split.items():
            if extents:
                starts[row] = (extents[0].file, extents[0].offset)
        return [self.names[row] for row in sorted(range(len(starts)), key=starts.__getitem__)]

    def runs(self) -> list[tuple[int, int, int, int]]:
        """The file, offset, size and row of every extent, in the order of the files."""
        columns = zip(self._file, self._offset, self._stored, range(len(self)), strict=True)
        runs = [(file, offset, size, row) for file, offset, size, row in columns if file != _ABSENT]
        for row, extents in self._split.items():
            runs += [(extent.file, extent.offset, extent.size, row) for extent in extents]
        runs.sort()
        return runs

    def overlaps(self) -> Iterator[tuple[str, str]]:
        """Pairs of tensors that claim some of the same bytes."""
        last_file = _ABSENT
        last_end = last_row = 0
        for file, offset, size, row in self.runs():
            if not size:
                continue
            if file == last_file and offset < last_end:
                yield self.names[last_row], self.names[row]
            last_file = file
            last_end = offset + size
            last_row = row

    def bytes_on_disk(self, file_sizes: Mapping[int, int]) -> int:
        """What the tensors take in the files. Shared bytes count once, and bytes past a file's end do not count."""
        rows_by_file: dict[int, array[int]] = defaultdict(lambda: array("q"))
        for row, file in enumerate(self._file):
            rows_by_file[file].append(row)
        split_by_file = defaultdict(list)
        for extents in self._split.values():
            for extent in extents:
                split_by_file[extent.file].append(extent)
        total = 0
        for file, file_size in file_sizes.items():
            rows, split = rows_by_file[file], split_by_file[file]
            starts = chain(map(self._offset.__getitem__, rows), [extent.offset for extent in split])
            sizes = chain(map(self._stored.__getitem__, rows), [extent.size for extent in split])
            total += _covered_bytes(zip(starts, sizes, strict=True), file_size)
        for row in rows_by_file[_ABSENT]:
            if row not in self._split:
                total += self.stored_bytes(row) or 0
        return total


def _covered_bytes(runs: Iterable[tuple[int, int]], file_size: int) -> int:
    """How many bytes of a file lie in any of the runs, each an offset and a size."""
    # Runs that follow one another are joined first. That leaves few to sort, since writers leave no gaps.
    joined = []
    start = end = 0
    for offset, size in runs:
        if offset != end:
            joined.append((start, end))
            start = offset
        end = offset + size
    joined.append((start, end))
    total = counted_to = 0
    for start, end in sorted(joined):
        start, end = max(start, counted_to), min(end, file_size)
        if end > start:
            total += end - start
            counted_to = end
    return total
