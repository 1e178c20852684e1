"""Judging each test of a study on its records, and each claim by its tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from pixeldoubt.errors import error_context, look_up, require, unknown_name_error
from pixeldoubt.evaluation.records import RECORDS
from pixeldoubt.metrics.bootstrap import RESAMPLES, errors_of_seed_mean, interval, widened
from pixeldoubt.metrics.glossary import MEANINGS
from pixeldoubt.reporting.findings.evidence import Evidence, Measured, read_evidence
from pixeldoubt.reporting.record_text import BREAKDOWNS
from pixeldoubt.studies import Cell, Part, RunCell, Study
from pixeldoubt.studies.claims import Comparison, Row, Side, rows_of

NEAR = 0.1
"""How far two sides that are near may differ by default, as a share of the right one."""
_PER_CLASS_METRICS = "iou", "ece"

Result = Literal["holds", "fails", "undecided", "undefined", "not measured"]
Verdict = Literal["supported", "contradicted", "undecided", "not measured"]


class Difference(NamedTuple):
    """The two sides of a comparison as means over seeds, and how certain left − right is."""

    left: float
    right: float
    spread: float | None
    """The standard deviation of the seeds' own differences."""
    interval: tuple[float, float] | None
    """The 95% interval of the difference, over both images and seeds."""


class Outcome(NamedTuple):
    """The result of one comparison. It has no difference if a side is missing or undefined."""

    comparison: Comparison
    result: Result
    difference: Difference | None = None


@dataclass(frozen=True)
class JudgedPart:
    """One part of a study, with its records and the outcomes of its comparisons."""

    part: Part
    evidence: dict[Row, Evidence]
    tests: list[Outcome]
    controls: list[Outcome]

    @property
    def verdict(self) -> Verdict:
        """The verdict on the claim: supported if all tests hold, and contradicted if any fails."""
        results = {outcome.result for outcome in self.tests}
        if "fails" in results:
            return "contradicted"
        if results == {"holds"}:
            return "supported"
        if results == {"not measured"}:
            return "not measured"
        return "undecided"


class Finding(NamedTuple):
    """A study, and what its records say of its claim in each part."""

    study: Study
    parts: list[JudgedPart]

    @property
    def summary(self) -> str:
        """The verdicts on one line, such as "supported on CamVid; undecided on NYUv2"."""
        verdicts = []
        for judged in self.parts:
            name = judged.part.name
            verdicts.append(f"{judged.verdict} on {name}" if name else judged.verdict)
        return "; ".join(verdicts)


def read_findings(results: Path, studies: Sequence[Study]) -> list[Finding]:
    """Judge the claim of each study on the records in the folder `results`."""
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
            findings.append(Finding(study, [_judge(results, part) for part in study.parts]))
    return findings


def check_metrics(study: Study) -> None:
    """Refuse a misspelt metric in a study's comparisons, before anything has run.

    The names of classes, of strata and of what plug-ins add are known only from a record, and are
    checked when it is read.
    """
    with error_context(f"the study {study.name}"):
        for part in study.parts:
            may_add_metrics = any(_may_add_metrics(cell) for cell in part.cells)
            for side in part.criteria.sides:
                for metric in side.metrics:
                    _check_metric(metric, may_add_metrics)


def _check_metric(metric: str, may_add_metrics: bool) -> None:
    quantity, *path = metric.split("/")
    if path and quantity not in _PER_CLASS_METRICS:
        look_up("breakdown", path[0], BREAKDOWNS)
    if not path and not may_add_metrics:
        look_up("metric", quantity, MEANINGS)


def _may_add_metrics(cell: Cell) -> bool:
    """Return whether a cell's records may have metrics that the glossary does not list."""
    if not isinstance(cell, RunCell) or cell.recipe.eval.scores or cell.recipe.eval.metrics:
        return True
    evaluations = cell.scorings.values()
    return any(planned.options.scores or planned.options.metrics for planned in evaluations)


def _judge(results: Path, part: Part) -> JudgedPart:
    evidence = {row: read_evidence(results, cells) for row, cells in rows_of(part.cells).items()}
    return JudgedPart(
        part,
        evidence,
        tests=[compare(comparison, evidence) for comparison in part.criteria.tests],
        controls=[compare(comparison, evidence) for comparison in part.criteria.controls],
    )


def compare(comparison: Comparison, evidence: Mapping[Row, Evidence]) -> Outcome:
    """Return the outcome of a comparison, by the 95% interval of its paired difference.

    Seeds are paired as well as images, since both sides may come from the same runs.
    """
    if not all(_is_measured(side, evidence[side.row]) for side in comparison.sides):
        return Outcome(comparison, "not measured")
    left = _measure(comparison.left, evidence)
    right = _measure(comparison.right, evidence)
    if not np.isfinite(left.values - right.values).all():
        return Outcome(comparison, "undefined")

    first_seeds = [evidence[side.row].records[0] for side in comparison.sides]
    if len({seed.pairing_key for seed in first_seeds}) > 1:
        # The sides are of different images. Shifting one by a resample makes them independent.
        right = right._replace(replicates=np.roll(right.replicates, 1, axis=1))
    difference = _difference(left, right, blocks=min(seed.record.blocks for seed in first_seeds))
    return Outcome(comparison, _result_of(comparison, difference), difference)


def _is_measured(side: Side, evidence: Evidence) -> bool:
    is_outdated = any(evidence.is_outdated(metric) for metric in side.metrics)
    return not (evidence.why_unusable or is_outdated)


def _measure(side: Side | float, evidence: Mapping[Row, Evidence]) -> Measured:
    """Return the values of one side. A number counts as one seed that never varies."""
    if not isinstance(side, Side):
        return Measured(values=np.full(1, side), replicates=np.full((1, RESAMPLES), side))
    row = evidence[side.row]
    for metric in side.metrics:
        if metric not in row.names:
            raise unknown_name_error(f"metric of {side.row.method}", metric, row.names)
    measured = row.measured(side.metric)
    return measured.divided_by(row.measured(side.per)) if side.per else measured


def _difference(left: Measured, right: Measured, blocks: int) -> Difference:
    """Return left − right, with the error from the seeds added to that from the images."""
    per_seed = Measured(left.values - right.values, left.replicates - right.replicates)
    replicates = widened(per_seed.replicates.mean(0), blocks)
    if per_seed.spread:
        replicates += per_seed.spread * errors_of_seed_mean(len(per_seed.values), "difference")
    return Difference(left.mean, right.mean, per_seed.spread, interval(replicates))


def _result_of(comparison: Comparison, difference: Difference) -> Result:
    """Return whether all, none or only part of the interval lies where the comparison puts it."""
    if difference.interval is None:
        return "undefined"
    margin = comparison.within or NEAR * abs(difference.right)
    claimed_ranges = {"below": (-np.inf, 0), "above": (0, np.inf), "near": (-margin, margin)}
    least, most = claimed_ranges[comparison.relation]
    low, high = difference.interval
    if least < low and high < most:
        return "holds"
    if high < least or most < low:
        return "fails"
    return "undecided"
