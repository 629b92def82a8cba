"""What the offline HTML pages share: the frame, the style, and the escaping of their data."""

import json
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

from ckptinspect.render.data import plain
from ckptinspect.text import printable


def html_page(name: str, data: dict[str, Any], libraries: Iterable[str] = ()) -> str:
    """`page/NAME.html` inside the frame, for `page/NAME.js` to fill. `data` needs a `path` and a `description`."""
    # With no `<` in it, the data cannot end its script element.
    encoded = json.dumps(_with_printable_text(plain(data)), separators=(",", ":")).replace("<", "\\u003c")
    scripts = [*libraries, page_file("frame.js"), page_file(f"{name}.js")]
    parts = {
        "style": page_file("style.css"),
        "sections": page_file(f"{name}.html"),
        "scripts": "\n".join(f"<script>{script}</script>" for script in scripts),
        # It goes in last, so that nothing in it is replaced.
        "data": encoded,
    }
    page = page_file("frame.html")
    for mark, text in parts.items():
        page = page.replace(f"/*{mark}*/", text, 1)
    return page


def page_file(name: str) -> str:
    return files("ckptinspect.render").joinpath("page", name).read_text("utf-8")


def _with_printable_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_printable_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_printable_text(item) for item in value]
    return printable(value) if isinstance(value, str) else value
