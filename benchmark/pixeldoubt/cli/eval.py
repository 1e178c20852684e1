"""The `eval` command."""

import argparse
from pathlib import Path

import rich

from pixeldoubt.cli.parser import given_options
from pixeldoubt.cli.threshold import interval_text, print_share
from pixeldoubt.common.files import check_writable
from pixeldoubt.distributed import joined
from pixeldoubt.evaluation import Evaluation, Record
from pixeldoubt.evaluation.records import REPORT
from pixeldoubt.metrics.flagging import THRESHOLD_METRICS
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
        _print_threshold_rates(record)
        say_remarks(record)
    return out / REPORT


def _print_threshold_rates(record: Record) -> None:
    """Print the record's threshold, if it has one, with the rates that it has given."""
    if record.threshold is None:
        return
    print("Flagged where {map} > {value:.6g}:".format(**record.threshold))
    for name in THRESHOLD_METRICS:
        estimate = record.metrics.get(name)
        if estimate is None or estimate.value is None:
            continue
        ends = None
        if estimate.low is not None and estimate.high is not None:
            ends = estimate.low, estimate.high
        print_share(name, estimate.value, interval_text(ends))
