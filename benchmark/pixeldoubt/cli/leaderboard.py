"""pixeldoubt leaderboard"""

import argparse
import os
from pathlib import Path

from pixeldoubt.common.console import say
from pixeldoubt.common.generated import Generated, check_current, write_generated
from pixeldoubt.evaluation.records import RECORDS
from pixeldoubt.reporting.leaderboard import Leaderboard, leaderboard_files, read_leaderboard


def main(flags: argparse.Namespace) -> None:
    out = flags.out or flags.results
    if not flags.check:
        write_leaderboard(flags.results, out, flags.rank_by)
        return
    check_current(out, _files(read_leaderboard(flags.results, flags.rank_by), flags.results, out))
    print("The leaderboard is up to date.")


def _files(leaderboard: Leaderboard, results: Path, out: Path) -> dict[str, Generated]:
    return leaderboard_files(leaderboard, os.path.relpath(results / RECORDS, out))


def write_leaderboard(results: Path, out: Path, ranked_by: str = "nll") -> None:
    leaderboard = read_leaderboard(results, ranked_by)
    write_generated(out, _files(leaderboard, results, out))
    for record in leaderboard.unranked:
        say(f"{record.folder} is not ranked. {record.reason}")
    print(f"Leaderboard: {out / 'leaderboard.html'}, and beside it .md, .csv, .tex and .svg")
