"""The tests that our own likelihoods, samplers, scores and metrics pass, for yours to inherit.

Subclass a contract in a file that pytest collects. Set its `name` to your plug-in, written as in a
recipe or a flag:

    class TestMyScore(ScoreContract):
        name = "my_module:MyScore(k=5)"
"""

from pixeldoubt.contracts.likelihoods import LikelihoodContract
from pixeldoubt.contracts.plugins import MetricContract, SamplerContract, ScoreContract

__all__ = ["LikelihoodContract", "MetricContract", "SamplerContract", "ScoreContract"]
