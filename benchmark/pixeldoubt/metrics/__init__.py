"""Per-image statistics, and metrics as pure functions of their sum."""

from pixeldoubt.metrics.base import Curve, Metrics, Statistics, stacked, summed
from pixeldoubt.metrics.bootstrap import Estimate, estimate
from pixeldoubt.metrics.depth import DepthMetrics
from pixeldoubt.metrics.segmentation import SegmentationMetrics

__all__ = [
    "Curve",
    "DepthMetrics",
    "Estimate",
    "Metrics",
    "SegmentationMetrics",
    "Statistics",
    "estimate",
    "stacked",
    "summed",
]
