"""The `eval` command."""

import argparse
from pathlib import Path

import rich

from pixeldoubt.cli.parser import given_options
from pixeldoubt.common.files import check_writable
from pixeldoubt.distributed import joined
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.evaluation.records import REPORT
from pixeldoubt.reporting.record_text import heading, terminal_table
from pixeldoubt.workflows.evaluating import perform, say_remarks, sweep


def main(flags: argparse.Namespace) -> None:
    """Evaluate a method once, or once under each of several corruptions."""
    if flags.out:
        check_writable(flags.out)

    with joined(flags.device) as world:
        evaluation = Evaluation(flags.method, world=world, out=flags.out, **given_options(flags))
        default_out = Path(flags.method, "eval", evaluation.name)
        if len(evaluation.options.corruptions) > 1:
            out = flags.out or Path(f"{default_out}-corruptions")
            sweep(evaluation, out)
            report = out / "severity.html"
        else:
            report = evaluate_and_print(evaluation, flags.out or default_out, flags.all_metrics)
        if world.is_main:
            print(f"Report: {report}")


def evaluate_and_print(evaluation: Evaluation, out: Path, all_metrics: bool) -> Path:
    """Write an evaluation's files to `out`, print its metrics, and return the report's path.

    Every rank must call this; rank 0 writes and prints.
    """
    record = perform(evaluation, out)
    if evaluation.world.is_main:
        print(heading(record, with_size=True), flush=True)
        rich.print(terminal_table(record, all_metrics))
        say_remarks(record)
    return out / REPORT
