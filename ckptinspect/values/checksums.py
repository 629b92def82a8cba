"""Checking the checksums of many tensors, without reading tied ones twice."""

from collections.abc import Sequence
from typing import Any

from ckptinspect.model.source import Source
from ckptinspect.progress import Meter
from ckptinspect.values.batches import sweep_in_batches
from ckptinspect.values.sweep import Swept, sweep


def check_checksums(source: Source, names: Sequence[str], meter: Meter) -> Swept[Any]:
    """A further name of a tensor is read only if the first is damaged, so that the damage is reported for both."""
    table = source.entries
    wanted = set(names) if table.same_as else set()
    first_names = {table.names[row]: table.names[first] for row, first in table.same_as.items()}
    tied = {name: first for name, first in first_names.items() if name in wanted and first in wanted}
    swept: Swept[Any] = sweep_in_batches(source, [name for name in names if name not in tied], None, None, meter)
    for name, first in tied.items():
        if first in swept.damage:
            swept.add(sweep(source, [name], None, meter))
        else:
            meter.add(table.size(name))
    if tied:
        swept.damage = {name: swept.damage[name] for name in names if name in swept.damage}
    return swept
