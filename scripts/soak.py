"""Check that a run which is killed again and again ends as an uninterrupted run does.

    python scripts/soak.py --kills 50 --ranks 2

The script trains one recipe twice on the CPU. The second time, every process of the job gets
SIGKILL at random moments, and every third kill waits for a checkpoint to be half written. The
script exits with 1 unless both runs have the same weights and the same log.
"""

import argparse
import random
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from pixeldoubt.runs import RunFolder, load_run
from pixeldoubt.runs.folder import Entry

STEPS_PER_KILL = 4
STEPS_AFTER_KILLS = 10
CHECKPOINT_EVERY = 3
VALIDATE_EVERY = 20
MOST_DELAY_SECONDS = 0.1


class Outcome(NamedTuple):
    """What must be the same in two finished runs."""

    weights_hash: str
    log: list[Entry]
    """The log without its timings."""


def start_training(run: RunFolder, steps: int, ranks: int) -> psutil.Popen:
    """Start a job that trains or resumes the run."""
    command = [sys.executable]
    if ranks > 1:
        command += ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
    command += ["-m", "pixeldoubt", "train", "scenes-depth/tiny"]
    command += [
        f"--train.steps={steps}",
        f"--train.checkpoint_every={CHECKPOINT_EVERY}",
        f"--train.validate_every={VALIDATE_EVERY}",
        "--data.workers=1",
        "--augmentation.rotation=10",
        "--eval.novelty=null",
        "--device=cpu",
        f"--out={run.path}",
    ]
    return psutil.Popen(command, stderr=subprocess.PIPE, text=True)


def wait_until(job: psutil.Popen, condition: Callable[[], bool]) -> None:
    """Wait for a condition, and exit if the job ends first."""
    while not condition():
        if job.poll() is not None:
            _, messages = job.communicate()
            sys.exit(f"The job ended before it could be killed:\n{messages}")
        time.sleep(0.001)


def wait_for_step(run: RunFolder, job: psutil.Popen, step: int) -> None:
    """Wait until this job, and not only an earlier one, has written a log of `step` steps."""

    def log_time() -> int:
        return run.log.stat().st_mtime_ns if run.log.exists() else 0

    earlier_time = log_time()
    wait_until(
        job, lambda: log_time() != earlier_time and run.log.read_bytes().count(b"\n") >= step
    )


def is_saving(run: RunFolder) -> bool:
    """Return whether a checkpoint is half written. Until it is whole, it has a hidden name."""
    return any(run.checkpoint(0).parent.glob(".*"))


def kill_job(run: RunFolder, job: psutil.Popen, delay: float | None) -> None:
    """Kill every process of a job after `delay` seconds, or if that is None, in its next save."""
    processes = [*job.children(recursive=True), job]
    if delay is None:
        wait_until(job, lambda: is_saving(run))
    else:
        time.sleep(delay)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    job.communicate()


def train_to_the_end(run: RunFolder, steps: int, ranks: int) -> Outcome:
    """Train or resume the run without a kill, and return its outcome."""
    job = start_training(run, steps, ranks)
    _, messages = job.communicate()
    if job.returncode != 0:
        sys.exit(messages)
    finished = load_run(run.path, "cpu")
    log = []
    for entry in finished.log():
        log.append({key: value for key, value in entry.items() if "seconds" not in key})
    return Outcome(finished.id, log)


def main() -> None:
    """Train both runs, and compare them."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kills", type=int, default=50, help="How often to kill (default: 50).")
    parser.add_argument("--ranks", type=int, default=1, help="Processes that train (default: 1).")
    parser.add_argument("--seed", type=int, default=0, help="Decides when to kill (default: 0).")
    flags = parser.parse_args()

    rng = random.Random(flags.seed)
    last_kill_step = STEPS_PER_KILL * flags.kills
    kill_steps = sorted(rng.sample(range(1, last_kill_step + 1), flags.kills))
    steps = last_kill_step + STEPS_AFTER_KILLS

    with TemporaryDirectory() as folder:
        expected = train_to_the_end(RunFolder(Path(folder, "straight")), steps, flags.ranks)
        run = RunFolder(Path(folder, "killed"))
        kills_during_a_save = 0
        for index, step in enumerate(kill_steps):
            delay = None if index % 3 == 0 else rng.uniform(0, MOST_DELAY_SECONDS)
            job = start_training(run, steps, flags.ranks)
            wait_for_step(run, job, step)
            kill_job(run, job, delay)
            if is_saving(run):
                kills_during_a_save += 1
        actual = train_to_the_end(run, steps, flags.ranks)

    print(
        f"{flags.kills} kills on {flags.ranks} rank(s), "
        f"{kills_during_a_save} of them during a save."
    )
    print("Weights:", "identical" if actual.weights_hash == expected.weights_hash else "DIFFERENT")
    print("Log:", "identical" if actual.log == expected.log else "DIFFERENT")
    if actual != expected:
        sys.exit(1)


if __name__ == "__main__":
    main()
