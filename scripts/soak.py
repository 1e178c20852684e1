"""Does a run that is killed again and again end as an uninterrupted one does?

    python scripts/soak.py --kills 50 --ranks 2

Trains one recipe twice on the CPU. The second time, every process of the job gets SIGKILL at random
moments, and every third kill waits for a checkpoint to be half written. Exits with 1 unless both
runs have the same weights and the same log.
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

import psutil

from pixeldoubt.runs import RunFolder, load_run
from pixeldoubt.runs.folder import Entry

STEPS_PER_KILL, CHECKPOINT_EVERY, VALIDATE_EVERY, LAST_STEPS = 4, 3, 20, 10


def launch(run: RunFolder, steps: int, ranks: int) -> psutil.Popen:
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
    settings = {
        "train.steps": steps,
        "train.checkpoint_every": CHECKPOINT_EVERY,
        "train.validate_every": VALIDATE_EVERY,
        "data.workers": 1,
        "augmentation.rotation": 10,
        "eval.novelty": "null",
        "device": "cpu",
        "out": run.path,
    }
    python = [sys.executable, *torchrun * (ranks > 1)]
    flags = [f"--{key}={value}" for key, value in settings.items()]
    command = [*python, "-m", "pixeldoubt", "train", "scenes-depth/tiny", *flags]
    return psutil.Popen(command, stderr=subprocess.PIPE, text=True)


def wait_until(job: psutil.Popen, condition: Callable[[], bool]) -> None:
    while not condition():
        if job.poll() is not None:
            sys.exit(f"The job ended before it could be killed:\n{job.communicate()[1]}")
        time.sleep(0.001)


def kill_once(run: RunFolder, job: psutil.Popen, step: int, delay: float | None) -> bool:
    """Kill so many seconds after a step, or else in the next save. True if it cut a save short."""

    def written() -> int:
        return run.log.stat().st_mtime_ns if run.log.exists() else 0

    def is_saving() -> bool:
        return any(run.checkpoint(0).parent.glob(".*"))

    before = written()
    wait_until(job, lambda: written() != before and run.log.read_bytes().count(b"\n") >= step)
    processes = [*job.children(recursive=True), job]
    if delay is None:
        wait_until(job, is_saving)
    else:
        time.sleep(delay)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    job.communicate()
    return is_saving()


def finish(run: RunFolder, job: psutil.Popen) -> tuple[str, list[Entry]]:
    """The hash of the weights, and the log without its timings."""
    _, messages = job.communicate()
    if job.returncode:
        sys.exit(messages)
    done = load_run(run.path, "cpu")
    return done.id, [{k: v for k, v in entry.items() if "seconds" not in k} for entry in done.log()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    chance, span = random.Random(flags.seed), STEPS_PER_KILL * flags.kills
    steps = span + LAST_STEPS

    with TemporaryDirectory() as folder:
        straight, killed = (RunFolder(Path(folder) / name) for name in ("straight", "killed"))
        expected = finish(straight, launch(straight, steps, flags.ranks))
        in_a_save = 0
        for index, step in enumerate(sorted(chance.sample(range(1, span + 1), flags.kills))):
            delay = chance.uniform(0, 0.1) if index % 3 else None
            in_a_save += kill_once(killed, launch(killed, steps, flags.ranks), step, delay)
        found = finish(killed, launch(killed, steps, flags.ranks))

    print(f"{flags.kills} kills on {flags.ranks} rank(s), {in_a_save} of them during a save.")
    for name, ours, theirs in zip(("Weights", "Log"), found, expected, strict=True):
        print(f"{name}: {'identical' if ours == theirs else 'DIFFERENT'}")
    sys.exit(found != expected)


if __name__ == "__main__":
    main()
