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

_SAMPLED_FRAMES = 64
_SAMPLED_PIXELS_PER_FRAME = 4096


def constant_error(model: Model, split: ScoredSplit) -> float:
    """Return the error of predicting, at every pixel, the one class or depth that suits the split.

    Every rank must call this.
    """
    spec = split.split.spec
    # The model's own likelihood will not do: in log depth, its σ would move the prediction.
    likelihood: Likelihood[Any]
    likelihood = AbsoluteError() if spec.task == "depth" else Softmax(len(spec.classes))

    targets = _sample_targets(split)
    if len(targets) > 0:
        output = likelihood.initial_output(split.metrics.best_constant(targets)[None])
    else:
        output = torch.zeros(likelihood.channels)

    method = model.as_method(Predictor(_ConstantSampler(output), likelihood))
    total = summed(score_basic_metrics(method, split))
    return split.metrics.error(split.metrics.values(total))


def _sample_targets(split: ScoredSplit) -> Tensor:
    """Return (N,) valid targets on the CPU, spread evenly over the frames and their pixels."""
    targets = []
    for frame in evenly_spaced(split.split.frames, _SAMPLED_FRAMES):
        _, target, valid = split.read(frame)
        stride = max(int(valid.sum()) // _SAMPLED_PIXELS_PER_FRAME, 1)
        targets.append(target[valid][::stride].cpu())
    return torch.cat(targets)


@dataclass(frozen=True)
class _ConstantSampler:
    """A stand-in for a network, which gives the same (channels,) output for every image."""

    output: Tensor
    samples: int = 1

    def __call__(self, images: Tensor, seed: int) -> Iterator[Tensor]:
        yield self.output.to(images).view(1, -1, 1, 1)
