"""Convex upsampling, and the light decoder with a guide."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from helpers import LIGHT, small_recipe
from pixeldoubt.errors import UserError
from pixeldoubt.inference import MCDropout
from pixeldoubt.models import ModelConfig, build_network
from pixeldoubt.models.guided_upsampling import (
    Guide,
    bilinear_weights,
    convex_upsample,
    local_contrast,
)
from pixeldoubt.training import train


def light_network(stride, **settings):
    options = {"blocks": [0], "guide": 8}
    config = ModelConfig("facebook/dinov2-small", "light", options, stride=stride, **settings)
    return build_network(config, channels=3).eval()


@pytest.fixture(scope="module")
def network():
    return light_network(stride=2, dropout=0.3)


@pytest.mark.parametrize("factor", [1, 2, 4])
def test_bilinear_weights_give_torchs_bilinear_upsampling(factor):
    maps = torch.randn(2, 3, 4, 5)
    weights = bilinear_weights(factor).expand(2, 4, 5, -1, -1, -1)
    expected = F.interpolate(maps, scale_factor=factor, mode="bilinear")
    torch.testing.assert_close(convex_upsample(maps, weights), expected)


def test_each_pixel_is_the_weighted_mean_of_the_cells_around_its_own():
    maps = torch.randn(2, 3, 4, 5)
    weights = torch.randn(2, 4, 5, 2, 2, 9).softmax(-1)

    expected = torch.zeros(2, 3, 8, 10)
    for y, x, neighbour in itertools.product(range(8), range(10), range(9)):
        row = min(max(y // 2 + neighbour // 3 - 1, 0), 3)
        column = min(max(x // 2 + neighbour % 3 - 1, 0), 4)
        weight = weights[:, y // 2, x // 2, y % 2, x % 2, neighbour]
        expected[:, :, y, x] += weight[:, None] * maps[:, :, row, column]
    torch.testing.assert_close(convex_upsample(maps, weights), expected)


def test_local_contrast_hardly_changes_with_the_exposure():
    images = 0.5 + 0.5 * torch.rand(1, 3, 24, 32)
    contrast = local_contrast(images)
    assert (local_contrast(images / 2) - contrast).std() < 0.05 * contrast.std()


@pytest.mark.parametrize("level", [0.0, 0.4])
def test_a_plain_image_has_no_contrast(level):
    images = torch.full((1, 3, 4, 20), level)
    torch.testing.assert_close(local_contrast(images), torch.zeros_like(images))


def test_the_guide_sees_the_image_before_its_normalisation(network):
    images = torch.rand(1, 3, 40, 56)
    seen = []
    with network.encoder.guide.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs)):
        network(images)
    torch.testing.assert_close(seen, [images])


def test_a_new_guide_is_nearly_bilinear():
    weights = Guide(stride=4, factor=2, channels=8)(torch.rand(2, 3, 16, 20)).weights
    assert weights.shape == (2, 4, 5, 2, 2, 9)
    torch.testing.assert_close(weights.sum(-1), torch.ones(2, 4, 5, 2, 2))
    assert (weights - bilinear_weights(2)).abs().max() < 0.15


def test_a_guide_learns_to_put_an_edge_where_the_image_has_it():
    def images_and_maps(edges):
        is_right = (torch.arange(24) >= edges.view(-1, 1, 1, 1)).expand(-1, 1, 4, -1).float()
        return is_right.expand(-1, 3, -1, -1), F.avg_pool2d(is_right, 4), is_right

    images, coarse, sharp = images_and_maps(torch.arange(8, 16))
    guide = Guide(stride=4, factor=4, channels=8)
    optimiser = torch.optim.Adam(guide.parameters(), lr=0.02)
    for _ in range(60):
        error = F.mse_loss(convex_upsample(coarse, guide(images).weights), sharp)
        optimiser.zero_grad()
        error.backward()
        optimiser.step()
    bilinear_error = F.mse_loss(F.interpolate(coarse, scale_factor=4, mode="bilinear"), sharp)
    assert error < bilinear_error / 10


@pytest.mark.parametrize(("stride", "size"), [(1, (37, 53)), (3, (13, 18)), (8, (5, 7))])
def test_the_output_is_on_the_grid_of_any_stride(stride, size):
    with torch.no_grad():
        assert light_network(stride)(torch.rand(1, 3, 37, 53)).shape == (1, 3, *size)


def test_the_guide_runs_once_for_all_samples_of_an_image(network):
    calls = []
    sampler = MCDropout(network, samples=5)
    with network.encoder.guide.register_forward_hook(lambda *_: calls.append(1)):
        first, *others = sampler(torch.rand(1, 3, 40, 56))
    assert len(calls) == 1
    assert sampler.obstacle is None
    assert first.shape == (1, 3, 20, 28)
    assert not any(torch.equal(first, other) for other in others)


def test_the_loss_trains_every_weight_of_the_guide(network):
    parameters = list(network.encoder.guide.parameters())
    gradients = torch.autograd.grad(network(torch.rand(2, 3, 40, 56)).square().sum(), parameters)
    assert all(gradient.any() for gradient in gradients)


def test_a_stored_recipe_without_the_option_has_no_guide_and_upsamples_bilinearly():
    config = ModelConfig("facebook/dinov2-small", "light", {"blocks": [0]}, stride=2)
    network = build_network(config, channels=3).eval()
    assert not any("guide" in name for name in network.state_dict())
    with torch.no_grad():
        features, output = network.features(torch.rand(1, 3, 40, 56))
        expected = F.interpolate(network.head(features), scale_factor=2, mode="bilinear")
    torch.testing.assert_close(output, expected)


def test_a_depth_run_trains_with_a_guide_and_its_weights_suit_only_its_stride(nyuv2, tmp_path):
    settings = LIGHT | {"train__steps": 1, "eval__novelty": None}
    train(small_recipe("nyuv2", nyuv2, **settings), tmp_path / "first")
    settings |= {"model__stride": 1, "train__start_from": str(tmp_path / "first")}
    with pytest.raises(UserError, match=r"model\.stride is 2 there and 1 here"):
        train(small_recipe("nyuv2", nyuv2, **settings), tmp_path / "second")
