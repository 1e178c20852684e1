"""Training a pretrained backbone: its rates, and the views whose features are cached."""

import pytest
import torch

from helpers import LIGHT, small_recipe
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError
from pixeldoubt.runs import Model, load_recipe, load_run
from pixeldoubt.training import train
from pixeldoubt.training.optimiser import Optimiser

SLOWER = {"train.backbone_rate": 0.1, "train.layer_decay": 0.5, "train.schedule": "constant"}


def rates_of(recipe, settings):
    model = Model(load_recipe(recipe, settings), download=False)
    optimiser = Optimiser(model, World(torch.device("cpu")))
    optimiser.begin(model.recipe.train.steps)
    rates = {x: group["lr"] for group in optimiser.rule.param_groups for x in group["params"]}
    usual, weights = model.recipe.train.learning_rate, model.network.named_parameters()
    return {name: rates[x] / usual for name, x in weights if x in rates}


def test_each_earlier_block_learns_more_slowly():
    options = {"model.options.blocks": [2], "model.options.trained_blocks": 3}
    rates = rates_of("camvid/quick", SLOWER | options)
    expected = {
        "head.weight": 1,
        "encoder.detail.1.0.weight": 1,
        "encoder.dinov2.vit.blocks.2.mlp.fc1.weight": 0.1,
        "encoder.dinov2.vit.blocks.1.ls1.gamma": 0.05,
        "encoder.dinov2.vit.blocks.0.attn.qkv.bias": 0.025,
        "encoder.dinov2.vit.pos_embed": 0.0125,
    }
    assert {name: rates[name] for name in expected} == pytest.approx(expected)


def test_a_convolutional_backbone_has_one_rate_and_no_decay_by_layer():
    rates = rates_of("scenes/tiny", SLOWER | {"train.layer_decay": 1})
    assert all(x == pytest.approx(0.1 if "encoder." in k else 1) for k, x in rates.items())
    with pytest.raises(UserError, match="no plain ViT"):
        rates_of("scenes/tiny", SLOWER)


def test_views_are_cached_once_and_a_resumed_run_is_the_same(camvid, tmp_path, monkeypatch):
    monkeypatch.setenv("PIXELDOUBT_CACHE", str(tmp_path / "cache"))
    settings = LIGHT | {
        "model__options": {"blocks": [1], "trained_blocks": 1, "widths": [8, 8, 8]},
        "train__backbone_rate": 0.1,
        "train__steps": 12,
        "augmentation__zoom": [1, 1.5],
        "augmentation__views": 2,
    }
    recipe = small_recipe("camvid", camvid, **settings)
    train(recipe, tmp_path / "whole")
    train(recipe, tmp_path / "resumed", stop_at=5)
    train(recipe, tmp_path / "resumed")
    whole, resumed = (load_run(tmp_path / name) for name in ("whole", "resumed"))
    assert whole.id == resumed.id
    (cache,) = whole.use_caches()
    facts, entries = whole.training, len(list(cache.folder.iterdir()))
    assert entries == 2 * facts["images"] + facts["validation_images"]
