"""pixeldoubt leaderboard"""

from collections.abc import Sequence
from pathlib import Path

from pixeldoubt.cli.parser import Parser
from pixeldoubt.common.console import say
from pixeldoubt.common.files import check_current, write_generated
from pixeldoubt.reporting.leaderboard import leaderboard_files, read_leaderboard


def main(arguments: Sequence[str]) -> None:
    parser = Parser("leaderboard")
    parser.add_results()
    parser.add_argument("--rank-by", default="nll", metavar="METRIC", help="(default: nll)")
    flags = parser.parse(arguments)

    out = flags.out or flags.results
    if not flags.check:
        write_leaderboard(flags.results, out, flags.rank_by)
        return
    check_current(out, leaderboard_files(read_leaderboard(flags.results, flags.rank_by)))
    print("The leaderboard is up to date.")


def write_leaderboard(results: Path, out: Path, ranked_by: str = "nll") -> None:
    leaderboard = read_leaderboard(results, ranked_by)
    write_generated(out, leaderboard_files(leaderboard))
    for record in leaderboard.unranked:
        say(f"{record.folder} is not ranked. {record.reason}")
    print(f"Leaderboard: {out / 'leaderboard.html'}, and beside it .md, .csv, .tex and .svg")
