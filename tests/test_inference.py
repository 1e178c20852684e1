import copy
import math
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch import nn

from pixeldoubt.common.resampling import Band, resample
from pixeldoubt.errors import UserError
from pixeldoubt.inference import MCDropout, Predictor, SinglePass, combine_classes, combine_depths
from pixeldoubt.likelihoods import ClassDistribution, Gaussian, Laplace, LogitNoise
from pixeldoubt.likelihoods.distributions import Normal


def depth_sample(likelihood, *channels):
    return likelihood.distribution(torch.tensor(channels).float().view(1, -1, 1, 1))


def small_network(channels=2):
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.Dropout(0.5),
        nn.Conv2d(16, channels, 1),
    )


def test_depth_decomposes_into_mean_variance_and_variance_of_means():
    found = combine_depths(depth_sample(Gaussian(), mean, math.log(4)) for mean in (1, 3))
    values = [found.prediction, found.aleatoric, found.epistemic, found.total]
    assert [value.item() for value in values] == pytest.approx([2, 4, 1, 5])


@pytest.mark.parametrize(("scale", "variance"), [(0.5, 2), (2, 32)])
def test_log_laplace_has_a_finite_variance_in_square_metres(scale, variance):
    sample = depth_sample(Laplace(log_depth=True), math.log(2), math.log(scale))
    found = combine_depths([sample], torch.tensor([[3.0]]))
    assert found.prediction.item() == pytest.approx(2)
    assert found.aleatoric.item() == pytest.approx(variance)
    assert found.log_density.item() == pytest.approx(stats.loglaplace(1 / scale, scale=2).logpdf(3))


@pytest.mark.parametrize("depth", [1.2, 2.0, 30.0])
def test_density_and_coverage_are_those_of_the_mixture_itself(depth):
    means, sigmas = np.array([1, 3, 3.5]), np.array([0.2, 0.5, 0.1])
    samples = [
        depth_sample(Gaussian(), *pair) for pair in zip(means, 2 * np.log(sigmas), strict=True)
    ]
    found = combine_depths(samples, torch.tensor([[depth]]))
    expected = np.logaddexp.reduce(stats.norm(means, sigmas).logpdf(depth)) - math.log(3)
    assert found.log_density.item() == pytest.approx(expected, rel=1e-5)
    assert found.cdf.item() == pytest.approx(stats.norm(means, sigmas).cdf(depth).mean(), abs=1e-6)


@pytest.mark.parametrize("means", [(1e30, 1e30), (1e30, 1e30, 2), (2, 1e30), (2, 2)])
def test_samples_that_rule_the_target_out_add_nothing_to_its_density(means):
    found = combine_depths([depth_sample(Gaussian(), x, 0) for x in means], torch.tensor([[3.0]]))
    assert found.log_density.exp().item() == pytest.approx(stats.norm(means).pdf(3).mean())


def test_a_spread_of_millimetres_survives_at_fifty_metres():
    means = (50 + 0.003 * np.random.default_rng(0).standard_normal(50)).astype(np.float32)
    found = combine_depths(depth_sample(Gaussian(), mean, 0) for mean in means)
    assert found.epistemic.item() == pytest.approx(means.astype(float).var(), rel=0.01)


@given(st.integers(0, 1000), st.integers(1, 12), st.floats(0.1, 80))
def test_classes_decompose_into_entropy_and_mutual_information(seed, count, sharpness):
    logits = sharpness * torch.randn(
        count, 1, 5, 3, 4, generator=torch.Generator().manual_seed(seed)
    )
    found = combine_classes(ClassDistribution(x.softmax(1), x) for x in logits)
    probabilities = logits[:, 0].double().softmax(1).numpy()
    total = stats.entropy(probabilities.mean(0))
    aleatoric = stats.entropy(probabilities, axis=1).mean(0)
    np.testing.assert_allclose(found.total, total, atol=2e-6)
    np.testing.assert_allclose(found.aleatoric, aleatoric, atol=2e-6)
    np.testing.assert_allclose(found.epistemic, total - aleatoric, atol=2e-6)
    np.testing.assert_array_equal(found.prediction, found.probabilities.argmax(0))
    variance = logits[:, 0].numpy().var(0).mean(0)
    np.testing.assert_allclose(found.diagnostics["logit_variance"], variance, rtol=1e-4)


def test_logit_noise_alone_is_not_epistemic():
    network, image = small_network(6), torch.rand(3, 8, 8)

    def same_weights_ten_times(images, seed):
        return (next(SinglePass(network)(images)) for _ in range(10))

    for sampler in SinglePass(network), same_weights_ten_times:
        found = Predictor(sampler, LogitNoise(3))(image)
        assert not found.epistemic.any()
        assert found.aleatoric.min() > 0


def test_a_module_without_dropout_is_refused():
    for module in nn.Conv2d(3, 2, 1), nn.Sequential(nn.Conv2d(3, 2, 1), nn.Dropout(0)):
        with pytest.raises(UserError, match="no dropout"):
            MCDropout(module)


def test_batch_norm_modes_and_random_state_are_left_alone():
    network = small_network().train()
    network[3].eval()
    before, images = copy.deepcopy(network), torch.rand(2, 3, 8, 8)
    random_state = torch.get_rng_state()

    passes = MCDropout(network, 3)(images)
    first = next(passes)
    assert [m.training for m in network.modules()] == [m.training for m in before.modules()]
    assert torch.is_grad_enabled()
    assert not torch.equal(first, next(passes))
    torch.testing.assert_close(network.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_pass_does_not_depend_on_the_rest_of_the_batch():
    sampler, images = MCDropout(small_network().train(), 1), torch.rand(2, 3, 8, 8)
    other = torch.stack([images[0], 100 * images[1]])
    assert torch.equal(next(sampler(images))[0], next(sampler(other))[0])


def test_dropout_in_place_does_not_eat_the_input():
    images = torch.ones(1, 3, 8, 8)
    outputs = list(MCDropout(nn.Dropout(0.5, inplace=True), 5)(images))
    assert images.eq(1).all()
    assert outputs[-1].unique().tolist() == [0, 2]


def test_draws_depend_on_the_seed_and_the_image_id_alone():
    sampler, image = MCDropout(small_network(), 4), torch.rand(3, 8, 8)
    first = Predictor(sampler, Gaussian(), seed=1)(image, "a").epistemic
    torch.manual_seed(99)
    assert torch.equal(first, Predictor(sampler, Gaussian(), seed=1)(image, "a").epistemic)
    assert not torch.equal(first, Predictor(sampler, Gaussian(), seed=1)(image, "b").epistemic)
    assert not torch.equal(first, Predictor(sampler, Gaussian(), seed=2)(image, "a").epistemic)


@pytest.mark.parametrize("likelihood", [Gaussian(), LogitNoise(2)])
def test_samples_are_not_kept(likelihood):
    outputs, alive = [], []

    def sampler(images, seed):
        for _ in range(30):
            output = torch.randn(1, likelihood.channels, 8, 8)
            outputs.append(weakref.ref(output.untyped_storage()))
            alive.append(sum(reference() is not None for reference in outputs))
            yield output

    Predictor(sampler, likelihood)(torch.rand(3, 8, 8))
    assert len(alive) == 30
    assert max(alive) <= 2


@given(*[st.integers(1, 9)] * 3, st.integers(0, 30))
def test_bands_make_up_the_resized_maps(height, width, step, more):
    maps, size = torch.randn(1, 2, height, width), (height + more, width + more // 2)
    bands = [Band(size, slice(row, row + step), height) for row in range(0, size[0], step)]
    found = torch.cat([resample(maps[..., band.source, :], band) for band in bands], dim=2)
    torch.testing.assert_close(found, nn.functional.interpolate(maps, size, mode="bilinear"))


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_samples_in_half_precision_give_the_maps_of_the_same_values_in_single(half):
    logits = (12 * torch.randn(1, 5, 8, 8) + torch.randn(50, 1, 5, 8, 8)).to(half)
    probabilities = logits.float().softmax(2).to(half)
    assert half == torch.bfloat16 or (probabilities == 0).any()
    means, target = (40 + torch.randn(50, 1, 8, 8) / 2).to(half), torch.full((8, 8), 40).to(half)

    def maps(dtype):
        classes = combine_classes(map(ClassDistribution, probabilities.to(dtype), logits.to(dtype)))
        samples = (Normal(mean, torch.zeros_like(mean)) for mean in means.to(dtype))
        depths = combine_depths(samples, target.to(dtype))
        found = classes.aleatoric, classes.epistemic, classes.diagnostics["logit_variance"]
        return *found, depths.prediction, depths.epistemic, depths.log_density

    torch.testing.assert_close(maps(half), maps(torch.float32), rtol=0, atol=0)
