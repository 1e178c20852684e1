"""Likelihoods: what the channels of a head mean, as a loss and a distribution for each pixel."""

from pixeldoubt.likelihoods.base import Likelihood
from pixeldoubt.likelihoods.constant_scale import AbsoluteError, ConstantScale, SquaredError
from pixeldoubt.likelihoods.distributions import ClassDistribution, DepthDistribution
from pixeldoubt.likelihoods.evidential import Evidential
from pixeldoubt.likelihoods.faithful import Faithful
from pixeldoubt.likelihoods.learnt_scale import BetaNLL, Gaussian, Laplace
from pixeldoubt.likelihoods.registry import LIKELIHOODS, LikelihoodConfig, build_likelihood
from pixeldoubt.likelihoods.segmentation import LogitNoise, Softmax
from pixeldoubt.likelihoods.stochastic import CorrelatedLogitNoise

__all__ = [
    "LIKELIHOODS",
    "AbsoluteError",
    "BetaNLL",
    "ClassDistribution",
    "ConstantScale",
    "CorrelatedLogitNoise",
    "DepthDistribution",
    "Evidential",
    "Faithful",
    "Gaussian",
    "Laplace",
    "Likelihood",
    "LikelihoodConfig",
    "LogitNoise",
    "Softmax",
    "SquaredError",
    "build_likelihood",
]
