import numpy as np
import pytest
import torch
from torch import nn

import own_networks
from helpers import small_recipe, snapshot, train_command
from pixeldoubt.cli import main
from pixeldoubt.data import open_split
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.models.dropout import dropout_layers
from pixeldoubt.runs import load_run
from pixeldoubt.training.optimiser import training_dtype

OWN = {
    "model__module": "own_networks:Small",
    "model__decoder": "unet",
    "model__options": "{width: 6}",
    "model__dropout_placement": "own",
    "model__dropout": 0.2,
}


@pytest.mark.parametrize(
    ("placement", "kept"), [("own", "2"), ("everywhere", "3.dropout")], ids=["own", "everywhere"]
)
def test_it_trains_and_evaluates_with_the_recipes_dropout(placement, kept, nyuv2, tmp_path):
    settings = OWN | {"model__dropout_placement": placement}
    assert main(train_command("nyuv2", nyuv2, tmp_path, **settings)) == 0
    run = load_run(tmp_path)
    module = run.model.network.decoder
    assert dropout_layers(module) == [module.get_submodule(kept)]
    assert module.get_submodule(kept).p == 0.2
    record = Evaluation(run, "val", samples=3).perform().record
    assert record["method"]["module"] == "own_networks:Small"
    assert record["method"]["parameters"] == 6 * 28 + 2 * 6
    assert record["metrics"]["epistemic_mean"]["value"] > 0


def test_a_module_that_has_changed_is_named(camvid, tmp_path, monkeypatch, refused):
    assert main(train_command("camvid", camvid, tmp_path, **OWN)) == 0

    class Changed(nn.Sequential):
        def __init__(self, channels, width):
            super().__init__(nn.Dropout(), nn.Conv2d(3, channels, 1))

    monkeypatch.setattr(own_networks, "Small", Changed)
    assert "'own_networks:Small' has changed" in refused("eval", tmp_path)


def test_so_is_one_that_gives_other_outputs(camvid, tmp_path, monkeypatch, refused):
    assert main(train_command("camvid", camvid, tmp_path, **OWN)) == 0
    monkeypatch.setattr(own_networks.nn, "ReLU", nn.SiLU)
    assert "now gives other outputs" in refused("eval", tmp_path)


def test_its_last_layer_is_not_reused_under_another_meaning(nyuv2, tmp_path, refused):
    assert main(train_command("nyuv2", nyuv2, tmp_path / "first", **OWN)) == 0
    changes = {"train__start_from": tmp_path / "first", "likelihood__log_depth": False}
    assert "cannot start afresh" in refused(
        *train_command("nyuv2", nyuv2, tmp_path, **OWN | changes)
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model__module": "nowhere.nets:Net"}, "PYTHONPATH"),
        ({"model__module": "own_networks:Smal"}, "no attribute 'Smal'"),
        ({"model__module": "nets/own.py"}, "module:Class"),
        ({"model__module": "builtins:print"}, "is no class"),
        ({"model__module": "own_networks:Dictionary"}, "(B, 2, h, w), not a dict"),
        ({"model__module": "own_networks:Lazy"}, "a lazy layer"),
        ({"model__options": "{widht: 4}"}, "widht"),
        ({"model__dropout_placement": "decoder"}, "to own"),
        ({"likelihood__name": "faithful"}, "a second head"),
    ],
)
def test_mistakes_are_named(settings, message, nyuv2, tmp_path, refused):
    assert message in refused(*train_command("nyuv2", nyuv2, tmp_path, **OWN | settings))
    assert not snapshot(tmp_path)


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_module_that_has_been_trained_keeps_its_output(nyuv2, tmp_path, is_declared):
    settings = OWN | {"model__module": "own_networks:Trained", "model__pretrained": is_declared}
    settings |= {"likelihood__name": "mse", "likelihood__log_depth": False, "train__steps": 1}
    assert main(train_command("nyuv2", nyuv2, tmp_path, **settings)) == 0
    depth = load_run(tmp_path).predict(np.zeros((9, 9, 3), np.uint8)).prediction
    assert depth.numpy() == pytest.approx(10)


def test_a_new_module_starts_near_the_targets(nyuv2, tmp_path):
    assert main(train_command("nyuv2", nyuv2, tmp_path, **OWN, likelihood__log_depth=False)) == 0
    depths = np.array([frame.read().target for frame in open_split("nyuv2", "train", nyuv2).frames])
    offset = load_run(tmp_path).model.network.head.offset[0].item()
    assert offset == pytest.approx(np.median(depths[depths > 0]), rel=0.05)


def test_on_a_gpu_it_learns_depth_in_float32(nyuv2, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    recipes = (small_recipe("nyuv2", nyuv2, **settings) for settings in (OWN, {}))
    found = [training_dtype(recipe, torch.device("cuda")) for recipe in recipes]
    assert found == [torch.float32, torch.bfloat16]
