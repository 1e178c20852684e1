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
from pixeldoubt.reporting.leaderboard import leaderboard_files, read_leaderboard
from pixeldoubt.reporting.leaderboard.formats import leaderboard_page
from pixeldoubt.reporting.leaderboard.layout import leading, tables_of
from pixeldoubt.reporting.markup import anchors_for, page, render
from pixeldoubt.reporting.publishing import publish
from pixeldoubt.reporting.tables import heading
from pixeldoubt.studies import load_study

_MARK = " · pixeldoubt</title>"


def write_site(results: Path, evaluations: Sequence[Path], out: Path) -> Path:
    """Returns its first page. It has the shipped claims for which there are records."""
    leaderboard, titles = read_leaderboard(results), [heading(read_record(x)) for x in evaluations]
    claimed = [study for study in map(load_study, shipped_studies()) if study.claim]
    findings = read_findings(results, claimed)
    claims = claims_in([x for x in findings if any(y.verdict != "not measured" for y in x.parts)])
    tables, names = list(tables_of(leaderboard)), [f"{x}.html" for x in anchors_for(titles)]

    files = leaderboard_files(leaderboard) | {
        "leaderboard.html": leaderboard_page(tables, RECORDS, in_site=True),
        "findings.html": findings_page(claims, in_site=True),
        "index.html": page(
            "index.html",
            "Per-pixel uncertainty, measured",
            in_site=True,
            leading=leading(tables),
            claims=claims,
            reports=dict(zip(names, titles, strict=True)),
        ),
    }
    for name, folder in zip(names, evaluations, strict=True):
        require((folder / REPORT).is_file(), f"{folder} has no {REPORT}. Score it again.")
        text = (folder / REPORT).read_text("utf-8")
        files[name] = Generated(text.replace("<body>", "<body>" + render("nav.html"), 1), _MARK)
    copies = {}
    for folder in folders_with(RECORD, results / RECORDS):
        for name in RECORD, PER_IMAGE:
            copies[Path(RECORDS, folder.relative_to(results / RECORDS), name)] = folder / name
    require(out.resolve() != results.resolve(), "The site needs a folder of its own. Change --out.")
    publish(out, files, copies)
    return out / "index.html"
