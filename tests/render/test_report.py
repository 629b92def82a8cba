import numpy as np
import pytest

from ckptinspect import report
from tests.support import FIXTURES, RUN, noise, save


@pytest.fixture
def opened(open_page, tmp_path):
    return lambda path: open_page(report(path, tmp_path / "report.html"))


def test_the_page_has_every_part(opened):
    page = opened(RUN)
    for part, text in [
        ("summary", "Adam keeps 2 slots"),
        ("estimates", "adam (in use)"),
        ("findings", "optimizer-state"),
        ("shown", "26 of 26"),
    ]:
        assert text in page.inner_text(f"#{part}")


def test_the_treemap_zooms_by_mouse_and_by_keyboard(opened):
    page = opened(RUN)
    page.click(".tile[title^='fc2:']")
    assert page.locator("#crumbs button").all_inner_texts() == ["all", "fc2"]
    page.keyboard.press("Escape")
    assert page.locator("#crumbs button").count() == 1
    page.focus(".tile[title^='fc2:']")
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.title").startswith(
        "weights: 48.0 KiB (trainable 16.0 KiB, slot 32.0 KiB)"
    )


def test_the_table_searches_and_sorts(opened):
    page = opened(RUN)
    page.fill("#search", "weights trainable")
    page.click("#variables th >> text=size")
    page.keyboard.press("Enter")
    assert page.locator("#variables td:first-child").all_inner_texts() == ["head/weights", "fc2/weights", "fc1/weights"]


@pytest.mark.parametrize("separator", ["/", "."])
def test_tiles_have_titles_that_tell_them_apart(opened, tmp_path, separator):
    names = [separator.join(["backbone", f"a_layer_with_a_very_long_name-{n}", "kernel"]) for n in range(30)]
    np.savez(tmp_path / "model.npz", **{name: noise(20, seed=n) for n, name in enumerate(names)})
    page = opened(tmp_path / "model.npz")
    titles = page.evaluate("[...document.querySelectorAll('.tile b')].map((title) => title.firstChild.data)")
    assert sorted(titles) == sorted(f"…{n}{separator}kernel" for n in range(30))


def test_variables_with_findings_are_marked_with_a_symbol_and_words(opened, tmp_path):
    np.savez(tmp_path / "model.npz", **{"good/w": noise(9), "bad/w": np.full(9, np.nan, np.float32)})
    page = opened(tmp_path / "model.npz")
    (tile,) = page.locator(".tile:has(.mark)").all()
    assert tile.get_attribute("aria-label").startswith("bad/w:")
    assert tile.get_attribute("aria-label").endswith("1 variable with findings")
    assert page.locator("#variables td:last-child").all_inner_texts() == ["▲ non-finite", ""]
    page.fill("#search", "non-finite")
    assert page.locator("#variables td:first-child").all_inner_texts() == ["bad/w"]


def test_light_and_dark(opened):
    page, colours = opened(FIXTURES / "keras3/model.keras"), set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


def test_a_name_is_shown_as_text(opened, tmp_path):
    page = opened(save(tmp_path / "model", {"</script><b>": np.float32([np.nan]), "/*data*/<!--<img src=x>": noise(3)}))
    assert "</script><b>" in page.inner_text("#variables") and "</script><b>" in page.inner_text("#findings")


@pytest.mark.parametrize("tensors", [{"w": np.zeros(0, np.float32)}, {"global_step": np.int64(3)}])
def test_next_to_nothing(opened, tmp_path, tensors):
    assert "1 of 1" in opened(save(tmp_path / "model", tensors)).inner_text("#shown")


def test_a_huge_checkpoint_is_folded(opened, tmp_path):
    (tmp_path / "params.txt").write_text("".join(f"block_{n // 300}/expert_{n}/w [4, 4]\n" for n in range(30_000)))
    page = opened(tmp_path / "params.txt")
    assert page.evaluate("document.querySelectorAll('*').length") < 10_000
    assert page.locator(".tile[title^='(40 more)']").count() == 1 and "of 30,000" in page.inner_text("#shown")
