"""Training many networks at once, and judging each as any run is judged."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from pixeldoubt.likelihoods import Likelihood, LikelihoodConfig, build_likelihood
from pixeldoubt.likelihoods.learnt_scale import BetaNLL, LearntScale
from pixeldoubt.metrics.depth import ROUGHLY_COVERED
from pixeldoubt.runs.folder import Entry, finite_or_none
from pixeldoubt.runs.recipe import TrainConfig
from pixeldoubt.studies.collapse import problem
from pixeldoubt.training import health
from pixeldoubt.training.optimiser import build_update_rule

FLOOR = 0.02
LOSSES = {
    "squared error": LikelihoodConfig("mse"),
    "Gaussian": LikelihoodConfig("gaussian"),  # which is β = 0
    **{f"β = {beta:g}": LikelihoodConfig("beta_nll", beta=beta) for beta in (0.25, 0.5, 0.75, 1)},
    "floor": LikelihoodConfig("gaussian", floor=FLOOR),
    "learnt floor": LikelihoodConfig("gaussian", floor=FLOOR, learn_floor=True),
    "faithful": LikelihoodConfig("faithful"),
    "Laplace": LikelihoodConfig("laplace"),
    "evidential": LikelihoodConfig("evidential"),
}
_VALIDATIONS = 60
_VALIDATION_POINTS, _TEST_POINTS, _DRAWN_POINTS = 200, 2000, 50  # in each third

Trial = dict[str, Any]
"""What became of one network."""


@dataclass(frozen=True)
class Batch:
    """A network for each rate and seed. They share all else, and so can share each step's work."""

    loss: str
    optimiser: Literal["adam", "sgd"]
    activation: str
    batch_size: int
    rates: tuple[float, ...]
    seeds: int
    steps: int


class Trials:
    """The rate is constant, and there is no clipping, weight decay or skipping of steps."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.cases = [(rate, seed) for rate in batch.rates for seed in range(batch.seeds)]
        self.likelihood: Likelihood[Any] = build_likelihood(LOSSES[batch.loss])
        for name, shared in list(self.likelihood.named_parameters()):  # each network gets its own
            setattr(self.likelihood, name, nn.Parameter(shared.repeat(len(self.cases), 1, 1)))
        self.networks = problem.Networks(
            [seed for _, seed in self.cases],
            batch.activation,
            self.likelihood.channels,
            self.likelihood.detached_channels,
        )
        self._logs: list[list[Entry]] = [[] for _ in self.cases]

    def train(self) -> None:
        batch, parameters = self.batch, [*self.networks.weights, *self.likelihood.parameters()]
        views = [p.detach().split(batch.seeds) for p in parameters]  # one for each rate
        groups = [
            {"params": own, "lr": rate} for rate, *own in zip(batch.rates, *views, strict=True)
        ]
        config = TrainConfig(optimiser=batch.optimiser, weight_decay=0)
        rule = build_update_rule(config, groups, fused=True)
        data = [problem.training_data(s, batch.steps, batch.batch_size) for s in range(batch.seeds)]
        inputs, targets = (torch.stack(part, dim=1) for part in zip(*data, strict=True))
        valid = torch.ones(len(self.cases), 1, batch.batch_size, dtype=torch.bool)

        norms, validations = torch.empty(batch.steps, len(self.cases)), {}
        for step in range(1, batch.steps + 1):
            x, y = (part[step - 1].repeat(len(batch.rates), 1) for part in (inputs, targets))
            total, _ = self.likelihood.summed_loss(self._output(x), y[:, None], valid)
            gradients = torch.autograd.grad(total / batch.batch_size, parameters)
            norms[step - 1] = torch.stack([x.flatten(1).norm(dim=1) for x in gradients]).norm(dim=0)
            for own, gradient in zip(views, gradients, strict=True):
                for view, part in zip(own, gradient.split(batch.seeds), strict=True):
                    view.grad = part
            rule.step()
            if (batch.steps - step) % math.ceil(batch.steps / _VALIDATIONS) == 0:
                validations[step] = self._validate()
        self._logs = [
            _log(own, {step: found[index] for step, found in validations.items()})
            for index, own in enumerate(norms.T.tolist())
        ]

    @torch.no_grad()
    def results(self, curves: bool = False) -> list[Trial]:
        """On fresh points. With `curves`, each has its mean and σ along x, for plotting."""
        x = problem.grid(_TEST_POINTS)
        (mean, sigma), y = self._moments(x), problem.measured(x, "test")
        measures = {"error": (mean - problem.clean(x)).abs()}
        if sigma is not None:
            measures |= {"sigma": sigma, "coverage": ((y - mean).abs() <= sigma).float()}
        columns = {name: each.unflatten(1, (3, -1)).mean(2) for name, each in measures.items()}
        if isinstance(self.likelihood, LearntScale) and self.likelihood.log_floor is not None:
            columns["floor"] = torch.as_tensor(self.likelihood.floor).flatten(1)
        if curves:
            drawn = zip(("mean", "σ"), self._moments(problem.grid(_DRAWN_POINTS)), strict=True)
            columns |= {f"{name} along x": each for name, each in drawn if each is not None}

        batch, trials = self.batch, []
        course = health.Course("depth", batch.steps, "absolute error", keeps_best=False)
        for index, ((rate, seed), log) in enumerate(zip(self.cases, self._logs, strict=True)):
            warnings = [finding.kind for finding in health.diagnose(log, course)]
            largest = max((entry["gradient_norm"] or 0 for entry in log), default=0)
            trials.append(
                {
                    **{key: getattr(batch, key) for key in ("loss", "optimiser", "activation")},
                    **{"batch_size": batch.batch_size, "rate": rate, "seed": seed},
                    "outcome": _outcome(log, warnings),
                    "warnings": warnings,
                    "ever_collapsed": _has_ever_collapsed(log, course),
                    "had_learnt": health.has_learnt(log),
                    "largest_gradient": _rounded(largest),
                    **{name: [*map(_rounded, x[index].tolist())] for name, x in columns.items()},
                }
            )
        return trials

    def _output(self, x: Tensor) -> Tensor:
        output = self.networks(x)
        if isinstance(self.likelihood, BetaNLL) and self.likelihood.floor is None:
            # The reported networks give log σ, where our Gaussians take log σ².
            return output * torch.tensor([1.0, 2.0]).view(2, 1, 1)
        return output

    def _moments(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """The mean and, if it is learnt, the whole standard deviation: each (networks, N)."""
        output = self._output(x.expand(len(self.cases), -1))
        found = self.likelihood.distribution(output)
        is_learnt = self.likelihood.channels > 1
        return found.prediction[:, 0], found.variance[:, 0].sqrt() if is_learnt else None

    @torch.no_grad()
    def _validate(self) -> list[dict[str, Any]]:
        """The signs of health that `train` would log. The targets are noisy, as there."""
        x = problem.grid(_VALIDATION_POINTS)
        y, output = problem.measured(x, "validation"), self._output(x.expand(len(self.cases), -1))
        found = self.likelihood.distribution(output)
        errors = (found.prediction - y).abs().mean((1, 2))
        covered = ((found.cdf(y) - 0.5).abs() <= 0.95 / 2).float().mean((1, 2))
        signs = {"error": errors, "looks_calibrated": covered >= ROUGHLY_COVERED}
        if noise := self.likelihood.noise(output, (1, len(x))):
            signs["sigma_50"] = noise.sigma[:, 0].median(1).values
            signs["sigma_at_bound"] = noise.at_bound.float().mean((1, 2))
        constant = float((y - y.median()).abs().mean())
        return [
            {name: finite_or_none(values[index].item()) for name, values in signs.items()}
            | {"constant_error": constant, "finite": math.isfinite(errors[index])}
            for index in range(len(self.cases))
        ]


def _log(norms: list[float], validations: dict[int, dict[str, Any]]) -> list[Entry]:
    log: list[Entry] = [
        {"step": step, "gradient_norm": finite_or_none(norm), "skipped": None}
        for step, norm in enumerate(norms, 1)
    ]
    for step, signs in validations.items():
        log[step - 1]["health"] = signs
    return log


def _outcome(log: list[Entry], warnings: list[str]) -> str:
    if not log[-1]["health"]["finite"]:
        return "diverged"
    return next((kind for kind in ("collapse", "poor_fit") if kind in warnings), "healthy")


def _has_ever_collapsed(log: list[Entry], course: health.Course) -> bool:
    """Whether `train` would have warned of it at any validation. Many recover before the end."""
    validated = [entry | {"gradient_norm": None} for entry in log if "health" in entry]
    so_far = (validated[: count + 1] for count in range(len(validated)))
    return any(x.kind == "collapse" for part in so_far for x in health.diagnose(part, course))


def _rounded(value: float) -> float | None:
    return finite_or_none(float(f"{value:.4g}"))
