"""pixeldoubt leaderboard"""

from collections.abc import Sequence
from pathlib import Path

from pixeldoubt.cli.parser import Parser
from pixeldoubt.console import say
from pixeldoubt.errors import UnfinishedError
from pixeldoubt.files import write_text
from pixeldoubt.reporting.leaderboard import leaderboard_files, read_leaderboard


def main(arguments: Sequence[str]) -> None:
    parser = Parser("leaderboard")
    parser.add_argument(
        "results",
        type=Path,
        nargs="?",
        default=Path("results"),
        metavar="RESULTS",
        help="the folder that holds records/, and gets the files (default: %(default)s)",
    )
    parser.add_argument("--rank-by", default="nll", metavar="METRIC", help="(default: nll)")
    parser.add_argument("--check", action="store_true", help="only exit with 1 if they are stale")
    flags = parser.parse(arguments)

    if not flags.check:
        write_leaderboard(flags.results, flags.rank_by)
        return
    files = leaderboard_files(read_leaderboard(flags.results, flags.rank_by))
    paths = {flags.results / name: text for name, text in files.items()}
    if stale := [
        str(x) for x, text in paths.items() if not x.is_file() or x.read_bytes() != text.encode()
    ]:
        raise UnfinishedError(
            f"Out of date: {', '.join(stale)}. Give the same command without --check."
        )
    print("The leaderboard is up to date.")


def write_leaderboard(results: Path, ranked_by: str = "nll") -> None:
    leaderboard = read_leaderboard(results, ranked_by)
    for name, text in leaderboard_files(leaderboard).items():
        write_text(results / name, text)
    for entry, reason in leaderboard.unranked:
        say(f"{entry.folder} is not ranked. {reason}")
    print(f"Leaderboard: {results / 'leaderboard.html'}, and beside it .md, .csv, .tex and .svg")
