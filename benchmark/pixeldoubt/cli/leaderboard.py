"""pixeldoubt leaderboard"""

from collections.abc import Sequence
from pathlib import Path

from pixeldoubt.cli.parser import Parser
from pixeldoubt.console import say
from pixeldoubt.files import check_current, write_text
from pixeldoubt.reporting.leaderboard import leaderboard_files, read_leaderboard


def main(arguments: Sequence[str]) -> None:
    parser = Parser("leaderboard")
    parser.add_results()
    parser.add_argument("--rank-by", default="nll", metavar="METRIC", help="(default: nll)")
    flags = parser.parse(arguments)

    if not flags.check:
        write_leaderboard(flags.results, flags.rank_by)
        return
    files = leaderboard_files(read_leaderboard(flags.results, flags.rank_by))
    check_current(flags.results, files)
    print("The leaderboard is up to date.")


def write_leaderboard(results: Path, ranked_by: str = "nll") -> None:
    leaderboard = read_leaderboard(results, ranked_by)
    for name, text in leaderboard_files(leaderboard).items():
        write_text(results / name, text)
    for entry, reason in leaderboard.unranked:
        say(f"{entry.folder} is not ranked. {reason}")
    print(f"Leaderboard: {results / 'leaderboard.html'}, and beside it .md, .csv, .tex and .svg")
