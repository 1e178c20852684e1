"""Recalibration and conformal sets."""

import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import NARROW, make_camvid, save, small_recipe, snapshot
from pixeldoubt.cli import main
from pixeldoubt.data import open_split
from pixeldoubt.evaluation import Evaluation, Submission, calibrate
from pixeldoubt.inference import DepthScales, Temperature, combine_classes, combine_depths
from pixeldoubt.inference.conformal import (
    THRESHOLDS,
    ClassSets,
    DepthIntervals,
    images_needed,
    miss_rates,
    thresholds_for,
)
from pixeldoubt.likelihoods import ClassDistribution, Evidential
from pixeldoubt.likelihoods.distributions import with_moments
from pixeldoubt.likelihoods.families import Family
from pixeldoubt.runs import Method, Model, Variant, load_recipe, load_run
from pixeldoubt.training import train

PIXELS = 100_000


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


@pytest.mark.parametrize(("temperature", "samples"), [(0.5, 1), (2.5, 1), (1.7, 3)])
def test_a_known_temperature_is_recovered(temperature, samples):
    logits = 3 * randn(1, 5, 1, PIXELS) + randn(samples, 5, 1, PIXELS)
    labels = torch.multinomial((logits / temperature).softmax(1).mean(0)[:, 0].T, 1).view(1, 1, -1)
    found = Temperature.fit([ClassDistribution(x[None].softmax(1)) for x in logits], labels)
    assert found.temperature == pytest.approx(temperature, rel=0.02)


@pytest.mark.parametrize(
    ("family", "noise", "spread"),
    [
        (Family("gaussian"), 1.8, 0.6),
        (Family("laplace", logarithmic=True), 0.5, 2.0),
        (Family("student_t", dof=torch.tensor(5.0).double()), 0.7, 1.4),
    ],
    ids=["gaussian", "log_laplace", "student_t"],
)
def test_known_scales_are_recovered(family, noise, spread):
    rng, count = np.random.default_rng(0), 4
    means = 20 + 0.3 * (0.7 * randn(1, PIXELS)).exp() * randn(count, PIXELS)
    sigmas = 0.2 * (0.5 * randn(count, PIXELS)).exp()
    errors = {
        "gaussian": rng.normal(size=PIXELS),
        "laplace": rng.laplace(size=PIXELS) / math.sqrt(2),
        "student_t": rng.standard_t(5, PIXELS) * math.sqrt(3 / 5),
    }[family.shape]
    moved = means.mean(0) + spread * (means - means.mean(0))
    drawn = (moved + noise * sigmas * torch.from_numpy(errors)).gather(
        0, torch.randint(count, (1, PIXELS))
    )
    samples = [
        with_moments(family, m[None, None], s[None, None] ** 2)
        for m, s in zip(means, sigmas, strict=True)
    ]
    found = DepthScales.fit(samples, (drawn.exp() if family.logarithmic else drawn)[None])
    assert (found.noise, found.spread) == pytest.approx((noise, spread), rel=0.02)


def test_the_scales_multiply_each_kind_of_variance_by_their_square():
    samples = [with_moments(Family(), 5 + randn(1, 4, 4), randn(1, 4, 4).exp()) for _ in range(3)]
    before, after = combine_depths(samples), combine_depths(DepthScales(2, 3)(samples))
    torch.testing.assert_close(after.prediction, before.prediction)
    torch.testing.assert_close(after.aleatoric, 4 * before.aleatoric)
    torch.testing.assert_close(after.epistemic, 9 * before.epistemic)


def test_one_pass_has_no_spread_to_fit_and_keeps_its_own_share_of_epistemic():
    sample = Evidential(log_depth=True).distribution(randn(1, 4, 10, 10))
    found = DepthScales.fit([sample], randn(1, 10, 10).exp())
    assert found.spread == 1 != found.noise
    before, after = combine_depths([sample]), combine_depths(found([sample]))
    torch.testing.assert_close(after.epistemic / after.total, before.epistemic / before.total)

    classes = ClassDistribution(randn(1, 3, 2, 2).softmax(1), epistemic=randn(1, 2, 2).abs() / 100)
    before, after = combine_classes([classes]), combine_classes(Temperature(3)([classes]))
    torch.testing.assert_close(after.epistemic / after.total, before.epistemic / before.total)


@given(st.integers(0, 1000), st.integers(1, 30), st.sampled_from([0.5, 0.8, 0.9, 0.95]))
def test_the_threshold_is_the_least_that_controls_the_risk(seed, count, level):
    rng = np.random.default_rng(seed)
    images = [rng.lognormal(rng.normal(), 1, rng.integers(1, 50)).round(1) for _ in range(count)]
    (found,) = thresholds_for([miss_rates(torch.from_numpy(x)) for x in images], [level])

    def is_enough(threshold):
        return (sum((x > threshold).mean() for x in images) + 1) / (count + 1) <= 1 - level + 1e-12

    assert (found is None) == (count < images_needed(level)) == (not is_enough(math.inf))
    if found is not None:
        assert is_enough(found)
        assert found == THRESHOLDS[0] or not is_enough(found / 1.004)


def test_the_promise_holds_where_an_images_pixels_err_together():
    rng, trials, count = np.random.default_rng(0), 300, 19
    found = []
    for _ in range(trials):
        images = rng.lognormal(rng.normal(0, 2, (count + 200, 1)), 0.1, (count + 200, 20))
        rates = [miss_rates(torch.from_numpy(x)) for x in images[:count]]
        found.append((images[count:] <= thresholds_for(rates, [0.9])[0]).mean())
    assert 0.9 - 0.01 < np.mean(found) < 0.9 + 2 / (count + 1)


@pytest.mark.parametrize("logarithmic", [False, True])
def test_an_interval_holds_just_the_targets_that_conform(logarithmic):
    family, target = Family(logarithmic=logarithmic), (1 + randn(30, 30)).exp()
    samples = [
        with_moments(family, 1 + randn(1, 30, 30) / 3, randn(1, 30, 30).exp()) for _ in range(2)
    ]
    prediction, intervals = combine_depths(samples), DepthIntervals(0.8)
    bounds = intervals.bounds(prediction)
    inside = (bounds["lower"] <= target) & (target <= bounds["upper"])
    assert 0.1 < inside.double().mean() < 0.9
    assert torch.equal(inside, intervals.scores(prediction, target) <= 0.8)


def test_a_set_holds_the_prediction_and_the_classes_that_are_likely_enough():
    probabilities = torch.tensor([[0.9, 0.5, 0.35], [0.1, 0.45, 0.35], [0, 0.05, 0.3]])
    prediction = combine_classes([ClassDistribution(probabilities.view(1, 3, 1, 3))])
    sets = ClassSets(-math.log(0.4))
    assert sets.bounds(prediction)["sets"][:, 0].tolist() == [[1, 1, 1], [0, 1, 0], [0, 0, 0]]
    for label, holds in enumerate(sets.bounds(prediction)["sets"]):
        target = torch.full((1, 3), label)
        assert torch.equal(sets.scores(prediction, target) <= sets.threshold, holds)


@pytest.mark.parametrize("dataset", ["scenes", "scenes-depth"])
def test_conformal_sets_reach_their_level_on_held_out_scenes(dataset, tmp_path, request):
    settings = NARROW | {"eval.samples": 2, "model.stride": 4, "data.fraction": 0.125}
    train(load_recipe(f"{dataset}/tiny", settings | {"eval.novelty": None}), tmp_path)
    assert main(["calibrate", str(tmp_path)]) == 0
    method = Method(load_run(tmp_path), variant=Variant(recalibrated=True, conformal=0.9))
    fit = method.stored_calibration().fit
    assert fit["nll_after"] < fit["nll_before"]

    def covered(frame):
        sample = frame.read()
        bounds, target = method.predict(sample.image, frame.id).bounds, torch.tensor(sample.target)
        if "sets" in bounds:
            return bounds["sets"].gather(0, target.long()[None]).double().mean()
        inside = (bounds["lower"] <= target) & (target <= bounds["upper"])
        return inside[target > 0].double().mean()

    shares = [covered(frame) for frame in open_split(dataset, "test").frames]
    assert np.mean(shares) == pytest.approx(0.9, abs=0.02)

    request.getfixturevalue("few_scenes")
    shares = [covered(frame) for frame in open_split(dataset, "test").frames]
    record = Evaluation(method, examples=0).perform().record
    assert record["metrics"]["conformal_coverage"]["value"] == pytest.approx(np.mean(shares), 1e-4)


def test_a_run_that_is_made_too_sure_is_put_right(camvid, tmp_path):
    """Its logits are tripled, so its temperature must triple, and the scores stay."""
    train(
        small_recipe("camvid", camvid, likelihood__name="softmax", train__steps=8), tmp_path / "a"
    )
    run = load_run(tmp_path / "a")
    model = Model(run.recipe).eval()
    model.load_state_dict(
        {k: 3 * x if ".head." in k else x for k, x in run.model.state_dict().items()}
    )
    sure = replace(run, models=(model,), folder=tmp_path / "b")
    temperatures = [calibrate(each, 2).factors["temperature"] for each in (run, sure)]
    assert temperatures[1] == pytest.approx(3 * temperatures[0], rel=1e-3)
    records = [Evaluation(x, samples=2, recalibrated=True).perform().record for x in (run, sure)]
    assert records[1]["metrics"]["nll"] == pytest.approx(records[0]["metrics"]["nll"], rel=1e-3)


def test_a_recalibrated_export_scores_as_its_run_did(depth_run, nyuv2, tmp_path):
    run = load_run(shutil.copytree(depth_run, tmp_path / "run"))
    calibrate(run, 2)
    options = {"samples": 2, "recalibrated": True, "conformal": 0.6}
    ours = (
        Evaluation(run, "val", protocol="laina", export=tmp_path / "export", **options)
        .perform()
        .record
    )
    theirs = (
        Submission(tmp_path / "export", "nyuv2", "val", root=nyuv2, protocol="laina")
        .perform()
        .record
    )
    scored, stated = (record["metrics"]["nll"]["value"] for record in (theirs, ours))
    assert scored == pytest.approx(stated, rel=1e-4)
    notes = " ".join(ours["notes"])
    assert "images were used for calibration, which flatters" in notes
    assert "under the eigen protocol" in notes
    other = Evaluation(run, "train", examples=0, **options).perform().record
    assert "images like those of the val split" in " ".join(other["notes"])


def test_predict_writes_the_sets_and_keeps_variants_apart(segmentation_run, tmp_path, refused):
    run = shutil.copytree(segmentation_run, tmp_path / "run")
    photo = save(tmp_path / "a.png", np.zeros((30, 41, 3), np.uint8))
    command = ["predict", str(run), str(photo), "--out", str(tmp_path / "maps")]
    assert main(["calibrate", str(run)]) == 0
    assert "takes at least 9" in refused(*command, "--conformal", "0.9")
    assert "--samples 3" in refused(*command, "--recalibrated", "--samples", "3")
    assert main([*command, "--conformal", "0.6"]) == 0
    with np.load(tmp_path / "maps/a.npz") as arrays:
        assert (arrays["sets"].shape, arrays["sets"].dtype) == ((11, 30, 41), bool)
    assert "not from this run with these flags" in refused(*command)


def test_a_stored_calibration_is_kept_and_checked(segmentation_run, tmp_path, refused):
    run = shutil.copytree(segmentation_run, tmp_path / "run")
    assert main(["calibrate", str(run)]) == 0
    before, path = snapshot(run), run / "calibration/T4.json"
    assert main(["calibrate", str(run)]) == 0
    other = make_camvid(tmp_path / "other", train=1)
    assert "fitted on other data" in refused("calibrate", run, "--data.root", other)
    assert snapshot(run) == before

    stored = json.loads(path.read_bytes())
    for change, message in [({"run": "x"}, "other weights"), ({"format": 2}, "upgrade")]:
        path.write_text(json.dumps(stored | change))
        assert message in refused("eval", run, "--recalibrated")
    path.unlink()
    assert not (leaky := calibrate(load_run(run), root=str(other))).complete
    assert "2 calibration image(s) were trained on" in leaky.notes[-1]
