"""Fitting a method's recalibration and conformal thresholds on a held-out split."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, fields, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pixeldoubt.common.seeding import seed_of
from pixeldoubt.common.spooling import Spool
from pixeldoubt.errors import require
from pixeldoubt.evaluation.passes import LoadedFrame, Outcome, SplitPass
from pixeldoubt.evaluation.progress import maps_to_compare
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.inference import Prediction
from pixeldoubt.inference.accumulators import COMBINE
from pixeldoubt.inference.conformal import CONFORMAL, miss_rates, thresholds_for
from pixeldoubt.inference.recalibration import RECALIBRATIONS, Recalibration
from pixeldoubt.likelihoods import ClassDistribution
from pixeldoubt.methods import PreparedMethod
from pixeldoubt.methods.calibration import Calibration
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.options.variant import LEVELS
from pixeldoubt.runs.provenance import code_version

# The factors are fitted on some pixels, which are held in memory with all their samples.
_MOST_PIXELS = 2**19
_MOST_VALUES = 2**23
_VALUES_OF_A_DEPTH = 3
"""A location, a scale and a shape."""


class _CalibrationImage(NamedTuple):
    """What is kept of one image."""

    miss_rates: Floats
    """The share of its pixels that a conformal set misses, at each candidate threshold."""
    samples: list[Any]
    """Each sample's distribution at some valid pixels, which are laid out as one row."""
    target: Tensor
    """(1, 1, N): the target at those pixels."""


def fit_calibration(held_out: SplitPass, trained_on: frozenset[str]) -> Calibration:
    """Return the calibration of a method that has none yet. Every rank must call this.

    Args:
        trained_on: Hashes of the method's training images. A calibration on them is incomplete.
    """
    code = code_version()
    method = held_out.method
    split = held_out.split
    survey = split.survey
    require(not survey.degeneracy, f"{survey.degeneracy} Calibrate on another --split.")

    values_per_pixel = len(split.split.spec.classes) or _VALUES_OF_A_DEPTH
    pixels = min(_MOST_PIXELS, _MOST_VALUES // (values_per_pixel * method.signature.samples))
    pixels_per_image = max(pixels // len(split.split.frames), 1)
    plain = _read_images(held_out, "Calibrating", pixels_per_image)

    by_sample = zip(*(image.samples for image in plain), strict=True)
    samples = [_concatenated(parts) for parts in by_sample]
    target = _concatenated([image.target for image in plain])
    kind = RECALIBRATIONS[method.signature.task]
    recalibration = kind.fit(samples, target)
    recalibrated = _read_images(held_out, "Recalibrating", pixels=1, recalibration=recalibration)

    notes = list(split.split.notes)
    leaked = len(survey.fingerprint.images & trained_on)
    if leaked:
        notes.append(f"{leaked} calibration image(s) were trained on, so it is too sure.")
    return Calibration(
        run=method.signature.identity,
        data=calibration_data(split) | {"images": len(plain)},
        complete=split.split.complete and not leaked,
        notes=notes,
        code=code,
        factors=asdict(recalibration),
        fit={
            "pixels": target.numel(),
            "nll_before": kind().nll(samples, target),
            "nll_after": recalibration.nll(samples, target),
        },
        thresholds={
            "plain": thresholds_for([image.miss_rates for image in plain], LEVELS),
            "recalibrated": thresholds_for([image.miss_rates for image in recalibrated], LEVELS),
        },
        seen=sorted(survey.fingerprint.images),
    )


def calibration_data(split: ScoredSplit) -> dict[str, Any]:
    """Return how a calibration names the data that it was fitted on."""
    fingerprint = split.survey.fingerprint
    return {
        "split": split.split.name,
        "protocol": split.protocol.name,
        "fingerprint": fingerprint.targets,
        "content_hash": fingerprint.content,
    }


def _read_images(
    held_out: SplitPass,
    description: str,
    pixels: int,
    recalibration: Recalibration[Any] | None = None,
) -> list[_CalibrationImage]:
    """Predict every image that has a valid pixel, and keep about `pixels` of each."""

    def read(frame: LoadedFrame) -> Outcome:
        return _read_image(held_out.method, held_out.split, frame, pixels, recalibration)

    frames = held_out.values(description, read, key=(pixels, recalibration))
    values = held_out.gathered([value for _, value in frames])
    images = [_CalibrationImage(*value) for value in values if value]
    require(bool(images), f"The {held_out.split.split.name} split has no valid pixel. Check it.")
    return images


def _read_image(
    method: PreparedMethod,
    split: ScoredSplit,
    frame: LoadedFrame,
    pixels: int,
    recalibration: Recalibration[Any] | None,
) -> Outcome:
    """Return a frame's `_CalibrationImage`, or an empty tuple if it has no valid pixel."""
    request, sample, _, target = frame
    targets = target[None]  # one for each rater
    if sample.raters:
        targets = torch.from_numpy(np.stack(sample.targets)).to(target.device)
    valid = split.metrics.counted(targets, split.region(sample).to(target.device))
    if not valid.any():
        return Outcome(())
    chosen = _choose_pixels(valid, pixels, request.id)

    distributions = method.distributions(sample.image, request, target)
    if recalibration is not None:
        distributions = recalibration(distributions)
    prediction, excerpts = _combine_and_excerpt(method, distributions, chosen % target.numel())
    require(
        prediction.is_finite,
        f"The prediction for '{request.id}' is not finite, so it cannot be calibrated.",
    )

    conformal = CONFORMAL[method.signature.task]
    rates_by_rater = [
        miss_rates(conformal.scores(prediction, rater_target)[rater_valid])
        for rater_target, rater_valid in zip(targets, valid, strict=True)
        if rater_valid.any()
    ]
    chosen_targets = targets.flatten()[chosen][None, None].cpu()
    image = _CalibrationImage(np.mean(rates_by_rater, axis=0), excerpts, chosen_targets)
    return Outcome(image, maps_to_compare(prediction))


def _choose_pixels(valid: Tensor, pixels: int, image_id: str) -> Tensor:
    """Return random indices into the flattened (raters, H, W) mask `valid`.

    Their number is `pixels` times the image's valid share, because the metrics pool all pixels.
    """
    candidates = valid.flatten().nonzero()[:, 0]
    count = round(pixels * len(candidates) / valid[0].numel())
    count = min(max(count, 1), len(candidates))
    rng = np.random.default_rng(seed_of("fit", image_id))
    return candidates[torch.from_numpy(rng.choice(len(candidates), count, replace=False))]


def _combine_and_excerpt(
    method: PreparedMethod, distributions: Iterator[Any], pixels: Tensor
) -> tuple[Prediction, list[Any]]:
    """Return an image's prediction, and each sample's distribution at `pixels`.

    Args:
        pixels: Indices into the flattened H×W map.
    """

    def at_pixels(maps: Tensor) -> Tensor:
        return maps.flatten(-2)[..., None, pixels].cpu()

    def excerpting(excerpts: Spool[Any]) -> Iterator[Any]:
        for distribution in distributions:
            kept = distribution
            if isinstance(distribution, ClassDistribution):
                # Drop the logits. `pixels` do not apply at the network's resolution.
                kept = ClassDistribution(distribution.probabilities)
            excerpts.append(_zip_tensors(at_pixels, kept))
            yield distribution

    # The excerpts go to a file. Small tensors kept between large ones would fragment the heap.
    with Spool[Any]() as excerpts:
        prediction = COMBINE[method.signature.task](excerpting(excerpts), None)
        return prediction, list(excerpts)


def _concatenated(rows: Sequence[Any]) -> Any:
    """Return distributions or tensors that are rows of pixels as one long row, in float64."""
    return _zip_tensors(lambda *tensors: torch.cat(tensors, dim=-1).double(), *rows)


def _zip_tensors(function: Callable[..., Tensor], *items: Any) -> Any:
    """Return a dataclass whose every tensor is `function` of that field's tensors in all items.

    Its other fields are those of the first item.
    """
    first = items[0]
    if isinstance(first, Tensor):
        return function(*items)
    if not is_dataclass(first) or isinstance(first, type):
        return first
    merged = {
        field.name: _zip_tensors(function, *(getattr(item, field.name) for item in items))
        for field in fields(first)
    }
    return replace(first, **merged)
