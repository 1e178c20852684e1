"""How each task's maps are coloured."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
import torch
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap, LogNorm, Normalize
from numpy.typing import NDArray
from torch import Tensor

from pixeldoubt.common.targets import Task, has_depth, has_label
from pixeldoubt.data import Spec
from pixeldoubt.evaluation import Example
from pixeldoubt.evaluation.examples import DISAGREEMENT
from pixeldoubt.inference.prediction import NOVELTY, SCORE
from pixeldoubt.reporting.tables import WORDS

NO_TARGET = "#d9d9d9"
_ORDER = "truth", "prediction", "error", DISAGREEMENT, "aleatoric", "epistemic", "total"
_CLIPPED = 0.01
"""The share of an image's pixels that may lie beyond either end of a scale."""
_DECADES = 4
"""The widest span of a logarithmic scale."""


@dataclass(frozen=True)
class Scale:
    colours: Colormap
    norm: Normalize
    unit: str = ""
    names: list[str] | None = None
    """For categories, what each colour stands for."""


Layers = dict[str, NDArray[Any]]
"""Maps by title, with NaN where there is no target."""


def is_mask(title: str) -> bool:
    """Whether it holds targets, and so is on the scale of the truth."""
    return title.split()[0] in ("truth", "prediction", "rater", "sample")


def in_order(titles: Collection[str]) -> list[str]:
    """With the scores next, and then the raters and the sampled masks."""
    others = sorted((x for x in titles if x not in _ORDER), key=lambda x: x * is_mask(x))
    return [x for x in _ORDER if x in titles] + others


class Colouring(ABC):
    """Scales that are shared by a set of images, so that a colour means the same in each."""

    def __init__(self, spec: Spec, examples: Iterable[Example]) -> None:
        self.spec = spec
        self._ranges: dict[str, tuple[float, float]] = {}
        for example in examples:
            layers = self.layers(example, with_total=True)
            valid = np.isfinite(layers.get("truth", np.nan))
            for title, layer in layers.items():
                if (values := layer[valid if valid.any() else np.isfinite(layer)]).size:
                    low, high = np.quantile(values, [_CLIPPED, 1 - _CLIPPED]).tolist()
                    least, most = self._ranges.get(title, (math.inf, -math.inf))
                    self._ranges[title] = min(low, least), max(high, most)

    def layers(self, example: Example, with_total: bool = False) -> Layers:
        maps, target = example.prediction, example.target
        layers = maps.planes | ({"total": maps.total} if with_total and not maps.missing else {})
        if target is not None:
            known = {"truth": target.float()}
            if "prediction" in layers:
                known["error"] = self._error(maps.prediction, target)
            layers |= {k: x.masked_fill(~self._valid(target), torch.nan) for k, x in known.items()}
            for title, plane in example.extras.items():
                is_void = ~self._valid(plane if title.startswith("rater") else target)
                layers[title] = plane.masked_fill(is_void, torch.nan)
        return {title: layers[title].float().numpy() for title in in_order(layers)}

    def scale(self, title: str) -> Scale:
        if not title.startswith(SCORE):
            return self._scale(title)
        low, high = self._ranges.get(title, (0, 1))
        high = high if high > low else low + max(abs(low), 1)
        label = f"{title.removeprefix(SCORE)} score"
        label += ", n: as rare as 1 pixel in 10ⁿ" * (title == SCORE + NOVELTY)
        return Scale(_colour_map("magma"), Normalize(low, high), label)

    @abstractmethod
    def _scale(self, title: str) -> Scale: ...

    @abstractmethod
    def _valid(self, target: Tensor) -> Tensor: ...

    @abstractmethod
    def _error(self, prediction: Tensor, target: Tensor) -> Tensor: ...

    def _range(self, *titles: str) -> tuple[float, float]:
        ends = [end for title in titles for end in self._ranges.get(title, ())]
        low, high = min(ends, default=0), max(ends, default=0)
        return low, high if high > 0 else 1.0

    def _linear(self, name: str, unit: str, title: str) -> Scale:
        return Scale(_colour_map(name), Normalize(0, self._range(title)[1]), unit)

    def _logarithmic(self, name: str, unit: str, *titles: str) -> Scale:
        low, high = self._range(*titles)
        low = min(max(low, high / 10**_DECADES), high / 2)
        return Scale(_colour_map(name), _ClippedLogNorm(low, high), unit)


class SegmentationColouring(Colouring):
    def _scale(self, title: str) -> Scale:
        if title == DISAGREEMENT:
            return Scale(_colour_map("magma"), Normalize(0, 0.5), "raters' variance")
        if is_mask(title):
            return _categories(self.spec.classes, np.array(self.spec.class_colours) / 255)
        if title == "error":
            return _categories(["right", "wrong"], ["#ffffff", "#c1272d"])
        return self._linear("magma", WORDS[self.spec.kind].uncertainties[title], title)

    def _valid(self, target: Tensor) -> Tensor:
        return has_label(target)

    def _error(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (prediction != target).float()


class DepthColouring(Colouring):
    def _scale(self, title: str) -> Scale:
        if title in ("truth", "prediction"):
            return self._logarithmic("viridis_r", "depth (m)", "truth", "prediction")
        if title == "error":
            return self._linear("Reds", "absolute error (m)", title)
        return self._logarithmic("magma", WORDS["depth"].uncertainties[title], title)

    def _valid(self, target: Tensor) -> Tensor:
        return has_depth(target)

    def _error(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (prediction - target).abs()


_COLOURINGS: dict[Task, type[Colouring]] = {
    "segmentation": SegmentationColouring,
    "depth": DepthColouring,
}


def colouring_for(spec: Spec, examples: Iterable[Example]) -> Colouring:
    return _COLOURINGS[spec.task](spec, examples)


class _ClippedLogNorm(LogNorm):
    """Shows 0 as the least value. LogNorm would show it as missing."""

    def __call__(self, value: Any, clip: bool | None = None) -> Any:
        return super().__call__(np.maximum(value, self.vmin or 0), clip)


def _colour_map(name: str) -> Colormap:
    return matplotlib.colormaps[name].with_extremes(bad=NO_TARGET)


def _categories(names: list[str], colours: Any) -> Scale:
    colour_map = ListedColormap(colours).with_extremes(bad=NO_TARGET)
    return Scale(colour_map, BoundaryNorm(np.arange(len(names) + 1) - 0.5, len(names)), names=names)
