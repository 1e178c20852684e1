"""Likelihoods by name."""

import inspect
from dataclasses import asdict, dataclass
from typing import Any

from pixeldoubt.common.plugins import Plugin
from pixeldoubt.likelihoods.base import Likelihood
from pixeldoubt.likelihoods.constant_scale import AbsoluteError, SquaredError
from pixeldoubt.likelihoods.distilled import DistilledGaussian, DistilledLaplace, DistilledSoftmax
from pixeldoubt.likelihoods.evidential import Evidential
from pixeldoubt.likelihoods.faithful import Faithful
from pixeldoubt.likelihoods.learnt_scale import BetaNLL, Gaussian, Laplace
from pixeldoubt.likelihoods.segmentation import LogitNoise, Softmax
from pixeldoubt.likelihoods.stochastic import CorrelatedLogitNoise

LIKELIHOODS: dict[str, type[Likelihood[Any]]] = {
    "softmax": Softmax,
    "logit_noise": LogitNoise,
    "ssn": CorrelatedLogitNoise,
    "mse": SquaredError,
    "l1": AbsoluteError,
    "gaussian": Gaussian,
    "laplace": Laplace,
    "beta_nll": BetaNLL,
    "faithful": Faithful,
    "evidential": Evidential,
    "distilled_softmax": DistilledSoftmax,
    "distilled_gaussian": DistilledGaussian,
    "distilled_laplace": DistilledLaplace,
}


@dataclass
class LikelihoodConfig:
    """The aleatoric model. A setting that is left null takes the likelihood's own default."""

    name: str = "logit_noise"
    """softmax, logit_noise or ssn; mse, l1, gaussian, laplace, beta_nll, faithful or evidential; or
    your own, as module:Class(setting=value)."""
    draws: int | None = None
    """logit_noise and ssn: K, the draws of noise (20)."""
    beta: float | None = None
    """beta_nll (0.5) and laplace (0): the weight's power, from 0 to 1."""
    floor: float | None = None
    """gaussian, laplace, beta_nll and faithful: the least standard deviation (none)."""
    log_depth: bool | None = None
    """Depth: model the logarithm of depth (false)."""
    learn_floor: bool | None = None
    """Train the floor too, starting from likelihood.floor (false)."""
    temperature: float | None = None
    """logit_noise: τ, which divides the logits and their noise (1)."""
    evidence_penalty: float | None = None
    """evidential: λ, the cost of evidence where the prediction is wrong (0.01)."""
    rank: int | None = None
    """ssn: of the part of the noise that is correlated over the image (10)."""

    def __post_init__(self) -> None:
        self.name = str(Plugin.named(self.name))

    @property
    def kind(self) -> type[Likelihood[Any]]:
        return Plugin.named(self.name).find("likelihood", Likelihood, LIKELIHOODS)

    def settings(self) -> dict[str, Any]:
        """The settings that this likelihood takes, with its defaults filled in."""
        keys = {key: value for key, value in asdict(self).items() if key != "name"}
        parameters = inspect.signature(self.kind).parameters
        shared = {
            name: parameter.default if keys[name] is None else keys[name]
            for name, parameter in parameters.items()
            if name in keys and (keys[name] is not None or parameter.default is not parameter.empty)
        }
        return shared | Plugin.named(self.name).settings

    def unused(self) -> list[str]:
        """The settings that were given, but belong to other likelihoods."""
        used = {"name", *self.settings()}
        return [key for key, value in asdict(self).items() if value is not None and key not in used]


def build_likelihood(config: LikelihoodConfig, classes: int = 0) -> Likelihood[Any]:
    kind, settings = config.kind, config.settings()
    if "classes" in inspect.signature(kind).parameters:
        settings["classes"] = classes
    return Plugin(config.name, settings).build(kind)
