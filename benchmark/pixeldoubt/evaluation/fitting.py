"""What a method learns from its own data set before it is used."""

import copy
import json
import math
from contextlib import suppress

from pixeldoubt.common.console import progress_bar, say
from pixeldoubt.common.files import cache_folder, write_text
from pixeldoubt.common.resampling import size_of
from pixeldoubt.common.seeding import name_of
from pixeldoubt.data import Frame, Photo
from pixeldoubt.errors import UserError, require
from pixeldoubt.evaluation.calibrating import fit_calibration
from pixeldoubt.evaluation.loop import Scorer
from pixeldoubt.evaluation.training_data import TrainingData, fit_if_needed
from pixeldoubt.inference.accumulators import RunningVariance
from pixeldoubt.likelihoods.depth import LOG_SCALE_BOUNDS
from pixeldoubt.likelihoods.distributions import modelled
from pixeldoubt.methods import BaseMethod
from pixeldoubt.metrics import summed
from pixeldoubt.metrics.glossary import DEFINITIONS
from pixeldoubt.runs import Method
from pixeldoubt.runs.folder import finite

_LEAST_UNEXPLAINED = 0.01
"""The share of the error that is kept as variance where the samples spread more than they err."""


def prepare(method: BaseMethod, data: TrainingData, image: Photo, key: str) -> list[str]:
    """Fit it, try it on this image, and give it any variance and calibration that it lacks.

    All ranks must call this. Gives the notes for the record.
    """
    fit_if_needed(method, data)
    for advice in method.advice if isinstance(method, Method) else ():
        say(advice)
    method.start(image, key)

    is_stored = isinstance(method, Method) and not data.align
    wants_calibration = method.variant.needs_calibration and not is_stored
    if "prediction" in method.missing:
        require(not wants_calibration, "Scores alone cannot be calibrated. Give a prediction too.")
        return []
    if not (wants_calibration or (method.missing and not method.data.spec.is_anomaly)):
        return []
    if not (scorer := data.predictable("validation")):
        lack = "the validation split and, for stored predictions, its folder as --validation"
        lack = "--trained-on" if method.data.spec.is_anomaly else lack
        if wants_calibration:
            raise UserError(f"To calibrate {method.data.spec.name}, this needs {lack}.")
        return [f"It gives no variance. To fit one and score its calibration, give {lack}."]

    scorer.survey.check()
    method.calibration, notes = None, []
    if method.missing:
        method.variance, method.missing = _variance(method, scorer), ()
        method.seen = method.seen | {"its variance": scorer.survey.fingerprint.images}
        notes.append("It gives no variance, so one constant was fitted on validation data.")
    if wants_calibration:
        method.calibration = fit_calibration(method, scorer)
    presumed = (
        f"This assumes that it was not trained on the {scorer.split.name} split. If it was, the "
        "fitted uncertainty is too small."
    )
    return notes + [presumed] * (not isinstance(method, Method))


def mean_doubt(method: BaseMethod, data: TrainingData) -> float | None:
    """The threshold of `pavpu`: the mean uncertainty on the validation split, if that is at hand.

    A run's is at the T of its training's validation, which has measured it for the run as it is.
    Any other is measured once, and cached.
    """
    if not isinstance(method, Method):
        return None if method.missing else _measure_doubt(method, data)
    recipe, training = method.run.recipe, method.run.training
    is_as_trained = not (data.align or any(method.variant._replace(conformal=None)))
    if is_as_trained and training.get("validation_doubt") is not None:
        return training["validation_doubt"]
    facts = json.dumps([recipe.essentials(), training["validation_fingerprint"], data.align])
    path = cache_folder() / "validation" / f"{name_of(DEFINITIONS, method.id, facts)}.txt"
    stored = None
    with suppress(OSError, ValueError):
        stored = float(path.read_text())
    if (stored := data.world.gather([stored])[0]) is not None:
        return stored
    if data.has_changed(training["validation_fingerprint"]):
        return None
    (as_validated := copy.copy(method)).sample(recipe.train.validation_samples)
    measured = _measure_doubt(as_validated, data)
    if measured is not None and data.world.is_main:
        with suppress(OSError):  # it is only a saving
            write_text(path, repr(measured))
    return measured


def _measure_doubt(method: BaseMethod, data: TrainingData) -> float | None:
    if not (scorer := data.predictable("validation")):
        return None
    scored = scorer.score(method.on(scorer.protocol, "validation"))
    return finite(scorer.metrics.mean_doubt(summed(scored)))


def _variance(method: BaseMethod, scorer: Scorer) -> float:
    """Return the constant variance with which the mean total variance is the mean squared error.

    The spread of the samples already counts as epistemic, so the constant is the rest of the error.
    """
    method = method.on(scorer.protocol, "validation")

    def squares(frame: Frame) -> tuple[float, float, int]:
        sample, target, valid = scorer.read(frame)
        locations = RunningVariance()
        outputs = method.outputs(sample.image, frame.id)
        for each in method.distributions(outputs, frame.id, size_of(target), target):
            locations.add(modelled(each).location[:, valid])
        truth = target[valid].log() if each.family.logarithmic else target[valid]
        error = float((truth - locations.mean).square().sum())
        return error, float(locations.variance.sum()), len(truth)

    with progress_bar() as progress:
        frames = progress.track(scorer.world.share(scorer.split.frames), description="Fitting σ")
        per_image = scorer.world.gather(list(map(squares, frames)))
    error, spread, pixels = (sum(column) for column in zip(*per_image, strict=True))
    require(math.isfinite(error), "Its error on validation data overflows. Check its units.")
    unexplained = max(error - spread, _LEAST_UNEXPLAINED * error)
    return max(unexplained / pixels, math.exp(2 * LOG_SCALE_BOUNDS[0]))
