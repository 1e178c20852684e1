"""pixeldoubt findings"""

import argparse

from pixeldoubt.cli.parser import overrides_in
from pixeldoubt.common.generated import check_current, write_generated
from pixeldoubt.common.shipped import shipped_studies
from pixeldoubt.errors import require
from pixeldoubt.reporting.findings import findings_files, read_findings
from pixeldoubt.studies import load_study


def main(flags: argparse.Namespace) -> None:
    studies = [
        load_study(source, overrides_in(flags)) for source in flags.study or shipped_studies()
    ]
    for study in studies if flags.study else ():
        require(bool(study.claim), f"The study {study.name} has no `claim` to test. Add one.")
    findings = read_findings(flags.results, [study for study in studies if study.claim])
    files, out = findings_files(findings), flags.out or flags.results
    if flags.check:
        check_current(out, files)
        print("The findings are up to date.")
        return
    write_generated(out, files)
    for finding in findings:
        print(f"{finding.study.name}: {finding.summary}")
    print(f"Findings: {out / 'findings.html'}, and beside it .md")
