"""Scores on the validation split, during training."""

import math

from pixeldoubt.errors import require
from pixeldoubt.evaluation.scoring import Scorer
from pixeldoubt.inference.accumulators import RunningMean
from pixeldoubt.likelihoods import ConstantScale
from pixeldoubt.metrics import summed
from pixeldoubt.runs import Model


def validate(model: Model, scorer: Scorer, final: bool) -> dict[str, float | None]:
    """The metrics of `eval` on every rank, after fitting the scale of a baseline that has one."""
    samples = model.recipe.train.validation_samples
    scorer.world.copy_from_main(model.buffers())  # each rank's BatchNorm has seen its own images
    if isinstance(model.likelihood, ConstantScale):
        # The mean of a few samples still holds some of their spread, which is not noise.
        enough = model.recipe.eval.samples if final else samples
        model.likelihood.fit_scale(_mean_loss(model, scorer, enough))
    total = summed([frame.statistics for frame in scorer.score(model, samples)])
    values = scorer.metrics.values(total)
    return {name: value if math.isfinite(value) else None for name, value in values.items()}


def _mean_loss(model: Model, scorer: Scorer, samples: int) -> float:
    """The loss of the samples' mean output, which leaves their spread to count as epistemic."""
    predictor = model.predictor(samples)
    sums = []
    for frame in scorer.world.share(scorer.split.frames):
        sample, target, valid = scorer.read(frame)
        outputs = RunningMean()
        for output in predictor.outputs(model.input(sample.image), frame.id):
            outputs.add(output)
        total, count = model.likelihood.summed_loss(outputs.mean, target[None], valid[None])
        sums.append((float(total), int(count)))
    totals, counts = zip(*scorer.world.gather(sums), strict=True)
    require(any(counts), "The validation split has no valid depth to fit a scale on. Check it.")
    return sum(totals) / sum(counts)
