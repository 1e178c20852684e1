"""Per-image statistics, and metrics as pure functions of their sum."""

from pixeldoubt.metrics.base import Curve, Metrics
from pixeldoubt.metrics.bootstrap import Estimate, estimate
from pixeldoubt.metrics.depth import DepthMetrics
from pixeldoubt.metrics.meters import DepthMeter, SegmentationMeter
from pixeldoubt.metrics.pixels import Pixels, Truth
from pixeldoubt.metrics.plugins import Metric
from pixeldoubt.metrics.ranking import Retention
from pixeldoubt.metrics.segmentation import SegmentationMetrics
from pixeldoubt.metrics.suite import DepthSuite, EceAndAuse, SegmentationSuite, Suite
from pixeldoubt.metrics.sums import Statistics, stacked, summed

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
