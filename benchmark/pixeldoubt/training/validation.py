"""Validation during training: the basic metrics, and signs of health that a loss would not show."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from pixeldoubt.common.resampling import size_of
from pixeldoubt.data import Frame
from pixeldoubt.data.dataset import evenly_spaced
from pixeldoubt.errors import DivergedError, require
from pixeldoubt.evaluation import Example
from pixeldoubt.evaluation.gallery import Gallery
from pixeldoubt.evaluation.loop import score_basic_metrics
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.inference.accumulators import RunningMean
from pixeldoubt.likelihoods import ConstantScale
from pixeldoubt.metrics import Curve, summed
from pixeldoubt.runs import Model
from pixeldoubt.runs.folder import finite_or_none
from pixeldoubt.training.baseline import constant_error

_PROBED_FRAMES = 16
_PROBED_PIXELS_PER_FRAME = 4096
_SIGMA_PERCENTILES = (1, 10, 50, 90, 99)


@dataclass(frozen=True)
class Validation:
    """The result of one validation."""

    metrics: dict[str, float | None]
    """The basic metrics, under the names that `eval` uses. Empty if a prediction was not finite."""
    health: dict[str, Any]
    """The signs of health, under their keys in the log."""
    curves: list[Curve] = field(default_factory=list)
    """The calibration curves."""
    examples: list[Example] = field(default_factory=list)


class _Probe(NamedTuple):
    """What the head's raw output shows on one frame. The arrays are empty if it learns no noise."""

    identical_passes: bool
    """Whether two passes gave the same output."""
    sigma: NDArray[np.float64]
    """The learnt σ at some of the valid pixels."""
    at_bound: NDArray[np.float64]
    """1 for each of those pixels whose σ is at a bound, and 0 for the others."""


class Validator:
    """A model and its validation split. Every rank must call each method, and gets the same."""

    def __init__(self, model: Model, split: ScoredSplit) -> None:
        self._model = model
        self._split = split
        self._world = split.world

    def validate(self, examples: int = 0) -> Validation:
        """Score the model as it is now, and keep the maps of so many `examples`."""
        model = self._model
        metrics = self._split.metrics
        samples = model.recipe.train.validation_samples
        self._world.copy_from_main(model.buffers())  # Each rank's BatchNorm saw its own images.
        self.fit_scale(samples)

        gallery = Gallery(self._split.split.frames, examples)
        try:
            method = model.as_method(model.predictor(samples))
            sums_by_frame = score_basic_metrics(method, self._split, gallery=gallery)
        except DivergedError:
            return Validation(metrics={}, health={"finite": False, "error": None})
        total = summed(sums_by_frame)
        values = metrics.values(total)

        health = {
            "finite": True,
            "error": finite_or_none(metrics.error(values)),
            "constant_error": finite_or_none(self._constant_error),
            "doubt": finite_or_none(metrics.mean_uncertainty(total)),
            "looks_calibrated": metrics.looks_calibrated(values),
            **self._health_of_head(),
        }
        return Validation(
            metrics={name: finite_or_none(value) for name, value in values.items()},
            health=health,
            curves=metrics.curves(total),
            examples=gallery.gathered(self._world),
        )

    @property
    def scale_depends_on_samples(self) -> bool:
        """Whether `fit_scale` would find a different scale for a different number of samples."""
        model = self._model
        return isinstance(model.likelihood, ConstantScale) and model.recipe.model.dropout > 0

    def fit_scale(self, samples: int) -> None:
        """Fit the one scale of a `ConstantScale` likelihood. Any other likelihood is left alone.

        The scale is fitted to the error of the mean of `samples` passes, so that their spread is
        left to count as epistemic. The mean of a few passes still holds some of that spread.
        """
        model = self._model
        likelihood = model.likelihood
        if not isinstance(likelihood, ConstantScale):
            return
        predictor = model.predictor(samples)
        own_sums = []
        for frame in self._split.own_frames:
            sample, target, valid = self._split.read(frame)
            outputs = RunningMean()
            for output in predictor.outputs(model.input(sample.image), frame.id):
                outputs.add(output)
            loss, pixels = likelihood.summed_loss(outputs.mean, target[None], valid[None])
            own_sums.append((float(loss), int(pixels)))

        losses, pixel_counts = zip(*self._world.gather(own_sums), strict=True)
        require(
            sum(pixel_counts) > 0,
            "The validation split has no valid depth to fit a scale on. Check it.",
        )
        likelihood.fit_scale(sum(losses) / sum(pixel_counts))

    @cached_property
    def _constant_error(self) -> float:
        return constant_error(self._model, self._split)

    def _health_of_head(self) -> dict[str, Any]:
        """Return the signs of health that the head's raw output shows on a few frames."""
        frames = evenly_spaced(self._split.split.frames, _PROBED_FRAMES)
        probes = self._world.gather([self._probe(frame) for frame in self._world.share(frames)])

        health: dict[str, Any] = {}
        if self._model.recipe.model.dropout:
            health["identical_passes"] = all(probe.identical_passes for probe in probes)
        sigma = np.concatenate([probe.sigma for probe in probes])
        at_bound = np.concatenate([probe.at_bound for probe in probes])
        if sigma.size > 0:
            health |= _health_of_sigma(sigma, at_bound)
        return health

    def _probe(self, frame: Frame) -> _Probe:
        model = self._model
        sample, target, valid = self._split.read(frame)
        outputs = list(model.predictor(2).outputs(model.input(sample.image), frame.id))
        identical_passes = torch.equal(outputs[0], outputs[-1])
        noise = model.likelihood.noise(outputs[0], size_of(target))
        if noise is None:
            return _Probe(identical_passes, sigma=np.empty(0), at_bound=np.empty(0))

        sigma = noise.sigma[0][valid].cpu().double().numpy()
        at_bound = noise.at_bound[0][valid].cpu().double().numpy()
        count = min(len(sigma), _PROBED_PIXELS_PER_FRAME)
        chosen = np.random.default_rng(0).choice(len(sigma), count, replace=False)
        return _Probe(identical_passes, sigma[chosen], at_bound[chosen])


def _health_of_sigma(
    sigma: NDArray[np.float64], at_bound: NDArray[np.float64]
) -> dict[str, float | None]:
    """Return percentiles of σ, the share of pixels at a bound, and the spread of their weights.

    A Gaussian loss weighs a pixel by 1/σ², so `weight_spread` is (99th / 1st percentile of σ)².
    """
    values = np.percentile(sigma, _SIGMA_PERCENTILES).tolist()
    percentiles = dict(zip(_SIGMA_PERCENTILES, values, strict=True))
    health = {
        f"sigma_{percent:02d}": finite_or_none(value) for percent, value in percentiles.items()
    }
    health["sigma_at_bound"] = float(at_bound.mean())
    if percentiles[1] == 0:
        health["weight_spread"] = None
    else:
        health["weight_spread"] = finite_or_none((percentiles[99] / percentiles[1]) ** 2)
    return health
