"""From weight samples to a prediction with its aleatoric and epistemic uncertainty."""

from pixeldoubt.inference.accumulators import combine_classes, combine_depths
from pixeldoubt.inference.prediction import DepthPrediction, Prediction, SegmentationPrediction
from pixeldoubt.inference.predictor import Predictor
from pixeldoubt.inference.sampling import MCDropout, SinglePass, WeightSampler

__all__ = [
    "DepthPrediction",
    "MCDropout",
    "Prediction",
    "Predictor",
    "SegmentationPrediction",
    "SinglePass",
    "WeightSampler",
    "combine_classes",
    "combine_depths",
]
