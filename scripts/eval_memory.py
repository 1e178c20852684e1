"""Measure whether the peak memory of `eval` depends on the number of samples, T.

    python scripts/eval_memory.py runs/camvid --split val
    python scripts/eval_memory.py --dataset nyuv2 --split val --recalibrated --align scale

The script runs `pixeldoubt eval` with these arguments twice, each time in a process of its own,
and prints the peak resident memory. A run is measured at T = 2 and 50. Without a run, a method
that predicts noise is measured at T = 2 and 200. The script needs Linux.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

FEW_SAMPLES = 2


class Noise:
    """A depth method whose samples are random, and cost almost nothing to make."""

    def __init__(self, samples: int) -> None:
        self.samples = samples

    def predict(self, image: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
        """Yield random maps of the image's size."""
        for _ in range(self.samples):
            mean, variance, score = 1 + np.random.rand(3, *image.shape[:2])
            yield {"mean": mean, "variance": variance, "score_noise": score}


def peak_megabytes(arguments: list[str]) -> float:
    """Return the peak resident memory of a pixeldoubt command, whose `--out` is thrown away."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}  # It finds `Noise` there.
    with TemporaryDirectory() as out:
        command = [sys.executable, "-m", "pixeldoubt", *arguments, f"--out={out}"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(os.waitstatus_to_exitcode(status))
    return usage.ru_maxrss * 1024 / 1e6  # Linux counts in KiB.


def main() -> None:
    """Print the peak with few samples and with many."""
    arguments = sys.argv[1:]
    if not arguments:
        sys.exit(__doc__)
    names_a_run = not arguments[0].startswith("-")

    def peak_with(samples: int) -> float:
        if names_a_run:
            return peak_megabytes(["eval", *arguments, f"--samples={samples}"])
        return peak_megabytes(["eval", *arguments, f"eval_memory:Noise(samples={samples})"])

    many_samples = 50 if names_a_run else 200
    with_few = peak_with(FEW_SAMPLES)
    with_many = peak_with(many_samples)
    print(
        f"T = {FEW_SAMPLES}: {with_few:.0f} MB; "
        f"T = {many_samples}: {with_many:.0f} MB ({with_many / with_few - 1:+.1%})"
    )


if __name__ == "__main__":
    main()
