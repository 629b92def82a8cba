"""How the views of one storage overlap."""

from collections.abc import Iterable, Iterator, Mapping

from ckptinspect.formats.torch.tensors import View
from ckptinspect.model.table import TensorTable


def record_sharing(table: TensorTable, views: Mapping[int, View]) -> None:
    """`views` has the views of one storage, by their rows."""
    first_rows: dict[View, int] = {}
    for row, view in views.items():
        if view.size and first_rows.setdefault(view, row) != row:
            table.same_as[row] = first_rows[view]
    table.within.update(_contained({row: view for view, row in first_rows.items()}))


def _contained(views: Mapping[int, View]) -> Iterator[tuple[int, int]]:
    """Each row whose bytes all belong to another, with that row."""

    def widest_first(row: int) -> tuple[int, int, bool]:
        start, end = views[row].span
        return start, -end, not views[row].is_dense

    holder = holder_end = 0
    for row in sorted(views, key=widest_first):
        _, end = views[row].span
        if end <= holder_end:
            yield row, holder
        elif views[row].is_dense:
            holder = row
            holder_end = end


def used_bytes(views: Iterable[View]) -> int:
    """How much of their storage these views cover. Where they have gaps and also overlap, it can be less."""
    views = list(views)
    if len(views) == 1:
        start, end = views[0].span
        return min(end - start, views[0].size)
    distinct = set(views)
    spanned = counted_to = 0
    for start, end in sorted(view.span for view in distinct):
        spanned += max(end - max(start, counted_to), 0)
        counted_to = max(counted_to, end)
    return min(spanned, sum(view.size for view in distinct))
