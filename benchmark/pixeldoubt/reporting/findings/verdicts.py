"""Which tests hold, and what that makes of a claim."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from pixeldoubt.errors import error_context, look_up, require, unknown_name_error
from pixeldoubt.evaluation.records import RECORDS
from pixeldoubt.metrics.bootstrap import RESAMPLES, errors_of_mean, interval, widened
from pixeldoubt.metrics.glossary import MEANINGS
from pixeldoubt.reporting.findings.evidence import Evidence, Measured, read_evidence
from pixeldoubt.reporting.tables import BREAKDOWNS
from pixeldoubt.studies import Cell, Part, RunCell, Study
from pixeldoubt.studies.claims import Comparison, Row, Side, rows_of

NEAR = 0.1
"""The share of the right side by which a left one that is near it may differ."""

Result = Literal["holds", "fails", "undecided", "undefined", "not measured"]
Verdict = Literal["supported", "contradicted", "undecided", "not measured"]


class Difference(NamedTuple):
    """The left side less the right. Each is a mean over seeds."""

    left: float
    right: float
    spread: float | None
    """The standard deviation of the seeds' own differences."""
    interval: tuple[float, float] | None
    """Over the images and the seeds."""


class Outcome(NamedTuple):
    comparison: Comparison
    result: Result
    difference: Difference | None = None


@dataclass(frozen=True)
class Tested:
    part: Part
    evidence: dict[Row, Evidence]
    tests: list[Outcome]
    controls: list[Outcome]

    @property
    def verdict(self) -> Verdict:
        """A claim is all of its tests at once."""
        results = {outcome.result for outcome in self.tests}
        if "fails" in results:
            return "contradicted"
        if results == {"holds"}:
            return "supported"
        return "not measured" if results == {"not measured"} else "undecided"


class Finding(NamedTuple):
    study: Study
    parts: list[Tested]

    @property
    def summary(self) -> str:
        verdicts = ((tested.verdict, tested.part.name) for tested in self.parts)
        return "; ".join(" on ".join(filter(None, words)) for words in verdicts)


def read_findings(results: Path, studies: Sequence[Study]) -> list[Finding]:
    records = results / RECORDS
    require(
        records.is_dir(),
        f"There is no folder {records}. Run the study, and name the folder that holds {RECORDS}/.",
    )
    names = [study.name for study in studies]
    require(len(set(names)) == len(names), "Two studies share a name. Rename or leave out one.")
    findings = []
    for study in studies:
        check_metrics(study)
        with error_context(f"the study {study.name}"):
            findings.append(Finding(study, [_tested(results, part) for part in study.parts]))
    return findings


def check_metrics(study: Study) -> None:
    """Find a misspelt one before anything has run. Only a record knows all of its own."""
    with error_context(f"the study {study.name}"):
        for _, cells, (tests, controls, *_) in study.parts:
            is_open = any(map(_may_add_metrics, cells))
            for side in (side for comparison in tests + controls for side in comparison.sides):
                for first, *rest in (name.split("/") for name in side.metrics):
                    if rest and first not in ("iou", "ece"):
                        look_up("breakdown", rest[0], BREAKDOWNS)
                    elif not (rest or is_open):
                        look_up("metric", first, MEANINGS)


def _may_add_metrics(cell: Cell) -> bool:
    if not isinstance(cell, RunCell) or cell.recipe.eval.scores or cell.recipe.eval.metrics:
        return True
    return any(options.scores or options.metrics for options, *_ in cell.scorings.values())


def _tested(results: Path, part: Part) -> Tested:
    evidence = {row: read_evidence(results, cells) for row, cells in rows_of(part.cells).items()}
    return Tested(
        part,
        evidence,
        [compare(comparison, evidence) for comparison in part.criteria.tests],
        [compare(comparison, evidence) for comparison in part.criteria.controls],
    )


def compare(comparison: Comparison, evidence: Mapping[Row, Evidence]) -> Outcome:
    """Seeds are paired, as images are: two sides may well be of the same runs."""
    rows = [(evidence[side.row], side.metrics) for side in comparison.sides]
    if any(row.gap or any(map(row.is_outdated, metrics)) for row, metrics in rows):
        return Outcome(comparison, "not measured")
    left, right = (_measured(side, evidence) for side in (comparison.left, comparison.right))
    if not np.isfinite(left.values - right.values).all():
        return Outcome(comparison, "undefined")
    if len({evidence[side.row].records[0].scored for side in comparison.sides}) > 1:
        right = right._replace(replicates=np.roll(right.replicates, 1, axis=1))  # to unpair them

    gaps = Measured(left.values - right.values, left.replicates - right.replicates)
    replicates = widened(
        gaps.replicates.mean(0), min(row.records[0].record.blocks for row, _ in rows)
    )
    if gaps.spread:
        replicates += gaps.spread * errors_of_mean(len(gaps.values), "difference")
    means = float(left.values.mean()), float(right.values.mean())
    difference = Difference(*means, gaps.spread, interval(replicates))
    return Outcome(comparison, _result(comparison, difference), difference)


def _measured(side: Side | float, evidence: Mapping[Row, Evidence]) -> Measured:
    if not isinstance(side, Side):
        return Measured(np.full(1, side), np.full((1, RESAMPLES), side))
    found = evidence[side.row]
    for name in side.metrics:
        if name not in found.names:
            raise unknown_name_error(f"metric of {side.row.method}", name, found.names)
    return found[side.metric].over(found[side.per]) if side.per else found[side.metric]


def _result(comparison: Comparison, difference: Difference) -> Result:
    if difference.interval is None:
        return "undefined"
    margin = comparison.within or NEAR * abs(difference.right)
    wanted = {"below": (-np.inf, 0), "above": (0, np.inf), "near": (-margin, margin)}
    (least, most), (low, high) = wanted[comparison.relation], difference.interval
    if least < low and high < most:
        return "holds"
    return "fails" if high < least or most < low else "undecided"
