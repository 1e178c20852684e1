import math
import shutil
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from helpers import LIGHT, TRAINED_ON_TARGETS, read_log, small_recipe, snapshot
from pixeldoubt.data import open_split
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.likelihoods import LIKELIHOODS
from pixeldoubt.runs import Model, load_run, student_recipe
from pixeldoubt.runs.recipe import TrainConfig
from pixeldoubt.training import train
from pixeldoubt.training.batch_norm import synchronise_batch_norm
from pixeldoubt.training.loop import Learner
from pixeldoubt.training.schedule import learning_rate

ALONE = World(torch.device("cpu"))


@pytest.mark.parametrize("name", TRAINED_ON_TARGETS)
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
    assert {name: found[name]["value"] for name in kept["validation"]} == kept["validation"]
    assert {"nll", "calibration_mse"} <= kept["validation"].keys()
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


def test_class_weights_change_the_loss_and_are_told_of(camvid, segmentation_run, tmp_path):
    train(small_recipe("camvid", camvid, train__class_balance=0.5, train__steps=1), tmp_path)
    assert read_log(tmp_path)[0]["loss"] > read_log(segmentation_run)[0]["loss"]
    run = load_run(tmp_path)
    assert "class weights" in run.training["notes"][-1]
    assert student_recipe(run).train.class_balance == 0


def test_a_later_run_reuses_the_cached_features(camvid, tmp_path):
    for name, rate in ("first", 1e-3), ("second", 2e-3):
        recipe = small_recipe("camvid", camvid, train__learning_rate=rate, **LIGHT)
        train(recipe, tmp_path / name)
    first, second = load_run(tmp_path / "first"), load_run(tmp_path / "second")
    assert 8 <= first.training["cost"]["features_computed"] <= 2 * 6 + 2
    assert second.training["cost"]["features_computed"] == 0
    assert first.id != second.id
    assert "frozen at random weights" in " ".join(first.training["notes"])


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


def test_a_compiled_step_is_the_plain_one(camvid, monkeypatch):
    # Without generating C++, which would take minutes.
    monkeypatch.setattr(torch, "compile", Mock(wraps=partial(torch.compile, backend="eager")))
    batch = torch.rand(2, 3, 48, 64), torch.randint(11, (2, 48, 64))
    recipes = (small_recipe("camvid", camvid, train__compile=flag) for flag in (False, True))
    plain, compiled = (Learner(Model(recipe), ALONE).update(1, [batch]) for recipe in recipes)
    torch.compile.assert_called_once()
    assert compiled.loss == pytest.approx(plain.loss)
    assert compiled.gradient_norms == pytest.approx(plain.gradient_norms)


def test_synchronising_batch_norm_keeps_the_network_and_its_keys(camvid):
    model = Model(small_recipe("camvid", camvid, model__encoder="tu-test_efficientnet")).eval()
    images, keys = torch.rand(1, 3, 48, 64), list(model.state_dict())
    expected = model.network(images)
    synchronise_batch_norm(model)
    kinds = {type(module) for module in model.modules() if hasattr(module, "running_mean")}
    assert kinds
    assert all(issubclass(kind, torch.nn.SyncBatchNorm) for kind in kinds)
    assert list(model.state_dict()) == keys
    torch.testing.assert_close(model.eval().network(images), expected)


def test_a_run_starts_from_anothers_weights_and_its_record_says_so(camvid, tmp_path):
    crops, whole = tmp_path / "crops", tmp_path / "whole"
    train(small_recipe("camvid", camvid, augmentation__crop=[32, 32]), crops)
    recipe = small_recipe("camvid", camvid, train__start_from=str(crops), train__learning_rate=1e-9)
    source = load_run(crops)
    train(recipe, whole, stop_at=1)
    shutil.rmtree(crops)  # resuming does not need it
    train(recipe, whole)
    run = load_run(whole)
    torch.testing.assert_close(list(run.model.parameters()), list(source.model.parameters()))
    record = Evaluation(run).perform().record
    assert record["training"]["started_from"]["run"] == source.id
    assert any("started from the weights" in note for note in record["notes"])


def test_starting_from_another_head_or_network(camvid, segmentation_run, tmp_path, capsys):
    start = {"train__start_from": str(segmentation_run)}
    with pytest.raises(UserError, match=r"model\.decoder is fpn there and unet here"):
        train(small_recipe("camvid", camvid, model__decoder="unet", **start), tmp_path)
    assert not snapshot(tmp_path)
    train(small_recipe("camvid", camvid, likelihood__name="softmax", **start), tmp_path)
    assert "It starts afresh" in capsys.readouterr().err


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


def test_batch_norm_is_frozen_for_the_last_steps_and_the_weights_are_not(camvid):
    model = Model(small_recipe("camvid", camvid, train__frozen_norm=0.5), download=False)
    optimiser, changed = Learner(model, ALONE), []
    norm = next(module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d))
    for step in range(1, 5):
        mean, weight = norm.running_mean.clone(), norm.weight.clone()
        optimiser.update(step, [(torch.rand(2, 3, 48, 64), torch.zeros(2, 48, 64).long())])
        changed.append(not torch.equal(mean, norm.running_mean))
        assert not torch.equal(weight, norm.weight)
    assert changed == [True, True, False, False]
