from ckptinspect.render.history_page import history_page
from tests.render.histories import large_history, write_run

# It reads a copy, because Chromium logs a hint when one canvas is read twice.
PIXEL = """([x, y]) => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d");
  pen.drawImage(document.getElementById("map"), -x, -y);
  return [...pen.getImageData(0, 0, 1, 1).data];
}"""
RED = [0xC4, 0x2B, 0x2B, 255]


def test_the_page_has_the_answer_the_curves_and_the_heat_map(cli, open_page, tmp_path):
    cli("history", write_run(tmp_path / "run"), "--html", tmp_path / "page.html", code=1)
    page = open_page(tmp_path / "page.html")
    assert page.locator("#cards dd").all_inner_texts()[:2] == ["model-300.npz", "model-400.npz"]
    assert page.inner_text("#culprits").startswith("fc1/kernel: ")
    assert [page.locator(f"#{curve} circle").count() for curve in ("norm", "moved")] == [5, 4]
    assert page.locator("#steps b").all_inner_texts() == ["ok"] * 3 + ["suspect"] * 2 + ["non-finite"]
    assert page.locator("#layers li").all_inner_texts() == ["embedding never moved", "fc1", "head"]
    unmeasured, calm, jump, nan = (page.evaluate(PIXEL, [step, 1]) for step in (0, 1, 3, 5))
    assert 0 == unmeasured[3] < calm[3] < jump[3] and nan == RED

    width = page.locator("#map").bounding_box()["width"]
    page.click("#map", position={"x": width - 5, "y": 27})
    assert page.inner_text("#cell") == "fc1 in model-600.npz: NaN or Inf"
    page.keyboard.press("ArrowUp")
    assert page.inner_text("#cell").startswith("embedding in model-600.npz: norm ")
    page.select_option("#measure", "norms")
    assert page.evaluate(PIXEL, [0, 1])[3] > 0


def test_a_name_is_shown_as_text(cli, open_page, tmp_path):
    run = write_run(tmp_path / "<i>run", name="<!--<img src=x>/</script><b>")
    cli("history", run, "--html", tmp_path / "page.html", code=1)
    page = open_page(tmp_path / "page.html")
    assert "<img src=x>" in page.inner_text("#layers") and "</script><b>" in page.inner_text("#culprits")
    assert "<i>run" in page.inner_text("#path")


def test_one_step(cli, open_page, tmp_path):
    cli("history", write_run(tmp_path / "run", steps=1), "--html", tmp_path / "page.html")
    page = open_page(tmp_path / "page.html")
    assert page.inner_text("#moved") == "Not measured." and page.locator("#norm circle").count() == 1


def test_500_layers_and_200_steps(open_page, tmp_path):
    (tmp_path / "page.html").write_text(history_page(large_history()), "utf-8")
    page = open_page(tmp_path / "page.html")
    assert page.evaluate("document.querySelectorAll('*').length") < 5000
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate(PIXEL, [199, 499]) == RED
    page.fill("#search", "layers.499")
    assert page.inner_text("#shown") == "1 of 1 layers shown." and page.evaluate(PIXEL, [199, 0]) == RED
    page.fill("#search", "no such layer")
    assert "Infinity" not in page.inner_text("main") and page.locator("#layers li").count() == 0
