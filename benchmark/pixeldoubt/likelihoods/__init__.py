"""What a head's channels mean: loss, moments, density and distribution function."""

from pixeldoubt.likelihoods.base import Likelihood
from pixeldoubt.likelihoods.depth import (
    AbsoluteError,
    BetaNLL,
    ConstantScale,
    Gaussian,
    Laplace,
    SquaredError,
)
from pixeldoubt.likelihoods.distributions import ClassDistribution, DepthDistribution
from pixeldoubt.likelihoods.registry import LIKELIHOODS, LikelihoodConfig, build_likelihood
from pixeldoubt.likelihoods.segmentation import LogitNoise, Softmax

__all__ = [
    "LIKELIHOODS",
    "AbsoluteError",
    "BetaNLL",
    "ClassDistribution",
    "ConstantScale",
    "DepthDistribution",
    "Gaussian",
    "Laplace",
    "Likelihood",
    "LikelihoodConfig",
    "LogitNoise",
    "Softmax",
    "SquaredError",
    "build_likelihood",
]
