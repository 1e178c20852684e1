"""No failed run passes for good. These failures are real, or made by harming the network."""

import json

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar

from helpers import NARROW, read_log, small_recipe
from pixeldoubt.cli import main
from pixeldoubt.data import open_split
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.runs import load_recipe, load_run
from pixeldoubt.training import health, train
from pixeldoubt.training.loop import Learner

SHORT = {"train.steps": 60, "train.validate_every": 20, "data.in_memory": True}

pytestmark = pytest.mark.usefixtures("few_scenes")


def kinds(run):
    return [warning["kind"] for warning in load_run(run).warnings]


@pytest.fixture
def harm(monkeypatch):
    """Calls a function of the step, the model and the batch's images before every update."""

    def install(function):
        update = Learner.update

        def harmed(self, step, passes):
            with torch.no_grad():
                function(step, self.model, passes[0][0])
            return update(self, step, passes)

        monkeypatch.setattr(Learner, "update", harmed)

    return install


def test_a_real_collapse_is_flagged_in_the_log_the_record_and_the_report(tmp_path, capsys):
    reckless = {"likelihood.name": "gaussian", "train.learning_rate": 1, "train.clip_norm": None}
    train(load_recipe("scenes-depth/quick", SHORT | reckless), tmp_path)
    last = read_log(tmp_path)[-1]
    assert last["loss"] is not None
    assert last["validation"]["coverage_95"] > 0.8
    assert "Warning: The run has collapsed" in capsys.readouterr().err
    assert any("collapse" in entry.get("warnings", ()) for entry in read_log(tmp_path))

    flags = "--split=val", "--samples=2", "--examples=0", f"--out={tmp_path}"
    assert main(["eval", str(tmp_path), *flags]) == 0
    record = json.loads((tmp_path / "result.json").read_text())
    assert "collapse" in [warning["kind"] for warning in record["warnings"]]
    assert "The run has collapsed" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("seed", "name"), [(0, "gaussian"), (1, "laplace")])
def test_a_healthy_run_raises_no_warning_and_logs_its_signs(tmp_path, seed, name):
    # So short a run has next to no warm-up, and the recipe's rate can throw a Gaussian off.
    settings = SHORT | {"seed": seed, "likelihood.name": name, "train.learning_rate": 0.003}
    train(load_recipe("scenes-depth/quick", settings), tmp_path)
    log = load_run(tmp_path).log()
    assert not kinds(tmp_path)
    assert not any("warnings" in entry for entry in log)

    last, signs = log[-1], log[-1]["health"]
    assert signs["error"] == last["validation"]["abs_rel"] < signs["constant_error"]
    assert signs["weight_spread"] == pytest.approx((signs["sigma_99"] / signs["sigma_01"]) ** 2)
    assert set(last["gradient_norms"]) == {"encoder", "decoder", "head"}
    by_module = torch.tensor(list(last["gradient_norms"].values())).norm().item()
    assert last["gradient_norm"] == pytest.approx(by_module, rel=1e-4)
    assert max(entry["gradient_norm"] for entry in log) > 1  # which is where it is clipped
    assert min(last["data_seconds"], last["step_seconds"]) > 0


@pytest.mark.parametrize("log_depth", [False, True])
def test_no_flat_output_beats_the_constant_predictor(tmp_path, log_depth):
    settings = NARROW | {"train.steps": 1, "likelihood.log_depth": log_depth}
    train(load_recipe("scenes-depth/tiny", settings), tmp_path)
    depths = [frame.read().target for frame in open_split("scenes-depth", "val").frames]
    depths = np.concatenate([depth[depth > 0] for depth in depths])
    least = minimize_scalar(lambda flat: np.mean(abs(flat - depths) / depths), bounds=(1, 100)).fun
    assert read_log(tmp_path)[-1]["health"]["constant_error"] == pytest.approx(least, rel=0.01)


@pytest.mark.parametrize(("keep", "kept"), [("best", 40), ("last", 60)])
def test_the_weights_are_chosen_by_validation_error(tmp_path, harm, keep, kept):
    def knock_the_mean_away(step, model, _):
        if step == 55:
            *_, bias = model.network.head.parameters()
            bias += torch.tensor([30, 7])

    harm(knock_the_mean_away)
    recipe = load_recipe("scenes-depth/quick", SHORT | {"train.keep": keep, "data.size": [32, 48]})
    train(recipe, tmp_path, stop_at=50)
    train(recipe, tmp_path)
    record = Evaluation(load_run(tmp_path), "val", samples=2).perform().record
    assert record["training"]["kept_step"] == kept
    logged = read_log(tmp_path)[kept - 1]["health"]["error"]
    assert record["metrics"]["abs_rel"]["value"] == pytest.approx(logged, rel=1e-12)
    assert "collapse" in kinds(tmp_path)


def test_a_sigma_that_is_stuck_at_its_floor(nyuv2, tmp_path, harm):
    harm(lambda _, model, __: list(model.network.head.parameters())[-1][1].fill_(-50))
    train(small_recipe("nyuv2", nyuv2, likelihood__floor=0.5), tmp_path)
    assert "sigma_at_bound" in kinds(tmp_path)
    assert read_log(tmp_path)[-1]["health"]["sigma_50"] == pytest.approx(0.5, rel=1e-3)


@pytest.mark.parametrize(("raw", "is_dead"), [(-50, True), (-4, True), (0, False)])
def test_logit_noise_that_has_no_effect(camvid, tmp_path, harm, raw, is_dead):
    harm(lambda _, model, __: list(model.network.head.parameters())[-1][11:].fill_(raw))
    train(small_recipe("camvid", camvid), tmp_path)
    assert ("dead_logit_noise" in kinds(tmp_path)) == is_dead


@pytest.mark.parametrize(("rate", "is_flagged"), [(1e-12, True), (0, False), (0.05, False)])
def test_dropout_that_drops_nothing(camvid, tmp_path, rate, is_flagged):
    train(small_recipe("camvid", camvid, model__dropout=rate), tmp_path)
    assert ("identical_passes" in kinds(tmp_path)) == is_flagged


def test_a_step_that_is_not_finite_is_skipped_and_reported(camvid, tmp_path, harm):
    harm(lambda step, _, images: step == 2 and images.fill_(torch.nan))
    train(small_recipe("camvid", camvid), tmp_path)
    assert [entry["skipped"] for entry in read_log(tmp_path)] == [None, "not_finite", None, None]
    assert "not_finite" in kinds(tmp_path)
    assert all(x.isfinite().all() for x in load_run(tmp_path).model.state_dict().values())


def test_such_steps_stop_the_run_if_they_persist(camvid, tmp_path, harm):
    harm(lambda step, _, images: step > 2 and images.fill_(torch.nan))
    for _ in range(2):
        with pytest.raises(UserError, match="diverged: no step up to 22"):
            train(small_recipe("camvid", camvid, train__steps=50), tmp_path)
    assert not (tmp_path / "model.safetensors").exists()


def test_predictions_that_are_not_finite_never_make_a_finished_run(nyuv2, tmp_path):
    with pytest.raises(UserError, match="diverged"):
        train(small_recipe("nyuv2", nyuv2, train__learning_rate=1e30), tmp_path)
    assert not (tmp_path / "model.safetensors").exists()


def diagnosis(errors=(), norms=(), calibrated=True, at_bound=()):
    """Of a log of 100 steps, validated every 25, where a constant predictor's error is 1."""
    log = [{"step": step, "gradient_norm": 1, "skipped": None} for step in range(1, 101)]
    for entry, error in zip(log[24::25], errors, strict=False):
        signs = {"error": error, "constant_error": 1, "looks_calibrated": calibrated}
        entry["health"] = signs | {"sigma_50": 1, "sigma_at_bound": entry["step"] in at_bound}
    for step, norm in dict(norms).items():
        log[step - 1]["gradient_norm"] = norm
    course = health.RunFacts("depth", 100, "abs_rel", keeps_best=True)
    return [(found.kind, found.step) for found in health.diagnose(log, course)]


@pytest.mark.parametrize(
    ("signs", "expected"),
    [
        ({"errors": [1.2]}, []),  # too early to tell
        ({"errors": [1.2, 0.99]}, [("collapse", 50)]),
        ({"errors": [1.2, 0.99], "calibrated": False}, [("poor_fit", 50)]),
        ({"errors": [1.2, 0.99, 0.5]}, []),  # only a slow start
        ({"errors": [0.2, 0.39]}, []),
        ({"errors": [0.2, 0.41]}, [("collapse", 50)]),
        ({"errors": [0.2, 0.3], "at_bound": [25]}, [("sigma_at_bound", 25)]),  # the kept weights
        ({"errors": [0.3, 0.2], "at_bound": [25]}, []),
        ({"norms": {1: 1e6, 60: 99}}, []),
        ({"norms": {60: 101, 70: 1e4}}, [("gradient_spike", 60)]),
    ],
)
def test_where_the_thresholds_lie(signs, expected):
    assert diagnosis(**signs) == expected
