"""Several evaluations side by side, on the same images and colour scales."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pixeldoubt.common.generated import Generated
from pixeldoubt.errors import require
from pixeldoubt.evaluation import Record
from pixeldoubt.reporting.comparison_grid import comparison_grid
from pixeldoubt.reporting.explorer import explorer_data
from pixeldoubt.reporting.markup import page
from pixeldoubt.reporting.metric_names import caveats_on_scores
from pixeldoubt.reporting.record_text import MetricRow, heading, metric_rows
from pixeldoubt.reporting.stored_evaluations import (
    StoredEvaluation,
    choose_maps,
    common_ids,
    read_evaluations,
)


class _Column(NamedTuple):
    """One evaluation's column in the table of metrics."""

    name: str
    record: Record
    rows: dict[str, MetricRow]
    """The metrics, by the row of the table that each belongs in."""


def comparison_page(folders: Sequence[Path], map_names: Sequence[str] = ()) -> Generated:
    """Return an HTML page with the maps and the metrics of the evaluations in these folders.

    Args:
        map_names: The map that each side opens with, as `choose_maps` takes them.
    """
    sides = read_evaluations(folders)
    evaluations = list(dict.fromkeys(sides))
    ids = common_ids(evaluations)
    require(bool(ids), "These evaluations kept no image in common. Give them the same --examples.")

    names = _column_names(evaluations)
    columns = []
    metrics: dict[str, MetricRow] = {}
    for name, evaluation, rows in zip(names, evaluations, _metric_rows(evaluations), strict=True):
        columns.append(_Column(name, evaluation.record, rows))
        metrics |= rows
    examples = [[evaluation.examples[image_id] for image_id in ids] for evaluation in evaluations]
    records = [evaluation.record for evaluation in evaluations]
    return page(
        "comparison.html",
        title="Evaluations side by side",
        columns=columns,
        metrics=metrics,
        caveats=caveats_on_scores(records[0].dataset, metrics),
        grid=comparison_grid(choose_maps(sides, map_names), ids),
        explorer=explorer_data(evaluations[0].spec, names, examples, records),
    )


def _column_names(evaluations: Sequence[StoredEvaluation]) -> list[str]:
    """Return a heading for each evaluation. If two would be the same, all name their folders."""
    names = []
    for evaluation in evaluations:
        record = evaluation.record
        details = f"{record.protocol}, T = {record.samples}, seed {record.seed}"
        names.append(f"{heading(record)} ({details})")
    if len(set(names)) == len(names):
        return names
    return [
        f"{name}, in {evaluation.folder}"
        for name, evaluation in zip(names, evaluations, strict=True)
    ]


def _metric_rows(evaluations: Sequence[StoredEvaluation]) -> list[dict[str, MetricRow]]:
    """Return each evaluation's metrics, by the row of the table that each belongs in.

    Plug-in metrics that share a name, but not their code or settings, get separate rows.
    """
    rows_by_evaluation = [metric_rows(evaluation.record) for evaluation in evaluations]
    meanings: dict[str, set[str]] = defaultdict(set)
    for rows in rows_by_evaluation:
        for row in rows:
            meanings[row.name].add(row.meaning)

    def key_of(row: MetricRow) -> str:
        return row.name if len(meanings[row.name]) == 1 else f"{row.name}: {row.meaning}"

    return [{key_of(row): row for row in rows} for rows in rows_by_evaluation]
