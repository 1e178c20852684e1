"""Scores on the validation split, and the signs of health that a loss would not show."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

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

_PROBED_FRAMES, _PROBED_PIXELS = 16, 4096
_QUANTILES = 1, 10, 50, 90, 99


@dataclass(frozen=True)
class Validation:
    metrics: dict[str, float | None]
    """Those of `eval`. Empty if a prediction was not finite."""
    health: dict[str, Any]
    curves: list[Curve] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)


class Validator:
    """Every method is collective, and gives the same on every rank."""

    def __init__(self, model: Model, scorer: ScoredSplit) -> None:
        self._model, self._scorer, self._world = model, scorer, scorer.world

    def validate(self, examples: int = 0) -> Validation:
        model, metrics = self._model, self._scorer.metrics
        samples = model.recipe.train.validation_samples
        self._world.copy_from_main(model.buffers())  # each rank's BatchNorm has seen its own images
        self.fit_scale(samples)
        gallery = Gallery(self._scorer.split.frames, examples)
        try:
            method = model.as_method(model.predictor(samples))
            scored = score_basic_metrics(method, self._scorer, gallery=gallery)
        except DivergedError:
            return Validation({}, {"finite": False, "error": None})
        total = summed(scored)
        values = metrics.values(total)
        health = {
            "finite": True,
            "error": finite_or_none(metrics.error(values)),
            "constant_error": finite_or_none(self._constant_error),
            "doubt": finite_or_none(metrics.mean_uncertainty(total)),
            "looks_calibrated": metrics.looks_calibrated(values),
        }
        return Validation(
            {name: finite_or_none(value) for name, value in values.items()},
            health | self._probe(),
            metrics.curves(total),
            gallery.gathered(self._world),
        )

    @property
    def refits(self) -> bool:
        """Whether `fit_scale` finds another scale for another number of samples."""
        model = self._model
        return isinstance(model.likelihood, ConstantScale) and model.recipe.model.dropout > 0

    def fit_scale(self, samples: int) -> None:
        """Give a baseline its one scale, from the loss of the mean of so many outputs.

        The samples' spread is left to count as epistemic. The mean of a few still holds some of it.
        """
        model, scorer, sums = self._model, self._scorer, []
        if not isinstance(model.likelihood, ConstantScale):
            return
        predictor = model.predictor(samples)
        for frame in self._world.share(scorer.split.frames):
            sample, target, valid = scorer.read(frame)
            outputs = RunningMean()
            for output in predictor.outputs(model.input(sample.image), frame.id):
                outputs.add(output)
            total, count = model.likelihood.summed_loss(outputs.mean, target[None], valid[None])
            sums.append((float(total), int(count)))
        totals, counts = zip(*self._world.gather(sums), strict=True)
        require(any(counts), "The validation split has no valid depth to fit a scale on. Check it.")
        model.likelihood.fit_scale(sum(totals) / sum(counts))

    @cached_property
    def _constant_error(self) -> float:
        return constant_error(self._model, self._scorer)

    def _probe(self) -> dict[str, Any]:
        """Look at the head's own output, on some valid pixels of some frames."""
        frames = self._world.share(evenly_spaced(self._scorer.split.frames, _PROBED_FRAMES))
        are_same, noises = zip(*self._world.gather([self._look(f) for f in frames]), strict=True)
        signs = {"identical_passes": all(are_same)} if self._model.recipe.model.dropout else {}
        sigma, at_bound = np.concatenate(noises, axis=1)
        if not sigma.size:
            return signs
        quantiles = dict(zip(_QUANTILES, np.percentile(sigma, _QUANTILES).tolist(), strict=True))
        return signs | {
            **{
                f"sigma_{percent:02d}": finite_or_none(value)
                for percent, value in quantiles.items()
            },
            "sigma_at_bound": float(at_bound.mean()),
            "weight_spread": finite_or_none((quantiles[99] / quantiles[1]) ** 2)
            if quantiles[1]
            else None,
        }

    def _look(self, frame: Frame) -> tuple[bool, NDArray[np.float64]]:
        """Whether two passes are the same; and σ with whether it is at a bound, as (2, pixels)."""
        model = self._model
        sample, target, valid = self._scorer.read(frame)
        outputs = list(model.predictor(2).outputs(model.input(sample.image), frame.id))
        are_same = torch.equal(outputs[0], outputs[-1])
        if (noise := model.likelihood.noise(outputs[0], size_of(target))) is None:
            return are_same, np.empty((2, 0))
        pixels = torch.cat([noise.sigma, noise.at_bound])[:, valid].cpu().double().numpy()
        count = pixels.shape[1]
        chosen = np.random.default_rng(0).choice(count, min(count, _PROBED_PIXELS), replace=False)
        return are_same, pixels[:, chosen]
