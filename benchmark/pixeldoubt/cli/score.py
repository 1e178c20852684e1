"""The `score` command."""

import argparse

from pixeldoubt.cli.eval import evaluate_and_print
from pixeldoubt.cli.parser import given_options
from pixeldoubt.common.files import check_writable
from pixeldoubt.distributed import joined
from pixeldoubt.evaluation import Submission


def main(flags: argparse.Namespace) -> None:
    """Evaluate a folder of stored predictions."""
    check_writable(flags.out)
    with joined(flags.device) as world:
        options = given_options(flags)
        submission = Submission(
            flags.predictions, flags.dataset, world=world, out=flags.out, **options
        )
        report = evaluate_and_print(submission, flags.out, flags.all_metrics)
        if world.is_main:
            print(f"Report: {report}")
