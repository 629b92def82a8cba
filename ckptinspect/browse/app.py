"""The application: the layout, the keys, and the link between the tree and the pane."""

import os
from collections.abc import Iterable
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, VerticalScroll
from textual.message import Message
from textual.screen import ModalScreen
from textual.widgets import Footer, Input, Static

from ckptinspect.analysis.tensor_details import Preview
from ckptinspect.browse import details
from ckptinspect.browse.loader import Loader
from ckptinspect.browse.outline import Node, Outline
from ckptinspect.browse.tree import ScopeTree, legend
from ckptinspect.model.checkpoint import Checkpoint
from ckptinspect.text import format_bytes, plural, printable

# With fewer columns than this, the pane goes under the tree.
_SIDE_BY_SIDE_COLUMNS = 120
_HELP = """\
up, down, k, j    Move. Also Page Up, Page Down, Home and End
right, l          Open a scope, or a weight's slots
left, h           Close it
Enter, Space      Open or close
s, n, c           Sort by size, name or tensor count. Again to reverse
/                 Filter by a part of a name, or by a glob
Esc               Clear the filter
i                 Give the details the whole screen, or go back
Tab               Switch between the tree and the details
w                 Show the warnings
q                 Quit

A percentage is a share of the enclosing scope.
A bar is full for the largest line in that scope.
A weight's line includes its slots."""


class Page(ModalScreen[None]):
    """Text to read, over the whole screen."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,w,question_mark", "dismiss", "Back")]

    def __init__(self, text: str) -> None:
        super().__init__()
        self._text = text

    def compose(self) -> ComposeResult:
        yield VerticalScroll(Static(Text(self._text)))
        yield Footer()


class Browser(App[None]):
    """Shows one checkpoint. Text from the file always goes in as `Text`, so it is never read as markup."""

    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "ScopeTree"
    CSS = """
    #title, #status, #warnings { height: 1; padding: 0 1; }
    #title { background: $panel; }
    #warnings { color: $warning; text-style: bold; }
    #body { height: 1fr; }
    ScopeTree { height: 1fr; width: 1fr; overflow-x: hidden; scrollbar-size-vertical: 1; }
    #pane { height: 1fr; padding: 0 1; border-top: solid $panel-lighten-2; scrollbar-size-vertical: 1; }
    #values { margin-top: 1; }
    #body.wide { layout: horizontal; }
    #body.wide #pane { width: 40%; min-width: 56; border-top: none; border-left: solid $panel-lighten-2; }
    #body.zoomed ScopeTree { display: none; }
    #body.zoomed #pane { width: 1fr; border: none; }
    Input, Input:focus { display: none; height: 1; border: none; padding: 0 1; }
    Page { background: $background; }
    Page VerticalScroll { padding: 1 2; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        # With priority, the keys that follow at once already go to the filter.
        Binding("slash", "filter", "Filter", priority=True),
        Binding("i", "zoom", "Details"),
        Binding("w", "warnings", show=False),
        Binding("escape", "escape", show=False),
        Binding("question_mark", "help", "Help"),
        Binding("q", "quit", "Quit"),
        Binding("ctrl+c", "quit", show=False, priority=True),
    ]

    class Loaded(Message):
        """A tensor's values have been read, or the text says why not."""

        def __init__(self, row: int, result: Preview | str) -> None:
            super().__init__()
            self.row = row
            self.result = result

    def __init__(self, checkpoint: Checkpoint) -> None:
        # Under NO_COLOR, Textual would otherwise still paint the screen in shades of grey.
        super().__init__(ansi_color="NO_COLOR" in os.environ)
        self._checkpoint = checkpoint
        self._everything = Outline(checkpoint)
        self._loader = Loader(checkpoint, lambda row, result: self.post_message(self.Loaded(row, result)))
        self._shown: Node | None = None
        self._tree = ScopeTree(self._everything)
        self._status = Static(id="status")
        self._facts = Static(id="facts")
        self._values = Static(id="values")
        self._pane = VerticalScroll(self._facts, self._values, id="pane")
        self._body = Container(self._tree, self._pane, id="body")
        self._input = Input(placeholder="A part of a name, or a glob. Enter applies it; Esc clears it.")

    def compose(self) -> ComposeResult:
        checkpoint = self._checkpoint
        description = Text(f"  {printable(checkpoint.source.description)}", "dim")
        yield Static(_line(Text(printable(checkpoint.path), "bold"), description), id="title")
        if checkpoint.warnings:
            count = plural(len(checkpoint.warnings), "warning")
            # The title has the folder already, and the line is short.
            folder = checkpoint.path[: checkpoint.path.rfind("/") + 1]
            first = printable(checkpoint.warnings[0].removeprefix(folder))
            yield Static(_line(f"{count} (press w): {first}"), id="warnings")
        yield self._status
        yield self._body
        yield self._input
        yield Footer()

    def on_resize(self, event: events.Resize) -> None:
        self._body.set_class(event.size.width >= _SIDE_BY_SIDE_COLUMNS, "wide")

    def on_unmount(self) -> None:
        self._loader.close()

    def on_scope_tree_changed(self) -> None:
        self._update_status()
        node = self._tree.selected
        if node is not None and node is self._shown:
            return
        self._shown = node
        self._loader.cancel()
        self._pane.scroll_home(animate=False)
        self._values.update("")
        if node is None:
            is_filtered = self._tree.outline is not self._everything
            self._facts.update("No tensor matches. Esc clears the filter." if is_filtered else "There are no tensors.")
        elif node.row is None:
            self._facts.update(Group(*details.describe_scope(node)))
        else:
            self._facts.update(Group(*details.describe_tensor(self._tree.outline, node.row)))
            self._values.update(Text("Reading the values…", "dim"))
            self._loader.load(node.row)

    def on_browser_loaded(self, message: Loaded) -> None:
        if self._shown is None or self._shown.row != message.row:
            return
        if isinstance(message.result, str):
            self._values.update(Text(printable(message.result), "bold red"))
        else:
            parts = details.describe_values(message.result, self._values.size.width or 50, not self.no_color)
            self._values.update(_spaced(parts))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self._apply_filter(event.value.strip())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "filter":
            return self.focused is not self._input and not isinstance(self.screen, Page)
        return True

    def action_filter(self) -> None:
        self._body.remove_class("zoomed")
        self._input.display = True
        self.set_focus(self._input)

    def action_zoom(self) -> None:
        self._body.toggle_class("zoomed")
        self.set_focus(self._pane if self._body.has_class("zoomed") else self._tree)

    def action_escape(self) -> None:
        if self._body.has_class("zoomed"):
            self.action_zoom()
        else:
            self._input.value = ""
            self._apply_filter("")

    def action_help(self) -> None:
        self.push_screen(Page(_HELP))

    def action_warnings(self) -> None:
        self.push_screen(Page("\n\n".join(map(printable, self._checkpoint.warnings)) or "There are no warnings."))

    def _apply_filter(self, pattern: str) -> None:
        self.set_focus(self._tree)
        self._input.display = False
        if pattern != self._tree.outline.pattern:
            self._tree.show_outline(Outline(self._checkpoint, pattern) if pattern else self._everything)

    def _update_status(self) -> None:
        tree = self._tree
        totals = tree.outline.root.totals
        summary = f"{format_bytes(totals.bytes)} in {plural(totals.variables, 'tensor')}"
        if tree.outline.pattern:
            summary += f" matching '{tree.outline.pattern}'"
        order = f", by {tree.order}, reversed  " if tree.is_reversed else f", by {tree.order}  "
        self._status.update(_line(Text(printable(summary), "bold"), order, legend()))


def _line(*parts: Text | str) -> Group:
    """Cut at the edge of the screen. Outside a group, Textual would wrap it."""
    return Group(Text.assemble(*parts, no_wrap=True, overflow="ellipsis"))


def _spaced(parts: Iterable[RenderableType]) -> Group:
    spaced: list[RenderableType] = []
    for part in parts:
        spaced += [part, Text()]
    return Group(*spaced[:-1])
