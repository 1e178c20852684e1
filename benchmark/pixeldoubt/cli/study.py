"""pixeldoubt study"""

import argparse
from pathlib import Path

from pixeldoubt.cli.leaderboard import write_leaderboard
from pixeldoubt.cli.parser import options_in, overrides_in
from pixeldoubt.common.console import say
from pixeldoubt.common.files import check_writable
from pixeldoubt.distributed import joined
from pixeldoubt.errors import UnfinishedError, command_line, require
from pixeldoubt.evaluation.records import RECORD, RECORDS, folders_with
from pixeldoubt.options import Options
from pixeldoubt.reporting.findings import check_metrics
from pixeldoubt.studies import load_study
from pixeldoubt.workflows.study import jobs_of, run_jobs


def main(flags: argparse.Namespace) -> None:
    overrides = overrides_in(flags)
    study, examples = load_study(flags.study, overrides), Options.of(**options_in(flags)).examples
    check_metrics(study)
    out = flags.out or Path("runs", study.name)
    results = flags.results or out
    jobs = jobs_of(study, out, results, examples, flags.part, flags.cell)
    require(
        "data.root" not in overrides
        or len({job.cell.data.spec.name for job in jobs.values()}) == 1,
        "--data.root is the folder of one data set, and these cells train on several. Add --part, "
        "or put each in a folder of its name under $PIXELDOUBT_DATA.",
    )
    if flags.dry_run:
        for index, job in jobs.items():
            print(f"{index:3}  {job.cell.name}  {job.state()}")
        return

    check_writable(out)
    check_writable(results, "--results")
    with joined(flags.device) as world:
        failures = run_jobs(jobs, len(study.cells), world)
        if world.is_main and flags.cell is None and folders_with(RECORD, results / RECORDS):
            write_leaderboard(results, results)
            if study.claim:
                same = (f"--{key}={value}" for key, value in overrides.items())
                say(f"Next: {command_line('findings', results, '--study', flags.study, *same)}")
    if failures:
        raise UnfinishedError(
            f"{len(failures)} of {len(jobs)} cell(s) failed, as {out / 'failures'} records. The "
            "same command tries them again; to change the settings of one, first delete its folder "
            f"in {out}." + "".join(f"\n  {failure}" for failure in failures)
        )
