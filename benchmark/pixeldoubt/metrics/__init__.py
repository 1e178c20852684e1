"""The metrics of segmentation and depth, and their bootstrap intervals.

Each image is reduced to a few sums, its `Statistics`. Every metric is a pure function of their
total over the images. `Metrics` holds a task's basic metrics, a `Suite` adds all the others, and a
meter wraps a suite for a user's own loop.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pixeldoubt.metrics.base import Curve, Metrics
from pixeldoubt.metrics.bootstrap import Estimate, estimate
from pixeldoubt.metrics.depth import DepthMetrics
from pixeldoubt.metrics.pixels import Pixels, Truth
from pixeldoubt.metrics.plugins import Metric
from pixeldoubt.metrics.ranking import Retention
from pixeldoubt.metrics.segmentation import SegmentationMetrics
from pixeldoubt.metrics.suite import Suite
from pixeldoubt.metrics.sums import Statistics, stacked, summed
from pixeldoubt.metrics.task_suites import DepthSuite, EceAndAuse, SegmentationSuite

if TYPE_CHECKING:
    from pixeldoubt.metrics.meters import DepthMeter, SegmentationMeter

__all__ = [
    "Curve",
    "DepthMeter",
    "DepthMetrics",
    "DepthSuite",
    "EceAndAuse",
    "Estimate",
    "Metric",
    "Metrics",
    "Pixels",
    "Retention",
    "SegmentationMeter",
    "SegmentationMetrics",
    "SegmentationSuite",
    "Statistics",
    "Suite",
    "Truth",
    "estimate",
    "stacked",
    "summed",
]


def __getattr__(name: str) -> Any:
    """Import a meter when it is first asked for, because importing torchmetrics takes seconds."""
    if name in ("DepthMeter", "SegmentationMeter"):
        return getattr(import_module("pixeldoubt.metrics.meters"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
