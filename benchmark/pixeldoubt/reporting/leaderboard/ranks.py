"""The means of methods over their seeds, and the ranks that paired differences support."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from pixeldoubt.metrics.bootstrap import bca_interval, errors_of_seed_mean, interval, widened
from pixeldoubt.metrics.glossary import score_in
from pixeldoubt.metrics.leads import shown_to_lead
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.reporting.leaderboard.entries import Entry
from pixeldoubt.reporting.map_names import TOTAL, map_title

Interval = tuple[float, float] | None
"""The ends of a 95% interval, or None if there are too few images for one."""


class SeedSummary(NamedTuple):
    """One metric of one method, over its seeds."""

    mean: float
    spread: float | None
    """The standard deviation over seeds, or None for one seed."""
    interval: Interval
    """The interval of the mean, over the images alone."""
    replicates: Floats
    """The mean in each bootstrap resample of the images, for paired differences."""
    seeds: int

    def replicates_with_seeds(self, role: Literal["ahead", "behind"]) -> Floats:
        """Return replicates that include the error of a mean over so few seeds.

        `role` keys the random errors, so that the two methods of a difference get independent ones.
        """
        if self.spread is None:
            return self.replicates
        return self.replicates + self.spread * errors_of_seed_mean(self.seeds, role)


@dataclass(frozen=True, eq=False)
class MethodRow:
    """One method on a board, with all its seeds."""

    label: str
    entries: Sequence[Entry]
    """One entry for each seed."""
    diverged: Sequence[int] = ()
    """The seeds that gave no record. The others are no fair sample, so the method gets no rank."""

    @cached_property
    def scores(self) -> dict[str, SeedSummary]:
        """A summary of each metric that every seed has, measured on the same map."""
        summaries = {}
        for metric in self.entries[0].values:
            measured_as = {entry.stand_ins.get(metric, metric) for entry in self.entries}
            if len(measured_as) == 1 and all(metric in entry.values for entry in self.entries):
                summaries[metric] = self._summarise(metric)
        return summaries

    @property
    def seconds(self) -> float | None:
        """The median time for one image, over the seeds that were timed."""
        times = [entry.seconds for entry in self.entries if entry.seconds]
        return statistics.median(times) if times else None

    @property
    def hardware(self) -> list[str]:
        """The kinds of hardware on which the seeds were timed."""
        return sorted({entry.hardware for entry in self.entries if entry.seconds})

    @property
    def warnings(self) -> list[str]:
        """The seeds that diverged, and the warnings from training the others."""
        warnings = [f"diverged (seed {seed})" for seed in self.diverged]
        for entry in self.entries:
            warnings += entry.warnings
        return warnings

    @property
    def notes(self) -> list[str]:
        """The notes of all the seeds, each once."""
        return list(dict.fromkeys(note for entry in self.entries for note in entry.notes))

    def measured_as(self, metric: str) -> str:
        """Return the record's own name for a metric, which differs if another score stands in."""
        return self.entries[0].stand_ins.get(metric, metric)

    def map_title_of(self, metric: str) -> str:
        """Return the name of the map on which an `ood_*` metric is measured, such as "entropy"."""
        first = self.entries[0]
        map_name = score_in(self.measured_as(metric)) or TOTAL
        return map_title(map_name, first.contest.task, first.values)

    def _summarise(self, metric: str) -> SeedSummary:
        values = [entry.values[metric] for entry in self.entries]
        replicates = np.mean([entry.replicates[metric] for entry in self.entries], axis=0)
        return SeedSummary(
            mean=statistics.fmean(values),
            spread=statistics.stdev(values) if len(values) > 1 else None,
            interval=bca_interval(replicates),
            replicates=widened(replicates, self.entries[0].contest.blocks),
            seeds=len(values),
        )


class Standing(NamedTuple):
    """Where one method stands among the others, by one metric."""

    place: int
    """The place by the mean alone, from 1."""
    best: int
    """The best rank that the paired differences allow."""
    worst: int
    """The worst rank that they allow. It equals the best if the order is certain."""
    gap: float
    """The method's mean less that of the leader, which is the method with the best mean."""
    interval: Interval
    """The interval of the gap, over both images and seeds."""
    is_leader: bool


def standings_by(
    methods: Sequence[MethodRow], metric: str, sign: int, ideal: float | None = None
) -> dict[MethodRow, Standing]:
    """Return the standing of each method that has a metric and no diverged seed, best first.

    A method's worst rank counts the methods that it is shown to lead, over the images and the seeds
    of both. Its best rank counts the methods that are shown to lead it, or to lead any method with
    a better mean. The spread of its own seeds is left out of that count, so that noise never
    improves a rank. Nothing depends on a name.

    Args:
        methods: The methods of one board, whose replicates are paired.
        metric: The metric to rank by.
        sign: 1 if a higher value is better, and -1 if a lower one is.
        ideal: If given, each value is replaced by its distance from this one. So are the gaps.
    """

    def compared(values: Floats | float) -> Floats:
        return np.asarray(values) if ideal is None else np.abs(values - ideal)

    order = [method for method in methods if metric in method.scores and not method.diverged]
    if not order:
        return {}
    order.sort(
        key=lambda method: (
            -sign * float(compared(method.scores[metric].mean)),
            _tie_breaker(method),
        )
    )
    scores = [method.scores[metric] for method in order]
    means = compared(np.array([score.mean for score in scores]))
    merits = sign * means
    over_images = compared(np.array([score.replicates for score in scores]))
    when_ahead = compared(np.array([score.replicates_with_seeds("ahead") for score in scores]))
    when_behind = compared(np.array([score.replicates_with_seeds("behind") for score in scores]))

    # In each of these (methods, methods) arrays, [i, j] says how method i compares with method j.
    has_better_mean = merits[:, None] > merits
    leads = shown_to_lead(sign * when_ahead, sign * when_behind, has_better_mean)
    leads_without_noise = leads
    if any(score.spread is not None for score in scores):
        leads_without_noise = shown_to_lead(sign * when_ahead, sign * over_images, has_better_mean)
    times_led = leads_without_noise.sum(0)

    places = 1 + has_better_mean.sum(0)
    best_ranks = 1 + np.where(merits[:, None] >= merits, times_led[:, None], 0).max(0)
    worst_ranks = len(order) - leads.sum(1)

    standings = {}
    for index, method in enumerate(order):
        is_leader = index == 0
        replicates = when_ahead[index] if is_leader else when_behind[index]
        standings[method] = Standing(
            place=int(places[index]),
            best=int(best_ranks[index]),
            worst=int(worst_ranks[index]),
            gap=float(means[index] - means[0]),
            interval=interval(replicates - when_ahead[0]),
            is_leader=is_leader,
        )
    return standings


def _tie_breaker(method: MethodRow) -> list[str]:
    """Return hashes that order methods of equal means, so that renaming one changes nothing."""
    return [min(entry.sources) for entry in method.entries]
