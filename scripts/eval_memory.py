"""Does the peak memory of `eval` depend on the number of samples?

    python scripts/eval_memory.py runs/camvid --split val
    python scripts/eval_memory.py --dataset nyuv2 --split val --recalibrated --align scale

Runs `pixeldoubt eval` with these arguments, each time in a process of its own, and prints the peak
resident memory: of a run at T = 2 and 50, or else of the class below at 2 and 200. For Linux.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np


class Noise:
    def __init__(self, samples: int) -> None:
        self.samples = samples

    def predict(self, image: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
        for _ in range(self.samples):
            mean, variance, score = 1 + np.random.rand(3, *image.shape[:2])
            yield {"mean": mean, "variance": variance, "score_noise": score}


def peak_megabytes(arguments: list[str]) -> float:
    with TemporaryDirectory() as out:
        command = [sys.executable, "-m", "pixeldoubt", *arguments]
        found_here = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
        process = subprocess.Popen(
            [*command, f"--out={out}"], stdout=subprocess.DEVNULL, env=found_here
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(os.waitstatus_to_exitcode(status))
    return usage.ru_maxrss * 1024 / 1e6


if __name__ == "__main__":
    given = sys.argv[1:]
    counts, way = (
        ((2, 200), "eval_memory:Noise(samples={})")
        if given[0].startswith("-")
        else ((2, 50), "--samples={}")
    )
    few, many = (peak_megabytes(["eval", *given, way.format(count)]) for count in counts)
    print(f"T = 2: {few:.0f} MB; T = {counts[1]}: {many:.0f} MB ({many / few - 1:+.1%})")
