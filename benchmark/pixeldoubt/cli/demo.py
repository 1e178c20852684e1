"""pixeldoubt demo. Its networks are too small to keep many threads busy, so each has a process."""

import argparse
import os
import subprocess
import sys
from contextlib import ExitStack

from pixeldoubt.errors import UnfinishedError

RECIPES = {"segmentation": "scenes/quick", "depth": "scenes-depth/quick"}
_MOST_THREADS = 4


def main(flags: argparse.Namespace) -> None:
    threads = min(int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1) // 2, _MOST_THREADS)
    if flags.task or not threads or "RANK" in os.environ:
        from pixeldoubt.cli.demo_task import perform  # the others need not wait for torch

        return perform({k: x for k, x in RECIPES.items() if flags.task in (k, None)}, flags)

    command = [sys.executable, "-m", "pixeldoubt", "demo", f"--out={flags.out}"]
    command += [f"--device={flags.device}", *["--all"] * flags.all]
    variables = os.environ | {"OMP_NUM_THREADS": str(threads)}
    with ExitStack() as stack:
        jobs = []
        for index, task in enumerate(RECIPES):
            errors = subprocess.STDOUT if index else None  # only the first shows its progress
            job = subprocess.Popen(
                [*command, f"--task={task}"], stdout=subprocess.PIPE, stderr=errors, env=variables
            )
            jobs.append(stack.enter_context(job))
            stack.callback(job.terminate)
        for job in jobs:
            sys.stdout.buffer.write(job.communicate()[0])
            sys.stdout.flush()
    if any(job.returncode for job in jobs):
        raise UnfinishedError("A task of the demo did not finish, as is said above.")
    return None
