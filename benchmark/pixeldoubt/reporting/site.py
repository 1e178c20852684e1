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
from pixeldoubt.reporting.leaderboard.formats import anchored_leading, leaderboard_page
from pixeldoubt.reporting.leaderboard.layout import tables_of
from pixeldoubt.reporting.markup import anchors_for, page, render
from pixeldoubt.reporting.publishing import REPORTED, publish
from pixeldoubt.reporting.record_text import heading
from pixeldoubt.studies import load_study

_MANUAL = "manual"
"""The folder of a site in which MkDocs builds the manual. Nothing here writes to it."""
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
    findings = _measured_findings(results)
    claims = claims_in(findings)
    report_titles = [heading(read_record(folder)) for folder in evaluations]
    reports = dict(zip(anchors_for(report_titles), evaluations, strict=True))
    manual = f"{_MANUAL}/index.html" if (out / _MANUAL).is_dir() else None
    navigation = render("nav.html", manual=manual)

    pages = leaderboard_files(leaderboard)
    pages["leaderboard.html"] = leaderboard_page(tables, RECORDS, navigation)
    pages["findings.html"] = findings_page(claims, ".", navigation)
    pages["index.html"] = page(
        "index.html",
        "Per-pixel uncertainty, measured",
        navigation=navigation,
        manual=manual,
        leading=anchored_leading(tables),
        claims=claims,
        reports={f"{name}.html": title for name, title in zip(reports, report_titles, strict=True)},
    )
    copies = _record_files(results, findings)
    for name, folder in reports.items():
        record = Path(REPORTED, name, RECORD)
        copies[record] = folder / RECORD
        pages[f"{name}.html"] = _published_report(folder, navigation, record)

    require(out.resolve() != results.resolve(), "The site needs a folder of its own. Change --out.")
    publish(out, pages, copies)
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


def _published_report(evaluation: Path, navigation: str, record: Path) -> Generated:
    """Return an evaluation's report, with the site's links and a link to the copy of its record."""
    require((evaluation / REPORT).is_file(), f"{evaluation} has no {REPORT}. Score it again.")
    report = (evaluation / REPORT).read_text("utf-8")
    report = report.replace("<body>", f"<body>{navigation}", 1)
    report = report.replace(f'<a href="{RECORD}">', f'<a href="{record.as_posix()}">', 1)
    return Generated(report, _REPORT_MARK)


def _record_files(results: Path, findings: Sequence[Finding]) -> dict[Path, Path]:
    """Return each file of the leaderboard's and the findings' records, by its path in the site."""
    folders = folders_with(RECORD, results / RECORDS)
    for finding in findings:
        for part in finding.parts:
            for evidence in part.evidence.values():
                folders += [results / seed.folder for seed in evidence.records]
    files = {}
    for folder in folders:
        for name in RECORD, PER_IMAGE:
            files[folder.relative_to(results) / name] = folder / name
    return files
