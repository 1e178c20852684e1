"""The `findings` command."""

import argparse
import os

from pixeldoubt.cli.parser import recipe_overrides
from pixeldoubt.common.generated import check_current, write_generated
from pixeldoubt.common.shipped import shipped_studies
from pixeldoubt.errors import require
from pixeldoubt.reporting.findings import findings_files, read_findings
from pixeldoubt.studies import Study, load_study


def main(flags: argparse.Namespace) -> None:
    """Write the verdicts on the claims of some studies, or check that they are up to date."""
    studies = _studies_with_claims(flags.studies, recipe_overrides(flags))
    findings = read_findings(flags.results, studies)
    out = flags.out or flags.results
    files = findings_files(findings, results=os.path.relpath(flags.results, out))
    if flags.check:
        check_current(out, files)
        print("The findings are up to date.")
        return

    write_generated(out, files)
    for finding in findings:
        print(f"{finding.study.name}: {finding.summary}")
    print(f"Findings: {out / 'findings.html'}, and beside it .md")


def _studies_with_claims(sources: list[str] | None, overrides: dict[str, str]) -> list[Study]:
    """Return the studies that the user named, or else the shipped studies that make a claim."""
    if not sources:
        shipped = [load_study(name, overrides) for name in shipped_studies()]
        return [study for study in shipped if study.claim]
    studies = [load_study(source, overrides) for source in sources]
    for study in studies:
        require(bool(study.claim), f"The study {study.name} has no `claim` to test. Add one.")
    return studies
