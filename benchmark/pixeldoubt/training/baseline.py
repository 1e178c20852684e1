"""The constant predictor, which a run must beat to have learnt anything."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pixeldoubt.data.dataset import evenly_spaced
from pixeldoubt.evaluation.loop import score_basic_metrics
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.inference import Predictor
from pixeldoubt.likelihoods import AbsoluteError, Likelihood, Softmax
from pixeldoubt.metrics import summed
from pixeldoubt.runs import Model

_FRAMES, _PIXELS = 64, 4096


def constant_error(model: Model, scorer: ScoredSplit) -> float:
    """The error of the one class or depth that suits this split best. All ranks must call it."""
    spec, metrics, found = scorer.split.spec, scorer.metrics, []
    for frame in evenly_spaced(scorer.split.frames, _FRAMES):
        _, target, valid = scorer.read(frame)
        found.append(target[valid][:: max(int(valid.sum()) // _PIXELS, 1)].cpu())

    # Not the model's own likelihood: in log depth, its σ would move the prediction.
    plain: Likelihood[Any] = AbsoluteError() if spec.task == "depth" else Softmax(len(spec.classes))
    output = torch.zeros(plain.channels)
    if len(targets := torch.cat(found)):
        output = plain.initial_output(metrics.best_constant(targets)[None])
    scored = score_basic_metrics(model.as_method(Predictor(_Constant(output), plain)), scorer)
    return metrics.error(metrics.values(summed(scored)))


@dataclass(frozen=True)
class _Constant:
    output: Tensor
    samples: int = 1

    def __call__(self, images: Tensor, seed: int) -> Iterator[Tensor]:
        yield self.output.to(images).view(1, -1, 1, 1)
