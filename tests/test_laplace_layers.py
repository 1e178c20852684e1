"""Last-layer Laplace on wrapped networks, for each kind of last layer."""

import copy
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn

from outsiders import CLASSES, SIZE, Legible
from pixeldoubt import evaluate, wrap
from pixeldoubt.errors import UserError
from pixeldoubt.inference.laplace import LastLayerLaplace

SAMPLER = "laplace(prior=2, temperature=5)"
WIDTH = 2


class Net(nn.Module):
    """Features at half the photo's size, and a last layer that `finish` calls on them."""

    def __init__(self, last, finish=None):
        super().__init__()
        self.body = nn.Conv2d(3, WIDTH, 2, stride=2)
        self.last = last
        self.finish = finish or (lambda last, maps: last(maps))

    def forward(self, images):
        return self.finish(self.last, torch.tanh(self.body(4 * images - 2)))


class Standardised(nn.Conv2d):
    def forward(self, maps):
        return F.conv2d(maps, self.weight / self.weight.std(), self.bias)


def on_a_grid(last, maps):
    return last(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def on_tokens(last, maps):
    return last(maps.flatten(2).mT).mT.unflatten(2, maps.shape[2:])


def to_the_photos_size(last, maps):
    return last(maps, output_size=SIZE)


def pointwise(then=lambda output: output, channels=3):
    return Net(nn.Conv2d(WIDTH, channels, 1), lambda last, maps: then(last(maps)))


def tied():
    network = nn.Sequential(nn.Conv2d(3, 3, 1), nn.Tanh(), nn.Conv2d(3, 3, 1))
    network[2].weight = network[0].weight
    return network


def under_autocast(last, maps):
    with torch.autocast("cpu"):
        return last(maps)


LAYERS = {
    "transposed": lambda n: Net(nn.ConvTranspose2d(WIDTH, n, 2, stride=2)),
    "transposed, uneven": lambda n: Net(
        nn.ConvTranspose2d(WIDTH, n, (3, 2), (2, 3), (3, 0), (1, 2), dilation=(2, 1))
    ),
    "transposed, output_size": lambda n: Net(
        nn.ConvTranspose2d(WIDTH, n, 3, stride=2, padding=1, bias=False), to_the_photos_size
    ),
    "linear on a grid": lambda n: Net(nn.Linear(WIDTH, n), on_a_grid),
    "linear on tokens": lambda n: Net(nn.Linear(WIDTH, n, bias=False), on_tokens),
    "strided": lambda n: Net(nn.Conv2d(WIDTH, n, (3, 2), (2, 1), (2, 0), dilation=(1, 2))),
    "valid": lambda n: Net(nn.Conv2d(WIDTH, n, 3, padding="valid")),
    "reflected": lambda n: Net(nn.Conv2d(WIDTH, n, (2, 4), padding="same", padding_mode="reflect")),
    "float64": lambda n: pointwise(channels=n).double(),
}

REFUSED = {
    "grouped": (lambda: nn.Conv2d(3, 3, 1, groups=3), "is grouped"),
    "pixel shuffle": (lambda: pointwise(nn.PixelShuffle(2), 12), "that layer has 12"),
    "patches": (
        lambda: Net(nn.Linear(WIDTH, 12), lambda *x: F.pixel_shuffle(on_tokens(*x), 2)),
        "that layer has 12",
    ),
    "scale": (lambda: pointwise(lambda x: 1.01 * x), "no scale or activation"),
    "idle activation": (lambda: pointwise(lambda x: F.relu(x + 9)), "no scale or activation"),
    "reordered": (lambda: pointwise(lambda x: x.flip(1)), "no scale or activation"),
    "flipped": (lambda: pointwise(lambda x: x.flip(3)), "not cropped, padded or flipped"),
    "cropped": (lambda: pointwise(lambda x: x[..., :8]), "not cropped, padded or flipped"),
    "weight_norm": (
        lambda: Net(nn.utils.parametrizations.weight_norm(nn.Conv2d(WIDTH, 3, 1))),
        "Remove the parametrisation",
    ),
    "standardised": (lambda: Net(Standardised(WIDTH, 3, 1)), "a plain last layer"),
    "tied": (tied, "shares them with no other"),
    "used later": (
        lambda: Net(nn.Conv2d(WIDTH, 3, 1), lambda last, x: last(x) + F.conv2d(x, last.weight)),
        "shares them with no other",
    ),
    "twice": (lambda: Net(nn.Conv2d(WIDTH, 3, 1), lambda last, x: last(x) + last(-x)), "runs once"),
    "bfloat16": (lambda: pointwise().bfloat16(), r"\.float\(\)"),
    "autocast": (lambda: Net(nn.Conv2d(WIDTH, 3, 1), under_autocast), "without autocast"),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    return Legible(tmp_path_factory.mktemp("classes"), "segmentation", val=1, test=1)


@pytest.fixture(scope="module")
def depths(tmp_path_factory):
    return Legible(tmp_path_factory.mktemp("depths"), "depth", val=1, test=1)


def evaluated(network, data, sampler=SAMPLER, samples=2, **flags):
    method = wrap(network, CLASSES, normalise="none")
    return evaluate(method, data.file, sampler=sampler, samples=samples, device="cpu", **flags)


def fitted_sampler(network):
    """Return a sampler with the state that the test's one evaluation has left in the cache."""
    (path,) = Path(os.environ["PIXELDOUBT_CACHE"]).glob("networks/*/fitted/laplace-*")
    wrapped = wrap(network, CLASSES, normalise="none").network
    wrapped.see_example(torch.rand(1, 3, *SIZE))
    sampler = LastLayerLaplace(wrapped, 2)
    sampler.state = load_file(path)
    return sampler


def as_batch(images):
    return torch.tensor(images).permute(0, 3, 1, 2) / 255


def outputs_and_jacobians(network, images):
    """Return the (C, N) outputs, and their (C, N, P) derivatives in the last layer's parameters."""
    network = copy.deepcopy(network).double().requires_grad_(False)
    parameters = dict(network.last.named_parameters(prefix="last"))

    def outputs(values):
        output = torch.func.functional_call(network, values, as_batch(images).double())
        return output.transpose(0, 1).flatten(1)

    parts = torch.func.jacfwd(outputs)(parameters).values()
    return outputs(parameters), torch.cat([part.flatten(2) for part in parts], dim=2)


def posterior_variances(network, data, information, prior=2, temperature=5):
    """Return the (C, N) variances of the test photo's outputs under Bayesian linear regression."""
    outputs, train = outputs_and_jacobians(network, data.images["train"])
    _, test = outputs_and_jacobians(network, data.images["test"])
    curvature = torch.einsum("cn,cnp,cnq->pq", information(outputs), train, train)
    covariance = (prior * torch.eye(len(curvature)) + curvature / temperature).inverse()
    return torch.einsum("cnp,pq,cnq->cn", test, covariance, test)


@pytest.mark.parametrize("name", LAYERS)
def test_the_logits_vary_as_their_jacobian_says(name, classes, monkeypatch):
    network = LAYERS[name](3)
    evaluated(network, classes)
    expected = posterior_variances(network, classes, lambda x: x.softmax(0) * (1 - x.softmax(0)))

    # The squared effects of each unit vector of noise sum to the variance, with no sampling error.
    sampler = fitted_sampler(network)
    images = as_batch(classes.images["test"])
    variances = 0
    for unit in torch.eye(sampler.state["roots"].shape[1]):
        monkeypatch.setattr(torch, "randn_like", lambda like, x=unit: x[:, None].expand_as(like))
        with torch.no_grad():
            first, opposite = sampler(images, 0)
        variances += ((first - opposite)[0].flatten(1).double() / 2) ** 2
    torch.testing.assert_close(variances, expected, rtol=1e-3, atol=1e-7)


def test_the_epistemic_variance_of_depth_is_that_of_bayesian_linear_regression(depths):
    network = LAYERS["transposed"](1)
    nn.init.constant_(network.last.bias, 4)
    with torch.no_grad():
        errors = network(as_batch(depths.images["val"]))[:, 0].numpy() - depths.targets["val"]
    noise = np.square(errors).mean()
    expected = posterior_variances(network, depths, lambda x: torch.ones_like(x) / noise)

    method = wrap(network, task="depth", normalise="none")
    record = evaluate(method, depths.file, sampler=SAMPLER, samples=200, device="cpu")
    assert record.overall["epistemic_mean"] == pytest.approx(expected.mean().item(), rel=0.2)


@pytest.mark.parametrize(
    "settings", [{"mode": "nearest"}, {"mode": "bicubic", "align_corners": True}]
)
def test_an_unlabelled_photo_is_one_observation_however_the_output_is_resized(settings, classes):
    network = pointwise(lambda x: F.interpolate(x, SIZE, **settings))
    photos = classes.file.with_suffix("") / "train" / "images"
    record = evaluated(network, classes, "laplace", fit_on=str(photos))
    ((_, temperature),) = record.method["prior_and_temperature"]
    assert temperature == 8 * 12


def test_without_labels_the_scale_of_the_features_does_not_matter(classes):
    network = Net(nn.Conv2d(WIDTH, 3, 1, bias=False))
    rescaled = Net(copy.deepcopy(network.last), lambda last, maps: last(100 * maps))
    rescaled.body = network.body
    rescaled.last.weight.data /= 100
    photos = str(classes.file.with_suffix("") / "train" / "images")
    expected = evaluated(network, classes, "laplace", fit_on=photos).overall["epistemic_mean"]
    actual = evaluated(rescaled, classes, "laplace", fit_on=photos).overall["epistemic_mean"]
    assert actual == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", REFUSED)
def test_a_network_that_is_not_linear_in_its_last_weights_is_refused(name, classes):
    build, message = REFUSED[name]
    network = build()
    before = copy.deepcopy(network.state_dict())
    with pytest.raises(UserError, match=message):
        evaluated(network, classes)
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_sampling_leaves_the_module_as_it_was(mode, classes):
    with mode():
        network = LAYERS["transposed"](3).requires_grad_(False)
    before = copy.deepcopy(network.state_dict())
    addresses = [weight.data_ptr() for weight in network.parameters()]

    def assert_unchanged():
        torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
        assert [weight.data_ptr() for weight in network.parameters()] == addresses
        assert not any(weight.requires_grad for weight in network.parameters())
        assert all(layer.training and not layer._forward_hooks for layer in network.modules())

    assert evaluated(network, classes, "laplace").overall["epistemic_mean"] > 0
    assert_unchanged()

    outputs = fitted_sampler(network)(as_batch(classes.images["test"]), 0)
    next(outputs)
    assert_unchanged()

    def interrupt(last, maps):
        raise KeyboardInterrupt

    network.finish = interrupt
    with pytest.raises(KeyboardInterrupt):
        next(outputs)
    assert_unchanged()
