"""Methods, their ranks, and the differences that the ranks rest on."""

import json
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from pixeldoubt.errors import require, unknown_name_error
from pixeldoubt.evaluation.records import RECORDS, folders_with
from pixeldoubt.inference.prediction import NOVELTY
from pixeldoubt.metrics.bootstrap import errors_of_mean, interval, skewed_interval, widened
from pixeldoubt.metrics.glossary import HIGHER, LOWER, NEITHER, Meaning, meaning_of
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.reporting.leaderboard.entries import Contest, Entry, read_entries
from pixeldoubt.reporting.metric_names import key_metrics, ranking_of, title_of
from pixeldoubt.studies.divergence import DIVERGED, Divergence, read_divergence

Interval = tuple[float, float] | None

_OWN_SCORE = "its own score"
_BETTER_BY_FAMILY = {"iou": HIGHER, "dice": HIGHER, "ece": LOWER, "error": LOWER}
"""Which end is better, for the metrics of one class or stratum, such as `iou/Car`."""


class SeedSummary(NamedTuple):
    """One metric of one method."""

    mean: float
    spread: float | None
    """The standard deviation over seeds."""
    interval: Interval
    """Of the mean, over the images alone."""
    replicates: Floats
    """Likewise, for differences."""
    seeds: int

    def with_seeds(self, side: str) -> Floats:
        """The replicates over the seeds too. The two sides of a difference draw theirs apart."""
        if self.spread is None:
            return self.replicates
        return self.replicates + self.spread * errors_of_mean(self.seeds, side)


class Standing(NamedTuple):
    place: int
    """By the mean alone."""
    best: int
    worst: int
    """The ranks that the differences allow. They are equal unless there is a tie."""
    gap: float
    """From the method with the best mean."""
    interval: Interval
    is_leader: bool

    @property
    def is_tie(self) -> bool:
        """With that method, by the ranks, which no spread of its own seeds improves."""
        return self.best == 1

    @property
    def is_unbeaten(self) -> bool:
        """Whether the interval of its gap holds 0. Unlike a tie, noisy seeds may cause that."""
        return not self.gap or bool(self.interval and self.interval[0] <= 0 <= self.interval[1])


@dataclass(frozen=True, eq=False)
class MethodRow:
    label: str
    entries: Sequence[Entry]
    """One for each seed."""
    diverged: Sequence[int] = ()
    """The seeds that gave no record. The others are no fair sample, so it then has no rank."""

    @cached_property
    def scores(self) -> dict[str, SeedSummary]:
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
        raised = [warning for entry in self.entries for warning in entry.warnings]
        return [f"diverged (seed {seed})" for seed in self.diverged] + raised

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for entry in self.entries for note in entry.notes))

    def measured_as(self, metric: str) -> str:
        """Return the record's own name for a metric, which differs if another score stands in."""
        return self.entries[0].stand_ins.get(metric, metric)

    def _score(self, name: str) -> SeedSummary:
        values = [entry.values[name] for entry in self.entries]
        replicates = np.mean([entry.replicates[name] for entry in self.entries], axis=0)
        spread = statistics.stdev(values) if values[1:] else None
        ends, paired = (
            skewed_interval(replicates),
            widened(replicates, self.entries[0].contest.blocks),
        )
        return SeedSummary(statistics.fmean(values), spread, ends, paired, len(values))


class Board:
    """The methods of one contest, best first.

    Args:
        ranked_by: A metric. Where no method has it, the board goes by `nll`, or what else there is.
    """

    def __init__(self, contest: Contest, methods: Sequence[MethodRow], ranked_by: str) -> None:
        self.contest = contest
        self.methods = list(methods)
        self.metrics = list(dict.fromkeys(name for method in methods for name in method.scores))
        self._own = _own_metrics([entry for method in methods for entry in method.entries])
        signs = {name: self.meaning_of(name).better for name in self.metrics}
        self.standings = {x: _standings(methods, x, sign) for x, sign in signs.items() if sign}
        is_anomaly = contest.task == "anomaly"
        of_task = [f"ood_ap_{NOVELTY}"] * is_anomaly
        choices = ranked_by, *of_task, "nll", "ood_auroc", "abs_rel", *self.standings
        self.ranked_by = next((name for name in choices if name in self.standings), "")
        order = list(self.standings.get(self.ranked_by, ()))
        self.methods = order + [method for method in methods if method not in order]

    def headline(self, count: int) -> list[str]:
        """Of the metrics that half the methods have, those that matter most, and the ranks' own."""
        means = {k: [x.scores[k].mean for x in self.methods if k in x.scores] for k in self.metrics}
        greatest = {k: max(x) for k, x in means.items() if 2 * len(x) >= len(self.methods)}
        shown = list(greatest)
        greatest = {name: mean for name, mean in greatest.items() if not self._repeats(name, shown)}
        names = key_metrics(self.contest.task, greatest, count)
        return names if self.ranked_by in (*names, "") else [*names[: count - 1], self.ranked_by]

    @property
    def title(self) -> str:
        return f"{self.contest.title}, protocol {self.contest.protocol}"

    @property
    def short_title(self) -> str:
        return self.contest.title if self.contest.protocol == "full" else self.title

    def title_of(self, metric: str) -> str:
        """Return a column's heading, which is true of every row even if a score stands in."""
        names = self._measured_as(metric)
        if names <= {metric}:
            return title_of(metric)
        ranking = _OWN_SCORE if len(names) > 1 else ranking_of(names.pop())
        return title_of(metric).replace(f"({NOVELTY})", f"({ranking})")

    def has_stand_in(self, metric: str) -> bool:
        """Return whether any method in a column is measured on a score that stands in."""
        return not self._measured_as(metric) <= {metric}

    def mixes_scores(self, metric: str) -> bool:
        """Return whether the methods in a column are measured on scores of different names."""
        return len(self._measured_as(metric)) > 1

    def meaning_of(self, metric: str) -> Meaning:
        """Return what a column measures, and which end of it is better."""
        if metric in self._own:
            return self._own[metric]
        if "/" in metric:
            return Meaning("", _BETTER_BY_FAMILY.get(metric.partition("/")[0], NEITHER))
        names = self._measured_as(metric)
        meaning = meaning_of(names.pop() if len(names) == 1 else metric) or Meaning("")
        if self.mixes_scores(metric):
            return meaning._replace(text=meaning.text.replace(f"the score {NOVELTY}", _OWN_SCORE))
        return meaning

    def _repeats(self, metric: str, columns: Sequence[str]) -> bool:
        """Return whether every value of a metric already stands in for one of the other columns."""
        others = [column for column in columns if column != metric]
        return all(
            metric in map(method.measured_as, others)
            for method in self.methods
            if metric in method.scores
        )

    def _measured_as(self, metric: str) -> set[str]:
        return {method.measured_as(metric) for method in self.methods if metric in method.scores}


def _own_metrics(entries: Sequence[Entry]) -> dict[str, Meaning]:
    """One name must stand for one plug-in, with the same settings."""
    first: dict[str, Entry] = {}
    for entry in entries:
        for name, meaning in entry.own_metrics.items():
            other = first.setdefault(name, entry)
            require(
                meaning == other.own_metrics[name],
                f"The metric {name} of {entry.folder} ({meaning}) is not that of {other.folder} "
                f"({other.own_metrics[name]}). Score both alike, or rename one.",
            )
    return {name: entry.own_metrics[name] for name, entry in first.items()}


class Unranked(NamedTuple):
    folder: str
    name: str
    scored_on: str
    reason: str

    @classmethod
    def of(cls, entry: Entry, reason: str) -> Self:
        return cls(entry.folder, entry.name, entry.contest.title, reason)


class Leaderboard(NamedTuple):
    boards: list[Board]
    unranked: list[Unranked]


def read_leaderboard(results: Path, ranked_by: str = "nll") -> Leaderboard:
    entries, records = read_entries(results), results / RECORDS
    diverged = {x: read_divergence(x) for x in folders_with(DIVERGED, records)}
    rankable = [entry for entry in entries if entry.is_rankable]
    boards, repeats = ranked(rankable, ranked_by, list(diverged.values()))
    unranked = [
        Unranked.of(entry, " ".join(entry.notes) or "Its data is incomplete.")
        for entry in entries
        if not entry.is_rankable
    ]
    lost = [
        Unranked(folder.relative_to(records).as_posix(), name, "–", reason)
        for folder, (name, _, reason) in diverged.items()
    ]
    return Leaderboard(boards, unranked + repeats + lost)


def ranked(
    entries: Sequence[Entry], ranked_by: str = "nll", diverged: Sequence[Divergence] = ()
) -> Leaderboard:
    contests: dict[Contest, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    unranked = []
    for entry in entries:
        seeds = contests[entry.contest][entry.method]
        if twin := next(
            (x for x in seeds if x.seed == entry.seed or x.sources & entry.sources), None
        ):
            shared = "predictions" if twin.sources == entry.sources else "members"
            repeated = shared if twin.sources & entry.sources else "method and seed"
            reason = f"It repeats the {repeated} of the record {twin.folder}."
            unranked.append(Unranked.of(entry, reason))
        else:
            seeds.append(entry)
    boards = [
        Board(contest, _methods(list(groups.values()), diverged), ranked_by)
        for contest, groups in sorted(contests.items())
    ]
    known = {"nll", *(name for board in boards for name in board.metrics)}
    if ranked_by not in known:
        raise unknown_name_error("metric to rank by", ranked_by, known)
    is_ranked = ranked_by == "nll" or any(ranked_by in board.standings for board in boards)
    require(is_ranked, f"{ranked_by} has no best end. Rank by another.")
    return Leaderboard(boards, unranked)


def _methods(groups: Sequence[Sequence[Entry]], diverged: Sequence[Divergence]) -> list[MethodRow]:
    """Methods that share a name are told apart by the settings in which they differ."""
    methods = []
    for entries in groups:
        name, traits = entries[0].name, entries[0].traits
        others = [group[0].traits for group in groups if group[0].name == name]
        differences = [
            f"{key}={value if isinstance(value := traits.get(key), str) else json.dumps(value)}"
            for key in _telling(others)
        ]
        label = f"{name} ({', '.join(differences)})" if differences else name
        lost = {x.seed for x in diverged if x.is_seed_of(entries[0].recipe, entries[0].settings)}
        lost -= {entry.seed for entry in entries}
        methods.append(
            MethodRow(label, sorted(entries, key=lambda entry: entry.seed), sorted(lost))
        )
    return sorted(methods, key=lambda method: method.label)


def _telling(traits: Sequence[dict[str, Any]]) -> list[str]:
    """A few keys whose values tell these apart. Names and counts of steps go first."""

    def kinds(keys: list[str]) -> int:
        return len({json.dumps([each.get(key) for key in keys], sort_keys=True) for each in traits})

    chosen: list[str] = []
    every = dict.fromkeys(key for each in traits for key in each)
    for key in sorted(every, key=lambda x: not x.endswith((".name", ".steps"))):
        chosen += [key] * (kinds([*chosen, key]) > kinds(chosen))
    return chosen


def _standings(methods: Sequence[MethodRow], metric: str, sign: int) -> dict[MethodRow, Standing]:
    """Best first. Nothing depends on a name, and a method's own spread never improves its rank.

    Its worst rank counts the methods that it is shown to lead, over the images and both their
    seeds. Its best rank counts those that lead it, or a method with a better mean, and there its
    own seeds' spread is left out.
    """
    scores = {x: x.scores[metric] for x in methods if metric in x.scores and not x.diverged}
    merit = {method: sign * score.mean for method, score in scores.items()}
    order = sorted(scores, key=lambda x: (-merit[x], [min(e.sources) for e in x.entries]))
    ahead, behind = ({x: scores[x].with_seeds(side) for x in order} for side in ("ahead", "behind"))

    def leads(one: MethodRow, other: MethodRow, theirs: Floats) -> bool:
        ends = interval(sign * (ahead[one] - theirs))
        return merit[one] > merit[other] and ends is not None and ends[0] > 0

    led_by = {x: sum(leads(one, x, scores[x].replicates) for one in order) for x in order}
    return {
        method: Standing(
            place=1 + sum(merit[other] > merit[method] for other in order),
            best=1 + max(led_by[other] for other in order if merit[other] >= merit[method]),
            worst=len(order) - sum(leads(method, other, behind[other]) for other in order),
            gap=scores[method].mean - scores[order[0]].mean,
            interval=interval((ahead if method is order[0] else behind)[method] - ahead[order[0]]),
            is_leader=method is order[0],
        )
        for method in order
    }
