"""`--format markdown`, read back with a parser of GitHub's dialect."""

import random
import re
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

from ckptinspect.checks.findings import Finding, Report, Result
from ckptinspect.render import columns
from ckptinspect.render.findings import findings_view
from ckptinspect.render.markdown import MarkdownScreen
from ckptinspect.rules import Rule, Severity
from ckptinspect.text import printable

FIXTURES = Path(__file__).parents[2] / "fixtures"
RUN = FIXTURES / "run"
LIMIT = 65_536
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
# What GitHub looks for after parsing, in all text that is not code.
GITHUB_EXTRAS = re.compile(r"@\w|#\d|\bGH-\d|:[\w+-]+:|\$|://|www\.|\[[x^!]|\bdeadbeef1\b")
PIECES = [
    *"|`*_[]()<>&$@#~\\!:-+=.,;/ \n\r\t\0\x1b\u202e\u2066\u2028\xa0\udcffaé1层",
    *["``", "```", "~~~", "**", "__", "~~", "\\|", "  ", "    ", "---", "# ", "- ", "+ ", "> ", "1. ", "2) ", "[x] "],
    *["[a](b)", "![a](b)", "[a]: b", "[^1]", "<b>", "</td>", "<!--", "<http://a.b>", "&amp;", "&#35;", "$x$", "_a_"],
    *["@octocat", "#123", "GH-1", ":smile:", ":+1:", "https://a.example", "www.a.example", "a@b.example", "deadbeef1"],
    *["fc1/kernel", "dense_1", "[3, 3, 8]", "`ckptinspect ls x`"],
]


def names(seed, count):
    generator = random.Random(seed)
    return ["".join(generator.choices(PIECES, k=generator.randint(1, 5))) for _ in range(count)]


def read(markdown, *, bold=True):
    """The text of each cell and paragraph, with its tag. Fails on any markup that we do not write ourselves."""
    blocks = {"table", "thead", "tbody", "tr", "th", "td", "p", "ul", "li", "blockquote"}
    inlines = {"text", "code_inline", "strong_open", "strong_close"} if bold else {"text", "code_inline"}
    found = []
    tokens = PARSER.parse(markdown)
    for place, token in enumerate(tokens):
        if token.type != "inline":
            assert token.tag in blocks or token.type == "fence", token
            continue
        for child in token.children:
            assert child.type in inlines, token.content
            assert child.type != "text" or not GITHUB_EXTRAS.search(child.content), token.content
        found.append((tokens[place - 1].tag, "".join(child.content for child in token.children)))
    return found


def texts(markdown, tag, **options):
    return [text for found, text in read(markdown, **options) if found == tag]


def drawn(view):
    screen = MarkdownScreen()
    view.draw(screen)
    return screen.document()


@pytest.mark.parametrize("seed", range(10))
def test_cells_keep_their_text(seed):
    title, *cells = names(seed, 200)
    table = [columns.text("a", title), columns.count("n")]
    screen = MarkdownScreen()
    screen.table(table, [{"a": name, "n": 1000} for name in cells])
    assert texts(screen.document(), "th", bold=False) == [printable(title), "n"]
    assert texts(screen.document(), "td") == [text for name in cells for text in (printable(name), "1,000")]
    for total in names(seed, 30):
        screen = MarkdownScreen()
        screen.table(table, [], {"a": total})
        assert texts(screen.document(), "td") == [printable(total), ""]


@pytest.mark.parametrize("seed", range(10))
def test_paragraphs_items_commands_and_warnings_keep_their_text(seed):
    for name, other in zip(names(seed, 40), names(seed + 100, 40), strict=True):
        if not name.strip(" "):
            continue
        screen = MarkdownScreen()
        screen.say(name)
        screen.say((name, "bold"))
        screen.say((name, "bold"), other)
        screen.say(name, indent=2)
        screen.say(name, indent=4)
        screen.say(name, wrap=False)
        document = screen.document([name])
        expected = [name, f"Warning: {name}", name, name + other, name, name, name]
        found = texts(document, "p")
        assert [text.split() for text in found] == [printable(text).split() for text in expected]
        assert found[-1] == printable(name)
        assert [token.type for token in PARSER.parse(document)].count("list_item_open") == 3

        plain = MarkdownScreen()
        plain.say(name, other)
        assert len(texts(plain.document(), "p", bold=False)) == 1


def test_laid_out_text_cannot_leave_its_block():
    lines = ["```", "````", "# a", *map(printable, names(0, 100))]
    screen = MarkdownScreen()
    screen.lines("\n".join(lines))
    (token,) = PARSER.parse(screen.document())
    assert token.content.splitlines() == lines


def test_ordinary_names_stay_plain_and_numbers_align():
    screen = MarkdownScreen()
    rows = [{"name": "fc1/kernel:0", "n": 5}, {"name": "dense_1", "n": 1200}]
    screen.table([columns.text("name"), columns.count("n")], rows)
    assert screen.document().splitlines()[:4] == [
        "| name         |     n |",
        "| ------------ | ----: |",
        "| fc1/kernel:0 |     5 |",
        "| dense_1      | 1,200 |",
    ]


def test_shapes_and_quoted_commands_stay_in_one_piece():
    screen = MarkdownScreen()
    screen.say("It is [3, 3, 8]. Run `ckptinspect ls x` next.")
    screen.table([columns.text("a")], [{"a": "float32 [3, 3, 8]"}])
    assert "It is `[3, 3, 8]`. Run `` `ckptinspect ls x` `` next." in screen.document()
    assert "| float32 [3, 3, 8] |" in screen.document()


def test_long_tables_share_the_limit_and_keep_their_totals():
    screen = MarkdownScreen()
    for count in (9000, 3, 5000):
        screen.table([columns.text("a")], ({"a": f"层层层/{count}/{row}"} for row in range(count)), {"a": "total"})
    screen.say(("Different.", "bold"))
    document = screen.document()
    assert LIMIT * 0.95 < len(document.encode()) <= LIMIT
    assert document.startswith("**Different.**")
    cells = texts(document, "td")
    shown = [sum(f"/{count}/" in cell for cell in cells) for count in (9000, 3, 5000)]
    left_out = [int(number.replace(",", "")) for number in re.findall(r"([\d,]+) more rows", document)]
    assert [shown[0] + left_out[0], shown[1], shown[2] + left_out[1]] == [9000, 3, 5000]
    assert cells.count("total") == 3


def test_a_long_report_keeps_its_verdict_failures_and_fixes():
    finding = Finding(
        Rule.DAMAGED_TENSOR, Severity.ERROR, "Damaged.", tuple(f"w{n}" for n in range(20_000)), "ckptinspect ls a"
    )
    results = [Result(f"store/model-{n}", True, [], [], []) for n in range(4000)]
    document = drawn(findings_view(Report(False, False, [*results, Result("bad", False, [finding], [], [])])))
    assert len(document) <= LIMIT
    paragraphs = texts(document, "p")
    assert paragraphs[:2] == ["4,001 checkpoints checked, 1 failed.", "FAILED bad (1 error)"]
    assert "- Fix: `ckptinspect ls a`" in document
    shown = sum(text.startswith("ok ") for text in paragraphs)
    assert f"{4000 - shown:,} more lines" in paragraphs[-1]


def test_one_huge_line_is_left_out():
    screen = MarkdownScreen()
    screen.say("x" * 100_000)
    screen.say("After.")
    notice, after = texts(screen.document(), "p")
    assert "1 more line" in notice
    assert after == "After."


@pytest.mark.parametrize(
    ("arguments", "code", "start"),
    [
        (["audit", RUN, "--max-bytes", "1"], 1, "**FAILED**"),
        (["verify", RUN], 0, "**ok**"),
        (["size", RUN, "--by-scope"], 0, "**The variables take"),
        (["diff", RUN, RUN], 0, "**Equal"),
        (["diff", RUN, FIXTURES / "keras2/saved_model"], 1, "**Different"),
        (["estimate", "--params", "7B"], 0, "**"),
        (["ls", RUN, "--tree"], 0, "**"),
        (["du", RUN], 0, ""),
        (["graph", RUN], 0, "**"),
    ],
)
def test_commands_put_the_verdict_first_and_keep_their_exit_code(cli, tmp_path, arguments, code, start):
    printed = cli(*arguments, "--format", "markdown", code=code, env={"FORCE_COLOR": "1"}).stdout
    assert printed.startswith(start)
    assert read(printed)
    assert not re.search("[\x1b\u2500-\u257f]", printed)
    assert not cli(*arguments, "--format", "markdown", "-o", tmp_path / "out.md", code=code).stdout
    assert (tmp_path / "out.md").read_text(encoding="utf-8") == printed


def test_names_from_a_file_stay_text(cli, tmp_path):
    keys = ["a|b", "@octocat #1", "[x](y)/*w*", "<b>\n# `c`", "$x$ :smile:"]
    path = tmp_path / "_a_ *b* @c.npz"
    np.savez(path, **{key: np.full(4, np.nan, "float32") for key in keys})
    np.savez(tmp_path / "other.npz", w=np.ones(4, "float32"))
    cells = texts(cli("diff", path, tmp_path / "other.npz", "--format", "markdown", code=1).stdout, "td")
    assert set(map(printable, keys)) <= set(cells)
    assert texts(cli("audit", path, "--format", "markdown", code=1).stdout, "p")[0].startswith(f"FAILED {path}")
    for command in (["size", "--by-scope"], ["estimate"], ["ls"]):
        assert str(path) in texts(cli(*command, path, "--format", "markdown").stdout, "p")


def test_warnings_are_in_the_document_and_on_stderr(cli):
    for _ in range(2):
        result = cli("size", RUN, "--include", "nothing", "--format", "markdown")
        assert texts(result.stdout, "p")[1] == "Warning: No variable passes the filters."
        assert "No variable passes" in result.stderr
    assert "Warning" not in cli("size", RUN, "--format", "markdown").stdout
