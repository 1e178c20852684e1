"""Methods, their ranks, and the differences that the ranks rest on."""

import json
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pixeldoubt.errors import require, unknown
from pixeldoubt.metrics.bootstrap import errors_of_mean, interval
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.reporting.glossary import WORDS, meaning_of
from pixeldoubt.reporting.leaderboard.entries import Contest, Entry, read_entries

Interval = tuple[float, float] | None
_UNFAMILIAR = "ood_auroc", "ood_auroc_aleatoric", "ood_auroc_epistemic"
_CONFORMAL = "conformal_coverage", "conformal_width", "conformal_set_size"


class Score(NamedTuple):
    """One metric of one method."""

    mean: float
    spread: float | None
    """The standard deviation over seeds."""
    interval: Interval
    """Of the mean, over the images alone."""
    replicates: Floats
    """Of the mean, over the images and the seeds."""


class Standing(NamedTuple):
    best: int
    worst: int
    """The ranks that the differences allow. They are equal unless there is a tie."""
    gap: float
    """From the method with the best mean."""
    interval: Interval
    is_leader: bool
    is_tie: bool
    """With that method, and so true of the leader itself."""


@dataclass(frozen=True, eq=False)
class Method:
    label: str
    entries: Sequence[Entry]
    """One for each seed."""

    @cached_property
    def scores(self) -> dict[str, Score]:
        """Of the metrics that every seed has."""
        names = [x for x in self.entries[0].values if all(x in e.values for e in self.entries)]
        return {name: self._score(name) for name in names}

    @property
    def seconds(self) -> float | None:
        times = [entry.seconds for entry in self.entries if entry.seconds]
        return statistics.median(times) if times else None

    @property
    def hardware(self) -> list[str]:
        return sorted({entry.hardware for entry in self.entries if entry.seconds})

    @property
    def warnings(self) -> list[str]:
        return [warning for entry in self.entries for warning in entry.warnings]

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for entry in self.entries for note in entry.notes))

    def _score(self, name: str) -> Score:
        values = [entry.values[name] for entry in self.entries]
        replicates = np.mean([entry.replicates[name] for entry in self.entries], axis=0)
        if len(values) == 1:
            return Score(values[0], None, interval(replicates), replicates)
        spread = statistics.stdev(values)
        noisy = replicates + spread * errors_of_mean(len(values), self.label)
        return Score(statistics.fmean(values), spread, interval(replicates), noisy)


class Board:
    """The methods of one contest, best first.

    Args:
        ranked_by: A metric. Where no method has it, the board goes by `nll` or else `ood_auroc`.
    """

    def __init__(self, contest: Contest, methods: Sequence[Method], ranked_by: str) -> None:
        self.contest = contest
        self.metrics = list(dict.fromkeys(name for method in methods for name in method.scores))
        self.standings = {x: _standings(methods, x) for x in self.metrics if meaning_of(x).better}
        choices = ranked_by, "nll", "ood_auroc", *self.standings
        self.ranked_by = next((name for name in choices if name in self.standings), "")
        order = list(self.standings.get(self.ranked_by, ()))
        self.methods = order + [method for method in methods if method not in order]
        wanted = *WORDS[contest.task].on_leaderboard, *_UNFAMILIAR, *_CONFORMAL, self.ranked_by
        self.headline = [name for name in dict.fromkeys(wanted) if name in self.metrics]


class Unranked(NamedTuple):
    entry: Entry
    reason: str


class Leaderboard(NamedTuple):
    boards: list[Board]
    unranked: list[Unranked]


def read_leaderboard(results: Path, ranked_by: str = "nll") -> Leaderboard:
    contests: dict[Contest, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    unranked = []
    for entry in read_entries(results):
        if not entry.is_complete:
            unranked.append(Unranked(entry, " ".join(entry.notes) or "Its data is incomplete."))
            continue
        seeds = contests[entry.contest][entry.method]
        if twin := next(
            (x for x in seeds if x.seed == entry.seed or x.source == entry.source), None
        ):
            repeated = "predictions" if twin.source == entry.source else "method and seed"
            reason = f"It repeats the {repeated} of the record {twin.folder}."
            unranked.append(Unranked(entry, reason))
        else:
            seeds.append(entry)
    boards = [
        Board(contest, _methods(list(groups.values())), ranked_by)
        for contest, groups in sorted(contests.items())
    ]
    known = {"nll", *(name for board in boards for name in board.metrics)}
    if ranked_by not in known:
        raise unknown("metric to rank by", ranked_by, known)
    require(bool(meaning_of(ranked_by).better), f"{ranked_by} has no best end. Rank by another.")
    return Leaderboard(boards, unranked)


def _methods(groups: Sequence[Sequence[Entry]]) -> list[Method]:
    """Methods that share a name are told apart by the settings in which they differ."""
    methods = []
    for entries in groups:
        name, traits = entries[0].name, entries[0].traits
        others = [group[0].traits for group in groups if group[0].name == name]
        differences = [
            f"{key}={value if isinstance(value, str) else json.dumps(value)}"
            for key, value in traits.items()
            if any(other.get(key) != value for other in others)
        ]
        label = f"{name} ({', '.join(differences)})" if differences else name
        methods.append(Method(label, sorted(entries, key=lambda entry: entry.seed)))
    return sorted(methods, key=lambda method: method.label)


def _standings(methods: Sequence[Method], metric: str) -> dict[Method, Standing]:
    """Best first. One method beats another only if the interval of their difference excludes 0."""
    better = meaning_of(metric).better
    scores = {method: method.scores[metric] for method in methods if metric in method.scores}
    order = sorted(scores, key=lambda method: -better * scores[method].mean)

    def difference(one: Method, other: Method) -> Interval:
        return interval(scores[one].replicates - scores[other].replicates)

    wins = {
        (winner, loser)
        for index, winner in enumerate(order)
        for loser in order[index + 1 :]
        if (ends := difference(winner, loser)) and min(better * end for end in ends) > 0
    }
    return {
        method: Standing(
            best=1 + sum((other, method) in wins for other in order),
            worst=len(order) - sum((method, other) in wins for other in order),
            gap=scores[method].mean - scores[order[0]].mean,
            interval=difference(method, order[0]),
            is_leader=method is order[0],
            is_tie=(order[0], method) not in wins,
        )
        for method in order
    }
