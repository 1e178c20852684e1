"""Likelihoods by name."""

import inspect
from dataclasses import asdict, dataclass
from typing import Any

from pixeldoubt.errors import look_up
from pixeldoubt.likelihoods.base import Likelihood
from pixeldoubt.likelihoods.constant_scale import AbsoluteError, SquaredError
from pixeldoubt.likelihoods.distilled import DistilledGaussian, DistilledLaplace, DistilledSoftmax
from pixeldoubt.likelihoods.evidential import Evidential
from pixeldoubt.likelihoods.faithful import Faithful
from pixeldoubt.likelihoods.learnt_scale import BetaNLL, Gaussian, Laplace
from pixeldoubt.likelihoods.segmentation import LogitNoise, Softmax

LIKELIHOODS: dict[str, type[Likelihood[Any]]] = {
    "softmax": Softmax,
    "logit_noise": LogitNoise,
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
    """softmax or logit_noise; mse, l1, gaussian, laplace, beta_nll, faithful or evidential."""
    draws: int | None = None
    """logit_noise: K, the draws of noise (20)."""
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

    def __post_init__(self) -> None:
        look_up("likelihood", self.name, LIKELIHOODS)

    def settings(self) -> dict[str, Any]:
        """The settings that this likelihood takes, with its defaults filled in."""
        given = asdict(self)
        parameters = inspect.signature(LIKELIHOODS[self.name]).parameters
        return {
            name: parameter.default if given[name] is None else given[name]
            for name, parameter in parameters.items()
            if name in given
        }

    def unused(self) -> list[str]:
        """The settings that were given, but belong to other likelihoods."""
        used = {"name", *self.settings()}
        return [key for key, value in asdict(self).items() if value is not None and key not in used]


def build_likelihood(config: LikelihoodConfig, classes: int = 0) -> Likelihood[Any]:
    kind = LIKELIHOODS[config.name]
    settings = config.settings()
    if "classes" in inspect.signature(kind).parameters:
        settings["classes"] = classes
    return kind(**settings)
