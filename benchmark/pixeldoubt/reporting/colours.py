"""How each task's maps are coloured."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import torch
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap, LogNorm, Normalize
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from typing_extensions import override

from pixeldoubt.common.targets import has_depth, has_label
from pixeldoubt.data import Photo, Spec
from pixeldoubt.evaluation import Example
from pixeldoubt.evaluation.examples import DISAGREEMENT
from pixeldoubt.inference.prediction import SCORE_PREFIX
from pixeldoubt.reporting.record_text import TASK_LABELS

NO_TARGET = "#d9d9d9"
"""The colour of a pixel without a value."""
UNKNOWN_OUTLINE = 0, 230, 118
"""The RGB colour around unknown objects: a green that the maps' scales lack."""
_USUAL_ORDER = "truth", "prediction", "error", DISAGREEMENT, "aleatoric", "epistemic", "total"
_CLIPPED_SHARE = 0.01
"""The share of an image's pixels that may lie beyond either end of a scale."""
_MAX_DECADES = 4
"""The widest span of a logarithmic scale, in powers of ten."""

Layers = dict[str, NDArray[Any]]
"""An example's (H, W) maps by title. Those that need a target are NaN where there is none."""


@dataclass(frozen=True)
class Scale:
    """A map from a layer's values to colours."""

    colours: Colormap
    norm: Normalize
    unit: str = ""
    """The label of the colour bar."""
    names: list[str] | None = None
    """What each colour stands for, if the values are categories."""

    def to_rgb(self, layer: NDArray[Any]) -> Photo:
        """Return the (H, W, 3) colours of an (H, W) layer. A value that is not finite is grey."""
        rgba = self.colours(self.norm(np.ma.masked_invalid(layer)), bytes=True)
        return rgba[..., :3]


class _Range(NamedTuple):
    low: float
    high: float


def is_mask(title: str) -> bool:
    """Return whether a layer holds labels or depths, and so shares the scale of the truth."""
    return title.split()[0] in ("truth", "prediction", "rater", "sample")


def has_total(example: Example) -> bool:
    """Return whether an example has both parts of the total uncertainty.

    On an anomaly set it may have them although it holds no predicted classes.
    """
    return {"aleatoric", "epistemic"}.isdisjoint(example.prediction.missing)


def in_display_order(titles: Collection[str]) -> list[str]:
    """Return the usual layers first, then the scores, then the raters' and the sampled masks."""
    usual = [title for title in _USUAL_ORDER if title in titles]
    others = [title for title in titles if title not in _USUAL_ORDER]
    scores = [title for title in others if not is_mask(title)]
    masks = sorted(title for title in others if is_mask(title))
    return usual + scores + masks


class Colouring(ABC):
    """Colour scales that a set of examples share, so that a colour means the same in each."""

    def __init__(self, spec: Spec, examples: Iterable[Example]) -> None:
        self.spec = spec
        self._ranges: dict[str, _Range] = {}
        self.has_epistemic = False
        """False if the examples have no epistemic uncertainty at all, as after a single pass."""
        for example in examples:
            self._widen_ranges(example)
            if "epistemic" not in example.prediction.missing:
                self.has_epistemic |= bool(example.prediction.epistemic.any())

    def layers(self, example: Example, with_total: bool = False) -> Layers:
        """Return an example's maps in display order, with its truth and error if it has a target.

        Args:
            with_total: Include the total uncertainty, if the method gives both of its parts.
        """
        prediction = example.prediction
        layers = dict(prediction.planes)
        if with_total and has_total(example):
            layers["total"] = prediction.total

        target = example.target
        if target is not None:
            no_target = ~self._has_target(target)
            layers["truth"] = target.float().masked_fill(no_target, torch.nan)
            if "prediction" in layers:
                error = self._error(prediction.prediction, target)
                layers["error"] = error.masked_fill(no_target, torch.nan)
            for title, extra in example.extras.items():
                is_void = ~self._has_target(extra) if title.startswith("rater") else no_target
                layers[title] = extra.masked_fill(is_void, torch.nan)
        return {title: layers[title].float().numpy() for title in in_display_order(layers)}

    def scale(self, title: str) -> Scale:
        """Return the scale of the layer with this title."""
        if title.startswith(SCORE_PREFIX):
            return self._score_scale(title)
        return self._task_scale(title)

    @abstractmethod
    def _task_scale(self, title: str) -> Scale:
        """Return the scale of a layer that is not a score."""

    @abstractmethod
    def _has_target(self, target: Tensor) -> Tensor:
        """Return which pixels of an (H, W) target are neither void nor a hole."""

    @abstractmethod
    def _error(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Return the (H, W) error of a prediction."""

    def _widen_ranges(self, example: Example) -> None:
        """Widen each layer's range to hold this example's values, but for its extreme ones.

        Only the pixels with a target count, unless there are none.
        """
        layers = self.layers(example, with_total=True)
        has_target = np.isfinite(layers.get("truth", np.nan))
        for title, layer in layers.items():
            values = layer[has_target] if has_target.any() else layer[np.isfinite(layer)]
            if values.size == 0:
                continue
            low, high = np.quantile(values, [_CLIPPED_SHARE, 1 - _CLIPPED_SHARE]).tolist()
            so_far = self._ranges.get(title, _Range(np.inf, -np.inf))
            self._ranges[title] = _Range(min(low, so_far.low), max(high, so_far.high))

    def _joint_range(self, *titles: str) -> _Range:
        """Return a range that holds those of several layers, and whose top is above 0."""
        ends = [end for title in titles for end in self._ranges.get(title, ())]
        high = max(ends, default=0)
        return _Range(min(ends, default=0), high if high > 0 else 1.0)

    def _score_scale(self, title: str) -> Scale:
        """Return a linear scale for a score, which may be negative."""
        low, high = self._ranges.get(title, _Range(0, 1))
        if not high > low:
            high = low + max(abs(low), 1)
        unit = f"{title.removeprefix(SCORE_PREFIX)} score"
        return Scale(_colour_map("magma"), Normalize(low, high), unit)

    def _linear_scale(self, title: str, *, colours: str, unit: str) -> Scale:
        return Scale(_colour_map(colours), Normalize(0, self._joint_range(title).high), unit)

    def _logarithmic_scale(self, *titles: str, colours: str, unit: str) -> Scale:
        """Return a scale for several layers, which spans from a factor of 2 to `_MAX_DECADES`."""
        low, high = self._joint_range(*titles)
        low = max(low, high / 10**_MAX_DECADES)
        low = min(low, high / 2)
        return Scale(_colour_map(colours), _ClippedLogNorm(low, high), unit)


class SegmentationColouring(Colouring):
    """Classes in the data set's own colours, and uncertainty on linear scales."""

    @override
    def _task_scale(self, title: str) -> Scale:
        if title == DISAGREEMENT:
            return Scale(_colour_map("magma"), Normalize(0, 0.5), "raters' variance")
        if is_mask(title):
            return _categorical_scale(self.spec.classes, np.array(self.spec.class_colours) / 255)
        if title == "error":
            return _categorical_scale(["right", "wrong"], ["#ffffff", "#c1272d"])
        unit = TASK_LABELS[self.spec.kind].uncertainties[title]
        return self._linear_scale(title, colours="magma", unit=unit)

    @override
    def _has_target(self, target: Tensor) -> Tensor:
        return has_label(target)

    @override
    def _error(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (prediction != target).float()


class DepthColouring(Colouring):
    """Depths and variances on logarithmic scales, and the absolute error on a linear one."""

    @override
    def _task_scale(self, title: str) -> Scale:
        if title in ("truth", "prediction"):
            return self._logarithmic_scale(
                "truth", "prediction", colours="viridis_r", unit="depth (m)"
            )
        if title == "error":
            return self._linear_scale(title, colours="Reds", unit="absolute error (m)")
        unit = TASK_LABELS["depth"].uncertainties[title]
        return self._logarithmic_scale(title, colours="magma", unit=unit)

    @override
    def _has_target(self, target: Tensor) -> Tensor:
        return has_depth(target)

    @override
    def _error(self, prediction: Tensor, target: Tensor) -> Tensor:
        return (prediction - target).abs()


def colouring_for(spec: Spec, examples: Iterable[Example]) -> Colouring:
    """Return the colouring for a data set's task, with scales that suit these examples."""
    if spec.task == "depth":
        return DepthColouring(spec, examples)
    return SegmentationColouring(spec, examples)


class _ClippedLogNorm(LogNorm):
    """A logarithmic norm that shows 0 as its least value. `LogNorm` would show it as missing."""

    @override
    def __call__(self, value: Any, clip: bool | None = None) -> Any:
        return super().__call__(np.maximum(value, self.vmin or 0), clip)


def _colour_map(name: str) -> Colormap:
    return matplotlib.colormaps[name].with_extremes(bad=NO_TARGET)


def _categorical_scale(names: list[str], colours: ArrayLike) -> Scale:
    """Return a scale that gives the value i the i-th colour."""
    colour_map = ListedColormap(colours).with_extremes(bad=NO_TARGET)
    boundaries = np.arange(len(names) + 1) - 0.5
    return Scale(colour_map, BoundaryNorm(boundaries, len(names)), names=names)
