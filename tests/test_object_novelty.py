"""`object_novelty`: its formula, its close-ups, and its way through runs, thresholds and ONNX."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from scipy import special
from scipy.spatial.distance import cdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from helpers import LIGHT, small_recipe
from pixeldoubt import evaluate, fit_threshold, load_run, train
from pixeldoubt.cli import main
from pixeldoubt.data import load_spec
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.models.dinov2 import Dinov2
from pixeldoubt.runs import Method
from pixeldoubt.scores import Activations, Combined
from pixeldoubt.scores.objects import ObjectNovelty
from pixeldoubt.scores.patches import Patches
from pixeldoubt.scores.suspects import with_close_ups

ROAD, CAR, FOREST, COW = 8 * torch.eye(8)[:4]


def known_patches():
    """Training patches of road, with the label 0, and of cars."""
    labels = torch.randint(2, (2000,))
    features = torch.stack([ROAD, CAR])[labels] + 0.5 * torch.randn(2000, 8)
    return Patches(features.half(), labels, torch.randn(2000))


def fitted(score, patches, thing_labels=()):
    score.thing_labels = thing_labels
    score.state = score.fit_state(patches)
    return score


def test_the_score_is_its_formula():
    patches = known_patches()
    score = fitted(ObjectNovelty(0.6, 1.5, things=0.8, weight=0.4, pooling=0.2), patches, [1])
    features, logits = 3 * torch.randn(8, 7, 10), torch.randn(2, 7, 10)
    rows = features.flatten(1).T
    distances = (score.distances(rows) / score.state["spreads"][0]).numpy()
    cosines = 1 - cdist(rows, rows, "cosine")
    is_border = np.pad(np.zeros((5, 8), bool), 1, constant_values=True).flatten()
    look_alikes = np.argsort(-cosines[:, is_border], axis=1)[:, :9]  # 30% of the border's 30
    similarity = np.median(np.take_along_axis(cosines[:, is_border], look_alikes, 1), axis=1)
    scenery = np.median(distances[is_border][look_alikes], axis=1)
    thingness = ((rows - score.state["stuff_mean"]) @ score.state["thing_probe"]).numpy()

    terms = distances - 0.6 * scenery + 1.5 * (1 - similarity) / 0.15
    terms += 0.8 * np.clip(4 * thingness, 0, 1)
    top_logits = (logits.amax(0).flatten() / score.state["spreads"][1]).numpy()
    expected = special.softmax(cosines / 0.2, axis=1) @ terms - 0.4 * top_logits
    np.testing.assert_allclose(score(Activations(features, logits)).flatten(), expected, 1e-3)


def test_the_probe_for_things_is_fishers_discriminant():
    patches = known_patches()
    patches = patches._replace(features=(patches.features.float() @ torch.randn(8, 8)).half())
    state = fitted(ObjectNovelty(shrink=1e-6), patches, [1]).state
    features = patches.features.float()
    thingness = (features - state["stuff_mean"]) @ state["thing_probe"]
    fisher = LinearDiscriminantAnalysis().fit(features, patches.labels).decision_function(features)
    assert np.corrcoef(thingness, fisher)[0, 1] > 0.999
    means = [thingness[patches.labels == label].mean() for label in (0, 1)]
    np.testing.assert_allclose(means, [0, 1], atol=1e-3)
    for without_both_kinds in [], [0, 1]:
        assert "thing_probe" not in fitted(ObjectNovelty(), patches, without_both_kinds).state


@pytest.mark.parametrize("left", [12, 0], ids=["in the middle", "at the edge"])
def test_an_unknown_object_outranks_scenery_that_is_newer_still(left):
    grid = ROAD.repeat(20, 30, 1)
    grid[:10] = 1.5 * FOREST
    grid[12:17, left : left + 5] = COW
    activations = Activations((grid + 0.5 * torch.randn_like(grid)).permute(2, 0, 1), None)
    is_cow = (grid == COW).all(-1)

    patches = known_patches()
    novelty = fitted(Combined(), patches)(activations)
    assert novelty[:10].mean() > novelty[is_cow].mean()
    objects = fitted(ObjectNovelty(), patches)(activations)
    assert objects[is_cow].min() > objects[~is_cow].max()


def test_close_ups_go_to_small_peaks_and_stay_in_their_place():
    """The image is its own score, so a close-up that is put back rightly changes nothing."""
    image = torch.zeros(1, 3, 420, 560)
    image[..., 100:380, 200:500] = 3  # too wide to be a small peak
    image[..., 14:42, 28:56] = 2
    score_map = torch.nn.functional.avg_pool2d(image[:, :1], 2)
    seen = []

    def score(close_up):
        seen.append(close_up)
        return torch.nn.functional.avg_pool2d(close_up[:, :1], 2)

    torch.testing.assert_close(with_close_ups(score_map, image, score, count=3), score_map)
    assert len(seen) == 3
    torch.testing.assert_close(seen[-1], image[..., :168, :168])

    raised = with_close_ups(score_map, image, lambda close_up: score(close_up) + 3, count=1)
    assert (raised - score_map)[0, 0, 42, 42] == pytest.approx(1)
    assert torch.equal(raised[..., 84:, :], score_map[..., 84:, :])


@pytest.fixture(scope="module")
def run(camvid, tmp_path_factory):
    out = tmp_path_factory.mktemp("objects")
    settings = LIGHT | {"model__cache_features": False, "model__dropout": 0}
    settings |= {"likelihood__name": "softmax", "eval__novelty": "combined"}
    train(small_recipe("camvid", camvid, eval__scores=["object_novelty"], **settings), out)
    return load_run(out)


def test_a_run_stores_it_on_the_scale_of_its_validation_pixels(run, camvid):
    assert not Method(run).needs_fit
    assert "thing_probe" in run.model.fitted.state("object_novelty", run.device)
    maps = [Method(run).predict(photo).scores for photo in (camvid / "val").iterdir()]
    levels = torch.stack([scores["object_novelty"][1:] for scores in maps])
    assert (levels > 1).float().mean() == pytest.approx(0.1, abs=0.02)
    assert {"ause_novelty", "ause_object_novelty"} <= evaluate(run, limit=2).overall.keys()


def test_only_a_large_photo_gets_the_finer_pass_and_close_ups(run, monkeypatch):
    monkeypatch.setattr(run.recipe.data, "size", (96, 128))
    sizes, tokens = [], Dinov2._tokens

    def noting_the_size(backbone, image):
        sizes.append(image.shape[1:])
        return tokens(backbone, image)

    monkeypatch.setattr(Dinov2, "_tokens", noting_the_size)
    photo = np.random.default_rng(0).integers(256, size=(720, 960, 3), dtype=np.uint8)
    Method(run).predict(photo[:360, :480], probabilities=False)
    assert sizes == [(96, 128)]
    Method(run).predict(photo, probabilities=False)
    assert sizes[1:] == [(96, 128), (154, 205)] + [(168, 168)] * 8


def test_an_onnx_file_holds_a_threshold_on_it(run, camvid, tmp_path):
    threshold = tmp_path / "alarm.json"
    flags = {"scores": "object_novelty(border=3)", "false_alarms": 0.1}
    fit_threshold(run, camvid / "test", map="object_novelty", out=threshold, **flags)
    model = tmp_path / "model.onnx"
    assert main(["export", str(run.folder), f"--threshold={threshold}", f"--out={model}"]) == 0
    session = onnxruntime.InferenceSession(model)
    inputs = [run.input(np.array(Image.open(photo))) for photo in (camvid / "test").iterdir()]
    masks = [session.run(["flagged"], {"image": image[None].numpy()}) for image in inputs]
    assert np.mean(masks) == pytest.approx(0.1, rel=0.05)


def test_a_threshold_keeps_the_recipes_scores_and_brings_its_own_settings(run, camvid, tmp_path):
    def fit(method, map_name):
        path = tmp_path / f"{map_name}.json"
        fit_threshold(method, camvid / "val", map=map_name, false_alarms=0.1, out=path, limit=1)
        return path

    on_novelty = Evaluation(run, threshold=fit(run, "novelty"))
    assert on_novelty.method.info.scores == ["object_novelty"]

    # Small photos get no close-ups, so only the score's name shows this setting.
    path = fit(Method(run, scores=["object_novelty(suspects=0)"]), "object_novelty")
    on_objects = Evaluation(run, threshold=path)
    assert on_objects.method.info.scores == ["object_novelty(suspects=0)"]
    with pytest.raises(UserError, match=r"fitted on object_novelty\(suspects=0\)"):
        Evaluation(run, threshold=path, scores="object_novelty")
    assert len({on_novelty.name, on_objects.name, Evaluation(run).name}) == 3


def test_the_stored_scale_is_the_same_if_the_first_command_had_tiles(run, tmp_path, monkeypatch):
    def scale_after(**flags):
        folder = tmp_path / str(len(flags))
        shutil.copytree(run.folder, folder, ignore=shutil.ignore_patterns("novelty-*", "check*"))
        copied = load_run(folder)
        monkeypatch.setattr(copied.recipe.data, "size", (96, 160))
        Evaluation(copied, **flags)
        return load_run(folder).model.fitted.state("novelty of object_novelty", run.device)["knots"]

    torch.testing.assert_close(scale_after(tile=128), scale_after())


def test_a_data_set_of_your_own_may_list_its_things(tmp_path):
    def things_of(things):
        keys = {"task": "segmentation", "classes": ["road", "car", "cow"], "things": things}
        keys["splits"] = {"train": {"images": "images", "targets": "labels"}}
        (tmp_path / "own.yaml").write_text(json.dumps(keys))
        return load_spec(tmp_path / "own.yaml").thing_labels

    assert things_of(["cow", "car"]) == [2, 1]
    assert things_of("car") == [1]
    with pytest.raises(UserError, match=r"class in things.*cars"):
        things_of(["cars"])


@pytest.mark.parametrize("dataset", ["camvid", "cityscapes", "scenes"])
def test_shipped_things_are_some_of_the_classes(dataset):
    spec = load_spec(dataset)
    assert set() < set(spec.things) < set(spec.classes)
