"""pixeldoubt findings"""

from collections.abc import Sequence

from pixeldoubt.cli.parser import Parser, overrides_in
from pixeldoubt.common.files import check_current, write_generated
from pixeldoubt.errors import require
from pixeldoubt.reporting.findings import findings_files, read_findings
from pixeldoubt.studies import load_study, shipped_studies


def main(arguments: Sequence[str]) -> None:
    parser = Parser("findings")
    parser.add_results()
    parser.add_argument(
        "--study",
        action="append",
        metavar="STUDY",
        help="a name or a YAML file; repeat it for several (default: the shipped claims). "
        "Add any recipe flags that it was run with",
    )
    parser.add_recipe_keys(arguments, are_listed=False)
    flags = parser.parse(arguments)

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
