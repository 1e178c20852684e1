"""Training many networks at once, and judging each with the health checks that any run gets."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from pixeldoubt.likelihoods import Likelihood, LikelihoodConfig, build_likelihood
from pixeldoubt.likelihoods.learnt_scale import BetaNLL, LearntScale
from pixeldoubt.metrics.depth import ROUGHLY_COVERED
from pixeldoubt.runs.folder import Entry, finite_or_none
from pixeldoubt.runs.recipe import TrainConfig
from pixeldoubt.studies.collapse import problem
from pixeldoubt.studies.collapse.networks import Networks
from pixeldoubt.studies.collapse.problem import Third
from pixeldoubt.studies.collapse.trial import Trial, Values
from pixeldoubt.training import health
from pixeldoubt.training.optimiser import build_update_rule

_FLOOR = 0.02
LOSSES = {
    "squared error": LikelihoodConfig("mse"),
    "Gaussian": LikelihoodConfig("gaussian"),  # which is β = 0
    "β = 0.25": LikelihoodConfig("beta_nll", beta=0.25),
    "β = 0.5": LikelihoodConfig("beta_nll", beta=0.5),
    "β = 0.75": LikelihoodConfig("beta_nll", beta=0.75),
    "β = 1": LikelihoodConfig("beta_nll", beta=1),
    "floor": LikelihoodConfig("gaussian", floor=_FLOOR),
    "learnt floor": LikelihoodConfig("gaussian", floor=_FLOOR, learn_floor=True),
    "faithful": LikelihoodConfig("faithful"),
    "Laplace": LikelihoodConfig("laplace"),
    "evidential": LikelihoodConfig("evidential"),
}
"""The losses that are compared, by the names that records and pages give them."""

_MAX_VALIDATIONS = 60
# The numbers of points are for each third of x.
_VALIDATION_POINTS = 200
_TEST_POINTS = 2000
_CURVE_POINTS = 50


@dataclass(frozen=True)
class Batch:
    """A network for each rate and seed. They share all else, and so can share each step's work."""

    loss: str
    optimiser: Literal["adam", "sgd"]
    activation: str
    batch_size: int
    rates: tuple[float, ...]
    seeds: int
    """How many seeds there are for each rate."""
    steps: int


class _Case(NamedTuple):
    """What tells one network of a batch from the others."""

    rate: float
    seed: int


class _Moments(NamedTuple):
    """The networks' predictions, each (networks, N)."""

    mean: Tensor
    sigma: Tensor | None
    """The whole predictive standard deviation, or None if the loss learns none."""


class BatchTrainer:
    """Trains the networks of a batch side by side. They are ordered by rate, and then by seed.

    The rate is constant, and there is no clipping, weight decay or skipping of steps.
    """

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._cases = [_Case(rate, seed) for rate in batch.rates for seed in range(batch.seeds)]
        self._likelihood: Likelihood[Any] = build_likelihood(LOSSES[batch.loss])
        for name, shared in list(self._likelihood.named_parameters()):  # such as a learnt floor
            one_per_network = nn.Parameter(shared.repeat(len(self._cases), 1, 1))
            setattr(self._likelihood, name, one_per_network)
        self._networks = Networks(
            [case.seed for case in self._cases],
            batch.activation,
            self._likelihood.channels,
            self._likelihood.detached_channels,
        )
        self._logs: list[list[Entry]] = [[] for _ in self._cases]

    def parameters(self) -> list[Tensor]:
        """Return all that is trained. The first axis of each tensor counts the networks."""
        return [*self._networks.parameters(), *self._likelihood.parameters()]

    def train(self) -> None:
        """Train every network, and log its gradient norms and its validations."""
        batch = self.batch
        parameters = self.parameters()
        # An optimiser has one rate for each group. It therefore updates views of the parameters,
        # each of which holds the networks of one rate.
        views = [parameter.detach().split(batch.seeds) for parameter in parameters]
        groups = [
            {"params": [by_rate[index] for by_rate in views], "lr": rate}
            for index, rate in enumerate(batch.rates)
        ]
        config = TrainConfig(optimiser=batch.optimiser, weight_decay=0)
        optimiser = build_update_rule(config, groups, fused=True)

        inputs, targets = self._training_data()
        validate_every = math.ceil(batch.steps / _MAX_VALIDATIONS)
        gradient_norms = torch.empty(batch.steps, len(self._cases))
        validations = {}
        for step in range(1, batch.steps + 1):
            loss = self._summed_loss(inputs[step - 1], targets[step - 1])
            gradients = torch.autograd.grad(loss, parameters)
            gradient_norms[step - 1] = _norm_per_network(gradients)
            for by_rate, gradient in zip(views, gradients, strict=True):
                for view, view_gradient in zip(by_rate, gradient.split(batch.seeds), strict=True):
                    view.grad = view_gradient
            optimiser.step()
            if (batch.steps - step) % validate_every == 0:  # The last step is always validated.
                validations[step] = self._validate()

        for index, norms in enumerate(gradient_norms.T.tolist()):
            health_by_step = {step: signs[index] for step, signs in validations.items()}
            self._logs[index] = _training_log(norms, health_by_step)

    @torch.no_grad()
    def trials(self, with_curves: bool = False) -> list[Trial]:
        """Test every network on fresh points, and return what became of each.

        Args:
            with_curves: Keep each network's mean and σ along x, for plotting.
        """
        batch = self.batch
        measures = self._test()
        if with_curves:
            curves = self._moments(problem.grid(_CURVE_POINTS))
            measures["mean_curve"] = curves.mean
            if curves.sigma is not None:
                measures["sigma_curve"] = curves.sigma

        run_facts = health.RunFacts("depth", batch.steps, "absolute error", keeps_best=False)
        trials = []
        for index, (case, log) in enumerate(zip(self._cases, self._logs, strict=True)):
            warnings = [finding.kind for finding in health.diagnose(log, run_facts)]
            largest_gradient = max((entry["gradient_norm"] or 0 for entry in log), default=0)
            trial = Trial(
                loss=batch.loss,
                optimiser=batch.optimiser,
                activation=batch.activation,
                batch_size=batch.batch_size,
                rate=case.rate,
                seed=case.seed,
                outcome=_outcome(log, warnings),
                warnings=warnings,
                ever_collapsed=_has_ever_collapsed(log, run_facts),
                had_learnt=health.has_learnt(log),
                largest_gradient=_rounded(largest_gradient),
                **{name: _rounded_values(values[index]) for name, values in measures.items()},
            )
            trials.append(trial)
        return trials

    def _training_data(self) -> tuple[Tensor, Tensor]:
        """Return x and y, each (steps, seeds, batch_size)."""
        batch = self.batch
        by_seed = [
            problem.training_data(seed, batch.steps, batch.batch_size)
            for seed in range(batch.seeds)
        ]
        inputs, targets = zip(*by_seed, strict=True)
        return torch.stack(inputs, dim=1), torch.stack(targets, dim=1)

    def _summed_loss(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the sum of the networks' mean losses, so that each gets its own gradient.

        x and y are (seeds, batch_size). Every rate sees the same points.
        """
        rates = len(self.batch.rates)
        output = self._forward(x.repeat(rates, 1))
        targets = y.repeat(rates, 1)[:, None]
        valid = torch.ones_like(targets, dtype=torch.bool)
        total, _ = self._likelihood.summed_loss(output, targets, valid)
        return total / self.batch.batch_size

    def _forward(self, x: Tensor) -> Tensor:
        """Return the likelihood's input, for x that is (networks, N), or (N,) for all networks."""
        output = self._networks(x.expand(len(self._cases), -1))
        if isinstance(self._likelihood, BetaNLL) and self._likelihood.floor is None:
            # The reported networks give log σ, where our Gaussians take log σ².
            return output * torch.tensor([1.0, 2.0]).view(2, 1, 1)
        return output

    def _moments(self, x: Tensor) -> _Moments:
        distribution = self._likelihood.distribution(self._forward(x))
        learns_sigma = self._likelihood.channels > 1
        sigma = distribution.variance[:, 0].sqrt() if learns_sigma else None
        return _Moments(distribution.prediction[:, 0], sigma)

    def _test(self) -> dict[str, Tensor]:
        """Return the results on a test grid by their names in `Trial`, with a row per network."""
        x = problem.grid(_TEST_POINTS)
        y = problem.noisy_targets(x, "test")
        mean, sigma = self._moments(x)
        measures = {"error": _mean_per_third((mean - problem.true_mean(x)).abs())}
        if sigma is not None:
            measures["sigma"] = _mean_per_third(sigma)
            measures["coverage"] = _mean_per_third(((y - mean).abs() <= sigma).float())
        if isinstance(self._likelihood, LearntScale) and self._likelihood.log_floor is not None:
            measures["floor"] = torch.as_tensor(self._likelihood.floor).flatten(1)
        return measures

    @torch.no_grad()
    def _validate(self) -> list[Entry]:
        """Return each network's signs of health, as `pixeldoubt train` would log them.

        The targets are noisy, as they are there.
        """
        x = problem.grid(_VALIDATION_POINTS)
        y = problem.noisy_targets(x, "validation")
        output = self._forward(x)
        distribution = self._likelihood.distribution(output)
        errors = (distribution.prediction - y).abs().mean((1, 2))
        in_95_interval = (distribution.cdf(y) - 0.5).abs() <= 0.95 / 2
        coverage = in_95_interval.float().mean((1, 2))

        signs = {"error": errors, "looks_calibrated": coverage >= ROUGHLY_COVERED}
        noise = self._likelihood.noise(output, (1, len(x)))
        if noise is not None:
            signs["sigma_50"] = noise.sigma[:, 0].median(1).values
            signs["sigma_at_bound"] = noise.at_bound.float().mean((1, 2))
        constant_error = float((y - y.median()).abs().mean())

        entries = []
        for index in range(len(self._cases)):
            entry = {name: finite_or_none(values[index].item()) for name, values in signs.items()}
            entry["constant_error"] = constant_error
            entry["finite"] = math.isfinite(errors[index])
            entries.append(entry)
        return entries


def _norm_per_network(gradients: tuple[Tensor, ...]) -> Tensor:
    """Return the (networks,) norms over all the parameters."""
    return torch.stack([gradient.flatten(1).norm(dim=1) for gradient in gradients]).norm(dim=0)


def _mean_per_third(values: Tensor) -> Tensor:
    """Reduce (networks, N) values on a grid to (networks, 3)."""
    return values.unflatten(1, (len(Third), -1)).mean(2)


def _training_log(gradient_norms: list[float], health_by_step: dict[int, Entry]) -> list[Entry]:
    """Return one network's log, in the form that the health checks read."""
    log: list[Entry] = [
        {"step": step, "gradient_norm": finite_or_none(norm), "skipped": None}
        for step, norm in enumerate(gradient_norms, start=1)
    ]
    for step, signs in health_by_step.items():
        log[step - 1]["health"] = signs
    return log


def _outcome(log: list[Entry], warnings: list[str]) -> str:
    if not log[-1]["health"]["finite"]:
        return "diverged"
    if "collapse" in warnings:
        return "collapse"
    if "poor_fit" in warnings:
        return "poor_fit"
    return "healthy"


def _has_ever_collapsed(log: list[Entry], run_facts: health.RunFacts) -> bool:
    """Return whether `pixeldoubt train` would have warned of a collapse at any validation."""
    validated = [entry | {"gradient_norm": None} for entry in log if "health" in entry]
    for count in range(1, len(validated) + 1):
        findings = health.diagnose(validated[:count], run_facts)
        if any(finding.kind == "collapse" for finding in findings):
            return True
    return False


def _rounded(value: float) -> float | None:
    """Return a value to four significant digits, or None if it is not finite."""
    return finite_or_none(float(f"{value:.4g}"))


def _rounded_values(values: Tensor) -> Values:
    return [_rounded(value) for value in values.tolist()]
