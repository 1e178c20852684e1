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
from pixeldoubt.reporting.tables import Row, heading, metric_rows


class _Stored(NamedTuple):
    folder: Path
    record: Record
    title: str
    details: str
    spec: Spec
    examples: dict[str, Example]
    rows: dict[str, Row]


def comparison_page(folders: Sequence[Path]) -> Generated:
    first, *_ = stored = [_read(folder) for folder in folders]
    for other in stored:
        require(
            (other.record.fingerprint, other.spec.classes)
            == (first.record.fingerprint, first.spec.classes),
            f"{other.folder} and {first.folder} were not scored on the same images and targets. "
            "Compare evaluations of one split of one copy.",
        )
    ids = [key for key in first.examples if all(key in other.examples for other in stored)]
    require(bool(ids), "These evaluations kept no image in common. Give them the same --examples.")

    names = [f"{each.title} ({each.details})" for each in stored]
    if len(set(names)) < len(names):
        names = [f"{name}, in {each.folder}" for name, each in zip(names, stored, strict=True)]
    stored = _with_plugins_apart(stored)
    examples = [[each.examples[key] for key in ids] for each in stored]
    return page(
        "comparison.html",
        title="Evaluations side by side",
        columns=list(zip(names, stored, strict=True)),
        metrics={name: row for each in stored for name, row in each.rows.items()},
        explorer=explorer_data(first.spec, names, examples, first.record.images),
    )


def _with_plugins_apart(stored: Sequence[_Stored]) -> list[_Stored]:
    """Give separate rows to plug-in metrics that share a name, but not their code or settings."""
    meanings: dict[str, set[str]] = defaultdict(set)
    for evaluation in stored:
        for name, row in evaluation.rows.items():
            meanings[name].add(row.meaning)
    separated = []
    for evaluation in stored:
        rows = {}
        for name, row in evaluation.rows.items():
            key = name if len(meanings[name]) == 1 else f"{name}: {row.meaning}"
            rows[key] = row
        separated.append(evaluation._replace(rows=rows))
    return separated


def _read(folder: Path) -> _Stored:
    with open_record(folder) as record:
        require(
            (folder / EXAMPLE_MAPS).is_file(),
            f"{folder} holds a record without its maps. Give the folder that eval or score wrote.",
        )
        spec, examples = load_examples(folder / EXAMPLE_MAPS)
        return _Stored(
            folder,
            record,
            heading(record),
            f"{record.protocol}, T = {record.samples}, seed {record.seed}",
            spec,
            {example.id: example for example in examples},
            {row.name: row for row in metric_rows(record)},
        )
