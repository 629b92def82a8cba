"""Reading the list of a Keras optimizer's variables as passes of slots, from the shapes alone."""

from collections.abc import Collection, Iterator
from itertools import combinations
from typing import NamedTuple

from ckptinspect.classify import optimizers
from ckptinspect.classify.optimizer_table import OPTIMIZERS, Optimizer, Passes
from ckptinspect.model.dtypes import Shape
from ckptinspect.model.style import Style

# What any Keras optimizer can keep before its own slots. Without a config, one such pass could be either.
AVERAGE = "average"
ACCUMULATOR = "gradient_accumulator"
AVERAGE_OR_ACCUMULATOR = "average_or_accumulator"

_MOST_LEADING_SCALARS = 8
_ADAM_WITH_STUBS: Passes = (("m",), ("v",), (optimizers.UNUSED_SLOT,))
# For an optimizer that we do not know.
_INTERLEAVED_SLOT_COUNTS = (3, 4, 5)


class ListedSlot(NamedTuple):
    """One variable of the list. `weight` is its owner's place in `Reading.weights`."""

    name: str
    weight: int


class Reading(NamedTuple):
    """One way to explain the list: slots from the place `start` on, for weights of these shapes."""

    start: int
    weights: list[Shape]
    slots: list[ListedSlot]


def layouts_to_try(optimizer: str | None, options: Collection[str] | None, style: Style) -> Iterator[list[Passes]]:
    """In rounds, from what the config describes to anything that we know."""
    row = OPTIMIZERS.get(optimizer or "")
    if row is not None:
        if options is not None:
            leading = tuple((slot,) for slot in (AVERAGE, ACCUMULATOR) if slot in options)
            own_style_first = sorted(row.keras_styles, key=lambda other: (other is not style, other))
            yield [leading + row.passes(other, options) for other in own_style_first]
        yield _with_leading_passes(_variants(row))
    known = [passes for other in OPTIMIZERS.values() for passes in _variants(other)]
    interleaved: list[Passes] = [(tuple(f"slot{n}" for n in range(count)),) for count in _INTERLEAVED_SLOT_COUNTS]
    yield _with_leading_passes(known) + interleaved


def _variants(row: Optimizer) -> list[Passes]:
    """In each style, under each choice of options."""
    variants = [_ADAM_WITH_STUBS] if row.name == "adam" else []
    for style in sorted(row.keras_styles, reverse=True):
        options = row.options(style)
        for count in range(len(options) + 1):
            variants += [row.passes(style, chosen) for chosen in combinations(options, count)]
    return variants


def _with_leading_passes(layouts: list[Passes]) -> list[Passes]:
    choices: tuple[Passes, ...] = ((), ((AVERAGE_OR_ACCUMULATOR,),), ((AVERAGE,), (ACCUMULATOR,)))
    return list(dict.fromkeys(leading + passes for leading in choices for passes in layouts))


def readings(shapes: list[Shape], passes: Passes, embeddings: Collection[Shape] = ()) -> Iterator[Reading]:
    """Each way in which these passes would give a list of these shapes."""
    if not passes:
        return
    leading_scalars = next((place for place, shape in enumerate(shapes) if shape), len(shapes))
    # The step counter always leads, and Nadam puts one more scalar at the end.
    starts = range(min(leading_scalars, _MOST_LEADING_SCALARS), min(leading_scalars, 1) - 1, -1)
    ends = [len(shapes)]
    if shapes and not shapes[-1]:
        ends.insert(0, len(shapes) - 1)
    readers = [_Reader(passes, embeddings, has_stubs=True)]
    if any(slot in optimizers.FACTORED_SLOTS for slots in passes for slot in slots):
        readers.append(_Reader(passes, embeddings, has_stubs=False))
    for start in starts:
        for end in ends:
            for reader in readers:
                reading = reader.read(shapes[start:end], start)
                if reading is not None:
                    yield reading


class _Reader(NamedTuple):
    passes: Passes
    embeddings: Collection[Shape]
    has_stubs: bool

    def read(self, shapes: list[Shape], start: int) -> Reading | None:
        weights = self._weights_of_first_pass(shapes)
        if not weights:
            return None
        slots = []
        expected = []
        for names in self.passes:
            for place, weight in enumerate(weights):
                for name, shape in self._slots_for(names, weight).items():
                    slots.append(ListedSlot(name, place))
                    expected.append(shape)
        return Reading(start, weights, slots) if expected == shapes else None

    def _weights_of_first_pass(self, shapes: list[Shape]) -> list[Shape] | None:
        """As many as would fill the list."""
        first_pass = self.passes[0]
        weights = []
        position = 0
        filled = 0
        while filled < len(shapes):
            # A weight's last slot in a pass has the weight's own shape.
            for count in range(min(len(first_pass), len(shapes) - position), 0, -1):
                weight = shapes[position + count - 1]
                if list(self._slots_for(first_pass, weight).values()) == shapes[position : position + count]:
                    break
            else:
                return None
            weights.append(weight)
            position += count
            filled += sum(len(self._slots_for(names, weight)) for names in self.passes)
        return weights

    def _slots_for(self, names: tuple[str, ...], weight: Shape) -> dict[str, Shape]:
        slots = {}
        for name in names:
            shape = optimizers.slot_shape(
                name, weight, is_embedding=weight in self.embeddings, has_stubs=self.has_stubs
            )
            if shape is not None:
                slots[name] = shape
        return slots
