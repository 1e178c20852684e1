"""Distances to the training features, and a run's novelty map."""

import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import special, stats
from scipy.spatial.distance import cdist
from sklearn.covariance import EmpiricalCovariance
from sklearn.neighbors import NearestNeighbors

from helpers import LIGHT, OWN_MODULE, REPOSITORY, make_camvid, small_recipe, snapshot
from outsiders import FromTheMean
from pixeldoubt import evaluate, load_run, open_split, train
from pixeldoubt.cli import main
from pixeldoubt.common.targets import VOID
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.methods import Variant
from pixeldoubt.models.dinov2 import Dinov2
from pixeldoubt.models.network import Network
from pixeldoubt.runs import Method, make_ensemble
from pixeldoubt.scores import Activations, Combined, Mahalanobis, NearestNeighbours
from pixeldoubt.scores.patches import Patches
from pixeldoubt.scores.tail_probability import fit_quantiles, minus_log_tail_probability

NOVEL = {"eval__novelty": "combined"}
DENSE = {"model__encoder": "fc-densenet56", "model__decoder": "fc-densenet", "train__steps": 1}


def patches(count=600):
    labels = torch.randint(3, (count,))
    features = torch.randn(count, 5) @ torch.randn(5, 5) + 3 * torch.randn(3, 5)[labels]
    return Patches(features.half(), labels, 2 * torch.randn(count))


def fitted(score, known):
    score.state = score.fit_state(known)
    return score


def means_and_precision(known, shrink):
    features, labels = known.features.double().numpy(), known.labels.numpy()
    means = np.stack([features[labels == label].mean(0) for label in range(3)])
    covariance = EmpiricalCovariance().fit(features - means[labels]).covariance_
    return means, np.linalg.inv(covariance + shrink * np.trace(covariance) / 5 * np.eye(5))


def test_the_distances_are_scipys_and_scikit_learns():
    known, found = patches(), Activations(4 * torch.randn(5, 30, 40), None)
    rows, (means, precision) = found.features.flatten(1).T, means_and_precision(known, 0.05)
    expected = cdist(rows, means, "mahalanobis", VI=precision).min(1) ** 2
    np.testing.assert_allclose(fitted(Mahalanobis(0.05), known)(found).flatten(), expected, 1e-3)
    bank = NearestNeighbors(n_neighbors=4, metric="mahalanobis", metric_params={"VI": precision})
    expected = bank.fit(known.features[:200].double()).kneighbors(rows)[0].mean(1)
    knn = fitted(NearestNeighbours(4, 200, 0.05), known)
    np.testing.assert_allclose(knn(found).flatten(), expected, 1e-3)


def test_combined_is_the_pooled_distance_less_the_logit_whatever_their_units():
    known, found = patches(), Activations(torch.randn(5, 4, 6), torch.randn(3, 4, 6))
    knn = fitted(NearestNeighbours(), Patches(*(x[300:] for x in known)))
    rows = found.features.flatten(1).T
    pooled = (
        special.softmax((1 - cdist(rows, rows, "cosine")) / 0.2, 1) @ knn.distances(rows).numpy()
    )
    logits = found.logits.amax(0).flatten().numpy() / known.max_logits.numpy().std()
    expected = pooled / knn.distances(known.features[:300].float()).numpy().std() - 0.5 * logits
    for unit in 1, 16:
        scaled = Patches(known.features * unit, known.labels, known.max_logits / unit)
        score = fitted(Combined(weight=0.5, pooling=0.2), scaled)
        maps = score(Activations(found.features * unit, found.logits / unit))
        np.testing.assert_allclose(maps.flatten(), expected, 1e-3)


def test_what_has_no_label_is_not_learnt_as_known():
    target = torch.zeros(16, 32, dtype=torch.uint8)
    target[:, 14:], target[:4, :4] = VOID, 2
    columns = torch.arange(8.0).expand(1, 4, 8)
    found = Patches.draw(Activations(columns, torch.zeros(3, 4, 8)), target, 100)
    assert sorted(found.features[:, 0].tolist()) == [0] * 4 + [1] * 4 + [2] * 4
    assert found.labels.bincount().tolist() == [11, 0, 1]


def test_novelty_is_the_power_of_ten_of_the_share_that_scores_higher():
    scores = torch.tensor([0.5, 2, 4, 6])
    found = minus_log_tail_probability(scores, fit_quantiles(torch.empty(10**6).exponential_()))
    np.testing.assert_allclose(10**-found, stats.expon.sf(scores), 0.05)


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=300))
def test_the_scale_keeps_every_order_beyond_any_validation_scores(scores):
    found = minus_log_tail_probability(
        torch.linspace(-100, 100, 401), fit_quantiles(torch.tensor(scores).float())
    )
    assert found.isfinite().all()
    assert (found.diff() > 0).all()


@pytest.mark.parametrize("run", ["segmentation_run", "depth_run"])
def test_every_record_and_prediction_has_it_without_a_flag(run, request, tmp_path):
    run = load_run(request.getfixturevalue(run))
    result = Evaluation(run, "val", samples=2).perform()
    assert result.record.method["novelty"] == "combined"
    assert {"ause_novelty", "aleatoric_correlation_novelty"} <= result.record.metrics.keys()
    step = result.examples[0].step
    maps = torch.stack([x.prediction.scores["novelty"] for x in result.examples])
    valid = run.model.likelihood.valid(torch.stack([x.target for x in result.examples]))
    assert maps[valid].median() == pytest.approx(np.log10(2), abs=0.1)
    frame = open_split(run.recipe.data.name, "val", run.recipe.data.root).frames[0]
    Image.fromarray(frame.read().image).save(tmp_path / "photo.png")
    assert (
        main(["predict", str(run.folder), f"{tmp_path}/photo.png", f"--out={tmp_path}/maps"]) == 0
    )
    np.testing.assert_allclose(
        np.load(tmp_path / "maps/photo.npz")["score_novelty"][::step, ::step], maps[0], atol=1e-3
    )


@pytest.mark.parametrize(
    "settings", [{}, LIGHT, OWN_MODULE, DENSE], ids=["smp", "light", "own", "dense"]
)
def test_on_any_network_it_finds_a_pattern_that_training_never_showed(settings, camvid, tmp_path):
    train(small_recipe("camvid", camvid, eval__novelty="knn", **settings), tmp_path)
    image = open_split("camvid", "test", camvid).frames[0].read().image.copy()
    run = load_run(tmp_path)
    before = run.predict(image, samples=1).scores["novelty"]
    image[16:36, 26:52] = 255 * np.random.default_rng(0).integers(2, size=(20, 26, 3))
    rise = run.predict(image, samples=1).scores["novelty"] - before
    assert rise[20:32, 30:48].mean() > 0.5
    is_global = settings == DENSE  # whose deepest maps span so small an image
    assert is_global or rise[20:32, 30:48].mean() > rise[:, :16].mean()


def test_the_backbone_runs_once_more_only_for_a_photo_with_more_pixels(
    camvid, tmp_path, monkeypatch
):
    train(small_recipe("camvid", camvid, **NOVEL, **LIGHT), tmp_path)
    run, sizes, tokens = load_run(tmp_path), [], Dinov2._tokens
    monkeypatch.setattr(
        Dinov2, "_tokens", lambda self, x: sizes.append(x.shape[1:]) or tokens(self, x)
    )
    for size in (480, 640, 3), (720, 960, 3):
        maps = run.predict(np.zeros(size, np.uint8), samples=2)
        assert maps.scores["novelty"].shape == size[:2]
    assert sizes == [(48, 64), (48, 64), (77, 102)]


def test_the_novelty_map_keeps_to_the_tiles(camvid, tmp_path, monkeypatch):
    train(small_recipe("camvid", camvid, **OWN_MODULE, eval__novelty="knn"), tmp_path)
    run = load_run(tmp_path)
    run.recipe.data.size = (160, 224)
    image = np.random.default_rng(0).integers(256, size=(10, 14, 3), dtype=np.uint8)
    image = image.repeat(16, axis=0).repeat(16, axis=1)
    whole = Method(run, samples=1).predict(image).scores["novelty"]

    sides, features = [], Network.features

    def noting_the_size(network, images, layer):
        sides.extend(images.shape[2:])
        return features(network, images, layer)

    monkeypatch.setattr(Network, "features", noting_the_size)
    tiled = Method(run, samples=1, variant=Variant(tile=128)).predict(image).scores["novelty"]
    assert max(sides) == 128
    assert stats.pearsonr(whole.flatten(), tiled.flatten()).statistic > 0.95


def test_one_command_fits_a_released_run(tmp_path, capsys):
    released = shutil.copytree(REPOSITORY / "tests/released/f674941", tmp_path / "then")
    run, data = released / "classes", released / "segmentation.yaml"
    before, files = evaluate(run, data), snapshot(run)
    assert "pixeldoubt fit" in capsys.readouterr().err
    assert main(["fit", str(run), f"--dataset={data}", "--scores=mahalanobis"]) == 0
    assert files.items() < snapshot(run).items()
    shutil.rmtree(released / "data/train")
    after = evaluate(run, data, scores="mahalanobis").overall
    assert before.overall.items() < after.items()
    assert {"ause_novelty", "ause_mahalanobis"} <= after.keys() - before.overall.keys()


def test_a_run_is_fitted_on_no_other_images_than_its_own(segmentation_run, tmp_path, refused):
    run, other = (
        shutil.copytree(segmentation_run, tmp_path / "run"),
        make_camvid(tmp_path / "other", 5),
    )
    assert "training images or targets" in refused("fit", run, "--scores=knn", "--data.root", other)


def test_a_damaged_fit_is_made_again_as_it_was(segmentation_run, tmp_path):
    run = shutil.copytree(segmentation_run, tmp_path / "run")
    before = evaluate(run).overall
    for path in run.glob("fitted/*"):
        path.write_bytes(path.read_bytes()[:-9])
    assert "ause_novelty" not in evaluate(run).overall
    assert main(["fit", str(run)]) == 0
    assert evaluate(run).overall == before


def test_an_ensembles_novelty_is_the_mean_of_its_members(camvid, tmp_path):
    train(small_recipe("camvid", camvid, **NOVEL, **OWN_MODULE, train__snapshots=2), tmp_path / "a")
    members, photo = sorted(tmp_path.glob("a/snapshots/*")), min(camvid.glob("test/*"))
    runs = make_ensemble(members, tmp_path / "both"), *map(load_run, members)
    both, first, second = (run.predict(photo, 1).scores["novelty"] for run in runs)
    torch.testing.assert_close(both, (first + second) / 2)


def test_an_onnx_file_gives_the_runs_novelty(camvid, tmp_path):
    settings = {"model__dropout": 0, "likelihood__name": "softmax"}
    train(small_recipe("camvid", camvid, **NOVEL, **settings), tmp_path / "run")
    assert main(["export", f"{tmp_path}/run", f"--out={tmp_path}/run.onnx"]) == 0
    run, image = (
        load_run(tmp_path / "run"),
        open_split("camvid", "test", camvid).frames[0].read().image,
    )
    session = onnxruntime.InferenceSession(tmp_path / "run.onnx")
    (found,) = session.run(["score_novelty"], {"image": run.input(image)[None].numpy()})
    np.testing.assert_allclose(found[0], run.predict(image).scores["novelty"], atol=0.01)


@pytest.mark.parametrize(
    ("novelty", "message"),
    [
        ("knn(k=0)", "1 ≤ k"),
        ("kn", "knn"),
        ("max_logit", "does not suit depth"),
        ("knn(layer=x)", "layer"),
    ],
)
def test_a_mistake_in_it_is_found_before_training(novelty, message, tmp_path, refused):
    assert message in refused(
        "train", "scenes-depth/tiny", "--out", tmp_path, "--eval.novelty", novelty
    )
    assert not (tmp_path / "log.jsonl").exists()


def test_a_record_is_not_replaced_by_one_of_another_novelty(segmentation_run, tmp_path, refused):
    run = shutil.copytree(segmentation_run, tmp_path / "run")
    assert main(["eval", str(run), "--examples=0"]) == 0
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("novelty: combined", "novelty: energy"))
    assert main(["fit", str(run)]) == 0
    assert "novelty of combined too, which would be lost" in refused("eval", run)


def test_a_plug_in_as_the_default_is_scaled_anew_each_time(camvid, tmp_path, monkeypatch):
    train(
        small_recipe("camvid", camvid, **OWN_MODULE, eval__novelty="outsiders:FromTheMean"),
        tmp_path,
    )
    assert not load_run(tmp_path).predict(min(camvid.glob("test/*"))).scores
    plain, maps = FromTheMean.__call__, []
    for unit in 1, 100:
        monkeypatch.setattr(FromTheMean, "__call__", lambda *x, unit=unit: unit * plain(*x))
        maps.append(Evaluation(tmp_path).perform().examples[0].prediction.scores["novelty"])
    torch.testing.assert_close(*maps, rtol=1e-3, atol=1e-3)


def test_a_large_grid_is_pooled_in_tiles():
    score, features = fitted(Combined(), patches()), torch.randn(5, 3, 100)
    halves = [score(Activations(half, None)) for half in features.chunk(2, -1)]
    torch.testing.assert_close(score(Activations(features, None)), torch.cat(halves, -1))
