"""Does the peak memory of `eval` depend on the number of samples?

    python scripts/eval_memory.py runs/camvid --split val

Runs `pixeldoubt eval` with these arguments at T = 2 and T = 50, each in a process of its own, and
prints their peak resident memory. For Linux.
"""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory


def peak_megabytes(arguments: list[str], samples: int) -> float:
    with TemporaryDirectory() as out:
        command = [sys.executable, "-m", "pixeldoubt", "eval", *arguments]
        process = subprocess.Popen(
            [*command, f"--samples={samples}", f"--out={out}"], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(os.waitstatus_to_exitcode(status))
    return usage.ru_maxrss * 1024 / 1e6


if __name__ == "__main__":
    few, many = (peak_megabytes(sys.argv[1:], samples) for samples in (2, 50))
    print(f"T = 2: {few:.0f} MB; T = 50: {many:.0f} MB ({many / few - 1:+.1%})")
