"""The Laplace approximation over the weights of the last layer.

Each logit, or a depth's location, has a Gaussian over its own row of weights, with the precision
λI + (1/τ) Σ h φφᵀ over the training pixels. φ is what the layer takes in, and h the likelihood's
Fisher information: p(1 − p) for a logit, and 1/σ² for a depth. For a Gaussian depth at τ = 1, this
is Bayesian linear regression. Pixels are far from independent, so λ and τ are those of the least
negative log likelihood on validation data.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pixeldoubt.common.precision import to_widest_float, widest_float
from pixeldoubt.common.resampling import resample, size_of
from pixeldoubt.common.seeding import seeded
from pixeldoubt.data import Photo, Sample
from pixeldoubt.data.dataset import evenly_spaced
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.data.resizing import resize_target
from pixeldoubt.errors import require
from pixeldoubt.inference.sampling import WeightDistribution
from pixeldoubt.likelihoods import ClassDistribution, Likelihood
from pixeldoubt.likelihoods.distributions import base_distribution
from pixeldoubt.models import Network

_PRIORS = [10.0**power for power in range(-1, 5)]
_TEMPERATURES = [10 ** (power / 2) for power in range(13)]
_TRAINING_IMAGES, _PIXELS_OF_EACH = 1024, 4096
_VALIDATION_IMAGES, _VALIDATION_PIXELS, _DRAWS = 128, 16384, 8
_MOST_ENTRIES = 2**26

Features = Callable[[Photo], tuple[Tensor, Tensor]]
"""As `Network.features`, of a photo."""


class _Pixels(NamedTuple):
    inputs: Tensor
    """(N, D), with a 1 for the bias."""
    outputs: Tensor
    """(N, channels)"""
    targets: Tensor


class LastLayerLaplace(WeightDistribution):
    """λ is `prior`, and τ is `temperature`. One that is not given is fitted."""

    def __init__(
        self,
        network: Network,
        samples: int,
        prior: float | None = None,
        temperature: float | None = None,
    ) -> None:
        super().__init__(network, samples)
        require(
            all(x is None or 0 < x < math.inf for x in (prior, temperature)),
            "The prior and the temperature of laplace must be positive.",
        )
        self._priors = [prior] if prior else _PRIORS
        self._temperatures = [temperature] if temperature else _TEMPERATURES
        self._layer, self.state = network.classifier(), dict[str, Tensor]()

    def offsets(self) -> dict[nn.Parameter, Tensor]:
        require(bool(self.state), "laplace must be fitted first, as evaluate and predict do.")
        roots, layer = self.state["roots"], self._layer
        rows = (roots @ torch.randn_like(roots[..., :1]))[..., 0]
        rows = F.pad(rows, (0, 0, 0, layer.out_channels - len(rows)))
        found: dict[Any, Tensor] = {
            layer.weight: rows[:, : layer.weight[0].numel()].view(layer.weight.shape)
        }
        if layer.bias is not None:
            found[layer.bias] = rows[:, -1]
        return found

    def fit_state(
        self, features: Features, likelihood: Likelihood[Any], data: FitData
    ) -> dict[str, Tensor]:
        """Its `state`. Each of the `roots`, times its transpose, is a row's covariance."""
        self._check_layer(features, likelihood, data.train.frames[0].read().image)
        curvature = self._curvature(features, likelihood, data)
        (prior, temperature), *others = choices = list(product(self._priors, self._temperatures))
        if others:
            frames = evenly_spaced(data.validation().frames, _VALIDATION_IMAGES)
            count = math.ceil(_VALIDATION_PIXELS / len(frames))
            parts = data.all(lambda x: self._pixels(features, likelihood, x, count)[0], frames, "λ")
            pixels = _Pixels(*(torch.cat(x).to(curvature.device) for x in zip(*parts, strict=True)))
            prior, temperature = _best(choices, curvature, pixels, likelihood)
        identity = torch.eye(curvature.shape[1]).to(curvature)
        root = torch.linalg.cholesky(prior * identity + curvature / temperature)
        roots = torch.linalg.solve_triangular(root.mT, identity, upper=True)
        return {"roots": roots.float(), "chosen": torch.tensor([prior, temperature])}

    def _check_layer(self, features: Features, likelihood: Likelihood[Any], image: Photo) -> None:
        """What is added to each of its channels must come out as it is."""
        layer, rows = self._layer, getattr(likelihood, "classes", 1)
        added = torch.linspace(1, 2, layer.out_channels).view(-1, 1, 1).to(layer.weight)
        with layer.register_forward_hook(lambda _, __, output: output + added):
            moved = features(image)[1]
        require(
            layer.groups == 1
            and rows <= layer.out_channels <= likelihood.channels
            and torch.allclose((moved - features(image)[1])[0, :rows], added[:rows], atol=0.02),
            "laplace needs a network whose output is that of its last Conv2d, resized at most, "
            "with no scale or activation after it. Choose another sampler.",
        )

    def _curvature(self, features: Features, likelihood: Likelihood[Any], data: FitData) -> Tensor:
        """(rows, D, D). The pixels that are looked at stand for all."""
        layer, rows = self._layer, getattr(likelihood, "classes", 1)
        size = layer.weight[0].numel() + (layer.bias is not None)
        require(
            rows * size**2 <= _MOST_ENTRIES,
            f"The last layer, with {size} weights for each of {rows} outputs, is too large for "
            "laplace. Choose another sampler.",
        )

        def of_image(sample: Sample) -> Tensor:
            pixels, count = self._pixels(features, likelihood, sample, _PIXELS_OF_EACH)
            inputs, outputs = (x.to(layer.weight.device) for x in pixels[:2])
            weights = _information(likelihood, outputs) * count / max(len(inputs), 1)
            return torch.stack(
                [to_widest_float(inputs.T * each) @ to_widest_float(inputs) for each in weights]
            )

        frames = evenly_spaced(data.train.frames, _TRAINING_IMAGES)
        total = layer.weight.new_zeros(rows, size, size, dtype=widest_float(layer.weight.device))
        for part in data.mine(of_image, frames, "laplace"):
            total += part
        return data.world.sum(total) * len(data.train.frames) / len(frames)

    def _pixels(
        self, features: Features, likelihood: Likelihood[Any], sample: Sample, most: int
    ) -> tuple[_Pixels, int]:
        """Some of the layer's places that have a target, and how many have one."""
        (maps, output), layer = features(sample.image), self._layer
        target = torch.from_numpy(resize_target(sample.target, size_of(maps))).flatten()
        (places,) = likelihood.valid(target).nonzero().T
        chosen = places[torch.randperm(len(places))[:most]]
        down, across = (x * (y - 1) for x, y in zip(layer.dilation, layer.kernel_size, strict=True))
        padded = F.pad(maps, (across // 2, across - across // 2, down // 2, down - down // 2))
        inputs = F.unfold(padded, layer.kernel_size, layer.dilation)[0].T[chosen]
        inputs = F.pad(inputs, (0, int(layer.bias is not None)), value=1)
        outputs = resample(output, size_of(maps))[0].flatten(1).T[chosen]
        return _Pixels(inputs.cpu(), outputs.cpu(), target[chosen]), len(places)


def _information(likelihood: Likelihood[Any], outputs: Tensor) -> Tensor:
    """(rows, N)"""
    if not len(outputs):
        return outputs.new_zeros(getattr(likelihood, "classes", 1), 0)
    found = likelihood.distribution(outputs.T[None, :, None])
    if isinstance(found, ClassDistribution):
        return (found.probabilities * (1 - found.probabilities))[0, :, 0]
    return 1 / base_distribution(found).variance[0]


@torch.no_grad()
def _best(
    choices: list[tuple[float, float]],
    curvature: Tensor,
    pixels: _Pixels,
    likelihood: Likelihood[Any],
) -> tuple[float, float]:
    require(bool(len(pixels.targets)), "The validation split has no pixel with a target. Check it.")
    values, vectors = torch.linalg.eigh(curvature)
    values, squares = values.clamp(min=0).float(), (pixels.inputs @ vectors.float()).square()
    with seeded(curvature.device, "laplace"):
        draws = torch.randn(_DRAWS // 2, *squares.shape[:2], device=curvature.device)

    def nll(choice: tuple[float, float]) -> float:
        variances = (squares @ (choice[0] + values / choice[1]).reciprocal()[..., None])[..., 0]
        offsets = torch.cat([draws, -draws]) * variances.sqrt()
        outputs = pixels.outputs.T + F.pad(offsets, (0, 0, 0, likelihood.channels - len(values)))
        with seeded(curvature.device, "noise"):
            found = likelihood.distribution(outputs[:, :, None])
        if isinstance(found, ClassDistribution):
            labels = pixels.targets.long().expand(_DRAWS, 1, 1, -1)
            logs = found.probabilities.gather(1, labels).clamp(min=1e-12).log()
        else:
            logs = found.log_density(pixels.targets)
        return float(-to_widest_float(logs).logsumexp(0).mean().nan_to_num(-math.inf))

    return min(choices, key=nll)
