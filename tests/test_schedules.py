"""Optimisers, stages, the warm-up on the mean, and the faithful likelihood's promise."""

import pytest
import torch

from copies import MAKERS
from helpers import read_log, small_recipe
from pixeldoubt.common.shipped import shipped_recipes
from pixeldoubt.distributed import World
from pixeldoubt.runs import Model, load_recipe, load_run
from pixeldoubt.runs.recipe import TrainConfig
from pixeldoubt.training import train
from pixeldoubt.training.loop import Learner
from pixeldoubt.training.schedule import learning_rate

ALONE = World(torch.device("cpu"))
FIRST_STEPS = {  # at a rate of 1, from the weight and its gradient, with a decay of 0.5
    "adamw": lambda w, g: g.sign() + 0.5 * w,
    "adam": lambda w, g: (g + 0.5 * w).sign(),
    "sgd": lambda w, g: g + 0.5 * w,
    "rmsprop": lambda w, g: (g + 0.5 * w).sign() / 0.1**0.5,
}


@pytest.mark.parametrize("name", FIRST_STEPS)
def test_an_optimisers_first_step_is_its_closed_form(name, camvid):
    settings = {"train__weight_decay": 0.5, "train__learning_rate": 0.1, "train__warmup": 0}
    model = Model(small_recipe("camvid", camvid, train__optimiser=name, **settings))
    weight = model.network.head.weight
    before = weight.detach().clone()
    Learner(model, ALONE).update(1, [(torch.rand(2, 3, 48, 64), torch.randint(11, (2, 48, 64)))])
    expected = before - 0.1 * FIRST_STEPS[name](before, weight.grad)
    torch.testing.assert_close(weight.detach(), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["sgd", "rmsprop"])
def test_stages_warm_up_and_snapshots_resume_exactly(name, camvid, tmp_path):
    settings = {"train__steps": 6, "train__whole_images": 0.5, "train__mean_warmup": 0.3}
    settings |= {"train__snapshots": 2, "augmentation__crop": [32, 32], "train__optimiser": name}
    recipe, straight, resumed = (
        small_recipe("camvid", camvid, **settings),
        *map(tmp_path.joinpath, "ab"),
    )
    train(recipe, straight)
    for stop in 1, 3, 4, None:
        train(recipe, resumed, stop_at=stop)
    log = read_log(straight)
    assert log == read_log(resumed)
    for part in ".", "snapshots/step-000000003", "snapshots/step-000000006":
        assert load_run(straight / part).id == load_run(resumed / part).id
    assert [entry["mean_only"] for entry in log] == [True] * 2 + [False] * 4
    assert all(4 * 31 * 32 <= entry["pixels"] <= 4 * 32 * 32 for entry in log[:3])
    assert [entry["pixels"] for entry in log[3:]] == [47 * 64] * 3  # the top row is void


def test_the_schedule_can_be_constant_or_start_again_for_each_snapshot():
    constant = TrainConfig(steps=10, learning_rate=2, warmup=0.2, schedule="constant")
    assert [learning_rate(constant, step) for step in (1, 2, 10)] == [1, 2, 2]
    cyclic, single = TrainConfig(steps=60, snapshots=3), TrainConfig(steps=20)
    rates = [learning_rate(cyclic, step) for step in range(1, 61)]
    assert rates == [learning_rate(single, step) for step in range(1, 21)] * 3


def test_weights_from_the_warm_up_are_never_kept(nyuv2, tmp_path):
    """The rate rises all the way and wrecks the run, so its first validation is its best."""
    settings = {"train__validate_every": 1, "train__warmup": 1, "train__learning_rate": 0.3}
    train(small_recipe("nyuv2", nyuv2, train__mean_warmup=0.75, **settings), tmp_path)
    errors = [entry["health"]["error"] for entry in read_log(tmp_path)]
    assert min(errors[:3]) < errors[3]
    assert load_run(tmp_path).training["kept_step"] == 4


@pytest.mark.parametrize(
    "settings",
    [{}, {"model__stride": 4, "likelihood__floor": 0.01, "likelihood__learn_floor": True}],
    ids=["plain", "coarse, with a learnt floor"],
)
def test_faithful_has_the_trunk_and_mean_of_mse_to_the_last_bit(settings, nyuv2, tmp_path):
    settings = settings | {"train__clip_norm": 0.01, "train__steps": 6, "eval__samples": 2}
    for name in "mse", "faithful":
        train(small_recipe("nyuv2", nyuv2, likelihood__name=name, **settings), tmp_path / name)
    still = settings | {"train__learning_rate": 1e-12, "train__steps": 1}
    train(small_recipe("nyuv2", nyuv2, likelihood__name="faithful", **still), tmp_path / "start")
    plain, faithful, start = (
        load_run(tmp_path / x).model.network.state_dict() for x in ("mse", "faithful", "start")
    )
    torch.testing.assert_close({key: faithful[key] for key in plain}, plain, rtol=0, atol=0)
    moved = faithful["noise_head.weight"] - start["noise_head.weight"]
    assert moved.abs().max() > 1e-3  # σ learns too, and by far more than decay would move it
    assert min(entry["gradient_norm"] for entry in read_log(tmp_path / "mse")) > 0.01


def test_a_learnt_floor_is_trained_saved_and_passed_on(nyuv2, tmp_path):
    floor = {"likelihood__floor": 0.5, "likelihood__learn_floor": True}
    train(small_recipe("nyuv2", nyuv2, **floor), tmp_path / "first")
    later = {"train__start_from": str(tmp_path / "first"), "train__learning_rate": 1e-12}
    train(small_recipe("nyuv2", nyuv2, **floor, **later), tmp_path / "second")
    first, second = (load_run(tmp_path / x).model.likelihood.floor for x in ("first", "second"))
    assert first == second < 0.499


@pytest.mark.parametrize("name", [x for x in shipped_recipes() if x.endswith(("paper", "gpu"))])
def test_a_recipe_for_a_gpu_trains_when_it_is_made_small(name, tmp_path):
    make = next(maker for maker, (dataset, _) in MAKERS.items() if name.startswith(f"{dataset}/"))
    make(tmp_path, size=(480, 640)) if name.startswith("nyuv2/") else make(tmp_path)
    small = {"data.size": [48, 64], "augmentation.crop": [40, 40], "train.batch_size": 2}
    small |= {"train.steps": 3, "train.validation_samples": 1, "data.workers": 0}
    if name.endswith("best-gpu"):  # three blocks, which are all of them
        small |= {"model.encoder": "facebook/dinov2-small", "model.options.blocks": [2]}
        small |= {"model.options.trained_blocks": 3}
    recipe = load_recipe(name, {"data.root": str(tmp_path), "model.pretrained": False, **small})
    train(recipe, tmp_path / "run", stop_at=2)
    assert None not in [entry["loss"] for entry in read_log(tmp_path / "run")]
