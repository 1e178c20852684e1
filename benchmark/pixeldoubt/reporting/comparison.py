"""Several evaluations side by side, on the same images and colour scales."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pixeldoubt.common.generated import Generated
from pixeldoubt.data import Spec
from pixeldoubt.errors import require
from pixeldoubt.evaluation import Example, Record
from pixeldoubt.evaluation.examples import load_examples
from pixeldoubt.evaluation.records import EXAMPLE_MAPS, open_record
from pixeldoubt.reporting.explorer import explorer_data
from pixeldoubt.reporting.markup import page
from pixeldoubt.reporting.record_text import MetricRow, heading, metric_rows


class _StoredEvaluation(NamedTuple):
    """What the comparison reads from the folder of one evaluation."""

    folder: Path
    record: Record
    spec: Spec
    examples: dict[str, Example]
    """The images whose maps were kept, by their ids."""
    rows: dict[str, MetricRow]
    """The metrics, by the row of the comparison that each belongs in."""


def comparison_page(folders: Sequence[Path]) -> Generated:
    """Return an HTML page with the maps and the metrics of the evaluations in these folders."""
    evaluations = _with_plugins_apart([_read_evaluation(folder) for folder in folders])
    first = evaluations[0]
    for other in evaluations[1:]:
        require(
            other.record.fingerprint == first.record.fingerprint
            and other.spec.classes == first.spec.classes,
            f"{other.folder} and {first.folder} were not scored on the same images and targets. "
            "Compare evaluations of one split of one copy.",
        )

    names = _column_names(evaluations)
    examples = _common_examples(evaluations)
    metrics: dict[str, MetricRow] = {}
    for evaluation in evaluations:
        metrics |= evaluation.rows
    return page(
        "comparison.html",
        title="Evaluations side by side",
        columns=list(zip(names, evaluations, strict=True)),
        metrics=metrics,
        explorer=explorer_data(first.spec, names, examples, first.record.images),
    )


def _read_evaluation(folder: Path) -> _StoredEvaluation:
    with open_record(folder) as record:
        require(
            (folder / EXAMPLE_MAPS).is_file(),
            f"{folder} holds a record without its maps. Give the folder that eval or score wrote.",
        )
        spec, examples = load_examples(folder / EXAMPLE_MAPS)
        return _StoredEvaluation(
            folder,
            record,
            spec,
            examples={example.id: example for example in examples},
            rows={row.name: row for row in metric_rows(record)},
        )


def _column_names(evaluations: Sequence[_StoredEvaluation]) -> list[str]:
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


def _common_examples(evaluations: Sequence[_StoredEvaluation]) -> list[list[Example]]:
    """Return each evaluation's maps of the images that all of them kept, in the same order."""
    ids = list(evaluations[0].examples)
    for evaluation in evaluations[1:]:
        ids = [image_id for image_id in ids if image_id in evaluation.examples]
    require(bool(ids), "These evaluations kept no image in common. Give them the same --examples.")
    return [[evaluation.examples[image_id] for image_id in ids] for evaluation in evaluations]


def _with_plugins_apart(evaluations: Sequence[_StoredEvaluation]) -> list[_StoredEvaluation]:
    """Give separate rows to plug-in metrics that share a name, but not their code or settings."""
    meanings: dict[str, set[str]] = defaultdict(set)
    for evaluation in evaluations:
        for name, row in evaluation.rows.items():
            meanings[name].add(row.meaning)
    separated = []
    for evaluation in evaluations:
        rows = {}
        for name, row in evaluation.rows.items():
            key = name if len(meanings[name]) == 1 else f"{name}: {row.meaning}"
            rows[key] = row
        separated.append(evaluation._replace(rows=rows))
    return separated
