"""pixeldoubt eval"""

import argparse
from pathlib import Path

import rich

from pixeldoubt.cli.parser import options_in
from pixeldoubt.common.files import check_writable
from pixeldoubt.distributed import joined
from pixeldoubt.errors import require
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.evaluation.records import REPORT
from pixeldoubt.opening import names_a_run
from pixeldoubt.reporting.tables import heading, terminal_table
from pixeldoubt.workflows.evaluating import perform, say_remarks, sweep


def main(flags: argparse.Namespace) -> None:
    require(
        flags.out or names_a_run(flags.method), "Give --out DIR, for the record and the report."
    )
    if flags.out:
        check_writable(flags.out)

    with joined(flags.device) as world:
        evaluation = Evaluation(flags.method, world=world, **options_in(flags))
        usual = Path(flags.method, "eval", evaluation.name)
        if len(evaluation.options.corruptions) < 2:
            report = show(evaluation, flags.out or usual, flags.all)
        else:
            sweep(evaluation, out := flags.out or Path(f"{usual}-corruptions"))
            report = out / "severity.html"
        if world.is_main:
            print(f"Report: {report}")


def show(evaluation: Evaluation, out: Path, are_all: bool) -> Path:
    """Evaluate, write the files and print the scores. Returns the report."""
    record = perform(evaluation, out)
    if evaluation.world.is_main:
        print(heading(record, with_size=True), flush=True)
        rich.print(terminal_table(record, are_all))
        say_remarks(record)
    return out / REPORT
