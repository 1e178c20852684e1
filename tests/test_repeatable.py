"""Whatever a user's module draws from, the seed decides it, or the module is refused."""

import random

import numpy as np
import pytest
import torch
from torch import nn

import own_networks
from helpers import OWN_MODULE, small_recipe
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.inference import MCDropout, SinglePass
from pixeldoubt.runs import load_run
from pixeldoubt.training import train

SOURCES = {
    "torch": lambda _: torch.rand(()),
    "functional": lambda _: nn.functional.dropout(torch.ones(99), training=True).mean(),
    "numpy": lambda _: np.random.rand(),
    "python": lambda _: random.random(),
    "held by torch": lambda module: torch.rand((), generator=module.torch),
    "held by numpy": lambda module: module.numpy.random() + module.legacy.rand(),
    "held by python": lambda module: module.python.random(),
}
LOOSE = {
    "fresh": lambda _: np.random.default_rng().random(),
    "counted": lambda module: module.calls.append(0) or len(module.calls),
    "at construction": lambda module: module.constant,
}


class Drawing(own_networks.Small):
    def __init__(self, channels, source):
        super().__init__(channels)
        self.source, self.calls, self.constant = source, [], np.random.default_rng().random()
        self.torch, self.python = torch.Generator(), random.Random()
        self.numpy, self.legacy = np.random.default_rng(), np.random.RandomState()

    def forward(self, images):
        return super().forward(images) * (1 + 0.1 * (SOURCES | LOOSE)[self.source](self))


def recipe(camvid, source, **settings):
    module = {"model.module": f"{__name__}:Drawing", "model.options": {"source": source}}
    return small_recipe("camvid", camvid, **OWN_MODULE | module | settings)


@pytest.mark.parametrize("sampler", [SinglePass, lambda x: MCDropout(x, 4)], ids=["one", "four"])
@pytest.mark.parametrize("source", SOURCES)
def test_the_seed_alone_decides_the_samples(source, sampler):
    module, images = Drawing(2, source), torch.rand(1, 3, 8, 8)
    sample = sampler(module)
    first, other, again = (torch.cat(list(sample(images, seed))) for seed in (0, 1, 0))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_the_callers_own_streams_go_on_as_if_nothing_had_been_drawn():
    def draws(between):
        random.seed(1)
        np.random.seed(1)
        between()
        return random.random(), np.random.rand()

    sampler = SinglePass(Drawing(2, "numpy"))
    assert draws(lambda: next(sampler(torch.rand(1, 3, 8, 8)))) == draws(lambda: None)


@pytest.mark.parametrize(("source", "dropout"), [("torch", 0), ("held by numpy", 0.2)])
def test_a_run_resumes_and_scores_the_same_each_time(camvid, tmp_path, source, dropout):
    for name, stop in ("whole", None), ("resumed", 2), ("resumed", None):
        train(recipe(camvid, source, **{"model.dropout": dropout}), tmp_path / name, stop_at=stop)
    first, second = (
        Evaluation(load_run(tmp_path / x)).perform().record for x in ("whole", "resumed")
    )
    assert (first["run"], first["metrics"]) == (second["run"], second["metrics"])


@pytest.mark.parametrize("source", LOOSE)
def test_what_no_seed_reaches_is_refused_before_training(camvid, tmp_path, source):
    with pytest.raises(UserError, match="same weights, image and seed"):
        train(recipe(camvid, source), tmp_path)
    assert not list(tmp_path.iterdir())


def test_and_before_scoring(camvid, tmp_path, monkeypatch):
    monkeypatch.setitem(SOURCES, "torch", lambda _: 0)
    train(recipe(camvid, "torch"), tmp_path)
    monkeypatch.setitem(SOURCES, "torch", lambda module: LOOSE["fresh"](module) / 1000)
    with pytest.raises(UserError, match="same weights, image and seed"):
        Evaluation(load_run(tmp_path))
