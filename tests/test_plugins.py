"""Likelihoods, samplers, scores and metrics of a user's own; and a run's scores and features."""

import math
import shutil

import numpy as np
import pytest
import torch
from scipy import special, stats

from helpers import LIGHT, OWN_MODULE, REPOSITORY, small_recipe
from outsiders import Classifier, Legible, Of, logits_of
from pixeldoubt import evaluate, load_recipe, load_run, open_split, train
from pixeldoubt.cli import main
from pixeldoubt.common.plugins import Plugin, split_plugin_names
from pixeldoubt.contracts import LikelihoodContract, MetricContract, SamplerContract, ScoreContract
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.likelihoods import LikelihoodConfig, build_likelihood
from pixeldoubt.reporting.leaderboard import read_leaderboard
from pixeldoubt.runs import Method, Model
from pixeldoubt.scores import SCORES
from submissions import record_in

STUDENT = "examples.student_t:Student(dof=5)"


@pytest.fixture(autouse=True)
def _examples(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY)


class TestStudent(LikelihoodContract):
    name = STUDENT


class TestWeightNoise(SamplerContract):
    name = "outsiders:WeightNoise(sigma=0.1)"


class TestScores(ScoreContract):
    @pytest.fixture(autouse=True, params=[*SCORES, "outsiders:FromTheMean"])
    def _each(self, request):
        self.name = request.param


class TestSureAndWrong(MetricContract):
    name = "outsiders:SureAndWrong(above=0.1)"


def test_a_contract_finds_a_fault(monkeypatch):
    monkeypatch.setattr(
        "outsiders.SureAndWrong.values", lambda _, x: {"sure_and_wrong": x["pixels"]}
    )
    with pytest.raises(AssertionError, match="Divide by a count"):
        TestSureAndWrong().test_it_is_of_a_sum_and_so_the_same_for_a_split_taken_twice()


def test_settings_are_literals_and_have_one_spelling():
    text = "a.b:C( z=[1, 2], mode=fast,on=true, path='x, y.pt')"
    assert Plugin.named(text).settings == {
        "z": [1, 2],
        "mode": "fast",
        "on": True,
        "path": "x, y.pt",
    }
    assert Plugin.named(str(Plugin.named(text))) == Plugin.named(text)
    assert split_plugin_names(f"energy,{text}, d:E(size=(1, 2), k=3)") == [
        "energy",
        text,
        "d:E(size=(1, 2), k=3)",
    ]


@pytest.mark.parametrize("name", ["subprocess:Popen(args='true')", "os:getpid"])
def test_a_recipe_cannot_have_just_anything_called(name):
    with pytest.raises(UserError, match=r"is not a subclass|is no class"):
        load_recipe("scenes/tiny", {"likelihood.name": name})


def test_a_likelihood_trains_and_is_scored_with_its_settings(nyuv2, tmp_path):
    likelihood = build_likelihood(LikelihoodConfig(STUDENT))
    output, depth = torch.tensor([2, math.log(0.5)]).view(1, 2, 1, 1), torch.full((1, 1, 1), 3.0)
    assert likelihood(output, depth).item() == pytest.approx(-stats.t(5, 2, 0.5).logpdf(3))
    settings = {"likelihood.name": STUDENT, "likelihood.log_depth": True}
    train(small_recipe("nyuv2", nyuv2, **OWN_MODULE, **settings), tmp_path)
    record = evaluate(tmp_path, split="val", samples=2)
    assert record.method["likelihood"] == {"name": STUDENT, "dof": 5, "log_depth": True}
    assert record.metrics["epistemic_mean"].value > 0


def test_a_sampler_replaces_dropout_and_has_its_own_calibration(
    segmentation_run, tmp_path, refused
):
    run = shutil.copytree(segmentation_run, tmp_path / "run")
    still, moved = (
        evaluate(run, sampler=f"outsiders:WeightNoise(sigma={x})", samples=3) for x in (0, 0.02)
    )
    assert still.metrics["epistemic_mean"].value == pytest.approx(0, abs=1e-7)
    assert moved.metrics["epistemic_mean"].value > 1e-5
    assert moved.name.endswith(", outsiders:WeightNoise(sigma=0.02)")
    flags = "--sampler=outsiders:WeightNoise", "--samples=2"
    assert main(["calibrate", str(run), *flags]) == 0
    assert main(["eval", str(run), *flags, "--recalibrated", "--examples=0"]) == 0
    assert "has not been calibrated" in refused("eval", run, "--samples=2", "--recalibrated")


def test_a_runs_scores_are_of_its_logits_and_features(camvid, tmp_path, refused):
    settings = {"eval.scores": "[max_logit, energy, max_softmax, 'outsiders:FromTheMean(power=1)']"}
    train(
        small_recipe("camvid", camvid, **OWN_MODULE, **settings, likelihood__name="softmax"),
        tmp_path / "run",
    )
    run, example = load_run(tmp_path / "run"), Evaluation(tmp_path / "run").perform().examples[0]
    logits = run.model.network(run.input(example.image)[None])[0].detach().double().numpy()
    mean = np.mean(
        [
            run.features(x.read().image).mean((1, 2))
            for x in open_split("camvid", "train", camvid).frames
        ],
        0,
    )
    far = abs(run.features(example.image) - torch.tensor(mean)[:, None, None]).sum(0)
    expected = {
        "max_logit": -logits.max(0),
        "energy": -special.logsumexp(logits, 0),
        "max_softmax": 1 - special.softmax(logits, 0).max(0),
        "far": torch.nn.functional.interpolate(far[None, None], (48, 64), mode="bilinear")[0, 0],
    }
    for name, plane in expected.items():
        np.testing.assert_allclose(example.prediction.scores[name], plane, 1e-4, 1e-5)

    photo = min((camvid / "test").iterdir())
    assert main(["predict", str(run.folder), str(photo), f"--out={tmp_path}/maps"]) == 0
    np.testing.assert_allclose(
        np.load(tmp_path / f"maps/{photo.stem}.npz")["score_far"], expected["far"], 1e-4, 1e-5
    )
    assert main(["eval", str(run.folder), "--examples=0"]) == 0
    assert "would be lost" in refused("eval", run.folder, "--scores=energy")


@pytest.mark.parametrize("settings", [{}, LIGHT, OWN_MODULE], ids=["padded", "light", "own"])
def test_features_are_what_the_classifier_takes_in(camvid, settings):
    model = Model(small_recipe("camvid", camvid, **settings)).eval()
    image = open_split("camvid", "val", camvid).frames[0].read().image
    features = model.activations(image).features
    assert features.shape[0] == model.network.classifier().in_channels
    assert features.shape[1] / features.shape[2] == 48 / 64
    if settings == LIGHT:
        assert model.activations(image, "encoder.dinov2").features.shape == (384, 3, 5)


def test_predict_gives_the_probabilities_too(segmentation_run, camvid, monkeypatch):
    monkeypatch.setattr("pixeldoubt.inference.bands._VALUES_ON_A_CPU", 3000)
    run, photo = load_run(segmentation_run), min((camvid / "test").iterdir())
    maps = run.predict(photo, samples=3)
    torch.testing.assert_close(
        maps.total, torch.tensor(stats.entropy(maps.probabilities)).float(), atol=1e-5, rtol=0
    )
    assert torch.equal(maps.probabilities.argmax(0), maps.prediction.long())
    assert not hasattr(Method(run, 2).predict(photo, probabilities=False), "probabilities")


def test_a_metric_is_ranked_its_own_way_without_being_imported(tmp_path, monkeypatch, refused):
    data, metric = Legible(tmp_path, "segmentation"), "outsiders:SureAndWrong(above=0.6)"
    for name, factor in {"sure": 9, "unsure": 0.1}.items():
        method = Of(lambda x, factor=factor: {"logits": factor * logits_of(x)})
        evaluate(
            method,
            data.file,
            metrics=metric,
            name=name,
            out=tmp_path / "records" / name,
            examples=0,
        )
    found = special.softmax(9 * logits_of(data.images["test"]), 1)
    expected = ((found.max(1) > 0.6) & (found.argmax(1) != data.targets["test"])).mean()
    stored = record_in(tmp_path / "records/sure")["metrics"]["sure_and_wrong"]
    assert stored["low"] < stored["value"] == pytest.approx(expected)

    with monkeypatch.context() as patch:
        patch.delattr("outsiders.SureAndWrong")
        (board,) = read_leaderboard(tmp_path, "sure_and_wrong").boards
        assert [method.label for method in board.methods] == ["unsure", "sure"]
        assert main(["leaderboard", str(tmp_path)]) == 0
    assert "sure_and_wrong ↓" in (tmp_path / "leaderboard.md").read_text()
    evaluate(
        Classifier(),
        data.file,
        metrics="outsiders:SureAndWrong",
        out=tmp_path / "records/other",
        examples=0,
    )
    assert "Score both alike" in refused("leaderboard", tmp_path)


@pytest.mark.parametrize(
    ("better", "message"), [({"ece": "lower"}, "none of ours"), ({"x": "less"}, "which way")]
)
def test_a_metric_must_declare_itself(better, message, segmentation_run, monkeypatch, refused):
    monkeypatch.setattr("outsiders.SureAndWrong.better", better)
    assert message in refused("eval", segmentation_run, "--metrics=outsiders:SureAndWrong")


def test_statistics_of_other_shapes_are_not_broadcast(tmp_path, monkeypatch):
    sizes = iter([3, 1, 3])
    monkeypatch.setattr("outsiders.SureAndWrong.statistics", lambda *_: {"x": np.ones(next(sizes))})
    with pytest.raises(UserError, match=r"SureAndWrong/x has the shape \(3,\)"):
        evaluate(
            Classifier(), Legible(tmp_path, "segmentation").file, metrics="outsiders:SureAndWrong"
        )


def test_the_metrics_of_a_methods_own_score_can_be_chosen(tmp_path):
    data = Legible(tmp_path, "segmentation")
    method = Of(lambda x: {"logits": logits_of(x), "score_max_logit": x[..., 0] % 3 == 2})
    record = evaluate(method, data.file, held_out="person", metrics="ood_ap_max_logit", examples=0)
    assert record.overall == {"ood_ap_max_logit": 1}
    with pytest.raises(UserError, match="max_logit"):
        evaluate(method, data.file, metrics="ood_ap_max_logits")


def test_a_metric_sees_a_method_of_scores_alone(tmp_path, monkeypatch):
    def statistics(_, pixels):
        score = pixels.values["score_red"]
        return {"both": score.sum(), "pixels": score.size}

    monkeypatch.setattr("outsiders.SureAndWrong.statistics", statistics)
    data, method = Legible(tmp_path, "segmentation"), Of(lambda x: {"score_red": x[..., 0]})
    record = evaluate(method, data.file, metrics="outsiders:SureAndWrong", examples=0)
    assert record.overall["sure_and_wrong"] == pytest.approx(data.images["test"][..., 0].mean())
