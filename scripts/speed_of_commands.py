"""Time a whole command in this checkout, and in the checkout of an earlier release.

    git worktree add ../released f674941
    python scripts/speed_of_commands.py ../released demo
    python scripts/speed_of_commands.py ../released eval --data.root data/camvid

Both checkouts run with this Python, so it needs the dependencies of both. For `eval`, each first
trains `camvid/quick` for a few steps, with any further flags that you give. That is not timed.
Each then scores the test split, from an empty cache.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

THIS_CHECKOUT = Path(__file__).resolve().parents[1]


def time_command(checkout: Path, case: str, train_flags: list[str]) -> float:
    """Return the seconds that `demo` or `eval` takes with a checkout's code."""
    with TemporaryDirectory() as folder:
        environment = os.environ | {
            "PYTHONPATH": str(checkout / "benchmark"),
            "PIXELDOUBT_CACHE": f"{folder}/cache",
        }

        def pixeldoubt(*arguments: str) -> None:
            command = [sys.executable, "-m", "pixeldoubt", *arguments]
            subprocess.run(command, env=environment, check=True, stdout=sys.stderr)

        if case == "eval":
            run = f"{folder}/run"
            pixeldoubt("train", "camvid/quick", "--train.steps=4", f"--out={run}", *train_flags)
            timed_arguments = ["eval", run]
        else:
            timed_arguments = ["demo", f"--out={folder}/demo"]
        start = time.perf_counter()
        pixeldoubt(*timed_arguments)
        return time.perf_counter() - start


def main() -> None:
    """Print both times, and their ratio."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("released", type=Path, help="The checkout of the earlier release.")
    parser.add_argument("case", choices=["demo", "eval"], help="The command to time.")
    flags, train_flags = parser.parse_known_args()

    then = time_command(flags.released.resolve(), flags.case, train_flags)
    now = time_command(THIS_CHECKOUT, flags.case, train_flags)
    print(f"{flags.case}: {then:.0f} s then, {now:.0f} s now, {then / now:.2f}×")


if __name__ == "__main__":
    main()
