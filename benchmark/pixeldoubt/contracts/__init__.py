"""The tests that our own likelihoods, samplers, scores and metrics pass, for yours to inherit.

Subclass one in a file that pytest collects, and set its `name` as a recipe or a flag would have it.
"""

from pixeldoubt.contracts.likelihoods import LikelihoodContract
from pixeldoubt.contracts.plugins import MetricContract, SamplerContract, ScoreContract

__all__ = ["LikelihoodContract", "MetricContract", "SamplerContract", "ScoreContract"]
