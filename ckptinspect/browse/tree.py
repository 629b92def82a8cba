"""The tree on the screen. Only the visible lines are drawn, however many siblings there are."""

from itertools import accumulate
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from ckptinspect.browse.outline import Node, Order, Outline
from ckptinspect.text import format_bytes, format_shape, printable

# For each of `Node.parts`. The glyphs differ too, so that the bars need no colour.
PARTS = (("weights", "█", "#4f9de8"), ("optimizer", "▒", "#f0a030"), ("other", "░", "#a0a0a0"))
_BAR_CELLS = 12
_DEEPEST_INDENT = 12


class ScopeTree(ScrollView, can_focus=True):
    """One line for each scope or tensor, with a cursor."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home,g", "first", show=False),
        Binding("end,G", "last", show=False),
        Binding("right,l", "open", "Open"),
        Binding("left,h", "close", "Close"),
        Binding("enter,space", "fold", show=False),
        Binding("s", "sort('size')", "Size"),
        Binding("n", "sort('name')", "Name"),
        Binding("c,C", "sort('tensor count')", show=False),
    ]

    class Changed(Message):
        """The cursor, the order or the filter has changed."""

    def __init__(self, outline: Outline) -> None:
        super().__init__()
        self.outline = outline
        self.order = Order.SIZE
        self.is_reversed = False
        self.lines: list[Node] = []
        self.cursor = 0

    @property
    def selected(self) -> Node | None:
        return self.lines[self.cursor] if self.lines else None

    def on_mount(self) -> None:
        self.show_outline(self.outline)

    def show_outline(self, outline: Outline) -> None:
        self.outline = outline
        self._list_lines(None)

    def action_move(self, distance: int) -> None:
        self._go_to(self.cursor + distance)

    def action_page(self, direction: int) -> None:
        self._go_to(self.cursor + direction * self.size.height)

    def action_first(self) -> None:
        self._go_to(0)

    def action_last(self) -> None:
        self._go_to(len(self.lines) - 1)

    def action_fold(self) -> None:
        node = self.selected
        if node is not None and node.has_children:
            node.is_open = not node.is_open
            self._list_lines(node)

    def action_open(self) -> None:
        node = self.selected
        if node is not None and node.has_children:
            if not node.is_open:
                self.action_fold()
            self.action_move(1)

    def action_close(self) -> None:
        node = self.selected
        if node is None:
            return
        if node.is_open:
            self.action_fold()
        elif node.parent is not None and node.parent is not self.outline.root:
            node.parent.is_open = False
            self._list_lines(node.parent)

    def action_sort(self, order: str) -> None:
        self.is_reversed = order == self.order and not self.is_reversed
        self.order = Order(order)
        self._list_lines(self.selected)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None:
            return
        index = self.scroll_offset.y + offset.y
        if index == self.cursor:
            self.action_fold()
        elif index < len(self.lines):
            self._go_to(index)

    def on_resize(self) -> None:
        self._reveal_cursor()

    def _list_lines(self, selected: Node | None) -> None:
        self.lines = self.outline.lines(self.order, self.is_reversed)
        self.virtual_size = Size(1, len(self.lines))
        self._go_to(self.lines.index(selected) if selected else 0)
        # The limits of scrolling follow the new length only after the next layout.
        self.call_after_refresh(self._reveal_cursor)

    def _go_to(self, index: int) -> None:
        self.cursor = max(0, min(index, len(self.lines) - 1))
        self._reveal_cursor()
        self.refresh()
        self.post_message(self.Changed())

    def _reveal_cursor(self) -> None:
        self.scroll_to_region(Region(0, self.cursor, 1, 1), animate=False, force=True, immediate=True)

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset.y + y
        width = self.scrollable_content_region.width
        if index >= len(self.lines):
            return Strip.blank(width, self.rich_style)
        node = self.lines[index]
        figures = _figures(node)
        name = self._name_of(node, width - figures.cell_len)
        if index == self.cursor:
            name.stylize("reverse not dim" if self.has_focus else "underline")
        segments = (figures + name).render(self.app.console)
        return Strip(segments).apply_style(self.rich_style).adjust_cell_length(width, self.rich_style)

    def _name_of(self, node: Node, width: int) -> Text:
        marker = " "
        if node.has_children:
            marker = "▾" if node.is_open else "▸"
        lead = f"{'  ' * min(node.depth - 1, _DEEPEST_INDENT)}{marker} "
        name = printable(node.name) or "(no name)"
        room = max(width - len(lead), 2)
        if len(name) > room:
            # The end of a name tells it from its siblings.
            name = "…" + name[1 - room :]
        text = Text.assemble(lead, (name, "bold" if node.row is None else ""))
        if node.row is not None:
            variable = self.outline.checkpoint.variable(node.row)
            facts = f"  {variable.dtype} {format_shape(variable.shape)}"
            if text.cell_len + len(facts) <= width:
                text.append(facts, "dim")
        text.truncate(max(width, 0), overflow="crop", pad=True)
        return text


def legend() -> Text:
    return Text(" ").join(Text.assemble((glyph, colour), f" {title}") for title, glyph, colour in PARTS)


def _figures(node: Node) -> Text:
    """Its size, its share of its parent, and a bar that is full for the largest of the siblings."""
    parent = node.parent or node
    whole = parent.totals.bytes or 1
    text = Text(f"{format_bytes(node.totals.bytes):>10} {node.totals.bytes / whole:>6.1%} ")
    drawn = 0
    for (_, glyph, colour), so_far in zip(PARTS, accumulate(node.parts), strict=True):
        end = round(_BAR_CELLS * so_far / (parent.largest_child_bytes or 1))
        text.append(glyph * (end - drawn), colour)
        drawn = end
    text.append("·" * (_BAR_CELLS - drawn) + " ", "dim")
    return text
