"""`--format markdown`: what a view draws, for a pull request comment or a job summary on GitHub."""

from collections.abc import Iterable, Sequence
from typing import IO

from ckptinspect.render.columns import Column, Row
from ckptinspect.render.layout import Cells, cell_len, cells_of
from ckptinspect.render.markdown_blocks import Block, fitted
from ckptinspect.render.markdown_text import cell, code, fence_for, prose
from ckptinspect.render.screen import Screen, Styled
from ckptinspect.render.view import View
from ckptinspect.text import printable

# Padding only helps those who read the raw text, and it counts towards the size limit.
_WIDEST_PADDING = 48
_NARROWEST_COLUMN = 3
_CODE_WIDTH = 100
_TREE_GUIDES = frozenset("├└│")


def write_markdown(view: View, warnings: Iterable[str], file: IO[str]) -> None:
    screen = MarkdownScreen()
    view.draw(screen)
    file.write(screen.document(warnings))


class MarkdownScreen(Screen):
    """Collects what is drawn, so that the verdict can go first and the whole can be shortened.

    An indented paragraph becomes an item of a list, and one that must not wrap becomes code. A closing line that is
    all bold is a verdict too.
    """

    puts_verdict_first = True

    def __init__(self) -> None:
        self.is_terminal = False
        self.width = _CODE_WIDTH
        self._verdicts: list[Block] = []
        self._blocks: list[Block] = []
        self._ends_in_bold = False
        # The indents of the first and the latest item of the list that is being drawn, or 0.
        self._outer_indent = 0
        self._latest_indent = 0

    def document(self, warnings: Iterable[str] = ()) -> str:
        blocks = self._blocks
        if self._ends_in_bold and not self._verdicts:
            blocks = [blocks[-1], *blocks[:-1]]
        blocks = [*self._verdicts, *blocks]
        items = [f"> - **Warning:** {prose(warning)}" for warning in dict.fromkeys(warnings)]
        return fitted([*blocks[:1], Block(items, "warning"), *blocks[1:]])

    def glyphs(self, text: str) -> str:
        """A dot for each level of a tree, whose guides are two characters wide."""
        is_guide = not _TREE_GUIDES.isdisjoint(text)
        return "· " * (len(text) // 2) if is_guide else text

    def verdict(self, *parts: Styled) -> None:
        self._verdicts.append(Block([_paragraph(_styled(parts))]))

    def say(self, *parts: Styled, indent: int = 0, wrap: bool = True) -> None:
        styled = _styled(parts)
        text = _paragraph(styled) if wrap else _command(styled)
        if not text:
            return
        if indent:
            self._add_item(text, indent)
        else:
            self._add(Block([text]))
            self._ends_in_bold = all(_is_bold(style) for _, style in styled)

    def lines(self, text: str) -> None:
        fence = fence_for(text)
        self._add(Block([printable(line) for line in text.split("\n")], head=[fence], foot=[fence]))

    def table(self, columns: Sequence[Column], rows: Iterable[Row], footer: Row | None = None) -> None:
        head = [cell(column.title) for column in columns]
        body = [[cell(text) for text in cells_of(columns, row)] for row in rows]
        foot = [[_bold(cell(text)) for text in cells_of(columns, footer)]] if footer else []
        widths = [_width(texts) for texts in zip(head, *body, *foot, strict=True)]

        def line(cells: Cells) -> str:
            padded = []
            for column, width, text in zip(columns, widths, cells, strict=True):
                padding = " " * (width - cell_len(text))
                padded.append(padding + text if column.right else text + padding)
            return f"| {' | '.join(padded)} |"

        rule = [
            "-" * (width - 1) + (":" if column.right else "-") for column, width in zip(columns, widths, strict=True)
        ]
        self._add(Block(list(map(line, body)), "row", [line(head), line(rule)], list(map(line, foot))))

    def _add(self, block: Block) -> None:
        self._blocks.append(block)
        self._ends_in_bold = False
        self._outer_indent = 0
        self._latest_indent = 0

    def _add_item(self, text: str, indent: int) -> None:
        outer_indent = self._outer_indent or indent
        # Each level is shortened by itself, so that a long list of names does not push out the fix below it.
        if indent != self._latest_indent:
            self._add(Block([]))
        self._outer_indent = outer_indent
        self._latest_indent = indent
        self._blocks[-1].rows.append(f"  - {text}" if indent > outer_indent else f"- {text}")


def _styled(parts: Sequence[Styled]) -> list[tuple[str, str]]:
    styled = [(part, "") if isinstance(part, str) else part for part in parts]
    return [(words, style) for words, style in styled if words]


def _paragraph(styled: list[tuple[str, str]]) -> str:
    phrases: list[tuple[str, str]] = []
    for words, style in styled:
        # Parts that meet inside a word could make markup together, so they are written as one.
        if phrases and not phrases[-1][0].endswith(" ") and not words.startswith(" "):
            phrases[-1] = (phrases[-1][0] + words, "")
        else:
            phrases.append((words, style))
    written = [_bold(prose(words)) if _is_bold(style) else prose(words) for words, style in phrases]
    return " ".join(filter(None, written))


def _command(styled: list[tuple[str, str]]) -> str:
    """Code, after its label if it has one."""
    has_label = len(styled) > 1 and styled[0][1] == "dim"
    if has_label:
        return f"{prose(styled[0][0])} {_command(styled[1:])}"
    return code("".join(words for words, _ in styled))


def _is_bold(style: str) -> bool:
    return "bold" in style.split()


def _bold(markdown: str) -> str:
    return f"**{markdown}**" if markdown else ""


def _width(texts: Sequence[str]) -> int:
    widths = [width for width in map(cell_len, texts) if width <= _WIDEST_PADDING]
    return max([_NARROWEST_COLUMN, *widths])
