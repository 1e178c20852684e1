"""pixeldoubt score"""

import argparse

from pixeldoubt.cli.eval import show
from pixeldoubt.cli.parser import options_in
from pixeldoubt.common.files import check_writable
from pixeldoubt.distributed import joined
from pixeldoubt.evaluation import Submission


def main(flags: argparse.Namespace) -> None:
    check_writable(flags.out)

    with joined(flags.device) as world:
        submission = Submission(flags.predictions, flags.dataset, world=world, **options_in(flags))
        report = show(submission, flags.out, flags.all)
        if world.is_main:
            print(f"Report: {report}")
