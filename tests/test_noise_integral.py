"""The tiled integral over logit noise, against the direct formula on the same draws."""

import math

import pytest
import torch
from torch.autograd import gradcheck
from torch.autograd.graph import saved_tensors_hooks

from pixeldoubt.common import pieces
from pixeldoubt.likelihoods import LogitNoise, noise_integral
from pixeldoubt.likelihoods.noise_integral import label_losses, mean_softmax, softplus


@pytest.fixture(params=[1, 100, 2**18], autouse=True, ids="tile{}".format)
def _tiles(request, monkeypatch):
    for module in pieces, noise_integral:
        monkeypatch.setattr(module, "piece_size", lambda _: request.param)


def case(scale=1.0):
    shape = 2, 4, 3, 5
    logits = scale * torch.randn(shape, dtype=torch.float64)
    sigma = torch.rand(shape, dtype=torch.float64).to(memory_format=torch.channels_last)
    draws, labels = torch.randn(2, 4, 6, dtype=torch.float64), torch.randint(4, (2, 3, 5))
    return logits.requires_grad_(), sigma.requires_grad_(), draws, labels


def direct_log_probabilities(logits, sigma, draws):
    each = [(logits + sigma * draw[..., None, None]).log_softmax(1) for draw in draws.unbind(2)]
    return torch.stack(each).logsumexp(0) - math.log(len(each))


@pytest.mark.parametrize("scale", [1, 30, 3000])
def test_values_and_gradients_are_those_of_the_direct_formula(scale):
    logits, sigma, draws, labels = case(scale)
    direct = direct_log_probabilities(logits, sigma, draws)
    for found, expected in [
        (mean_softmax(logits, sigma, draws), direct.exp()),
        (label_losses(logits, sigma, draws, labels), -direct.gather(1, labels[:, None])[:, 0]),
    ]:
        torch.testing.assert_close(found, expected)
        outer = torch.randn_like(found)
        ours, theirs = (
            torch.autograd.grad(x, (logits, sigma), outer, retain_graph=True)
            for x in (found, expected)
        )
        torch.testing.assert_close(ours, theirs)


def test_softplus_keeps_its_relative_precision():
    raw = torch.tensor([-80, -30, -17, -5, -1e-3, 0, 1e-3, 5, 17, 30, 1e4]).view(1, -1)
    torch.testing.assert_close(softplus(raw), torch.nn.functional.softplus(raw), rtol=1e-5, atol=0)
    assert gradcheck(softplus, raw.double().requires_grad_())


def test_gradcheck():
    logits, sigma, draws, labels = case()
    assert gradcheck(mean_softmax, (logits, sigma, draws), fast_mode=True)
    assert gradcheck(label_losses, (logits, sigma, draws, labels), fast_mode=True)


@pytest.mark.parametrize("stride", [1, 2])
def test_all_that_is_kept_of_more_draws_is_the_draws(stride):
    def kept(draws):
        output, sizes = torch.randn(1, 6, 4, 4, requires_grad=True), []
        with saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
            LogitNoise(3, draws)(output, torch.zeros(1, 4 * stride, 4 * stride, dtype=torch.uint8))
        return sum(sizes)

    assert kept(202) - kept(2) <= 3 * 200
