"""The `leaderboard` command."""

import argparse
import os
from pathlib import Path

from pixeldoubt.common.console import say
from pixeldoubt.common.generated import Generated, check_current, write_generated
from pixeldoubt.evaluation.records import RECORDS
from pixeldoubt.reporting.leaderboard import Leaderboard, leaderboard_files, read_leaderboard


def main(flags: argparse.Namespace) -> None:
    """Write the leaderboard of a folder of results, or check that it is up to date."""
    out = flags.out or flags.results
    if flags.check:
        leaderboard = read_leaderboard(flags.results, flags.rank_by)
        check_current(out, _render(leaderboard, flags.results, out))
        print("The leaderboard is up to date.")
    else:
        write_leaderboard(flags.results, out, flags.rank_by)


def write_leaderboard(results: Path, out: Path, ranked_by: str = "nll") -> None:
    """Rank the records under `results`, write the files to `out`, and say what is not ranked."""
    leaderboard = read_leaderboard(results, ranked_by)
    write_generated(out, _render(leaderboard, results, out))
    for record in leaderboard.unranked:
        say(f"{record.folder} is not ranked. {record.reason}")
    print(f"Leaderboard: {out / 'leaderboard.html'}, and beside it .md, .csv, .tex and .svg")


def _render(leaderboard: Leaderboard, results: Path, out: Path) -> dict[str, Generated]:
    """Return the leaderboard's files by name, with links that lead from `out` to the records."""
    path_to_records = os.path.relpath(results / RECORDS, out)
    return leaderboard_files(leaderboard, path_to_records)
