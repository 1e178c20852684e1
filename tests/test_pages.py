"""A report and a comparison, in a real browser."""

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy import ndimage, special, stats

from browsing import NAME, clipped_in
from helpers import save
from pixeldoubt.cli import main
from pixeldoubt.evaluation.examples import load_examples
from pixeldoubt.reporting.colours import colouring_for
from pixeldoubt.reporting.panels import Panel
from submissions import CLASSES, SIZE, Small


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
    page = visit(out / "report.html", "?image=a/00")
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
    page = visit(classes[1] / "report.html", "?image=a/00")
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


def test_a_score_is_a_layer_and_may_stand_beside_a_method_without_it(visit, classes, tmp_path):
    data, out, _ = classes
    scores = np.random.default_rng(0).uniform(-9, -1, (3, *SIZE)).round(2)
    data.score(tmp_path / "alone", {"score_knn": scores}, examples=3)
    assert main(["compare", str(tmp_path / "alone"), str(out), f"--out={tmp_path}/both.html"]) == 0
    page = visit(tmp_path / "both.html", "?image=a/00")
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


def test_arrow_keys_move_a_cursor_and_back_undoes_each_choice(visit, classes):
    data, out, _ = classes
    page = visit(out / "report.html", "?image=a/00")
    shown(page, "a/00")
    page.locator("#images button[title='a/01']").press("Enter")
    shown(page, "a/01")
    page.select_option("#layer", "truth")
    for key in "ArrowUp", "ArrowUp", "ArrowRight", "Shift+ArrowDown", "ArrowLeft", "ArrowLeft":
        page.locator(".pane canvas").press(key)
    for _ in "as it is", "reloaded":
        expect(page.locator(".values dd").first).to_have_text("x 5, y 7")
        expect(page.locator(".values dd").nth(1)).to_have_text(CLASSES[data.targets[1, 7, 5]])
        expect(page.locator("#layer")).to_have_value("truth")
        page.reload()
    page.go_back()
    expect(page.locator(".marker")).to_be_hidden()
    page.go_back()
    expect(page.locator("#layer")).to_have_value("total")
    page.go_back()
    shown(page, "a/00")


def test_a_report_holds_the_splits_extremes_and_says_so(visit, tmp_path):
    data = Small(tmp_path, "depth", images=12)
    errors, sigmas = np.linspace(0.2, 0.3, 12), np.ones(12)
    errors[[4, 7]], sigmas[9] = (0.9, 0.01), 0.01
    maps = {"mean": data.targets + errors[:, None, None]}
    maps["variance"] = np.broadcast_to(sigmas[:, None, None] ** 2, data.targets.shape)
    data.score(tmp_path / "out", maps, examples=2)
    page = visit(tmp_path / "out/report.html")
    shown(page, "a/04")
    assert [x.splitlines() for x in page.locator("#images button").all_inner_texts()] == [
        ["worst", "a/04", "mean error 0.900 m"],
        ["typical", "a/11", "mean error 0.300 m"],
        ["confidently wrong", "a/09", "mean error 0.282 m"],
        ["typical", "a/00", "mean error 0.200 m"],
        ["best", "a/07", "mean error 0.0100 m"],
    ]
    assert "5 of the split's 12 images are here: its worst" in page.inner_text("#held")
    assert "Its intervals are too wide" in page.inner_text(".answers")
    assert "pixeldoubt score PREDICTIONS --dataset DATA.yaml" in page.inner_text("#made + pre")


@pytest.mark.usefixtures("few_scenes")
def test_a_depth_report_opens_with_its_intervals_and_its_health(visit, depth_run, tmp_path):
    assert main(["eval", str(depth_run), "--samples=2", "--examples=1", f"--out={tmp_path}"]) == 0
    page = visit(tmp_path / "report.html")
    answers, box = page.inner_text(".answers"), page.locator(".answers").bounding_box()
    assert "68% and 95% intervals hold" in answers
    assert "Training was" in answers
    assert box["y"] + box["height"] < 720
    assert "pixeldoubt train scenes-depth/tiny" in page.inner_text("#made + pre")
    assert not clipped_in(page)
    with page.expect_download() as saved:
        page.get_by_text("Save as SVG").first.click()
    assert saved.value.path().read_text().startswith("<svg")


def test_unknown_objects_are_outlined_and_named_and_the_best_map_opens(visit, tmp_path):
    data = Small(tmp_path, "segmentation")
    data.file.write_text(data.file.read_text().replace('"task"', '"ignore": [255], "task"'))
    targets = np.zeros_like(data.targets)
    targets[:, 0], targets[:, 7], targets[:, 3:6, 4:8] = 255, 1, 2  # the sky, a car and a person
    for key, target in zip(data.ids, targets, strict=True):
        save(tmp_path / f"targets/{key}.png", target.astype(np.uint8))
    scores = {"score_novelty": np.ones(targets.shape), "score_object_novelty": 1.0 * (targets >= 2)}
    data.score(tmp_path / "out", data.guessed() | scores, "--held-out", CLASSES[2], examples=3)
    page = visit(tmp_path / "out/report.html", "?image=a/00&blend=100")
    shown(page, "a/00")

    assert page.inner_text("#layer option:checked") == "Object novelty"
    assert "Is this an object that training never showed?" in page.inner_text("#key")
    (picture,) = colours(page)
    is_unknown = targets[0] == 2
    outline = ndimage.binary_dilation(is_unknown) & ~is_unknown
    np.testing.assert_array_equal((picture == [0, 230, 118]).all(-1), outline)
    assert picture[0, 0].sum() < picture[4, 5].sum() / 2  # The sky scores as high as the person.
    read = [point_at(page, row, 5)[0]["truth"] for row in (0, 1, 4)]
    assert read == ["not scored", "road", "unknown object"]
    page.uncheck("#dim")
    (picture,) = colours(page)
    np.testing.assert_array_equal(picture[0, 0], picture[4, 5])


def test_anomalies_are_named_and_their_best_map_opens(visit, tmp_path):
    data = Small(tmp_path, "segmentation")
    is_anomaly = data.mark_anomalies()
    scores = {"score_novelty": -1.0 * is_anomaly, "score_knn": 1.0 * is_anomaly}
    data.score(tmp_path / "out", scores, examples=3)
    page = visit(tmp_path / "out/report.html", "?image=a/00")
    shown(page, "a/00")
    expect(page.locator("#layer")).to_have_value("score_knn")
    assert "the knn map does best, with 1.00" in page.inner_text(".answers")
    assert point_at(page, 4, 5)[0]["truth"] == "unknown object (anomaly)"


def test_one_pass_on_anomalies_has_an_entropy_and_no_black_tile(visit, tmp_path):
    data = Small(tmp_path, "segmentation")
    data.mark_anomalies()
    probabilities = np.random.default_rng(0).dirichlet(np.ones(3), data.targets.shape)
    probabilities = np.moveaxis(probabilities, -1, 1)
    data.score(tmp_path / "out", {"logits": np.log(probabilities[:, None])}, examples=3)
    page = visit(tmp_path / "out/report.html", "?image=a/00")
    shown(page, "a/00")
    assert page.inner_text("#layer option:checked") == "entropy"
    total = float(point_at(page, 4, 5)[0]["total"])
    assert total == pytest.approx(stats.entropy(probabilities[0, :, 4, 5]), rel=1e-3)

    spec, examples = load_examples(tmp_path / "out/examples.npz")
    assert Panel(examples[0], colouring_for(spec, examples)).layout.titles == ["truth", "total"]


def test_a_shared_link_opens_at_the_explorer(visit, classes):
    page = visit(classes[1] / "report.html", "?image=a/01&layer=truth")
    expect(page.locator("#explorer")).to_be_in_viewport()
    expect(page.locator("h1")).not_to_be_in_viewport()


def test_each_saved_plot_names_the_model_and_the_split(visit, depths):
    page = visit(depths[1] / "records/0.1/report.html")
    names = page.eval_on_selector_all(".saveable a", "all => all.map(x => x.download)")
    assert len(set(names)) == len(names) > 4
    assert all(name.startswith("near-on-small-test-") for name in names)
    assert any("boundary" in name for name in names)
    assert page.get_by_role("link", name="the record").get_attribute("href") == "result.json"
