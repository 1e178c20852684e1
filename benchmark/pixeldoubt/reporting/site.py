"""The leaderboard, the findings and some reports, as one site that needs no server."""

from collections.abc import Sequence
from pathlib import Path

from pixeldoubt.common.generated import Generated
from pixeldoubt.common.shipped import shipped_studies
from pixeldoubt.errors import require
from pixeldoubt.evaluation.per_image import PER_IMAGE
from pixeldoubt.evaluation.records import RECORD, RECORDS, REPORT, folders_with, read_record
from pixeldoubt.reporting.findings import read_findings
from pixeldoubt.reporting.findings.formats import claims_in, findings_page
from pixeldoubt.reporting.findings.verdicts import Finding
from pixeldoubt.reporting.leaderboard import leaderboard_files, read_leaderboard
from pixeldoubt.reporting.leaderboard.formats import leaderboard_page
from pixeldoubt.reporting.leaderboard.layout import leading, tables_of
from pixeldoubt.reporting.markup import anchors_for, page, render
from pixeldoubt.reporting.publishing import publish
from pixeldoubt.reporting.record_text import heading
from pixeldoubt.studies import load_study

_REPORT_MARK = " · pixeldoubt</title>"
"""The text that tells a published report from a user's own page."""


def write_site(results: Path, evaluations: Sequence[Path], out: Path) -> Path:
    """Write a site, and return the path of its first page.

    Args:
        results: The folder whose records make the leaderboard and the findings.
        evaluations: The folders of the evaluations whose reports are published.
        out: The site's folder.
    """
    leaderboard = read_leaderboard(results)
    tables = list(tables_of(leaderboard))
    claims = claims_in(_measured_findings(results))
    report_titles = [heading(read_record(folder)) for folder in evaluations]
    report_names = [f"{anchor}.html" for anchor in anchors_for(report_titles)]

    pages = leaderboard_files(leaderboard)
    pages["leaderboard.html"] = leaderboard_page(tables, RECORDS, in_site=True)
    pages["findings.html"] = findings_page(claims, in_site=True)
    pages["index.html"] = page(
        "index.html",
        "Per-pixel uncertainty, measured",
        in_site=True,
        leading=leading(tables),
        claims=claims,
        reports=dict(zip(report_names, report_titles, strict=True)),
    )
    for name, folder in zip(report_names, evaluations, strict=True):
        pages[name] = _report_with_navigation(folder)

    require(out.resolve() != results.resolve(), "The site needs a folder of its own. Change --out.")
    publish(out, pages, copies=_record_files(results))
    return out / "index.html"


def _measured_findings(results: Path) -> list[Finding]:
    """Return the findings on those shipped claims for which there are records."""
    studies = [load_study(name) for name in shipped_studies()]
    findings = read_findings(results, [study for study in studies if study.claim])
    return [
        finding
        for finding in findings
        if any(part.verdict != "not measured" for part in finding.parts)
    ]


def _report_with_navigation(evaluation: Path) -> Generated:
    """Return an evaluation's report, with the site's links at its top."""
    require((evaluation / REPORT).is_file(), f"{evaluation} has no {REPORT}. Score it again.")
    report = (evaluation / REPORT).read_text("utf-8")
    return Generated(report.replace("<body>", "<body>" + render("nav.html"), 1), _REPORT_MARK)


def _record_files(results: Path) -> dict[Path, Path]:
    """Return each file of the leaderboard's records, by its path within the site."""
    files = {}
    for folder in folders_with(RECORD, results / RECORDS):
        for name in RECORD, PER_IMAGE:
            files[folder.relative_to(results) / name] = folder / name
    return files
