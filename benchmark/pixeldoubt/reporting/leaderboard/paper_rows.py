"""The rows of a table for a paper: one for each method, or one for each of a method's maps."""

from collections.abc import Sequence
from typing import NamedTuple

from pixeldoubt.errors import require, unknown_name_error
from pixeldoubt.reporting.leaderboard.board import Board
from pixeldoubt.reporting.leaderboard.paper_style import Style
from pixeldoubt.reporting.leaderboard.ranks import MethodRow
from pixeldoubt.reporting.map_names import TOTAL, maps_in
from pixeldoubt.reporting.record_text import listed

INCOMPLETE_MARK = "†"


class Row(NamedTuple):
    """What identifies a row. Methods of several boards that have the same name share it."""

    name: str
    map_name: str = ""
    """The row's map, if scores are rows."""


BoardRows = dict[Row, MethodRow]
"""The method that fills each row, on one board."""


def rows_of(board: Board, style: Style) -> BoardRows:
    """Return the rows that a board fills. A method without any of the chosen maps has none."""
    rows = {}
    for method in board.methods:
        name = _name_of(method, style)
        map_names = _maps_with_rows(method, style) if style.scores_as_rows else [""]
        for map_name in map_names:
            row = Row(name, map_name)
            require(row not in rows, f"Two rows have one name, '{name}'. Change a --row.")
            rows[row] = method
    return rows


def in_order(rows_by_board: Sequence[BoardRows], folders: Sequence[str], style: Style) -> list[Row]:
    """Return each row once, with the rows of a method together.

    Args:
        folders: The records' folders, in the order that their methods should have. Without them,
            the methods are in the order of the boards' own.
    """
    pairs = [pair for rows in rows_by_board for pair in rows.items()]
    if folders:
        pairs.sort(key=lambda pair: min(folders.index(entry.folder) for entry in pair[1].entries))
    rows = list(dict.fromkeys(row for row, _ in pairs))
    names = list(dict.fromkeys(row.name for row in rows))
    if style.maps:
        rows.sort(key=lambda row: style.maps.index(row.map_name))
    return sorted(rows, key=lambda row: names.index(row.name))


def own_values(method: MethodRow) -> dict[str, float]:
    """Return a method's mean of each metric, without those for which another score stands in."""
    return {
        metric: summary.mean
        for metric, summary in method.scores.items()
        if method.measured_as(metric) == metric
    }


def check_row_choices(methods: Sequence[MethodRow], style: Style) -> None:
    """Refuse a `--row` or a map that no method has, and `--maps` that leave out a whole method."""
    aliases = {alias for method in methods for alias in _aliases_of(method)}
    for alias in style.names:
        if alias not in aliases:
            raise unknown_name_error("row", alias, {method.label for method in methods})
    if not style.maps:
        return

    maps_by_method = {method: maps_in(own_values(method)) for method in methods}
    known_maps = {name for names in maps_by_method.values() for name in names}
    for name in style.maps:
        if name not in known_maps:
            raise unknown_name_error("map of these records", name, known_maps)
    for method, names in maps_by_method.items():
        require(
            any(name in style.maps for name in names),
            f"{method.entries[0].folder} has none of the --maps. Leave it out, or add one of its "
            f"own: {listed(names or ['none'])}.",
        )


def _maps_with_rows(method: MethodRow, style: Style) -> list[str]:
    """Return the method's maps that get a row.

    By default the aleatoric map gets none, since it is nearly the total. Nor does an epistemic map
    that is 0 everywhere, as it is after one pass. A method without any map gets one plain row.
    """
    values = own_values(method)
    available = maps_in(values)
    if style.maps:
        return [name for name in dict.fromkeys(style.maps) if name in available]

    left_out = set()
    if TOTAL in available:
        left_out.add("aleatoric")
    if values.get("epistemic_mean", values.get("epistemic_seen")) == 0:
        left_out.add("epistemic")
    return [name for name in available if name not in left_out] or [""]


def _aliases_of(method: MethodRow) -> list[str]:
    """Return each name by which `--row` may refer to a method."""
    return [method.label, *(entry.folder for entry in method.entries)]


def _name_of(method: MethodRow, style: Style) -> str:
    """Return the user's name for a method or else its label, marked if it is incomplete."""
    given = [style.names[alias] for alias in _aliases_of(method) if alias in style.names]
    name, *other_names = dict.fromkeys(given or [method.label])
    require(
        not other_names, f"'{name}' and '{', '.join(other_names)}' name seeds of one row. Keep one."
    )
    if method.diverged or not all(entry.is_complete for entry in method.entries):
        return name + INCOMPLETE_MARK
    return name
