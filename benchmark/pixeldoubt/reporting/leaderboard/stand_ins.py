"""Ranking a set of anomalies in one column, although its methods have different maps."""

from collections.abc import Sequence
from dataclasses import replace

from pixeldoubt.options import NOVELTY, OBJECT_NOVELTY
from pixeldoubt.reporting.leaderboard.entries import Entry
from pixeldoubt.reporting.map_names import default_map, maps_in, metric_on
from pixeldoubt.reporting.metric_names import OOD_MEASURES, scores_in


def with_stand_ins(entries: Sequence[Entry]) -> list[Entry]:
    """Return the entries, such that all those of a set of anomalies have the metrics that rank it.

    These are the `ood_*` metrics of `object_novelty` if any entry of the set has that map, and
    otherwise those of `novelty`. In an entry that lacks the map, its `default_map` stands in.
    """
    ranked_by_objects = {
        entry.contest for entry in entries if OBJECT_NOVELTY in scores_in(entry.values)
    }
    completed = []
    for entry in entries:
        if entry.contest.task != "anomaly":
            completed.append(entry)
            continue
        ranking_map = OBJECT_NOVELTY if entry.contest in ranked_by_objects else NOVELTY
        completed.append(_with_metrics_of(ranking_map, entry))
    return completed


def _with_metrics_of(ranking_map: str, entry: Entry) -> Entry:
    """Return an entry whose default map's metrics are copied to the names of `ranking_map`."""
    own_map = default_map("anomaly", maps_in(entry.values))
    if own_map is None or own_map == ranking_map:
        return entry

    stand_ins = {}
    for measure in OOD_MEASURES:
        stand_in = metric_on(f"ood_{measure}", own_map)
        if stand_in in entry.values:
            stand_ins[metric_on(f"ood_{measure}", ranking_map)] = stand_in
    values = {name: entry.values[stand_in] for name, stand_in in stand_ins.items()}
    replicates = {name: entry.replicates[stand_in] for name, stand_in in stand_ins.items()}
    return replace(
        entry,
        values=entry.values | values,
        replicates=entry.replicates | replicates,
        stand_ins=stand_ins,
    )
