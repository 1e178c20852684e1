import math

import numpy as np
import pytest
import torch

from helpers import make_camvid, read_log, save, small_recipe, snapshot
from pixeldoubt.data import open_split
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.likelihoods import LIKELIHOODS
from pixeldoubt.runs import load_run
from pixeldoubt.runs.recipe import TrainConfig
from pixeldoubt.training import train
from pixeldoubt.training.optimiser import Optimiser, learning_rate

LIGHT = {
    "model__encoder": "facebook/dinov2-small",
    "model__decoder": "light",
    "model__options": {"blocks": [0]},
    "model__cache_features": True,
    "model__stride": 4,
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_every_likelihood_learns_and_evaluates(name, camvid, nyuv2, tmp_path):
    dataset = ("nyuv2", nyuv2) if LIKELIHOODS[name].task == "depth" else ("camvid", camvid)
    settings = {"train__steps": 12, "train__validate_every": 6, "data__in_memory": True}
    settings["eval__samples"] = 2  # with which a baseline's scale is fitted in the end
    train(small_recipe(*dataset, likelihood__name=name, **settings), tmp_path)
    log = read_log(tmp_path)
    assert [entry["step"] for entry in log if "validation" in entry] == [6, 12]
    assert log[-1]["loss"] < log[0]["loss"]

    # The saved run is the model that was validated.
    record = Evaluation(load_run(tmp_path), "val").perform().record
    found, kept = record["metrics"], log[record["training"]["kept_step"] - 1]
    assert {name: metric["value"] for name, metric in found.items()} == kept["validation"]
    assert found["epistemic_mean"]["value"] > 0


def test_a_baseline_gets_its_scale_from_validation_data(nyuv2, tmp_path):
    settings = {"likelihood__name": "mse", "likelihood__log_depth": False, "model__dropout": 0}
    train(small_recipe("nyuv2", nyuv2, **settings), tmp_path)
    run, residuals = load_run(tmp_path), []
    for frame in open_split("nyuv2", "val", nyuv2).frames:
        sample = frame.read()
        maps, truth = run.predict(sample.image), sample.target[45:471, 41:601]
        residuals += [(maps.prediction.numpy()[45:471, 41:601] - truth)[(truth > 0) & (truth < 10)]]
    np.testing.assert_allclose(maps.aleatoric, np.square(np.concatenate(residuals)).mean(), 1e-4)
    assert not maps.epistemic.any()


def test_a_resumed_run_is_the_uninterrupted_one(camvid, segmentation_run, tmp_path):
    train(small_recipe("camvid", camvid), tmp_path, stop_at=2)
    with pytest.raises(UserError, match="has not finished"):
        load_run(tmp_path)
    train(small_recipe("camvid", camvid, data__workers=2, train__checkpoint_every=1), tmp_path)
    assert load_run(tmp_path).id == load_run(segmentation_run).id
    assert read_log(tmp_path) == read_log(segmentation_run)


def test_steps_after_the_last_checkpoint_are_taken_again_but_logged_once(
    camvid, segmentation_run, tmp_path, monkeypatch
):
    recipe, update = small_recipe("camvid", camvid, train__checkpoint_every=2), Optimiser.update

    def interrupted(self, step, *batch):
        if step == 4:
            raise KeyboardInterrupt
        return update(self, step, *batch)

    with monkeypatch.context() as patch:
        patch.setattr(Optimiser, "update", interrupted)
        with pytest.raises(KeyboardInterrupt):
            train(recipe, tmp_path)
    assert len(read_log(tmp_path)) == 3
    train(recipe, tmp_path)
    assert read_log(tmp_path) == read_log(segmentation_run)


def test_a_finished_run_is_left_as_it_is(camvid, segmentation_run):
    before = snapshot(segmentation_run)
    train(small_recipe("camvid", camvid), segmentation_run)
    assert snapshot(segmentation_run) == before


@pytest.mark.parametrize(("folder", "stop_at"), [("trainannot", 1), ("train", 1), ("train", None)])
def test_other_data_makes_a_different_run(tmp_path, folder, stop_at):
    recipe = small_recipe("camvid", make_camvid(tmp_path / "data"))
    train(recipe, tmp_path / "run", stop_at=stop_at)
    save(next((tmp_path / "data" / folder).iterdir()), np.zeros((48, 64), np.uint8))
    with pytest.raises(UserError, match="other training data"):
        train(recipe, tmp_path / "run")


def test_a_later_run_reuses_the_cached_features(camvid, tmp_path):
    for name, rate in ("first", 1e-3), ("second", 2e-3):
        recipe = small_recipe("camvid", camvid, train__learning_rate=rate, **LIGHT)
        train(recipe, tmp_path / name)
    first, second = load_run(tmp_path / "first"), load_run(tmp_path / "second")
    assert 8 <= first.training["cost"]["features_computed"] <= 2 * 6 + 2
    assert second.training["cost"]["features_computed"] == 0
    assert first.id != second.id
    assert "frozen at random weights" in first.training["notes"][-1]


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_follows_float32_and_resumes(camvid, segmentation_run, tmp_path, precision):
    recipe = small_recipe("camvid", camvid, train__precision=precision)
    train(recipe, tmp_path / "straight", stop_at=3)
    train(recipe, tmp_path, stop_at=1)
    train(recipe, tmp_path, stop_at=3)
    assert read_log(tmp_path) == read_log(tmp_path / "straight")
    mixed, full = read_log(tmp_path)[0]["loss"], read_log(segmentation_run)[0]["loss"]
    assert mixed != full
    assert mixed == pytest.approx(full, rel=0.02)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_trains_in_half_precision_and_its_run_opens_on_a_cpu(camvid, tmp_path):
    train(small_recipe("camvid", camvid, model__dropout=0, likelihood__name="softmax"), tmp_path)
    records = [
        Evaluation(load_run(tmp_path, device)).perform().record for device in ("cuda", "cpu")
    ]
    assert records[0]["training"]["jobs"][0]["precision"] != "float32"
    assert records[0]["metrics"]["nll"] == pytest.approx(records[1]["metrics"]["nll"], rel=1e-2)


def test_divergence_stops_the_run(nyuv2, tmp_path):
    with pytest.raises(UserError, match="diverged"):
        train(small_recipe("nyuv2", nyuv2, train__learning_rate=1e30), tmp_path)
    assert not (tmp_path / "model.safetensors").exists()


def test_a_batch_too_small_for_batch_norm_is_named(camvid, tmp_path):
    recipe = small_recipe(
        "camvid", camvid, model__decoder="pan", model__encoder="resnet18", train__batch_size=1
    )
    with pytest.raises(UserError, match=r"train\.batch_size"):
        train(recipe, tmp_path)
    assert not snapshot(tmp_path)


def test_the_schedule_warms_up_and_then_follows_a_cosine():
    config = TrainConfig(steps=110, learning_rate=2, warmup=1 / 11)
    rates = [learning_rate(config, step) for step in (1, 10, 11, 61, 110)]
    assert rates == pytest.approx([0.2, 2, 2, 1, 1 + math.cos(0.99 * math.pi)])
