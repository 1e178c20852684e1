"""What training and evaluation take for granted of a likelihood."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.testing import assert_close

from pixeldoubt.common.resampling import Size
from pixeldoubt.common.seeding import seeded
from pixeldoubt.common.targets import MISSING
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

_CLASSES = 3
_CPU = torch.device("cpu")
_SIZE = (6, 8)
_STRIDES = (1, 2)
"""A network's output may be as fine as the target, or coarser."""


class LikelihoodContract:
    """Tests of a likelihood, on random outputs and targets."""

    name: str
    """The likelihood, as `likelihood.name` takes it."""

    def test_missing_pixels_add_nothing_to_loss_or_gradient(self) -> None:
        """Check that pixels without a target count as if they had been cropped away."""
        likelihood, output, target = self._batch()
        kept = slice(None, 5)
        missing = slice(5, None)
        target[..., missing] = MISSING[likelihood.task]

        loss, gradient = _loss_and_gradient(likelihood, output, target)
        cropped = _loss_and_gradient(likelihood, output[..., kept], target[..., kept])
        assert_close(loss, cropped.loss)
        assert gradient.isfinite().all(), "A missing target makes the gradient NaN."
        assert gradient[..., kept].any(), "The loss has no gradient."
        assert not gradient[..., missing].any(), "A missing pixel has a gradient."

    def test_no_valid_pixel_gives_zero(self) -> None:
        """Check that a batch without any target has a loss and a gradient of zero."""
        likelihood, output, target = self._batch()
        target[:] = MISSING[likelihood.task]
        loss, gradient = _loss_and_gradient(likelihood, output, target)
        assert_close(loss, torch.zeros(()))
        assert_close(gradient, torch.zeros_like(gradient))

    def test_half_precision_outputs_give_the_loss_of_upcast_ones(self) -> None:
        """Check that the loss is computed in float32, even under autocast."""
        likelihood, output, target = self._batch(size=(512, 512))
        for dtype in torch.float16, torch.bfloat16:
            rounded = output.to(dtype)
            with torch.autocast("cpu", dtype), seeded(_CPU):
                loss = likelihood(rounded, target)
            with seeded(_CPU):
                expected = likelihood(rounded.float(), target)
            assert_close(loss, expected, rtol=0, atol=0)

    def test_extreme_outputs_stay_finite(self) -> None:
        """Check that the last channel, which is often a log-scale, cannot overflow."""
        likelihood, output, target = self._batch()
        for extreme, stride in product((-1e4, -33.0, 33.0, 1e4), _STRIDES):
            output[:, -1] = extreme
            loss, gradient = _loss_and_gradient(likelihood, output[..., ::stride, ::stride], target)
            message = f"Bound the last channel: {extreme} fails."
            assert loss.isfinite().all(), message
            assert gradient.isfinite().all(), message

    def test_the_warm_up_is_the_baseline_and_leaves_the_noise_alone(self) -> None:
        """Check that `mean_only` gives the plain loss, and no gradient to the other channels."""
        likelihood, output, target = self._batch()
        baseline = _baseline_of(likelihood)
        warm_up_loss = partial(likelihood, mean_only=True)

        def baseline_loss(output: Tensor, target: Tensor) -> Tensor:
            return baseline(output[:, : baseline.channels], target)

        for stride in _STRIDES:
            strided = output[..., ::stride, ::stride]
            assert_close(
                _loss_and_gradient(warm_up_loss, strided, target),
                _loss_and_gradient(baseline_loss, strided, target),
            )

    def test_a_sample_is_the_same_after_an_export(self) -> None:
        """Check that a sample gives the same maps once it is turned into arrays and read back."""
        likelihood, output, target = self._batch()
        with torch.no_grad():
            sample = likelihood.distribution(output[:1, :, ::2, ::2], _SIZE)
        classes = _CLASSES if likelihood.task == "segmentation" else 0
        form, (arrays,) = split_into_samples(arrays_of(sample), classes)
        read_back = distribution_of(arrays, form.family, None)

        combine = COMBINE[likelihood.task]
        before = combine([sample], target[0])
        after = combine([read_back], target[0])
        assert_close(before.planes, after.planes, check_dtype=False, rtol=1e-4, atol=1e-5)

    def _batch(self, size: Size = _SIZE) -> tuple[Likelihood[Any], Tensor, Tensor]:
        """Return the likelihood, a random (2, C, H, W) output, and a random (2, H, W) target."""
        with seeded(_CPU, "contract"):
            likelihood = build_likelihood(LikelihoodConfig(self.name), _CLASSES)
            output = torch.randn(2, likelihood.channels, *size)
            if likelihood.task == "depth":
                target = torch.rand(2, *size) + 1
            else:
                target = torch.randint(_CLASSES, (2, *size), dtype=torch.uint8)
        return likelihood, output, target


class _LossAndGradient(NamedTuple):
    loss: Tensor
    gradient: Tensor
    """With respect to the network's output."""


def _loss_and_gradient(
    loss_function: Callable[[Tensor, Tensor], Tensor], output: Tensor, target: Tensor
) -> _LossAndGradient:
    """Return the loss and its gradient. Every call draws the same random numbers."""
    output = output.clone().requires_grad_()
    with seeded(_CPU):
        loss = loss_function(output, target)
    (gradient,) = torch.autograd.grad(loss, output)
    return _LossAndGradient(loss.detach(), gradient)


def _baseline_of(likelihood: Likelihood[Any]) -> Likelihood[Any]:
    """Return the plain loss, with no learnt noise, that a likelihood's warm-up must equal."""
    if likelihood.task == "segmentation":
        return Softmax(_CLASSES)
    log_depth = getattr(likelihood, "log_depth", False)
    if getattr(likelihood, "shape", None) == "laplace":
        return AbsoluteError(log_depth)
    return SquaredError(log_depth)
