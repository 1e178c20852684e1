"""Calibration class by class, since the large and easy classes hide the rest in `ece`."""

from collections.abc import Sequence

import numpy as np

from pixeldoubt.metrics.pixels import Measure, Pixels
from pixeldoubt.metrics.sums import Statistics, ratio, ratios


class ClassCalibration(Measure):
    """`ece/<class>` is `ece` on the pixels that are predicted to be of that class."""

    def __init__(self, classes: Sequence[str], bins: int) -> None:
        self.classes, self.bins = classes, bins

    def statistics(self, pixels: Pixels) -> Statistics:
        values, count = pixels.values, len(self.classes)
        cells = values["prediction"] * self.bins + values["confidence_bin"]
        excess = values["confidence"] - ~values["wrong"]
        sums = np.bincount(cells, excess, count * self.bins).astype(np.float64)
        return {"overconfidence/class": sums.reshape(count, self.bins)}

    def values(self, total: Statistics) -> dict[str, float]:
        predicted = total["class_predicted"]
        errors = ratios(np.abs(total["overconfidence/class"]).sum(1), predicted)
        return {
            "ece_by_class": ratio(np.nansum(errors), np.count_nonzero(predicted)),
            **{f"ece/{name}": x for name, x in zip(self.classes, errors.tolist(), strict=True)},
        }
