"""The pages, in a real browser."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy import special, stats

from pixeldoubt.cli import main
from submissions import CLASSES, SIZE, Small

CHROMIUM = shutil.which("chromium")
NAME = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """Opens a page, which must raise no error and ask for no other file."""
    page, faults, requests = browser.new_page(offline=True), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: requests.append(request.url))

    def open_page(path):
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert not faults
    assert len([url for url in requests if not url.startswith("data:")]) == 1


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classes")
    data = Small(folder, "segmentation")
    data.score(folder / "out", data.guessed(), f"--name={NAME}", examples=3)
    return data, folder / "out", special.softmax(data.guessed()["logits"], 2).mean(1)


@pytest.fixture(scope="module")
def depths(tmp_path_factory):
    """One method has the lesser error, and the other the better likelihood."""
    folder = tmp_path_factory.mktemp("depths")
    data = Small(folder, "depth")
    for name, error, variance, pretrained in ("near", 0.1, 9, "true"), (NAME, 0.5, 0.25, "false"):
        out, flags = folder / "records" / str(error), [f"--name={name}", "--pretrained", pretrained]
        arrays = {"mean": data.targets + error}
        data.score(out, arrays, *flags, examples=2, variance=np.full(SIZE, variance))
    return data, folder


def shown(page, key):
    expect(page.locator("#panes")).to_have_attribute("data-image", key)


def point_at(page, row, column):
    """What each pane reads out there."""
    canvas = page.locator(".pane canvas").first
    step = canvas.bounding_box()["width"] / SIZE[1]
    canvas.hover(position={"x": step * (column + 0.5), "y": step * (row + 0.5)})
    return [
        dict(zip(*(pane.locator(x).all_inner_texts() for x in ("dt", "dd")), strict=True))
        for pane in page.locator(".pane").all()
    ]


def colours(page):
    """(panes, H, W, 3)"""
    script = (
        "all => all.map(x => [...x.getContext('2d').getImageData(0, 0, x.width, x.height).data])"
    )
    return np.reshape(page.eval_on_selector_all(".pane canvas", script), (-1, *SIZE, 4))[..., :3]


def test_the_pointer_reads_a_pixel_of_the_chosen_image(visit, classes):
    data, out, probabilities = classes
    page = visit(out / "report.html")
    assert page.inner_text("h1").startswith(NAME)
    page.click("#images button[title='a/02']")
    shown(page, "a/02")
    for row, column in (0, 0), (7, 11), (2, 9):
        (read,), mean = point_at(page, row, column), probabilities[2, :, row, column]
        assert read["pixel"] == f"x {column}, y {row}"
        assert read["truth"] == CLASSES[data.targets[2, row, column]]
        assert read["prediction"] == CLASSES[mean.argmax()]
        assert float(read["total"].split()[0]) == pytest.approx(stats.entropy(mean), rel=1e-3)


def test_images_sort_from_the_worst(visit, classes):
    data, out, probabilities = classes
    page = visit(out / "report.html")
    keys = {"error": probabilities.argmax(1) != data.targets}
    for name, key in (keys | {"total": stats.entropy(probabilities, axis=1)}).items():
        page.select_option("#sort", name)
        order = page.eval_on_selector_all("#images button", "all => all.map(x => x.title)")
        assert order == [data.ids[i] for i in np.argsort(-key.mean((1, 2)), kind="stable")]


def test_the_threshold_keeps_the_most_certain_pixels(visit, classes):
    data, out, probabilities = classes
    page = visit(out / "report.html")
    shown(page, "a/00")
    before = colours(page)
    page.fill("#keep", "25")
    total = stats.entropy(probabilities[0], axis=0)
    kept, right = total <= np.quantile(total, 0.25), probabilities[0].argmax(0) == data.targets[0]
    np.testing.assert_array_equal((colours(page) == before).all(-1)[0], kept)
    text = page.inner_text(".kept")
    assert text.startswith("Kept 25.0%")
    assert f"accuracy {right[kept].mean():.1%}, against accuracy {right.mean():.1%}" in text


def test_layers_blend(visit, classes):
    page = visit(classes[1] / "report.html")
    shown(page, "a/00")
    page.select_option("#layer", "truth")
    page.select_option("#under", "epistemic")
    assert page.locator("#key span").all_inner_texts() == CLASSES
    pictures = {}
    for blend in 0, 50, 100:
        page.fill("#blend", str(blend))
        pictures[blend] = colours(page)
    assert len(np.unique(pictures[100].reshape(-1, 3), axis=0)) == len(CLASSES)
    assert pictures[50] == pytest.approx((pictures[0] + pictures[100]) / 2, abs=1)


def test_evaluations_stand_side_by_side_on_one_scale(visit, depths):
    _, folder = depths
    records = sorted(map(str, (folder / "records").iterdir()))
    assert main(["compare", *records, f"--out={folder / 'both.html'}"]) == 0
    page = visit(folder / "both.html")
    page.wait_for_selector("#panes[data-image]")
    near, far = point_at(page, 3, 4)
    assert near["truth"] == far["truth"]
    assert (near["total"], far["total"]) == ("9 m²", "0.25 m²")
    assert float(far["error"].split()[0]) == pytest.approx(0.5, abs=0.002)
    page.fill("#blend", "100")
    high, low = colours(page)
    assert (high != low).any(-1).all()


def test_only_evaluations_of_the_same_images_are_compared(classes, depths, tmp_path, refused):
    command = "compare", classes[1], depths[1] / "records/0.1", "--out", tmp_path / "mine.html"
    assert "not scored on the same images" in refused(*command)
    (tmp_path / "mine.html").write_text("mine")
    assert "not one that pixeldoubt wrote" in refused(*command[:2], *command[3:])


def test_the_leaderboard_sorts_and_filters(visit, depths):
    assert main(["leaderboard", str(depths[1])]) == 0
    page = visit(depths[1] / "leaderboard.html")

    def rows():
        found = page.locator("tbody tr:visible").all()
        return [row.locator("td").all_inner_texts()[:2] for row in found]

    assert rows() == [["1", NAME], ["2", "near"]]
    page.click("th[data-metric='abs_rel']")
    assert rows() == [["1", "near"], ["2", NAME]]
    assert page.inner_text(".caption").endswith("by abs_rel.")
    page.select_option("#pretrained", "no")
    assert rows() == [["2", NAME]]
    page.fill("#search", "near")
    assert rows() == []


def test_a_score_is_a_layer_and_may_stand_beside_a_method_without_it(visit, classes, tmp_path):
    data, out, _ = classes
    scores = np.random.default_rng(0).uniform(-9, -1, (3, *SIZE)).round(2)
    data.score(tmp_path / "alone", {"score_knn": scores}, examples=3)
    assert main(["compare", str(tmp_path / "alone"), str(out), f"--out={tmp_path}/both.html"]) == 0
    page = visit(tmp_path / "both.html")
    shown(page, data.ids[0])
    page.select_option("#layer", "score_knn")
    page.select_option("#kind", "score_knn")
    alone, other = point_at(page, 2, 3)
    assert (float(alone["score_knn"]), alone["total"], other["score_knn"]) == (
        scores[0, 2, 3],
        "–",
        "–",
    )
    expect(page.locator(".kept").last).to_have_text("It gives no score_knn.")
