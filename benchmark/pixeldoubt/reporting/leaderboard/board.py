"""A board: the methods that were scored under the same conditions, ranked by every metric."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pixeldoubt.errors import require
from pixeldoubt.metrics.glossary import HIGHER, LOWER, NEITHER, Meaning, meaning_of, score_in
from pixeldoubt.options import NOVELTY, OBJECT_NOVELTY
from pixeldoubt.reporting.leaderboard.entries import Contest, Entry
from pixeldoubt.reporting.leaderboard.ranks import MethodRow, Standing, standings_by
from pixeldoubt.reporting.metric_names import key_metrics, title_of
from pixeldoubt.reporting.record_text import decimals_for

OWN_SCORE = "its own score"
_BETTER_BY_FAMILY = {"iou": HIGHER, "dice": HIGHER, "ece": LOWER, "error": LOWER}
"""Which end is better, for the metrics of one class or stratum, such as `iou/Car`."""


class _Standings(Mapping[str, dict[MethodRow, Standing]]):
    """The standings by each metric. They test every pair of methods, and so wait to be read.

    Args:
        signs: For each metric, 1 if a higher value is better, and -1 if a lower one is.
    """

    def __init__(self, methods: Sequence[MethodRow], signs: Mapping[str, int]) -> None:
        self._methods = methods
        self._signs = signs
        self._known: dict[str, dict[MethodRow, Standing]] = {}

    def __getitem__(self, metric: str) -> dict[MethodRow, Standing]:
        if metric not in self._known:
            self._known[metric] = standings_by(self._methods, metric, self._signs[metric])
        return self._known[metric]

    def __contains__(self, metric: object) -> bool:
        return metric in self._signs

    def __iter__(self) -> Iterator[str]:
        return iter(self._signs)

    def __len__(self) -> int:
        return len(self._signs)


class Board:
    """The methods of one contest, and their standings.

    Attributes:
        methods: The rows, best first. Methods without a rank come last.
        metrics: Every metric that any method has.
        decimals: The decimal places that suit each metric's means.
        standings: For each metric that has a better end, the methods' standings, best first.
        ranked_by: The metric that orders the rows. It is the one that was asked for if any method
            has it, and otherwise a usual one. It is empty if no metric has a better end.
    """

    def __init__(self, contest: Contest, methods: Sequence[MethodRow], ranked_by: str) -> None:
        self.contest = contest
        self.methods = list(methods)
        self.metrics = list(dict.fromkeys(name for method in methods for name in method.scores))
        self._plugin_meanings = _plugin_meanings(methods)

        self._measured_as: dict[str, set[str]] = defaultdict(set)
        """The names that the values in each column have in their own records."""
        for method in methods:
            for metric in method.scores:
                self._measured_as[metric].add(method.measured_as(metric))
        self.decimals = {metric: decimals_for(self.means_of(metric)) for metric in self.metrics}

        signs = {metric: self.meaning_of(metric).better for metric in self.metrics}
        rankable = {metric: sign for metric, sign in signs.items() if sign != NEITHER}
        self.standings = _Standings(methods, rankable)
        self._standings_by_distance: dict[str, dict[MethodRow, Standing]] = {}

        self.ranked_by = self._metric_to_rank_by(ranked_by)
        with_rank = self.standings.get(self.ranked_by, {})
        self.methods = [*with_rank, *(method for method in methods if method not in with_rank)]

    @property
    def title(self) -> str:
        """What was scored, and under which protocol."""
        return f"{self.contest.title}, protocol {self.contest.protocol}"

    @property
    def short_title(self) -> str:
        """The title, without the protocol if that is the usual `full`."""
        return self.contest.title if self.contest.protocol == "full" else self.title

    def means_of(self, metric: str) -> list[float]:
        """Return the mean over seeds of each method that has a metric."""
        return [method.scores[metric].mean for method in self.methods if metric in method.scores]

    def standings_shown_for(self, metric: str) -> dict[MethodRow, Standing]:
        """Return the standings that the page shows for a column. They are empty if it has none.

        A metric with an ideal value, such as a coverage, ranks by the distance from that value.
        """
        if metric in self.standings:
            return self.standings[metric]
        ideal = self.meaning_of(metric).best_at
        if ideal is None:
            return {}
        if metric not in self._standings_by_distance:
            self._standings_by_distance[metric] = standings_by(self.methods, metric, LOWER, ideal)
        return self._standings_by_distance[metric]

    def standing_of(self, method: MethodRow, metric: str) -> Standing | None:
        """Return where a method stands by a metric, or None if it has no rank by it."""
        return self.standings.get(metric, {}).get(method)

    def headline(self, count: int) -> list[str]:
        """Return up to `count` metrics for the main columns, always including `ranked_by`.

        They are the most important of those that at least half the methods have.
        """
        common = [
            metric for metric in self.metrics if 2 * len(self.means_of(metric)) >= len(self.methods)
        ]
        # `key_metrics` drops the epistemic metrics if the mean epistemic uncertainty is 0. Passing
        # the greatest mean over the methods keeps them if any one method has such uncertainty.
        greatest_means = {
            metric: max(self.means_of(metric))
            for metric in common
            if not self._is_repeated(metric, common)
        }
        metrics = key_metrics(self.contest.task, greatest_means, count)
        if self.ranked_by and self.ranked_by not in metrics:
            return [*metrics[: count - 1], self.ranked_by]
        return metrics

    def title_of(self, metric: str) -> str:
        """Return a column's heading, which is true of every row even if a score stands in."""
        if not self.has_stand_in(metric):
            return title_of(metric)
        maps = {method.map_title_of(metric) for method in self.methods if metric in method.scores}
        ranking = OWN_SCORE if len(maps) > 1 else maps.pop()
        measure, _, _ = title_of(metric).partition(" (")
        return f"{measure} ({ranking})"

    def meaning_of(self, metric: str) -> Meaning:
        """Return what a column measures, and which end of it is better."""
        if metric in self._plugin_meanings:
            return self._plugin_meanings[metric]
        if "/" in metric:
            family = metric.partition("/")[0]
            return Meaning("", _BETTER_BY_FAMILY.get(family, NEITHER))
        names = self._measured_as[metric]
        measured = min(names) if len(names) == 1 else metric
        meaning = meaning_of(measured) or Meaning("")
        if self.mixes_scores(metric):
            text = meaning.text.replace(f"the score {score_in(metric)}", OWN_SCORE)
            return meaning._replace(text=text)
        return meaning

    def has_stand_in(self, metric: str) -> bool:
        """Return whether any method in a column is measured on a score that stands in."""
        return any(name != metric for name in self._measured_as[metric])

    def mixes_scores(self, metric: str) -> bool:
        """Return whether the methods in a column are measured on scores of different names."""
        return len(self._measured_as[metric]) > 1

    def _metric_to_rank_by(self, wanted: str) -> str:
        choices = [wanted]
        if self.contest.task == "anomaly":
            choices += [f"ood_ap_{OBJECT_NOVELTY}", f"ood_ap_{NOVELTY}"]
        choices += ["nll", "ood_auroc", "abs_rel", *self.standings]
        return next((metric for metric in choices if metric in self.standings), "")

    def _is_repeated(self, metric: str, columns: Sequence[str]) -> bool:
        """Return whether every value of a metric already stands in for one of the other columns."""
        for method in self.methods:
            shown_elsewhere = [method.measured_as(other) for other in columns if other != metric]
            if metric in method.scores and metric not in shown_elsewhere:
                return False
        return True


def _plugin_meanings(methods: Sequence[MethodRow]) -> dict[str, Meaning]:
    """Return the meaning of each plug-in metric. One name must stand for one plug-in."""
    entries = [entry for method in methods for entry in method.entries]
    first_with: dict[str, Entry] = {}
    for entry in entries:
        for name, meaning in entry.own_metrics.items():
            first = first_with.setdefault(name, entry)
            require(
                meaning == first.own_metrics[name],
                f"The metric {name} of {entry.folder} ({meaning}) is not that of {first.folder} "
                f"({first.own_metrics[name]}). Score both alike, or rename one.",
            )
    return {name: entry.own_metrics[name] for name, entry in first_with.items()}
