"""The Laplace approximation over the weights of the last layer.

Each logit, or a depth's location, has a Gaussian over its own row of weights, with the precision
λI + (1/τ) Σ h φφᵀ over the training pixels. φ is what the layer takes in, and h the likelihood's
Fisher information: p(1 − p) for a logit, and 1/σ² for a depth. For a Gaussian depth at τ = 1, this
is Bayesian linear regression. Pixels are far from independent, so λ and τ are those of the least
negative log likelihood on validation data.

In the shapes below, R is the number of rows, D the number of weights in a row with its bias, and
N the number of pixels. The sum Σ h φφᵀ is called the curvature.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from typing_extensions import override

from pixeldoubt.common.precision import to_widest_float, widest_float
from pixeldoubt.common.resampling import resample
from pixeldoubt.common.seeding import seeded
from pixeldoubt.data import Sample
from pixeldoubt.data.dataset import evenly_spaced
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.data.resizing import resize_target
from pixeldoubt.errors import require
from pixeldoubt.inference.last_layers import Features, LastLayer, as_last_layer
from pixeldoubt.inference.linearity import check_is_linear
from pixeldoubt.inference.weight_distribution import WeightDistribution
from pixeldoubt.likelihoods import ClassDistribution, Likelihood
from pixeldoubt.likelihoods.distributions import base_distribution
from pixeldoubt.models import Network

_PRIORS = [10.0**power for power in range(-1, 5)]
_TEMPERATURES = [10 ** (power / 2) for power in range(13)]

_TRAINING_IMAGES = 1024
_PIXELS_PER_TRAINING_IMAGE = 4096
_VALIDATION_IMAGES = 128
_VALIDATION_PIXELS = 16384
"""In all the validation images together."""
_VALIDATION_DRAWS = 8
"""The weight samples by which each choice of λ and τ is judged."""
_MOST_CURVATURE_ENTRIES = 2**26
_LEAST_PROBABILITY = 1e-12


class _Hyperparameters(NamedTuple):
    """λ and τ."""

    prior: float
    temperature: float


class _Pixels(NamedTuple):
    """Some pixels of the last layer's grid that have a target."""

    inputs: Tensor
    """φ, (N, D), with a 1 for the bias."""
    outputs: Tensor
    """The network's output, (N, channels)."""
    targets: Tensor
    """(N,)"""


class LastLayerLaplace(WeightDistribution):
    """A sampler of the last layer's weights from their Laplace posterior.

    Args:
        prior: λ, the precision of the prior. By default it is chosen on validation data.
        temperature: τ, which divides the curvature. By default it is chosen likewise.
    """

    def __init__(
        self,
        network: Network,
        samples: int,
        prior: float | None = None,
        temperature: float | None = None,
    ) -> None:
        super().__init__(network, samples)
        require(
            all(value is None or 0 < value < math.inf for value in (prior, temperature)),
            "The prior and the temperature of laplace must be positive.",
        )
        priors = _PRIORS if prior is None else [prior]
        temperatures = _TEMPERATURES if temperature is None else [temperature]
        self._candidates = [_Hyperparameters(*pair) for pair in product(priors, temperatures)]
        self._layer = as_last_layer(network.classifier())
        self.state: dict[str, Tensor] = {}
        """What `fit_state` returns. It is empty until the caller sets it."""

    @override
    def offsets(self) -> dict[nn.Parameter, Tensor]:
        require(bool(self.state), "laplace must be fitted first, as evaluate and predict do.")
        roots = self.state["roots"]
        rows = (roots @ torch.randn_like(roots[..., :1]))[..., 0]
        fixed_rows = self._layer.channels - len(rows)  # those of the noise
        return self._layer.parameters_from(F.pad(rows, (0, 0, 0, fixed_rows)))

    def fit_state(
        self, features: Features, likelihood: Likelihood[Any], data: FitData
    ) -> dict[str, Tensor]:
        """Return the tensors that define the posterior. Every rank must call this.

        `roots` is (R, D, D), and each root times its transpose is the covariance of a row.
        `chosen` holds λ and τ.
        """
        statistics = _Statistics(self._layer, features, likelihood)
        first_image = data.train.frames[0].read().image
        check_is_linear(self._layer, features, first_image, statistics.rows, likelihood.channels)
        curvature = statistics.curvature(data)

        chosen = self._candidates[0]
        if len(self._candidates) > 1:
            pixels = statistics.validation_pixels(data)
            chosen = _likeliest(self._candidates, curvature, pixels, likelihood)

        identity = torch.eye(curvature.shape[1]).to(curvature)
        precision = chosen.prior * identity + curvature / chosen.temperature
        cholesky = torch.linalg.cholesky(precision)
        roots = torch.linalg.solve_triangular(cholesky.mT, identity, upper=True)
        return {"roots": roots.float(), "chosen": torch.tensor([chosen.prior, chosen.temperature])}


class _Statistics:
    """What the posterior needs to know of the last layer's pixels on some data."""

    def __init__(
        self, layer: LastLayer[Any], features: Features, likelihood: Likelihood[Any]
    ) -> None:
        self._layer = layer
        self._features = features
        self._likelihood = likelihood
        self._device: torch.device = layer.module.weight.device
        self.rows: int = getattr(likelihood, "classes", 1)

    def curvature(self, data: FitData) -> Tensor:
        """Return the (R, D, D) curvature of the training split, estimated from a part of it."""
        size = self._layer.row_length
        require(
            self.rows * size**2 <= _MOST_CURVATURE_ENTRIES,
            f"The last layer, with {size} weights for each of {self.rows} outputs, is too large "
            "for laplace. Choose another sampler.",
        )
        frames = evenly_spaced(data.train.frames, _TRAINING_IMAGES)
        total = torch.zeros(
            self.rows, size, size, dtype=widest_float(self._device), device=self._device
        )
        for image_curvature in data.map_own_frames(self._image_curvature, frames, "laplace"):
            total += image_curvature
        return data.world.sum(total) * len(data.train.frames) / len(frames)

    def validation_pixels(self, data: FitData) -> _Pixels:
        """Return pixels from the validation images of all ranks, on the layer's device."""
        frames = evenly_spaced(data.validation().frames, _VALIDATION_IMAGES)
        pixels_per_image = math.ceil(_VALIDATION_PIXELS / len(frames))

        def draw(sample: Sample) -> _Pixels:
            pixels, _ = self._draw_pixels(sample, pixels_per_image)
            return pixels

        images = data.map_all_frames(draw, frames, "λ")
        return _Pixels(
            inputs=torch.cat([image.inputs for image in images]).to(self._device),
            outputs=torch.cat([image.outputs for image in images]).to(self._device),
            targets=torch.cat([image.targets for image in images]).to(self._device),
        )

    def _image_curvature(self, sample: Sample) -> Tensor:
        """Return one image's (R, D, D) curvature. The pixels that are drawn stand for all."""
        pixels, valid_count = self._draw_pixels(sample, _PIXELS_PER_TRAINING_IMAGE)
        inputs = pixels.inputs.to(self._device)
        information = self._fisher_information(pixels.outputs.to(self._device))
        weights = information * valid_count / max(len(inputs), 1)
        return torch.stack(
            [to_widest_float(inputs.T * row) @ to_widest_float(inputs) for row in weights]
        )

    def _draw_pixels(self, sample: Sample, most: int) -> tuple[_Pixels, int]:
        """Return some random pixels that have a target, on the CPU, and how many have one."""
        maps, grid, output = self._layer.run(self._features, sample.image)
        targets = torch.from_numpy(resize_target(sample.target, grid)).flatten()
        valid = self._likelihood.valid(targets).nonzero()[:, 0]
        drawn = valid[torch.randperm(len(valid))[:most]]

        inputs = self._layer.inputs_at(maps, grid, drawn)
        outputs = resample(output, grid)[0].flatten(1).T[drawn]
        return _Pixels(inputs.cpu(), outputs.cpu(), targets[drawn]), len(valid)

    def _fisher_information(self, outputs: Tensor) -> Tensor:
        """Return h, (R, N), from the network's (N, channels) outputs."""
        if len(outputs) == 0:
            return outputs.new_zeros(self.rows, 0)
        # To the likelihood, the pixels are an image of one row.
        distribution = self._likelihood.distribution(outputs.T[None, :, None])
        if isinstance(distribution, ClassDistribution):
            probabilities = distribution.probabilities
            return (probabilities * (1 - probabilities))[0, :, 0]
        return 1 / base_distribution(distribution).variance[0]


@torch.no_grad()
def _likeliest(
    candidates: Sequence[_Hyperparameters],
    curvature: Tensor,
    pixels: _Pixels,
    likelihood: Likelihood[Any],
) -> _Hyperparameters:
    """Return the λ and τ under which the pixels' targets are likeliest.

    An output's variance is φᵀ (λI + curvature / τ)⁻¹ φ. In the curvature's eigenbasis that matrix
    is diagonal, so no candidate needs an inverse of its own.
    """
    require(len(pixels.targets) > 0, "The validation split has no pixel with a target. Check it.")
    rows = len(curvature)
    eigenvalues, eigenvectors = torch.linalg.eigh(curvature)
    eigenvalues = eigenvalues.clamp(min=0).float()  # (R, D)
    squared_inputs = (pixels.inputs @ eigenvectors.float()).square()  # (R, N, D)

    # All candidates get the same draws, which come in opposite pairs.
    with seeded(curvature.device, "laplace"):
        half = torch.randn(
            _VALIDATION_DRAWS // 2, rows, len(pixels.targets), device=curvature.device
        )
    draws = torch.cat([half, -half])

    def nll(candidate: _Hyperparameters) -> float:
        precisions = candidate.prior + eigenvalues / candidate.temperature
        variances = (squared_inputs @ precisions.reciprocal()[..., None])[..., 0]
        offsets = F.pad(draws * variances.sqrt(), (0, 0, 0, likelihood.channels - rows))
        return _mixture_nll(pixels.outputs.T + offsets, pixels.targets, likelihood)

    return min(candidates, key=nll)


def _mixture_nll(outputs: Tensor, targets: Tensor, likelihood: Likelihood[Any]) -> float:
    """Return the mean negative log likelihood of a mixture, up to a constant. NaN becomes ∞.

    Args:
        outputs: (draws, channels, N)
        targets: (N,)
    """
    with seeded(outputs.device, "noise"):
        distribution = likelihood.distribution(outputs[:, :, None])
    if isinstance(distribution, ClassDistribution):
        labels = targets.long().expand(len(outputs), 1, 1, -1)
        probabilities = distribution.probabilities.gather(1, labels)
        log_likelihoods = probabilities.clamp(min=_LEAST_PROBABILITY).log()
    else:
        log_likelihoods = distribution.log_density(targets)
    mean_log_likelihood = to_widest_float(log_likelihoods).logsumexp(0).mean()
    return float(-mean_log_likelihood.nan_to_num(nan=-math.inf))
