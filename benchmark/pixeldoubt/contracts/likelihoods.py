"""What training and evaluation take for granted of a likelihood."""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.testing import assert_close

from pixeldoubt.common.resampling import Size
from pixeldoubt.common.seeding import seeded
from pixeldoubt.common.targets import VOID
from pixeldoubt.inference.accumulators import COMBINE
from pixeldoubt.inference.arrays import arrays_of, distribution_of, split_into_samples
from pixeldoubt.likelihoods import (
    AbsoluteError,
    Likelihood,
    LikelihoodConfig,
    Softmax,
    SquaredError,
    build_likelihood,
)

_CLASSES, _CPU = 3, torch.device("cpu")


class LikelihoodContract:
    name: str

    def test_missing_pixels_add_nothing_to_loss_or_gradient(self) -> None:
        likelihood, output, truth = self._batch()
        truth[..., 5:] = VOID if likelihood.task == "segmentation" else math.nan
        loss, slope = _with_gradient(likelihood, output, truth)
        assert_close(loss, _with_gradient(likelihood, output[..., :5], truth[..., :5])[0])
        assert slope.isfinite().all(), "A missing target makes the gradient NaN."
        assert slope[..., :5].any(), "The loss has no gradient."
        assert not slope[..., 5:].any(), "A missing pixel has a gradient."

    def test_no_valid_pixel_gives_zero(self) -> None:
        likelihood, output, truth = self._batch()
        truth[:] = VOID if likelihood.task == "segmentation" else math.nan
        loss, slope = _with_gradient(likelihood, output, truth)
        assert_close((loss, slope), (torch.zeros(()), torch.zeros_like(slope)))

    def test_half_precision_outputs_give_the_loss_of_upcast_ones(self) -> None:
        likelihood, output, truth = self._batch((512, 512))
        for half in torch.float16, torch.bfloat16:
            with torch.autocast("cpu", half), seeded(_CPU):
                loss = likelihood(output.to(half), truth)
            with seeded(_CPU):
                assert_close(loss, likelihood(output.to(half).float(), truth), rtol=0, atol=0)

    def test_extreme_outputs_stay_finite(self) -> None:
        likelihood, output, truth = self._batch()
        for extreme, stride in product((-1e4, -33.0, 33.0, 1e4), (1, 2)):
            output[:, -1] = extreme
            found = _with_gradient(likelihood, output[..., ::stride, ::stride], truth)
            assert all(x.isfinite().all() for x in found), (
                f"Bound the last channel: {extreme} fails."
            )

    def test_the_warm_up_is_the_baseline_and_leaves_the_noise_alone(self) -> None:
        likelihood, output, truth = self._batch()
        baseline: Likelihood[Any] = Softmax(_CLASSES)
        if likelihood.task == "depth":
            kind = AbsoluteError if getattr(likelihood, "shape", "") == "laplace" else SquaredError
            baseline = kind(getattr(likelihood, "log_depth", False))
        for coarse in output, output[..., ::2, ::2]:
            found = _with_gradient(lambda x, y: likelihood(x, y, mean_only=True), coarse, truth)
            expected = _with_gradient(
                lambda x, y: baseline(x[:, : baseline.channels], y), coarse, truth
            )
            assert_close(found, expected)

    def test_a_sample_is_the_same_after_an_export(self) -> None:
        likelihood, output, truth = self._batch()
        with torch.no_grad():
            sample = likelihood.distribution(output[:1, :, ::2, ::2], (6, 8))
        form, (arrays,) = split_into_samples(
            arrays_of(sample), _CLASSES * (likelihood.task != "depth")
        )
        again = distribution_of(arrays, form.family, None)
        first, second = (COMBINE[likelihood.task]([x], truth[0]) for x in (sample, again))
        assert_close(first.planes, second.planes, check_dtype=False, rtol=1e-4, atol=1e-5)

    def _batch(self, size: Size = (6, 8)) -> tuple[Likelihood[Any], Tensor, Tensor]:
        with seeded(_CPU, "contract"):
            likelihood = build_likelihood(LikelihoodConfig(self.name), _CLASSES)
            output = torch.randn(2, likelihood.channels, *size)
            if likelihood.task == "depth":
                return likelihood, output, torch.rand(2, *size) + 1
            return likelihood, output, torch.randint(_CLASSES, (2, *size), dtype=torch.uint8)


def _with_gradient(
    function: Callable[[Tensor, Tensor], Tensor], output: Tensor, truth: Tensor
) -> tuple[Tensor, Tensor]:
    with seeded(_CPU):
        loss = function(output := output.clone().requires_grad_(), truth)
    return loss.detach(), torch.autograd.grad(loss, output)[0]
