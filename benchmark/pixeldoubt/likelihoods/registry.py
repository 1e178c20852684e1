"""The likelihoods by name, and the section of a recipe that chooses one."""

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
    """For segmentation: softmax, logit_noise or ssn. For depth: mse, l1, gaussian, laplace,
    beta_nll, faithful or evidential. Give your own as module:Class(setting=value)."""
    draws: int | None = None
    """The number of draws of logit noise, K, for logit_noise and ssn (20)."""
    beta: float | None = None
    """The power, from 0 to 1, of the weight on each pixel's loss, for beta_nll (0.5) and
    laplace (0)."""
    floor: float | None = None
    """The least standard deviation, for gaussian, laplace, beta_nll and faithful (none)."""
    log_depth: bool | None = None
    """Model the logarithm of depth (false)."""
    learn_floor: bool | None = None
    """Train the floor too, starting from likelihood.floor (false)."""
    temperature: float | None = None
    """The temperature τ that divides the logits and their noise, for logit_noise (1)."""
    evidence_penalty: float | None = None
    """The cost λ of evidence where the prediction is wrong, for evidential (0.01)."""
    rank: int | None = None
    """The rank of the noise that is correlated over the image, for ssn (10)."""

    def __post_init__(self) -> None:
        self.name = str(Plugin.named(self.name))

    @property
    def kind(self) -> type[Likelihood[Any]]:
        """The class that `name` stands for."""
        return Plugin.named(self.name).find("likelihood", Likelihood, LIKELIHOODS)

    def settings(self) -> dict[str, Any]:
        """Return the settings that this likelihood takes, with its defaults filled in.

        Settings in the name, as in `module:Class(setting=value)`, override the fields.
        """
        fields = self._setting_fields()
        settings = {}
        for key, parameter in inspect.signature(self.kind).parameters.items():
            if key not in fields:
                continue
            if fields[key] is not None:
                settings[key] = fields[key]
            elif parameter.default is not parameter.empty:
                settings[key] = parameter.default
        return settings | Plugin.named(self.name).settings

    def unused(self) -> list[str]:
        """Return the names of the settings that were given, but belong to other likelihoods."""
        used = self.settings()
        given = [key for key, value in self._setting_fields().items() if value is not None]
        return [key for key in given if key not in used]

    def _setting_fields(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "name"}


def build_likelihood(config: LikelihoodConfig, classes: int = 0) -> Likelihood[Any]:
    """Return the likelihood that the config describes. It gets `classes` if it takes them."""
    likelihood_class = config.kind
    settings = config.settings()
    if "classes" in inspect.signature(likelihood_class).parameters:
        settings["classes"] = classes
    return Plugin(config.name, settings).build(likelihood_class)
