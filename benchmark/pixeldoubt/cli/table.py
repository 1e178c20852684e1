"""The `table` command."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from pixeldoubt.common.console import say
from pixeldoubt.common.files import check_writable
from pixeldoubt.common.generated import Generated, write_generated
from pixeldoubt.common.plugins import split_plugin_names
from pixeldoubt.common.schemas import parse
from pixeldoubt.errors import look_up, require
from pixeldoubt.evaluation.records import RECORD, folders_with
from pixeldoubt.reporting.leaderboard.details import with_details
from pixeldoubt.reporting.leaderboard.entries import Entry, read_entry
from pixeldoubt.reporting.leaderboard.paper import GENERATED, PaperTable
from pixeldoubt.reporting.leaderboard.paper_style import Style
from pixeldoubt.reporting.leaderboard.standings import ranked
from pixeldoubt.reporting.record_text import shared_remarks
from pixeldoubt.studies.divergence import DIVERGED, Divergence, read_divergence


class _Format(NamedTuple):
    render: Callable[[PaperTable], str]
    header: str
    mark: str
    """A pattern that shows a file to be a table of ours, which may be replaced."""


_FORMATS = {
    "tex": _Format(
        PaperTable.latex, header=f"% {GENERATED}. It needs the package booktabs.\n", mark=GENERATED
    ),
    "md": _Format(PaperTable.markdown, header=f"<!-- {GENERATED} -->\n\n", mark=GENERATED),
    "csv": _Format(PaperTable.csv, header="", mark="^Method,.* is best or tied"),
}


def main(flags: argparse.Namespace) -> None:
    """Print or write a table of the evaluations in some folders."""
    table_format = _choose_format(flags.format, flags.out)
    folders = list(dict.fromkeys(flags.folders))
    entries = _read_entries(folders)
    style = Style(
        columns=split_plugin_names(flags.columns or ""),
        names=_new_row_names(flags.renamed_rows),
        digits=parse(list[int], split_plugin_names(flags.digits or ""), "--digits"),
        percent=flags.percent,
        caption=flags.caption,
        label=flags.label,
        scores_as_rows=flags.scores_as_rows,
        maps=split_plugin_names(flags.maps or ""),
        groups=dict(flags.renamed_groups),
        published=flags.published,
        intervals=flags.intervals,
    )
    entries = with_details(entries, style.columns)
    table = _make_table(entries, _read_divergences(folders), style)
    text = table_format.header + table_format.render(table)

    remarks_by_folder = {entry.folder: entry.notes + entry.warnings for entry in entries}
    for remark in shared_remarks(remarks_by_folder):
        say(remark)
    if flags.out is None:
        print(text, end="")
        return
    check_writable(flags.out.parent)
    write_generated(flags.out.parent, {flags.out.name: Generated(text, table_format.mark)})
    print(f"Table: {flags.out}")


def _choose_format(name: str | None, out: Path | None) -> _Format:
    if name is None:
        name = out.suffix.removeprefix(".") if out else "tex"
    return look_up("--format", name, _FORMATS)


def _read_entries(folders: Sequence[Path]) -> list[Entry]:
    """Return an entry for each record under these folders, in their order."""
    record_folders = []
    for folder in folders:
        inside = folders_with(RECORD, folder)
        require(
            bool(inside) or (folder / DIVERGED).exists(),
            f"{folder} holds no {RECORD}. Give what eval or score wrote.",
        )
        record_folders += inside
    require(bool(record_folders), "Every one of these has diverged, so there is no table.")
    return [read_entry(folder, str(folder)) for folder in dict.fromkeys(record_folders)]


def _read_divergences(folders: Sequence[Path]) -> list[Divergence]:
    """Return what a study has noted, under these folders, of its runs that diverged."""
    divergences = []
    for folder in folders:
        divergences += [read_divergence(inside) for inside in folders_with(DIVERGED, folder)]
    return divergences


def _new_row_names(renamed_rows: Sequence[tuple[str, str]]) -> dict[str, str]:
    """Return the NEW of each `--row OLD NEW`, by the folders or the name that OLD stands for."""
    new_names = {}
    for old, new in renamed_rows:
        if not old:  # As a path, this would be the working folder.
            continue
        for folder in folders_with(RECORD, Path(old)):
            new_names[str(folder)] = new
        if not Path(old).is_dir():
            new_names[old] = new
    return new_names


def _make_table(
    entries: Sequence[Entry], divergences: Sequence[Divergence], style: Style
) -> PaperTable:
    """Return the table, with its rows in the order of `entries`, and say which are left out."""
    # Of two records with the same method and seed, `ranked` keeps the first.
    fullest_first = sorted(entries, key=lambda entry: (not entry.is_complete, -len(entry.values)))
    boards, left_out = ranked(fullest_first, diverged=divergences)
    for record in left_out:
        say(f"{record.folder} is left out. {record.reason}")
    return PaperTable(boards, style, [entry.folder for entry in entries])
