"""Grouping records into boards and methods, and setting aside those that cannot be ranked."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from pixeldoubt.errors import require, unknown_name_error
from pixeldoubt.evaluation.records import RECORDS, folders_with
from pixeldoubt.reporting.leaderboard.board import Board
from pixeldoubt.reporting.leaderboard.entries import Contest, Entry, read_entries
from pixeldoubt.reporting.leaderboard.ranks import MethodRow
from pixeldoubt.reporting.leaderboard.stand_ins import with_stand_ins
from pixeldoubt.reporting.leaderboard.traits import distinguishing_keys, label_for
from pixeldoubt.reporting.table_model import NO_VALUE
from pixeldoubt.studies.divergence import DIVERGED, Divergence, read_divergence

_DEFAULT_METRIC = "nll"


class Unranked(NamedTuple):
    """A record that is on no board, and the reason."""

    folder: str
    name: str
    scored_on: str
    reason: str

    @classmethod
    def of(cls, entry: Entry, reason: str) -> Self:
        """Return the line that says why an entry is not ranked."""
        return cls(entry.folder, entry.name, entry.contest.title, reason)


class Leaderboard(NamedTuple):
    """A board for each contest, and the records that are on none."""

    boards: list[Board]
    unranked: list[Unranked]


def read_leaderboard(results: Path, ranked_by: str = _DEFAULT_METRIC) -> Leaderboard:
    """Read and rank the records below `results/records`."""
    rankable = []
    incomplete = []
    for entry in read_entries(results):
        if entry.is_rankable:
            rankable.append(entry)
        else:
            reason = " ".join(entry.notes) or "Its data is incomplete."
            incomplete.append(Unranked.of(entry, reason))

    divergences = []
    diverged = []
    for folder in folders_with(DIVERGED, results / RECORDS):
        divergence = read_divergence(folder)
        divergences.append(divergence)
        name = folder.relative_to(results / RECORDS).as_posix()
        diverged.append(Unranked(name, divergence.recipe, NO_VALUE, divergence.reason))

    boards, repeats = ranked(rankable, ranked_by, divergences)
    return Leaderboard(boards, incomplete + repeats + diverged)


def ranked(
    entries: Sequence[Entry], ranked_by: str = _DEFAULT_METRIC, diverged: Sequence[Divergence] = ()
) -> Leaderboard:
    """Return a board for each contest. An entry that repeats an earlier one is left unranked.

    Args:
        entries: The records to rank.
        ranked_by: The metric that orders the rows of each board that has it.
        diverged: The seeds that gave no record. Their methods get no rank.
    """
    contests: dict[Contest, dict[str, list[Entry]]] = defaultdict(dict)
    repeats = []
    for entry in with_stand_ins(entries):
        seeds = contests[entry.contest].setdefault(entry.method_key, [])
        if reason := _why_repeated(entry, seeds):
            repeats.append(Unranked.of(entry, reason))
        else:
            seeds.append(entry)

    boards = []
    for contest in sorted(contests):
        methods = _method_rows(list(contests[contest].values()), diverged)
        boards.append(Board(contest, methods, ranked_by))
    if ranked_by != _DEFAULT_METRIC:
        _check_can_rank_by(ranked_by, boards)
    return Leaderboard(boards, repeats)


def _why_repeated(entry: Entry, seeds: Sequence[Entry]) -> str | None:
    """Return why an entry is not a new seed of its method, or None if it is one."""
    for earlier in seeds:
        if earlier.sources == entry.sources:
            repeated = "predictions"
        elif earlier.sources & entry.sources:
            repeated = "members"
        elif earlier.seed == entry.seed:
            return (
                f"It repeats the method and seed of the record {earlier.folder}. If it is another "
                "method or seed, score it with another --name or --seed."
            )
        else:
            continue
        return f"It repeats the {repeated} of the record {earlier.folder}."
    return None


def _method_rows(
    seeds_by_method: Sequence[Sequence[Entry]], divergences: Sequence[Divergence]
) -> list[MethodRow]:
    """Return a row for each method of one contest, in the order of their labels."""
    traits_by_name = defaultdict(list)
    for first, *_ in seeds_by_method:
        traits_by_name[first.name].append(first.traits)
    shown_keys = {name: distinguishing_keys(traits) for name, traits in traits_by_name.items()}

    rows = []
    for seeds in seeds_by_method:
        first = seeds[0]
        diverged_seeds = {
            divergence.seed
            for divergence in divergences
            if divergence.is_seed_of(first.recipe, first.settings)
        }
        row = MethodRow(
            label=label_for(first.name, first.traits, shown_keys[first.name]),
            entries=sorted(seeds, key=lambda entry: entry.seed),
            diverged=sorted(diverged_seeds - {entry.seed for entry in seeds}),
        )
        rows.append(row)
    return sorted(rows, key=lambda row: row.label)


def _check_can_rank_by(metric: str, boards: Sequence[Board]) -> None:
    known = {_DEFAULT_METRIC}
    for board in boards:
        known.update(board.metrics)
    if metric not in known:
        raise unknown_name_error("metric to rank by", metric, known)
    require(
        any(metric in board.standings for board in boards),
        f"{metric} has no best end. Rank by another.",
    )
