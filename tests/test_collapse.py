import json

import pytest
import torch
from torch import nn

from pixeldoubt.cli import main
from pixeldoubt.likelihoods import build_likelihood
from pixeldoubt.studies.collapse import problem
from pixeldoubt.studies.collapse.networks import Networks
from pixeldoubt.studies.collapse.training import LOSSES, Batch, BatchTrainer


def trained(loss, rates=(1e-3, 1e-2), optimiser="adam", steps=10, seeds=2):
    trainer = BatchTrainer(Batch(loss, optimiser, "relu", 16, rates, seeds, steps))
    trainer.train()
    return trainer


def test_the_data_is_the_stated_function_with_the_stated_noise():
    x, y = problem.training_data(0, 300, 100)
    noise = y - torch.sin(4 * x) - x / 2
    thirds = x < -1 / 3, x.abs() < 1 / 3, x > 1 / 3
    assert [noise[third].std() for third in thirds] == pytest.approx([0.005, 0.1, 0.6], rel=0.03)


@pytest.mark.parametrize("optimiser", ["adam", "sgd"])
@pytest.mark.parametrize("loss", ["Gaussian", "learnt floor", "evidential"])
def test_a_network_in_a_batch_learns_as_a_plain_one_does(loss, optimiser):
    likelihood = build_likelihood(LOSSES[loss])
    layers = nn.Linear(1, 128), nn.Linear(128, 128), nn.Linear(128, likelihood.channels)
    network = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
    start = Networks([1], "relu", likelihood.channels, 0).parameters()
    for parameter, weight in zip(network.parameters(), start, strict=True):
        parameter.data = weight.detach().view_as(parameter)
    parameters = [*network.parameters(), *likelihood.parameters()]
    rules = {"adam": torch.optim.Adam, "sgd": lambda *args: torch.optim.SGD(*args, momentum=0.9)}
    rule, norms = rules[optimiser](parameters, 3e-3), []
    for x, y in zip(*problem.training_data(1, 10, 16), strict=True):
        output = network(x[:, None]) * (torch.tensor([1, 2]) if loss == "Gaussian" else 1)
        rule.zero_grad()
        likelihood(
            output[..., None, None], y[:, None, None], x.isfinite()[:, None, None]
        ).backward()
        norms.append(nn.utils.get_total_norm([p.grad for p in parameters]).item())
        rule.step()

    batch = trained(loss, (1e-3, 3e-3), optimiser)
    for parameter, weights in zip(parameters, batch.parameters(), strict=True):
        torch.testing.assert_close(weights[3].view_as(parameter), parameter, atol=1e-4, rtol=0)
    assert batch.trials()[3].largest_gradient == pytest.approx(max(norms), rel=1e-3)


def test_faithful_learns_the_mean_of_squared_error():
    plain, faithful = (trained(loss).trials() for loss in ("squared error", "faithful"))
    for one, other in zip(plain, faithful, strict=True):
        assert one.error == pytest.approx(other.error, rel=1e-3)


def test_a_network_that_fails_is_named_and_harms_no_other():
    healthy, diverged = trained("β = 1", (1e-2, 1e6), "sgd", steps=200, seeds=1).trials()
    assert (healthy.outcome, diverged.outcome) == ("healthy", "diverged")
    wrecked = trained("Gaussian", (0.3,), steps=200, seeds=6).trials()
    collapsed = [trial for trial in wrecked if trial.outcome == "collapse"]
    assert collapsed
    assert all(max(trial.coverage) > 0.5 < max(trial.error) for trial in collapsed)


def test_one_command_writes_a_record_a_table_and_a_plot(tmp_path, refused):
    command = ["collapse", "--out", str(tmp_path), "--seeds=2", "--steps=5"]
    assert main(command) == 0
    assert {path.name for path in tmp_path.iterdir()} == {
        f"reported.{x}" for x in ("json", "md", "png")
    }
    assert len(json.loads((tmp_path / "reported.json").read_bytes())["trials"]) == 5 * 2 * 2
    assert "steps is 5 there and 6 here" in refused(*command, "--steps=6")
