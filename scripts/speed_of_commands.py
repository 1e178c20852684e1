"""Whole commands, beside those of an earlier release.

    git worktree add ../released f674941
    python scripts/speed_of_commands.py ../released demo
    python scripts/speed_of_commands.py ../released eval --data.root data/camvid

Both sides use this Python, so it needs the dependencies of both. For `eval`, each trains
`camvid/quick` for a few steps, which is not timed, and scores the test split from an empty cache.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory


def seconds_of(checkout: Path, case: str, flags: list[str]) -> float:
    with TemporaryDirectory() as folder:
        variables = {
            "PYTHONPATH": str(checkout / "benchmark"),
            "PIXELDOUBT_CACHE": f"{folder}/cache",
        }

        def run(*arguments: str) -> None:
            command = sys.executable, "-m", "pixeldoubt", *arguments
            subprocess.run(command, env=os.environ | variables, check=True, stdout=sys.stderr)

        if case == "eval":
            run("train", "camvid/quick", "--train.steps=4", f"--out={folder}/run", *flags)
        start = time.perf_counter()
        run(*(["eval", f"{folder}/run"] if case == "eval" else ["demo", f"--out={folder}/demo"]))
        return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("released", type=Path)
    parser.add_argument("case", choices=["demo", "eval"])
    given, flags = parser.parse_known_args()
    then, now = (
        seconds_of(checkout.resolve(), given.case, flags)
        for checkout in (given.released, Path(__file__).parents[1])
    )
    print(f"{given.case}: {then:.0f} s then, {now:.0f} s now, {then / now:.2f}×")
