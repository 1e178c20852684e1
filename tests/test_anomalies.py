"""Sets of anomalies: their layouts, their metrics, and any method on them."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn import metrics

import copies
from helpers import save
from outsiders import Legible, Of, depth_of, logits_of
from pixeldoubt import evaluate, open_split
from pixeldoubt.cli import main
from pixeldoubt.errors import UserError
from pixeldoubt.metrics.components import best_threshold, component_metrics, component_sums
from pixeldoubt.reporting.leaderboard import read_leaderboard
from submissions import record_in


def regions(mask, least):
    """The 8-connected ones, as sets of places, by flood fill."""
    left, found = set(zip(*mask.nonzero(), strict=True)), []
    while left:
        region, edge = set(), {left.pop()}
        while edge:
            region |= edge
            edge = {(y + i, x + j) for y, x in edge for i in (-1, 0, 1) for j in (-1, 0, 1)} & left
            left -= edge
        found.append(region)
    return [region for region in found if len(region) >= least]


def plain_components(images, threshold, least):
    sious, ppvs = [], []
    for score, labels in images:
        trues, normal = (
            regions(labels == 1, least[1]),
            set(zip(*(labels == 0).nonzero(), strict=True)),
        )
        anomalous = set().union(*trues)
        flagged = regions((score >= threshold) & (labels < 2), least[0])
        flagged = [region for x in flagged if (region := x & (normal | anomalous))]
        for true in trues:
            touching = set().union(*(x for x in flagged if x & true))
            sious.append(len(true & touching) / len(true | (touching - anomalous)))
        ppvs += [len(x & anomalous) / len(x) for x in flagged]
    f1 = []
    for level in np.arange(25, 76, 5) / 100:
        hits, false_alarms = sum(x >= level for x in sious), sum(x < level for x in ppvs)
        f1.append(2 * hits / (hits + len(sious) + false_alarms))
    return {"siou": np.mean(sious), "ppv": np.mean(ppvs) if ppvs else np.nan, "f1": np.mean(f1)}


def pooled(images):
    scores, labels = (
        np.concatenate([x.ravel() for x in each]) for each in zip(*images, strict=True)
    )
    return labels[labels < 2], scores[labels < 2]


def plain_threshold(images):
    precision, recall, thresholds = metrics.precision_recall_curve(*pooled(images))
    return thresholds[
        (2 * precision * recall / (precision + recall + 1e-300))[:-1].round(12).argmax()
    ]


def blotches(seed, size=(40, 60), count=3):
    """Scores that partly find the anomalies. The last two images have no anomaly, and only one."""
    rng, images = np.random.default_rng(seed), []

    def field(width):
        found = ndimage.gaussian_filter(rng.normal(size=size), width)
        return found / found.std()

    for _ in range(count):
        truth = field(size[0] / 16)
        labels = np.where(field(4) > 1.5, 255, truth > np.quantile(truth, 0.8)).astype(np.uint8)
        images.append((truth + field(2) / 2, labels))
    return [*images, *((field(2) + x, np.full(size, x, np.uint8)) for x in (0, 1))]


@given(st.integers(0, 10**6), st.sampled_from([(1, 1), (12, 5), (5, 30)]), st.sampled_from([1, 9]))
def test_the_component_metrics_are_those_of_a_plain_implementation(seed, least, digits):
    images = [(score.round(digits), labels) for score, labels in blotches(seed)]
    threshold = best_threshold(images)
    assert threshold == plain_threshold(images)
    sums = sum(component_sums(score >= threshold, labels, least) for score, labels in images)
    expected = plain_components(images, threshold, least)
    assert component_metrics(sums) == pytest.approx(expected, nan_ok=True)


def test_one_region_over_two_anomalies_is_not_held_against_either():
    labels = np.array([[1, 1, 0, 1, 1, 1, 0, 0, 255, 0]], np.uint8)
    flagged = np.array([[1, 1, 1, 1, 1, 0, 0, 1, 1, 0]], bool)
    found = component_metrics(component_sums(flagged, labels, (1, 1)))
    assert found["siou"] == pytest.approx((2 / 3 + 2 / 4) / 2)
    assert found["ppv"] == pytest.approx((4 / 5 + 0) / 2)


@pytest.fixture(scope="module")
def blotched(tmp_path_factory):
    """A set whose photos hold a score in their red."""
    root, images = tmp_path_factory.mktemp("blotched"), []
    for index, (score, labels) in enumerate(blotches(0, (96, 160))):
        red = (128 + 25 * score).clip(0, 255).astype(np.uint8)
        save(root / f"images/{index}.png", np.dstack([red, red // 2, red // 3]))
        save(root / f"masks/{index}.png", labels)
        images.append((red.astype(float), labels))
    keys = {"task": "anomaly", "normal": [0], "anomaly": [1], "ignore": [255]}
    splits = {"test": {"images": "images", "targets": "masks"}}
    (root / "odd.yaml").write_text(json.dumps(keys | {"splits": splits}))
    return root / "odd.yaml", images


def red(image):
    return {"score_red": image[..., 0].astype(np.float32)}


@pytest.mark.parametrize(
    ("protocol", "least"), [("anomaly-track", (500, 100)), ("obstacle-track", (50, 10))]
)
def test_a_record_has_the_pooled_figures_of_every_image(blotched, protocol, least):
    file, images = blotched
    record, (labels, scores) = evaluate(Of(red), file, protocol=protocol), pooled(images)
    false_alarms, recall, _ = metrics.roc_curve(labels, scores, drop_intermediate=False)
    expected = {
        "ap": metrics.average_precision_score(labels, scores),
        "auroc": metrics.roc_auc_score(labels, scores),
        "fpr95": false_alarms[recall >= 0.95][0],
        **plain_components(images, plain_threshold(images), least),
    }
    assert len([x for x in record.overall if x.startswith("ood_")]) == len(expected)
    for name, value in expected.items():
        tolerance = 1e-3 if name in ("ap", "auroc") else 1e-9  # those are from histograms
        assert record.overall[f"ood_{name}_red"] == pytest.approx(value, abs=tolerance)
    assert (record.task, record.pixels, record.complete) == ("anomaly", len(labels), True)


def test_any_method_is_ranked_on_one_board(blotched, segmentation_run, depth_run, tmp_path):
    methods = {
        "red": Of(red),
        "classes": Of(lambda x: {"logits": logits_of(x)[:, ::2, ::2]}),
        "depth": Of(lambda x: {"mean": depth_of(x), "variance": 1 / depth_of(x)}),
    }
    for name, method in methods.items():
        evaluate(method, blotched[0], name=name, out=tmp_path / "records" / name, examples=0)
    for run, examples in (segmentation_run, 1), (depth_run, 0):
        out = tmp_path / "records" / run.name
        assert (
            main(
                [
                    "eval",
                    str(run),
                    f"--dataset={blotched[0]}",
                    f"--out={out}",
                    f"--examples={examples}",
                ]
            )
            == 0
        )
        assert {"ood_f1_novelty", "ood_ap_epistemic"} <= record_in(out)["metrics"].keys()
    (board,) = read_leaderboard(tmp_path).boards  # without the runs, which saw part of a data set
    labels = [method.label for method in board.methods]
    assert (board.ranked_by, len(labels), labels[0]) == ("ood_ap_novelty", 3, "red")


def test_a_set_of_anomalies_only_tests(blotched, segmentation_run, tmp_path, refused):
    assert "only tests" in refused(
        "train", "scenes/tiny", "--data.name=road-anomaly", "--out", tmp_path
    )
    assert "does not apply" in refused(
        "eval", segmentation_run, "--dataset", blotched[0], "--align=median"
    )


def test_chosen_metrics_are_those_of_the_whole_suite(blotched, segmentation_run):
    whole = evaluate(segmentation_run, blotched[0], samples=2).overall
    few = evaluate(segmentation_run, blotched[0], samples=2, metrics=["ood_ap_novelty"]).overall
    assert few == {"ood_ap_novelty": whole["ood_ap_novelty"]}


@pytest.mark.parametrize(("make", "name", "layout"), copies.ANOMALY_MAKERS)
def test_each_layout_gives_the_labels_that_were_saved(make, name, layout, tmp_path):
    expected = make(tmp_path)["test"]
    where = [name, tmp_path] if name else [tmp_path / "mine.yaml", None]
    split = open_split(where[0], "test", where[1])
    np.testing.assert_equal({x.id: x.read().target for x in split.frames}, expected)
    assert (split.copy["layout"], split.complete) == (layout, not name)
    command = ["data", "check", str(where[0])]
    if name:
        command.append(f"--data.root={tmp_path}")
    main(command)


def test_labels_of_another_set_are_refused(tmp_path, refused):
    copies.road_anomaly_renumbered(tmp_path)
    flags = "--dataset=smiyc-anomaly", f"--data.root={tmp_path}", f"--out={tmp_path}/out"
    assert " 2" in refused("eval", "outsiders:Classifier", *flags)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("road-anomaly", [49_849_587, 5_446_413, 0]),
        ("smiyc-anomaly", [7_578_030, 1_317_063, 320_907]),
    ],
)
def test_the_real_sets_have_their_known_counts(name, counts, real_data):
    split = open_split(name, "test", real_data(name))
    found = sum(np.bincount(x.read().target.ravel(), minlength=256) for x in split.frames)
    assert (found[[0, 1, 255]].tolist(), split.complete) == (counts, True)


def test_a_detectors_probability_is_not_scored_by_its_entropy(blotched):
    with pytest.raises(UserError, match="give its probability as score_NAME"):
        evaluate(Of(lambda x: {"probs": x[None, ..., 0] / 255}), blotched[0])


def test_anomalies_that_are_ignored_or_too_small_are_not_passed_over(tmp_path):
    copies.own_anomalies(tmp_path)
    file, lost = tmp_path / "mine.yaml", 7 * np.eye(*copies.SIZE, dtype=np.uint8)
    save(tmp_path / "labels_masks/rocks.png", lost)
    notes = " ".join(evaluate(Of(red), file).notes)
    assert "ignored pixels and no anomaly: rocks" in notes
    assert "too small to count" in notes
    save(tmp_path / "labels_masks/a cow.png", lost)
    with pytest.raises(UserError, match="list that under `anomaly`"):
        evaluate(Of(red), file)


def test_anomalies_in_the_training_images_are_a_leak(tmp_path):
    data = Legible(tmp_path, "segmentation")
    keys = {"task": "anomaly", "normal": [0, 1], "anomaly": [2]}
    splits = {"test": json.loads(data.file.read_text())["splits"]["train"]}
    (tmp_path / "odd.yaml").write_text(json.dumps(keys | {"splits": splits}))
    record = evaluate(Of(red), tmp_path / "odd.yaml", trained_on=data.file)
    assert not record.complete
    assert "used for training" in record.notes[0]
