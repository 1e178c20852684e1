"""AUSE and AURG as Poggi et al. (2020) compute them for depth: by image, and not normalised."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import trapezoid

from pixeldoubt.metrics.pixels import Measure, Pixels
from pixeldoubt.metrics.sketches import Floats, Indices
from pixeldoubt.metrics.sums import Statistics, ratio

_STEPS = 50
_ERRORS = {  # the values that are averaged, those that the oracle ranks by, and a power of the mean
    "abs_rel": ("error", "error", 1.0),
    "rmse": ("loss", "loss", 0.5),
    "delta1": ("wrong", "factor", 1.0),
}
_NAMES = [f"poggi_{area}_{error}" for error in _ERRORS for area in ("ause", "aurg")]


class Poggi(Measure):
    def statistics(self, pixels: Pixels) -> Statistics:
        if "total" not in pixels.values:
            return {}
        if not pixels.valid.any():
            return {"poggi/areas": np.zeros(len(_NAMES)), "poggi_images": np.int64(0)}
        areas, ours = [], _thresholds(pixels, "total")
        for name, oracle, power in _ERRORS.values():
            errors = pixels.values[name]
            area = _area(errors, *ours, power)
            best = _area(errors, *_thresholds(pixels, oracle), power)
            areas += [area - best, errors.mean() ** power - area]
        return {"poggi/areas": np.array(areas), "poggi_images": np.int64(1)}

    def values(self, total: Statistics) -> dict[str, float]:
        areas = zip(_NAMES, total.get("poggi/areas", ()), strict=False)
        return {name: ratio(area, total["poggi_images"]) for name, area in areas}


def _thresholds(pixels: Pixels, key: str) -> tuple[Indices, Indices]:
    """The order by this key, and how many pixels are at or under each of its percentiles."""
    order = pixels.order(key)
    keys: Floats = pixels.values[key][order]
    below = (len(keys) - 1) * np.arange(_STEPS, 0, -1) // _STEPS
    return order, keys.searchsorted(keys[below], "right")


def _area(errors: NDArray[Any], order: Indices, kept: Indices, power: float) -> float:
    means = errors[order].cumsum()[kept - 1] / kept
    return float(trapezoid([*means**power, 0], dx=1 / _STEPS))
