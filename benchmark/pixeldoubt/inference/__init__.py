"""From weight samples to a prediction with its aleatoric and epistemic uncertainty."""

from pixeldoubt.inference.accumulators import combine_classes, combine_depths
from pixeldoubt.inference.mirroring import Mirrored
from pixeldoubt.inference.prediction import DepthPrediction, Prediction, SegmentationPrediction
from pixeldoubt.inference.predictor import BasePredictor, Ensemble, Predictor, Recalibrated
from pixeldoubt.inference.recalibration import DepthScales, Temperature
from pixeldoubt.inference.sampling import MCDropout, Sampler, SinglePass, WeightSampler
from pixeldoubt.inference.tiling import Tiled

__all__ = [
    "BasePredictor",
    "DepthPrediction",
    "DepthScales",
    "Ensemble",
    "MCDropout",
    "Mirrored",
    "Prediction",
    "Predictor",
    "Recalibrated",
    "Sampler",
    "SegmentationPrediction",
    "SinglePass",
    "Temperature",
    "Tiled",
    "WeightSampler",
    "combine_classes",
    "combine_depths",
]
