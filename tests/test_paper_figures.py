"""Several methods in one figure or on one page, and the summary in the terminal."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import rich
from playwright.sync_api import expect
from scipy import special
from sklearn import metrics

from anomaly_sets import anomaly_set, noisy_score
from browsing import NAME
from pixeldoubt.cli import main
from pixeldoubt.evaluation.records import read_record
from pixeldoubt.reporting.figures import shared_figures
from pixeldoubt.reporting.record_text import terminal_table
from pixeldoubt.reporting.stored_evaluations import choose_maps, read_evaluations
from submissions import Small


@pytest.fixture(scope="module")
def anomalies(tmp_path_factory):
    """Two evaluations, which kept the first and the last of five images."""
    folder = tmp_path_factory.mktemp("anomalies")
    data = anomaly_set(folder, images=5)
    scores = {"max_logit": noisy_score(data, 0.5, seed=0), "knn": noisy_score(data, 2, seed=1)}
    first = data.guessed() | {"score_max_logit": scores["max_logit"], "score_knn": -scores["knn"]}
    data.score(folder / "first", first, examples=2)
    data.score(folder / "second", {"score_knn": scores["knn"]}, f"--name={NAME}", examples=2)
    return [folder / "first", folder / "second"], data, scores


def figures(folders, maps=(), **choices):
    return dict(shared_figures(choose_maps(read_evaluations(folders), maps), **choices))


def test_the_grid_has_each_chosen_map_of_each_chosen_image(anomalies):
    (first, second), data, scores = anomalies
    maps = ["total", "max_logit", "knn"]
    grid = figures([first, first, second], maps, image_ids=["a/04", "a/00"])["grid"]
    tiles = [axes for axes in grid.axes if axes.images]
    titles = [" ".join(axes.get_title().split()) for axes in tiles[::2]]
    assert titles[:3] == ["Image", "first: entropy", "first: max logit"]

    probabilities = special.softmax(data.guessed()["logits"], 2).mean(1)
    expected = special.entr(probabilities).sum(1), scores["max_logit"], scores["knn"]
    planes = [plane[index] for plane in expected for index in (4, 0)]
    for axes, plane in zip(tiles[2:], planes, strict=True):
        brightness = axes.images[0].get_array().sum(-1)
        assert np.corrcoef(brightness.ravel(), plane.ravel())[0, 1] > 0.95

    # Each vertex of an outline lies halfway between an anomalous pixel and a normal one.
    is_anomaly = data.targets[4] == 2
    vertices = tiles[2].collections[0].get_paths()[0].vertices
    before, after = np.floor(vertices).astype(int).T, np.ceil(vertices).astype(int).T
    assert len(vertices) > 10
    assert (is_anomaly[before[1], before[0]] != is_anomaly[after[1], after[0]]).all()


def test_held_out_classes_are_outlined_in_every_tile(tmp_path):
    data = Small(tmp_path, "segmentation")
    data.score(tmp_path / "out", data.guessed(), examples=1)
    (evaluation,) = read_evaluations([tmp_path / "out"])

    def outlines_by_tile():
        shown = choose_maps([evaluation], ["total"])
        _, grid = next(shared_figures(shown, image_ids=["a/00"]))
        return [len(axes.collections) for axes in grid.axes if axes.images]

    assert outlines_by_tile() == [3, 0, 0]  # the three classes, on the photo alone
    example = evaluation.examples["a/00"]
    evaluation.examples["a/00"] = replace(example, unknown=example.target == 1)
    assert outlines_by_tile() == [1, 1, 1]


def test_the_advice_for_an_image_that_was_not_kept_gets_it(anomalies, tmp_path, refused):
    (first, _), data, _ = anomalies
    copy = shutil.copytree(first, tmp_path / "first")
    command = ["figures", str(copy), "--maps=knn", "--images=a/01,a/02", "--format=svg"]
    message = refused(*command)
    assert "can be drawn now: a/00, a/04" in message
    flag = re.search(r"--examples \d+", message)[0]
    assert main(data.command(data.file.parent / "predictions/first", copy, *flag.split())) == 0
    assert main(command) == 0
    assert (copy / "figures/grid.svg").read_text().count("<image") >= 4


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["--images=7"], "The split has no image '7'"),
        (["--maps=max_logit"], "second: Unknown map 'max_logit'. Choose from: knn"),
        (["--maps=knn,knn,knn"], "one for each of the 2 evaluations"),
        (["--names", "Ours"], "one name for each of the 2"),
    ],
)
def test_a_mistake_is_named(anomalies, refused, tmp_path, flags, told):
    assert told in refused("figures", *anomalies[0], *flags, "--out", tmp_path)


def test_the_detection_curves_are_those_of_scikit_learn(anomalies, tmp_path):
    folders, data, scores = anomalies
    drawn = figures(folders, ["max_logit", "knn"], names=["A", "B"])
    labels = data.targets.ravel() == 2
    for index, score in enumerate(scores.values()):
        roc = drawn["roc"].axes[0].lines[index].get_xydata()
        expected = np.column_stack(metrics.roc_curve(labels, score.ravel())[:2])
        assert all(np.abs(roc - point).max(1).min() < 0.006 for point in expected)

        recall, precision = drawn["precision-recall"].axes[0].lines[index].get_data()
        average_precision = metrics.average_precision_score(labels, score.ravel())
        assert np.trapezoid(precision, recall) == pytest.approx(average_precision, abs=0.002)
    legend = drawn["precision-recall"].axes[0].get_legend()
    assert legend.get_texts()[1].get_text() == f"B (AP {average_precision:.3f})"

    assert main(["figures", str(folders[0]), "--images=a/04", f"--out={tmp_path}"]) == 0
    assert {path.stem for path in tmp_path.rglob("*.pdf")} == {"precision-recall", "roc", "04"}


def test_an_evaluation_without_its_detection_curves_is_named(anomalies, tmp_path, capsys):
    copy = shutil.copytree(anomalies[0][1], tmp_path / "earlier")
    (copy / "detection.csv").unlink()
    assert list(figures([copy])) == ["grid"]
    assert f"curve is stored in {copy}" in capsys.readouterr().err


def test_curves_share_axes_and_the_area_of_the_sparsification_error_is_the_ause(tmp_path):
    data = Small(tmp_path, "depth")
    folders = [tmp_path / "a", tmp_path / "b"]
    records = [
        data.score(folder, data.guessed(seed), examples=1) for seed, folder in enumerate(folders)
    ]
    drawn = figures(folders, ["total", "epistemic"], names=["_A", "$B^$"])
    for figure in drawn.values():
        figure.draw_without_rendering()

    lines = drawn["sparsification-error"].axes[0].lines
    areas = [-np.trapezoid(line.get_ydata(), line.get_xdata()) for line in lines]
    assert areas == pytest.approx([records[0]["ause"], records[1]["ause_epistemic"]])
    reliability = drawn["reliability-central-intervals-auce"].axes[0]
    assert [text.get_text() for text in reliability.get_legend().get_texts()][:2] == ["_A", "$B^$"]
    assert [line.get_color() for line in reliability.lines[:2]] == [x.get_color() for x in lines]


def test_each_side_of_a_comparison_has_its_own_map(anomalies, visit, tmp_path):
    folders = map(str, anomalies[0])
    assert main(["compare", *folders, "--maps=max_logit,knn", f"--out={tmp_path}/both.html"]) == 0
    page = visit(tmp_path / "both.html")
    pictures = page.locator("#sides tr").last.locator("img[data-map]:visible")

    def expect_maps(left, right):
        expect(pictures).to_have_count(2)
        expect(pictures.first).to_have_attribute("alt", left)
        expect(pictures.last).to_have_attribute("alt", right)

    expect_maps("max logit", "knn")
    page.get_by_label("first", exact=True).select_option("total")
    expect_maps("entropy", "knn")
    page.reload()
    expect_maps("entropy", "knn")
    page.go_back()
    expect_maps("max logit", "knn")


def summary_of(record, capsys):
    capsys.readouterr()
    rich.print(terminal_table(record, are_all=False))
    return " ".join(capsys.readouterr().out.split())


def test_the_summary_has_each_maps_fpr95_and_names_the_entropy(anomalies, capsys):
    record = read_record(anomalies[0][0])
    summary = summary_of(record, capsys)
    for suffix in "", "_knn", "_max_logit":
        for name in f"ood_ap{suffix}", f"ood_fpr95{suffix}":
            assert f" {name} {record.overall[name]:#.4g} " in summary
    assert re.search(r"ood_ap\b[\w, ]* are of the entropy\.", summary)


@pytest.mark.parametrize(
    ("factors", "sentence"),
    [
        ({"temperature": 1.25}, "a temperature of 1.250."),
        ({"noise": 0.5, "spread": 2}, "a noise scale of 0.5000 and a spread scale of 2.000."),
    ],
)
def test_the_summary_gives_what_was_fitted(anomalies, capsys, factors, sentence):
    record = read_record(anomalies[0][0])
    record = replace(record, method=record.method | {"recalibration": factors})
    summary = summary_of(record, capsys)
    assert f"Recalibrated with {sentence}" in summary
