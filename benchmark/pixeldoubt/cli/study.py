"""The `study` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from pixeldoubt.cli.leaderboard import write_leaderboard
from pixeldoubt.cli.parser import given_options, recipe_overrides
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
    """Train and evaluate the cells of a study, and write the leaderboard of their records."""
    overrides = recipe_overrides(flags)
    study = load_study(flags.study, overrides)
    options = Options.of(**given_options(flags))
    check_metrics(study)
    out = flags.out or Path("runs", study.name)
    results = flags.results or out
    jobs = jobs_of(study, out, results, options.examples, flags.part, flags.cell)
    if "data.root" in overrides:
        datasets = {job.cell.data.spec.name for job in jobs.values()}
        require(
            len(datasets) == 1,
            "--data.root is the folder of one data set, and these cells train on several. Add "
            "--part, or put each in a folder of its name under $PIXELDOUBT_DATA.",
        )

    if flags.dry_run:
        for number, job in jobs.items():
            print(f"{number:3}  {job.cell.name}  {job.state()}")
        return

    check_writable(out)
    check_writable(results, "--results")
    with joined(flags.device) as world:
        failures = run_jobs(jobs, len(study.cells), world)
        if world.is_main and flags.cell is None and folders_with(RECORD, results / RECORDS):
            write_leaderboard(results, out=results)
            if study.claim:
                same_flags = [f"--{key}={value}" for key, value in overrides.items()]
                command = command_line("findings", results, "--study", flags.study, *same_flags)
                say(f"Next: {command}")
    if failures:
        raise UnfinishedError(_list_failures(failures, len(jobs), out))


def _list_failures(failures: Sequence[str], cells: int, out: Path) -> str:
    summary = (
        f"{len(failures)} of {cells} cell(s) failed, as {out / 'failures'} records. The same "
        "command tries them again. To change the settings of a cell, first delete its folder "
        f"in {out}."
    )
    return "\n  ".join([summary, *failures])
