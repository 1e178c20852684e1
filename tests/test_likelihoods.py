import math
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from pixeldoubt.common.resampling import resample, upsample_chosen
from pixeldoubt.common.targets import VOID
from pixeldoubt.contracts import LikelihoodContract
from pixeldoubt.errors import UserError
from pixeldoubt.inference import combine_depths
from pixeldoubt.likelihoods import (
    LIKELIHOODS,
    AbsoluteError,
    BetaNLL,
    Evidential,
    Faithful,
    Gaussian,
    Laplace,
    LikelihoodConfig,
    LogitNoise,
    Softmax,
    SquaredError,
    build_likelihood,
)
from pixeldoubt.likelihoods.depth import LOG_SCALE_BOUNDS


def pixel(*channels):
    return torch.tensor(channels, dtype=torch.float64).view(1, -1, 1, 1).requires_grad_()


def target(value, dtype=torch.float64):
    return torch.tensor(value, dtype=dtype).view(1, 1, 1)


def gradient(loss, output):
    return torch.autograd.grad(loss, output)[0]


class TestContract(LikelihoodContract):
    @pytest.fixture(autouse=True, params=LIKELIHOODS)
    def _each(self, request):
        self.name = request.param

    def test_a_head_of_the_wrong_width_is_refused(self):
        likelihood, _, truth = self._batch()
        with pytest.raises(ValueError, match=f"B, {likelihood.channels}, h, w"):
            likelihood(torch.zeros(2, likelihood.channels + 1, 6, 8), truth)


class TestSegmentation:
    def test_softmax_is_cross_entropy(self):
        output, labels = 50 * torch.randn(2, 5, 6, 8), torch.randint(5, (2, 6, 8))
        labels[:, 0] = VOID
        expected = F.cross_entropy(output, labels, ignore_index=VOID)
        assert Softmax(5)(output, labels).item() == pytest.approx(expected.item())

    @pytest.mark.parametrize("size", [(6, 8), (3, 4)])
    def test_full_balance_is_the_mean_over_classes_of_each_ones_mean_loss(self, size):
        output, labels = torch.randn(2, 4, *size), torch.randint(9, (2, 6, 8)).clamp(max=2)
        labels[:, 0] = VOID
        counts = torch.bincount(labels[labels != VOID], minlength=4)  # none of the last class
        plain, balanced = Softmax(4), Softmax(4)
        balanced.balance((counts / counts.sum()).tolist(), power=1)
        expected = np.mean([plain(output, labels, labels == label).item() for label in range(3)])
        assert balanced(output, labels).item() == pytest.approx(expected, rel=1e-5)

    def test_class_weights_follow_the_power_and_are_not_saved(self):
        likelihood = LogitNoise(2)
        likelihood.balance([0.9, 0.1], power=0.5)
        assert likelihood.class_weights.tolist() == pytest.approx([1 / 1.2, 3 / 1.2])
        assert not likelihood.state_dict()

    @pytest.mark.parametrize(("logit", "published"), [(0, 0.693), (2, 0.320)])
    def test_logit_noise_is_the_log_of_the_mean_probability(self, logit, published):
        # The difference of the two logits has σ = 2√2 only if each class has its own draw.
        difference = stats.norm(logit, 2 * math.sqrt(2))
        exact = -math.log(
            integrate.quad(lambda x: special.expit(x) * difference.pdf(x), -40, 40)[0]
        )
        assert exact == pytest.approx(published, abs=2e-3)

        raw_sigma = math.log(math.expm1(2))
        output = pixel(logit, 0, raw_sigma, raw_sigma).expand(200, -1, -1, -1)
        probabilities = LogitNoise(2, draws=200).distribution(output).probabilities
        assert -probabilities[:, 0].mean().log().item() == pytest.approx(exact, abs=5e-3)
        loss = LogitNoise(2, draws=2000)(output[:20], torch.zeros(20, 1, 1, dtype=torch.long))
        assert loss.item() == pytest.approx(exact, abs=5e-3)

    def test_logit_noise_grows_where_the_logits_are_wrong(self):
        output = pixel(4, 0, 0, 0)
        slope = gradient(LogitNoise(2)(output, target(1, torch.long)), output)
        assert (slope[0, 2:] < 0).all()

    def test_a_coarse_head_upsamples_probabilities_whatever_the_likelihood(self):
        logits, labels = torch.randn(2, 4, 3, 4), torch.randint(4, (2, 12, 16))
        probabilities = F.interpolate(logits.softmax(1), (12, 16), mode="bilinear")
        expected = F.nll_loss(probabilities.log(), labels).item()
        silent = torch.cat([logits, torch.full_like(logits, -40)], dim=1)
        for likelihood, output in (Softmax(4), logits), (LogitNoise(4), silent):
            assert likelihood(output, labels).item() == pytest.approx(expected, rel=1e-5)
            found = likelihood.distribution(output, (12, 16)).probabilities
            torch.testing.assert_close(found, probabilities)

    def test_a_temperature_divides_the_logits_and_their_noise(self):
        output, labels = torch.randn(2, 6, 4, 5, dtype=torch.float64), torch.randint(3, (2, 4, 5))
        torch.manual_seed(1)
        loss = LogitNoise(3, draws=6, temperature=0.4)(output.requires_grad_(), labels)
        torch.manual_seed(1)
        draws = torch.randn(3, 2, 3, 1, 1).double()
        noisy = output[:, :3] + F.softplus(output[:, 3:]) * torch.cat([draws, -draws])
        expected = F.nll_loss((noisy / 0.4).softmax(2).mean(0).log(), labels)
        assert loss.item() == pytest.approx(expected.item())
        torch.testing.assert_close(gradient(loss, output), gradient(expected, output))

    @pytest.mark.parametrize("temperature", [0.1, 1, 5])
    def test_a_new_head_gives_the_classes_shares_at_any_temperature(self, temperature):
        likelihood = LogitNoise(2, temperature=temperature)
        output = likelihood.initial_output(torch.tensor([0, 1, 1, 1])).view(1, -1, 1, 1)
        found = likelihood.distribution(output)
        assert found.probabilities.flatten().tolist() == pytest.approx([0.25, 0.75], abs=2e-3)
        assert found.logit_sigma.max() < 0.06

    @pytest.mark.parametrize("draws", [0, 1, 3])
    def test_draws_that_cannot_pair_are_refused(self, draws):
        with pytest.raises(UserError, match="even"):
            LogitNoise(2, draws)


class TestDepth:
    @pytest.mark.parametrize("floor", [None, 0.05])
    @pytest.mark.parametrize("log_depth", [False, True])
    @pytest.mark.parametrize("depths", [[1, 2, 300], [2, 2, 2]])
    def test_a_new_faithful_head_has_the_error_of_its_mean(self, depths, log_depth, floor):
        likelihood = Faithful(floor, log_depth, learn_floor=floor is not None)
        output = likelihood.initial_output(torch.tensor(depths).float()).view(1, 2, 1, 1)
        modelled = np.log(depths) if log_depth else np.array(depths)
        error = np.sqrt(np.mean((modelled - np.median(modelled)) ** 2))
        sigma = likelihood.noise(output, (1, 1)).sigma.item()
        assert sigma == pytest.approx(max(error, floor or 0), abs=1e-3)

    @given(st.floats(-1, 3), st.floats(0.05, 3), st.floats(0.1, 20))
    def test_distributions_agree_with_scipy(self, location, scale, depth):
        median, log_scale = math.exp(location), math.log(scale)
        cases = [
            (Gaussian(), 2 * log_scale, stats.norm(location, scale)),
            (Laplace(), log_scale, stats.laplace(location, scale)),
            (Gaussian(log_depth=True), 2 * log_scale, stats.lognorm(scale, scale=median)),
            (Laplace(log_depth=True), log_scale, stats.loglaplace(1 / scale, scale=median)),
        ]
        for likelihood, raw, oracle in cases:
            found = likelihood.distribution(pixel(location, raw))
            assert found.prediction.item() == pytest.approx(oracle.median())
            assert found.log_density(target(depth)).item() == pytest.approx(oracle.logpdf(depth))
            assert found.cdf(target(depth)).item() == pytest.approx(oracle.cdf(depth), abs=1e-12)
            if not likelihood.log_depth:
                assert found.variance.item() == pytest.approx(oracle.var())

    @given(st.floats(-1, 3), st.floats(-4, 4), st.floats(0.1, 20), st.booleans())
    def test_losses_are_the_closed_forms(self, mu, s, depth, log_depth):
        residual = (math.log(depth) if log_depth else depth) - mu
        gaussian = 0.5 * math.exp(-s) * residual**2 + 0.5 * s
        laplace = abs(residual) * math.exp(-s) + s
        for likelihood, expected in [
            (Gaussian(log_depth=log_depth), gaussian),
            (BetaNLL(log_depth=log_depth), math.exp(s) ** 0.5 * gaussian),
            (Laplace(log_depth=log_depth), laplace),
            (Laplace(beta=0.5, log_depth=log_depth), math.exp(s) ** 0.5 * laplace),
            (Faithful(log_depth=log_depth), 0.5 * residual**2 + gaussian),
            (SquaredError(log_depth), 0.5 * residual**2),
            (AbsoluteError(log_depth), abs(residual)),
        ]:
            output = pixel(mu, s)[:, : likelihood.channels]
            assert likelihood(output, target(depth)).item() == pytest.approx(expected, abs=1e-9)

    @given(st.floats(-1, 3), st.floats(-4, 4), st.floats(0.1, 20))
    def test_gradients_are_the_closed_forms(self, mu, s, depth):
        r, variance, b = depth - mu, math.exp(s), math.exp(s)
        of_log_variance, sign = 0.5 - 0.5 * r**2 / variance, np.sign(r)
        for likelihood, expected in [
            (Gaussian(), [-r / variance, of_log_variance]),
            (BetaNLL(0), [-r / variance, of_log_variance]),
            (BetaNLL(0.5), [-r / variance**0.5, variance**0.5 * of_log_variance]),
            (BetaNLL(1), [-r, variance * of_log_variance]),
            (Faithful(), [-r, of_log_variance]),
            (Laplace(), [-sign / b, 1 - abs(r) / b]),
            (SquaredError(), [-r]),
            (AbsoluteError(), [-sign]),
        ]:
            output = pixel(*[mu, s][: likelihood.channels])
            found = gradient(likelihood(output, target(depth)), output).flatten().tolist()
            assert found == pytest.approx(expected, abs=1e-9)

    @given(st.floats(-1, 3), *[st.floats(-4, 6)] * 3, st.floats(0.1, 20), st.booleans())
    def test_evidential_is_students_t_with_a_penalty(self, mu, a, b, c, depth, log_depth):
        value = math.log(depth) if log_depth else depth

        def oracle(raw):
            nu, excess, beta = np.logaddexp(0, raw[1:])
            alpha = 1 + excess
            student = stats.t(2 * alpha, raw[0], math.sqrt(beta * (1 + nu) / (nu * alpha)))
            loss = 0.03 * abs(value - raw[0]) * (2 * nu + alpha) - student.logpdf(value)
            return loss, student, beta / excess, beta / (nu * excess)

        raw = np.array([mu, a, b, c])
        assume(abs(value - mu) > 1e-3)  # the penalty has a corner there
        expected, student, aleatoric, epistemic = oracle(raw)
        likelihood, output = Evidential(0.03, log_depth), pixel(*raw)
        loss = likelihood(output, target(depth))
        assert loss.item() == pytest.approx(expected)
        slopes = [(oracle(raw + h)[0] - oracle(raw - h)[0]) / 2e-6 for h in 1e-6 * np.eye(4)]
        assert gradient(loss, output).flatten().tolist() == pytest.approx(slopes, abs=1e-5)

        found = combine_depths([likelihood.distribution(output.detach())], target(depth)[0])
        to_metres, jacobian = (math.exp(2 * mu), value) if log_depth else (1, 0)
        assert student.var() == pytest.approx(aleatoric + epistemic)
        assert found.aleatoric.item() == pytest.approx(aleatoric * to_metres)
        assert found.epistemic.item() == pytest.approx(epistemic * to_metres)
        assert found.cdf.item() == pytest.approx(student.cdf(value))
        assert found.log_density.item() == pytest.approx(student.logpdf(value) - jacobian)

    @pytest.mark.parametrize("raw", list(product([-1e4, 0, 1e5], repeat=3)), ids=str)
    def test_evidential_keeps_both_kinds_in_float32_at_its_bounds(self, raw):
        output = pixel(2, *raw).detach()
        single, double = (
            combine_depths([Evidential().distribution(x)], target(2.5, x.dtype)[0])
            for x in (output.float(), output)
        )
        for name in "aleatoric", "epistemic", "log_density":
            assert getattr(single, name).item() == pytest.approx(getattr(double, name).item(), 2e-3)

    def test_a_learnt_floor_finds_the_noise_where_the_head_is_silent(self):
        likelihood, depth = Gaussian(0.02, learn_floor=True), 5 + 0.005 * torch.randn(1, 100, 100)
        output = torch.tensor([5.0, -20]).view(1, 2, 1, 1).expand(1, 2, 100, 100)
        likelihood(output, depth).backward()
        sigma = 0.02 + 1e-4  # the softplus has a bound of its own
        slope = 0.02 / sigma * (1 - (depth - 5).square().mean().item() / sigma**2)
        assert likelihood.log_floor.grad.item() == pytest.approx(slope, rel=1e-3)

        optimiser = torch.optim.Rprop(likelihood.parameters(), lr=0.1)
        for _ in range(40):
            optimiser.zero_grad()
            likelihood(output, depth).backward()
            optimiser.step()
        found = likelihood.distribution(output).variance.sqrt().mean().item()
        assert found == pytest.approx(0.005, rel=0.02)

    def test_a_negative_nll_is_legitimate(self):
        found = Gaussian().distribution(pixel(2, math.log(0.1**2)))
        assert -found.log_density(target(2)).item() == pytest.approx(-1.3836, abs=1e-4)

    @pytest.mark.parametrize("log_variance", [-33.0, 33.0])
    def test_extreme_log_variances_and_a_masked_nan_stay_finite(self, log_variance):
        output = torch.tensor([[1.0, 1.0], [log_variance] * 2]).view(1, 2, 1, 2).requires_grad_()
        loss = Gaussian()(output, torch.tensor([[[2, math.nan]]]), torch.tensor([[[True, False]]]))
        assert loss.isfinite()
        assert gradient(loss, output).isfinite().all()

    def test_beta_weights_are_detached(self):
        output, depth = pixel(1, math.log(4)), target(4)
        plain = gradient(Gaussian()(output, depth), output).flatten()
        torch.testing.assert_close(gradient(BetaNLL(0)(output, depth), output).flatten(), plain)
        at_one = gradient(BetaNLL(1)(output, depth), output).flatten()
        assert at_one.tolist() == pytest.approx([-3, 4 * plain[1].item()])
        assert gradient(Laplace(beta=1)(output, depth), output)[0, 0].item() == pytest.approx(-1)

    @pytest.mark.parametrize("kind", [Gaussian, Laplace, BetaNLL])
    def test_the_floor_is_on_the_standard_deviation(self, kind):
        for raw, sigma in (-1e3, 0.02), (0, 0.02 + math.log(2)):
            variance = kind(floor=0.02).distribution(pixel(1, raw)).variance
            assert variance.sqrt().item() == pytest.approx(sigma, rel=0.01)

    @pytest.mark.parametrize(
        ("likelihood", "start"),
        [
            (Gaussian(), 2 * LOG_SCALE_BOUNDS[0]),
            (Gaussian(), 2 * LOG_SCALE_BOUNDS[0] - 3),
            (Gaussian(), 2 * LOG_SCALE_BOUNDS[1] + 3),
            (Gaussian(floor=0.02), -25.0),
        ],
    )
    def test_a_scale_comes_back_from_its_bound(self, likelihood, start):
        sigma = torch.tensor([0.1, 1.0])
        depth = 10 + sigma * torch.randn(1, 2000, 2)
        raw = torch.full((2,), start, requires_grad=True)
        optimiser = torch.optim.Rprop([raw], lr=0.1, step_sizes=(1e-6, 1))

        def output():
            return torch.stack([torch.full((2,), 10.0), raw]).view(1, 2, 1, 2).expand(1, 2, 2000, 2)

        for _ in range(100):
            optimiser.zero_grad()
            likelihood(output(), depth).backward()
            optimiser.step()
        found = likelihood.distribution(output()).variance[0, 0].sqrt()
        torch.testing.assert_close(found, sigma, rtol=0.05, atol=0)

    def test_a_bound_is_not_pushed_further(self):
        output = pixel(1, 2 * LOG_SCALE_BOUNDS[0] - 1)
        assert not gradient(Gaussian()(output, target(1)), output).any()

    @pytest.mark.parametrize(
        ("kind", "family"), [(SquaredError, stats.norm), (AbsoluteError, stats.laplace)]
    )
    def test_a_baseline_takes_the_scale_of_greatest_likelihood(self, kind, family):
        depth = np.random.default_rng(0).normal(5, 0.3, (1, 20, 20))
        likelihood, output = kind(), torch.full((1, 1, 20, 20), 5.0)
        likelihood.fit_scale(likelihood(output, torch.from_numpy(depth)).item())
        expected = family(*family.fit(depth.ravel(), floc=5)).var()
        assert likelihood.distribution(output).variance.unique().item() == pytest.approx(
            expected, 1e-4
        )


def test_a_setting_of_another_likelihood_is_not_applied():
    config = LikelihoodConfig("gaussian", beta=1.0, log_depth=True)
    assert config.unused() == ["beta"]
    assert config.settings() == {"floor": None, "log_depth": True, "learn_floor": False}
    assert build_likelihood(config).beta == 0
    assert build_likelihood(LikelihoodConfig("beta_nll")).beta == 0.5


@given(*[st.integers(1, 12)] * 4)
def test_upsampling_the_chosen_channel_is_upsampling_them_all(height, width, rows, columns):
    maps = torch.rand(2, 3, height, width, dtype=torch.float64, requires_grad=True)
    chosen = torch.randint(3, (2, rows, columns))
    found = upsample_chosen(maps, chosen)
    expected = resample(maps, (rows, columns)).gather(1, chosen[:, None])[:, 0]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(gradient(x.log().sum(), maps) for x in (found, expected)))


@given(st.lists(st.integers(1, 9), min_size=4, max_size=4), st.integers(0, 20), st.integers(0, 20))
def test_enlarging_by_rows_is_torchs_bilinear_resizing(shape, taller, wider):
    maps, size = torch.randn(shape), (shape[2] + taller, shape[3] + wider)
    torch.testing.assert_close(resample(maps, size), F.interpolate(maps, size, mode="bilinear"))


def test_a_loss_over_a_whole_image_is_told_which_pixels_count():
    class Dice(Softmax):
        def _pixel_losses(self, output, target, valid, mean_only):
            found, true = output.softmax(1)[:, 1] * valid, target == 1
            dice = 2 * (found * true).sum((1, 2)) / (found + true).sum((1, 2))
            return (1 - dice).view(-1, 1, 1).expand_as(target)

    class ScaleInvariantError(SquaredError):
        def _pixel_losses(self, output, target, valid, mean_only):
            residual = (target - output[:, 0]) * valid
            return (residual - residual.sum() / valid.sum()).square()

    labels, depths = torch.tensor([[[0, 1, 255, 255]]]), torch.tensor([[[3, 4, math.nan, 0]]])
    assert Dice(2)(torch.zeros(1, 2, 1, 4), labels) == pytest.approx(0.5)
    assert ScaleInvariantError()(torch.ones(1, 1, 1, 4), depths) == pytest.approx(0.25)


def test_no_hook_is_shown_a_label_or_an_error_that_was_made_up():
    shown = []

    class Labels(Softmax):
        def _label_losses(self, output, labels):
            shown.append(labels.tolist())
            return super()._label_losses(output, labels)

    class ShownError(SquaredError):
        def _loss(self, residual, output):
            shown.append(residual.tolist())
            return residual

    Labels(2)(torch.zeros(1, 2, 1, 1), torch.tensor([[[0, -100]]]), torch.tensor([[[True, False]]]))
    ShownError()(torch.full((1, 1, 1, 2), 5.0), torch.tensor([[[7.0, 0]]]))
    assert shown == [[[[0, 255]]], [[[2, 0]]]]
