"""The smaller families of metrics that a suite adds to a task's basic ones."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.precision import to_widest_float
from pixeldoubt.inference.conformal import Conformal
from pixeldoubt.metrics.pixels import Measure, Pixels
from pixeldoubt.metrics.reductions import count_of, total_of
from pixeldoubt.metrics.segmentation import ClassPixels
from pixeldoubt.metrics.sums import Statistics, ratio, ratios

_PATCH_SIZE = 4
_ROUNDING_MARGIN = 1 + 1e-6
"""Where the uncertainty is one constant, its last bit must not decide which patches exceed it."""


class ClassCalibration(Measure):
    """The expected calibration error within each class, since large classes hide the rest.

    From (C, H, W) probabilities and (H, W) labels:

    - `ece/<class>` = Σ_b (n_b / n)·|accuracy_b − confidence_b|, on the n pixels that are predicted
      to be of that class, in the bins b of `ece`.
    - `ece_by_class`: the unweighted mean over the classes that are ever predicted.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes

    @override
    def statistics(self, pixels: Pixels) -> Statistics:
        if not pixels.wants("ece_by_class"):
            return {}
        assert isinstance(pixels, ClassPixels)
        table = pixels.confidence_table
        return {"overconfidence/class": table.confidence - table.correct}

    @override
    def values(self, total: Statistics) -> dict[str, float]:
        if "overconfidence/class" not in total:
            return {}
        predicted = total["class_predicted"]
        errors = ratios(np.abs(total["overconfidence/class"]).sum(1), predicted)
        values = {"ece_by_class": ratio(np.nansum(errors), np.count_nonzero(predicted))}
        for name, error in zip(self.classes, errors.tolist(), strict=True):
            values[f"ece/{name}"] = error
        return values


class ConformalMetrics(Measure):
    """The coverage and the size of conformal class sets, (C, H, W), or depth intervals, (H, W).

    Each is a mean over an image's valid pixels and then over the images, as that is what the
    conformal level promises.

    - `conformal_coverage`: the share of targets inside their set or interval.
    - `conformal_set_size` and `conformal_empty`: the classes in a set, and the share of empty sets.
    - `conformal_width`: the width of an interval, in metres.
    """

    needs_probabilities = True

    def __init__(self, conformal: Conformal[Any]) -> None:
        self._conformal = conformal
        self._names = [f"conformal_{name}" for name in ("coverage", *conformal.measures)]

    @override
    def statistics(self, pixels: Pixels) -> Statistics:
        scores = self._conformal.scores(pixels.prediction, pixels.truth.target)
        is_covered = scores <= self._conformal.threshold
        planes = [is_covered, *self._conformal.sizes(pixels.prediction)]

        pixel_count = int(count_of(pixels.valid))
        totals = {}
        for name, plane in zip(self._names, planes, strict=True):
            totals[name] = total_of(plane.detach().flatten(), pixels.valid)
        totals["conformal_images"] = pixel_count

        # An image weighs 1, which its raters share. Without a valid pixel, it weighs 0.
        rater_count = max(len(pixels.truth.raters), 1)
        return {
            name: np.float64(total / max(pixel_count, 1) / rater_count)
            for name, total in totals.items()
        }

    @override
    def values(self, total: Statistics) -> dict[str, float]:
        return {name: ratio(total[name], total["conformal_images"]) for name in self._names}


class PAvPU(Measure):
    """Patch accuracy against patch uncertainty (Mukhoti and Gal 2018).

    The (H, W) maps are cut into patches of 4×4. A patch is accurate if over half of its valid
    pixels are right, and uncertain if their mean uncertainty is above the threshold. A patch with
    no valid pixel is left out.

        pavpu = (accurate and certain + inaccurate and uncertain) / patches

    Args:
        threshold: The mean uncertainty on validation data. Without it, `pavpu` is NaN.
        uncertainty: The name of that uncertainty among the values of the `Pixels`.
    """

    def __init__(self, threshold: float | None, uncertainty: str) -> None:
        self.threshold = threshold
        self.uncertainty = uncertainty

    @override
    def statistics(self, pixels: Pixels) -> Statistics:
        if self.threshold is None or not pixels.wants("pavpu"):
            return {}

        def patch_sums(values: Tensor) -> Tensor:
            plane = values.view(1, *pixels.truth.target.shape)
            return F.avg_pool2d(plane, _PATCH_SIZE, ceil_mode=True, divisor_override=1)

        valid_counts = patch_sums(pixels.valid.float())
        wrong_counts = patch_sums(pixels.masked("wrong").float())
        uncertainty = to_widest_float(pixels[self.uncertainty].where(pixels.valid, 0))
        # An empty patch is neither accurate nor uncertain, and so does not agree.
        is_accurate = 2 * wrong_counts < valid_counts
        is_uncertain = patch_sums(uncertainty) / valid_counts > self.threshold * _ROUNDING_MARGIN
        agrees = is_accurate != is_uncertain
        return {"patches": np.array([count_of(agrees), count_of(valid_counts > 0)])}

    @override
    def values(self, total: Statistics) -> dict[str, float]:
        if "patches" not in total:
            return {"pavpu": math.nan}
        agreeing_patches, all_patches = total["patches"]
        return {"pavpu": ratio(agreeing_patches, all_patches)}


class NoiseError(Measure):
    """The mean absolute error of the (H, W) aleatoric map, where the true noise is known.

        noise_error = mean of |aleatoric^power − noise| over the valid pixels

    Args:
        power: Brings the map to the units of the noise: 1 for an entropy, ½ for a variance.
    """

    def __init__(self, power: float) -> None:
        self.power = power

    @override
    def statistics(self, pixels: Pixels) -> Statistics:
        if pixels.noise is None or "aleatoric" not in pixels or not pixels.wants("noise_error"):
            return {}
        gaps = to_widest_float(pixels["aleatoric"]) ** self.power - pixels.noise
        return {"noise_error": total_of(gaps.abs(), pixels.valid)}

    @override
    def values(self, total: Statistics) -> dict[str, float]:
        if "noise_error" not in total:
            return {}
        return {"noise_error": ratio(total["noise_error"], total["pixels"])}


class Means(Measure):
    """The means of some values of the `Pixels` over the valid pixels, under their own names."""

    def __init__(self, *names: str) -> None:
        self.names = names

    @override
    def statistics(self, pixels: Pixels) -> Statistics:
        wanted = [name for name in self.names if pixels.wants(name)]
        return {name: pixels.sum(name) for name in wanted if name in pixels}

    @override
    def values(self, total: Statistics) -> dict[str, float]:
        return {name: ratio(total[name], total["pixels"]) for name in self.names if name in total}
