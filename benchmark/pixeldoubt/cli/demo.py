"""The `demo` command.

The demo's networks are too small to keep many threads busy. So where there are cores for both
tasks, each task runs in a process of its own.
"""

import argparse
import os
import subprocess
import sys
from contextlib import ExitStack

from pixeldoubt.errors import UnfinishedError

_RECIPES = {"segmentation": "scenes/quick", "depth": "scenes-depth/quick"}
_MOST_THREADS_PER_TASK = 4


def main(flags: argparse.Namespace) -> None:
    """Train and evaluate the task that the flags name, or else both tasks."""
    cores = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
    threads_per_task = min(cores // len(_RECIPES), _MOST_THREADS_PER_TASK)
    is_under_torchrun = "RANK" in os.environ
    if flags.task or threads_per_task == 0 or is_under_torchrun:
        _run_in_this_process(flags)
    else:
        _run_side_by_side(flags, threads_per_task)


def _run_in_this_process(flags: argparse.Namespace) -> None:
    # Imported here, so that a process which only starts the two others need not wait for torch.
    from pixeldoubt.cli.demo_task import run_tasks

    tasks = [flags.task] if flags.task else list(_RECIPES)
    run_tasks({task: _RECIPES[task] for task in tasks}, flags)


def _run_side_by_side(flags: argparse.Namespace, threads_per_task: int) -> None:
    """Run `demo --task` for each task at the same time, and print their outputs in turn."""
    command = [sys.executable, "-m", "pixeldoubt", "demo"]
    command += [f"--out={flags.out}", f"--device={flags.device}"]
    if flags.all_metrics:
        command.append("--all")
    environment = os.environ | {"OMP_NUM_THREADS": str(threads_per_task)}

    processes: list[subprocess.Popen[bytes]] = []
    with ExitStack() as stack:
        for index, task in enumerate(_RECIPES):
            shows_progress = index == 0  # Two progress bars would overwrite each other.
            process = subprocess.Popen(
                [*command, f"--task={task}"],
                stdout=subprocess.PIPE,
                stderr=None if shows_progress else subprocess.STDOUT,
                env=environment,
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            processes.append(process)
        for process in processes:
            output, _ = process.communicate()
            sys.stdout.buffer.write(output)
            sys.stdout.flush()
    if any(process.returncode != 0 for process in processes):
        raise UnfinishedError("A task of the demo did not finish. The cause is printed above.")
